"""What a provider reported for one call, in one convention."""

from typing import Literal

from msgspec import Struct


class Usage(Struct, frozen=True, omit_defaults=True):
    """`read`, `write` and `fresh` never overlap, and add up to all the input that was billed."""

    read: int = 0
    write: int = 0
    fresh: int = 0
    output: int = 0
    write_by_ttl: dict[str, int] = {}  # "1h" -> tokens; short of `write` where the split is not reported
    cache_reported: bool = True  # False: the reply had no cache counts, so all input stands in `fresh`
    # The reported counts overlapped, or did not add up, and were set right by a guess.
    inconsistent: bool = False
    model: str = ""  # as the reply names it
    tier: str = ""  # a price class other than the standard one: "batch", "flex", "priority", "fast"
    # Where one call ran several model passes: each of them, to be priced by its own model.
    passes: tuple["Usage", ...] = ()
    context: int | None = None  # the last main pass's input, where that differs from `input`
    stored: float = 0.0  # token-hours for which a cache object is kept
    region: str = ""  # where the caller asked for inference to stay, which costs more: "us"
    # An attempt that the model declined before any output is reported, but not always billed.
    charge: Literal["billed", "waived", "unknown"] = "billed"

    # What the reply says that the provider did with the prompt:
    cleared: int = 0  # tokens of the history that its context editing left out
    dropped_thinking: tuple[str, ...] = ()  # for each thinking block left out, why: "prefix_mismatch"
    miss_reason: str = ""  # its own diagnosis of a cache miss, where the request asked: "tools_changed"
    upstream: str = ""  # the host that a gateway chose, each of which has a cache of its own

    @property
    def input(self) -> int:
        return self.read + self.write + self.fresh

    @property
    def prompt_tokens(self) -> int:
        """The size of the prompt itself."""
        return self.input if self.context is None else self.context

    @property
    def written_lifetimes(self) -> list[str]:
        return list(filter(self.write_by_ttl.get, self.write_by_ttl))

    @property
    def hit_rate(self) -> float | None:
        return self.read / self.input if self.input and self.cache_reported else None
