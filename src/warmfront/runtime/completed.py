"""What a listener is told of each call."""

from collections.abc import Callable

from msgspec import Struct

from warmfront.engine import Plan
from warmfront.wire import Outline, Usage


class Completed(Struct, kw_only=True):
    """One attempt that has ended: an SDK's retries, and warmfront's own, are one each."""

    plan: Plan
    # For the log: the request as the caller wrote it, and as it went out. Without a log they may be None.
    outline: Outline | None
    sent: Outline | None
    time: float  # when it went out, in epoch seconds
    status: int  # 0: no reply arrived
    usage: Usage | None
    ttft: float | None  # seconds to the first token; known for streams only
    duration: float
    waited: float  # seconds spent behind a parallel call that was writing the same prefix
    partial: bool  # cancelled or cut off

    @property
    def succeeded(self) -> bool:
        return 200 <= self.status < 300


Listener = Callable[[Completed], object]
