"""Holds a call while a parallel one writes its prefix to the cache, so that it reads instead of writing."""

import asyncio
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from warmfront.bounded import BoundedMap
from warmfront.engine import Plan
from warmfront.runtime.gate import Gate, running_loop
from warmfront.wire import Usage

DEFAULT_SECONDS = 1.0
_SHARE_OF_TIMEOUT = 0.1
# Where SDKs state their timeout, in seconds.
_TIMEOUT_HEADERS = ("x-stainless-timeout", "x-stainless-read-timeout", "x-server-timeout")
_GAVE_UP_SECONDS = 600
_MAX_ROUTES = 1000
_PAYING_HIT_RATE = 0.5


class CacheWrite:
    """A call as those held behind it see it. Its gate opens once its entry can be read, or it has failed."""

    __slots__ = ("gate", "started", "task", "thread")

    def __init__(self) -> None:
        self.gate = Gate()
        self.started = time.monotonic()
        self.thread: int | None = None
        self.task: int | None = None

    def belongs_here(self) -> None:
        self.thread, self.task = threading.get_ident(), _current_task()

    def seconds_to_wait(self, limit: float, *, blocks_thread: bool) -> float:
        """An entry is readable soon after its request starts, so the limit counts from there."""
        # Whoever waited for a stream of their own would keep that stream from being read.
        is_own = self.thread == threading.get_ident() and (blocks_thread or self.task == _current_task())
        if is_own or self.gate.is_open:
            return 0.0
        return max(0.0, self.started + limit - time.monotonic())


class _HeldRoute(NamedTuple):
    scope: str
    model: str
    route: str


class _VainHold(NamedTuple):
    limit: float
    time: float


class Holds:
    """Decides how long a call may be held. With `max_wait=None`, that is brief enough to go unnoticed."""

    def __init__(self, max_wait: float | None) -> None:
        self._max_wait = max_wait
        self._writes: WeakKeyDictionary[Plan, CacheWrite] = WeakKeyDictionary()
        self._in_vain: BoundedMap[_HeldRoute, _VainHold] = BoundedMap(_MAX_ROUTES)
        self._lock = threading.Lock()

    def write_of(self, plan: Plan) -> CacheWrite:
        """Whoever asks first makes it: the engine can name a plan to a second call before its own began."""
        return self._writes.setdefault(plan, CacheWrite())

    def limit(self, plan: Plan, headers: Mapping[str, str], timeout: float | None) -> float:
        if plan.waits_for is None:
            return 0.0
        limit = self._max_wait
        if limit is None:
            shares = [_SHARE_OF_TIMEOUT * seconds for seconds in _stated_timeouts(headers, timeout)]
            limit = min([DEFAULT_SECONDS, *shares])
        vain = self._in_vain.get(_held_route(plan))
        if vain and limit <= vain.limit and plan.time - vain.time < _GAVE_UP_SECONDS:
            return 0.0
        return limit

    def ran_out(self, plan: Plan, limit: float, usage: Usage | None) -> None:
        """A call was held to its limit. If it missed all the same, its route is not held for a while."""
        if usage is None or (usage.hit_rate or 0) < _PAYING_HIT_RATE:
            with self._lock:
                self._in_vain[_held_route(plan)] = _VainHold(limit, plan.time)


def _held_route(plan: Plan) -> _HeldRoute:
    return _HeldRoute(plan.scope, plan.asked.model if plan.asked else "", plan.route)


def _stated_timeouts(headers: Mapping[str, str], timeout: float | None) -> list[float]:
    stated = [] if timeout is None else [timeout]
    for name in _TIMEOUT_HEADERS:
        with suppress(KeyError, ValueError):
            stated.append(float(headers[name]))
    return [seconds for seconds in stated if seconds > 0]


def _current_task() -> int | None:
    return id(asyncio.current_task()) if running_loop() else None
