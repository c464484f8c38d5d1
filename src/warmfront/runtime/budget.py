"""One budget for the memory that all open requests hold. A request that does not fit goes out unplanned."""

import asyncio
import sys
import threading
import time
from collections import deque

from warmfront.engine.faults import logger

DEFAULT_BYTES = 256 * 2**20
_SHARE_OF_PROCESS_LIMIT = 4

# An open request is held three times: as it came, decoded, and as it is sent.
_HELD_COPIES = 3
# Planning briefly takes more: further copies, and an object for each line and each JSON value.
_PLANNING_COPIES, _BYTES_PER_LINE, _BYTES_PER_VALUE = 5, 250, 100

_LONGEST_WAIT, _WAIT_STEP = 30.0, 0.02


class MemoryBudget:
    """With `waits`, a request waits for room. That is for options on which a conversation depends."""

    def __init__(self, limit: int | None = None, *, waits: bool = False) -> None:
        self.limit = _default_limit() if limit is None else limit
        self.used = 0
        self._waits = waits
        self._lock = threading.Lock()
        self._dropped: deque[int] = deque()  # the bytes of reservations that nobody released
        self._has_warned = False

    def reserve(self, request_bytes: int) -> "Reservation | None":
        reservation, deadline = Reservation(self), self._deadline(request_bytes)
        while not reservation.fit_request(request_bytes):
            if time.monotonic() >= deadline:
                self._warn_once()
                return None
            time.sleep(_WAIT_STEP)
        return reservation

    async def reserve_async(self, request_bytes: int) -> "Reservation | None":
        reservation, deadline = Reservation(self), self._deadline(request_bytes)
        while not reservation.fit_request(request_bytes):
            if time.monotonic() >= deadline:
                self._warn_once()
                return None
            await asyncio.sleep(_WAIT_STEP)
        return reservation

    @property
    def largest_request(self) -> int:
        return self.limit // _PLANNING_COPIES

    def can_plan(self, content: bytes) -> bool:
        """False for a body that would take more than the whole budget, as millions of short lines do."""
        if len(content) * _BYTES_PER_LINE <= self.limit:
            return True
        objects = _BYTES_PER_LINE * content.count(b"\\n") + _BYTES_PER_VALUE * content.count(b",")
        return _PLANNING_COPIES * len(content) + objects <= self.limit

    def _change(self, by: int) -> bool:
        with self._lock:
            while self._dropped:
                self.used -= self._dropped.popleft()
            if self.used + by > self.limit:
                return False
            self.used += by
            return True

    def _warn_once(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "Open requests fill request_memory (%d MiB), so further ones go out unplanned.",
                self.limit >> 20,
            )

    def _deadline(self, request_bytes: int) -> float:
        is_worth_waiting = self._waits and request_bytes <= self.largest_request
        return time.monotonic() + _LONGEST_WAIT if is_worth_waiting else 0.0


class Reservation:
    """One request's part of the budget."""

    __slots__ = ("_budget", "_bytes")

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget, self._bytes = budget, 0

    def fit_request(self, request_bytes: int) -> bool:
        """Grow to what a request of this size needs. False, and no change, where there is no room."""
        needed = _HELD_COPIES * request_bytes
        return needed <= self._bytes or self.resize(needed)

    def grow(self, more: int) -> bool:
        return self.resize(self._bytes + more)

    def resize(self, size: int) -> bool:
        fits = self._budget._change(size - self._bytes)
        if fits:
            self._bytes = size
        return fits

    def release(self) -> None:
        if self._bytes:
            self.resize(0)

    def __del__(self) -> None:
        """A finalizer must take no lock, since its own thread may hold it."""
        if self._bytes:
            self._budget._dropped.append(self._bytes)


def _default_limit() -> int:
    if sys.platform == "win32":
        return DEFAULT_BYTES
    import resource

    allowed, _ = resource.getrlimit(resource.RLIMIT_AS)
    if allowed == resource.RLIM_INFINITY:
        return DEFAULT_BYTES
    return min(DEFAULT_BYTES, allowed // _SHARE_OF_PROCESS_LIMIT)
