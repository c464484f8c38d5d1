"""Tells whether a process serves many calls at once, and so should share its lessons in batches."""

import time
from weakref import WeakSet

_MANY_CALLS = 4
_LASTS_SECONDS = 1.0  # under load, calls end in bursts, and for a moment few are open


class Crowd:
    """The calls that are open in this process."""

    def __init__(self) -> None:
        self.calls: WeakSet[object] = WeakSet()
        self._large_until = 0.0

    def is_large(self) -> bool:
        now = time.monotonic()
        if len(self.calls) >= _MANY_CALLS:
            self._large_until = now + _LASTS_SECONDS
        return now < self._large_until
