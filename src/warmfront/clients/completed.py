"""What a listener is told of each call."""

from collections.abc import Callable

from msgspec import Struct

from warmfront.engine import Plan
from warmfront.wire import Outline, Usage


class Completed(Struct, kw_only=True):
    """One attempt that has ended: an SDK's retries, and warmfront's own, are one each."""

    plan: Plan
    outline: Outline | None  # the request as the caller wrote it; None if it could not be read
    sent: Outline | None  # as it went out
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
