"""One budget for the memory that all open requests hold."""

import asyncio
import os
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from warmfront.engine.faults import logger

DEFAULT_BYTES = 256 * 2**20
_SHARE_OF_PROCESS_LIMIT = 4
# Where Linux tells a container its memory limit: cgroups of version 2, and of version 1.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

# An open request is held three times: as it came, decoded, and as it is sent.
_HELD_COPIES = 3
# Planning briefly takes more: further copies, and an object for each line and each JSON value.
_PLANNING_COPIES, _BYTES_PER_LINE, _BYTES_PER_VALUE = 5, 250, 100
# Real requests take far less than this for each byte that was sent, even compressed ones. A small request
# that would unpack to a huge one takes more.
_MOST_PER_SENT_BYTE = 100

_LONGEST_WAIT, _WAIT_STEP = 30.0, 0.02


class MemoryBudget:
    """A request that does not fit goes out unplanned, unless `must_plan`.

    That is for options on which a conversation depends: the provider may refuse a request that lacks their
    changes. One request may then overdraw the budget, and further ones wait until that is made good.
    Such a request is limited only by the memory that the machine can spare.
    """

    def __init__(self, limit: int | None = None, *, must_plan: bool = False) -> None:
        self.limit = _default_limit() if limit is None else limit
        self.used = 0
        self.must_plan = must_plan
        # The default is enough for any prompt that fits a model's window.
        self._usual_allowance = max(self.limit, _default_limit()) if must_plan else self.limit
        self._largest_allowance = max(self._usual_allowance, _spare_memory() if must_plan else 0)
        self.largest_request = self._largest_allowance // _PLANNING_COPIES
        self._overdrawn_at = 0.0
        self._lock = threading.Lock()
        self._dropped: deque[int] = deque()  # the bytes of reservations that nobody released
        self._has_warned = False

    def largest_unpacked(self, sent_bytes: int) -> int:
        return self._allowance(sent_bytes) // _PLANNING_COPIES

    def can_plan(self, content: bytes, sent_bytes: int = 0) -> bool:
        """False for a body that would take too much memory, as millions of short lines do."""
        allowance = self._allowance(sent_bytes)
        if len(content) * _BYTES_PER_LINE <= allowance:
            return True
        objects = _BYTES_PER_LINE * content.count(b"\\n") + _BYTES_PER_VALUE * content.count(b",")
        return _PLANNING_COPIES * len(content) + objects <= allowance

    def _allowance(self, sent_bytes: int) -> int:
        """The memory that planning a request of this size may take."""
        return max(self._usual_allowance, min(self._largest_allowance, _MOST_PER_SENT_BYTE * sent_bytes))

    def _change(self, by: int, anyway: bool = False) -> bool:
        with self._lock:
            while self._dropped:
                self.used -= self._dropped.popleft()
            if by > 0 and self.used + by > self.limit and not anyway:
                return False
            self.used += by
            return True

    def _overdraw(self, by: int) -> bool:
        """One more gets through now and then, since a waiting thread may itself be what holds the memory."""
        with self._lock:
            if self.used > self.limit and time.monotonic() - self._overdrawn_at < _LONGEST_WAIT:
                return False
            self.used, self._overdrawn_at = self.used + by, time.monotonic()
            return True

    def _warn_once(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "Open requests fill request_memory (%d MiB), so further ones go out unplanned.",
                self.limit >> 20,
            )


class Reservation:
    """One request's part of the budget. It starts empty."""

    __slots__ = ("_budget", "_bytes", "_has_overdrawn")

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget, self._bytes, self._has_overdrawn = budget, 0, False

    def make_room(self, request_bytes: int) -> bool:
        """Grow to what a request of this size needs. False: it has to go out unplanned."""
        while not self.fit_request(request_bytes):
            if not self._is_worth_waiting(request_bytes):
                return False
            time.sleep(_WAIT_STEP)
        return True

    async def make_room_async(self, request_bytes: int) -> bool:
        while not self.fit_request(request_bytes):
            if not self._is_worth_waiting(request_bytes):
                return False
            await asyncio.sleep(_WAIT_STEP)
        return True

    def fit_request(self, request_bytes: int) -> bool:
        """As `make_room`, without waiting."""
        budget, more = self._budget, _HELD_COPIES * request_bytes - self._bytes
        if request_bytes > budget.largest_request:
            return False
        if more > 0 and not budget._change(more, anyway=self._has_overdrawn):
            if not (budget.must_plan and budget._overdraw(more)):
                return False
            self._has_overdrawn = True
        self._bytes += max(0, more)
        return True

    def _is_worth_waiting(self, request_bytes: int) -> bool:
        if self._budget.must_plan and request_bytes <= self._budget.largest_request:
            return True
        self._budget._warn_once()
        return False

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
    return min([DEFAULT_BYTES, *(allowed // _SHARE_OF_PROCESS_LIMIT for allowed in _process_limits())])


def _spare_memory() -> int:
    """Zero where the system does not tell how much it has."""
    limits = _process_limits()
    with suppress(AttributeError, OSError, ValueError):  # Windows has no `sysconf`
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # the file is absent, or says "max"
            limits.append(int(Path(path).read_text()))
    return min(limits, default=0) // _SHARE_OF_PROCESS_LIMIT


def _process_limits() -> list[int]:
    """The limit on this process's address space, if it has one."""
    if sys.platform == "win32":
        return []
    import resource

    allowed, _ = resource.getrlimit(resource.RLIMIT_AS)
    return [] if allowed == resource.RLIM_INFINITY else [allowed]
