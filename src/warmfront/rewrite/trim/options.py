"""What the caller can set about trimming."""

from collections.abc import Iterable
from dataclasses import dataclass

DEFAULT_KEEP_CALLS = 10


@dataclass(frozen=True)
class TrimOptions:
    keep_calls: int = DEFAULT_KEEP_CALLS  # the newest calls, which stay whole
    keep_tools: tuple[str, ...] = ()  # whose calls and results always stay; `*` matches any text
    holdout: float = 0.0  # the share of conversations that is left untouched, for comparison


def trim_options(
    trim: bool, keep_calls: int = DEFAULT_KEEP_CALLS, keep_tools: Iterable[str] = (), holdout: float = 0.0
) -> TrimOptions | None:
    """The checked options, or None where trimming is off."""
    if isinstance(keep_calls, bool) or not isinstance(keep_calls, int) or keep_calls < 1:
        raise ValueError(f"trim_keep_calls must be a whole number of at least 1, not {keep_calls!r}")
    tools = [keep_tools] if isinstance(keep_tools, str) else list(keep_tools)
    if not all(isinstance(tool, str) for tool in tools):
        raise TypeError("trim_keep_tools must be a list of the tools' names")
    if isinstance(holdout, bool) or not isinstance(holdout, int | float) or not 0 <= holdout <= 1:
        raise ValueError(f"holdout must be a share from 0 to 1, such as 0.1, not {holdout!r}")
    if trim:
        return TrimOptions(keep_calls, tuple(sorted(tools)), holdout)
    if keep_calls != DEFAULT_KEEP_CALLS or tools or holdout:
        raise ValueError("trim_keep_calls, trim_keep_tools and holdout do nothing unless trim is on")
    return None
