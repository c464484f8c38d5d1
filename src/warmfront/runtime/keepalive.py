"""Sends the engine's pings when they are due, from threads that keep no process or client alive."""

import asyncio
import sys
import threading
import weakref
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import cast

from warmfront.engine import Plan
from warmfront.engine.faults import report_fault
from warmfront.runtime.attempt import AsyncSender, ClientClosed, Sender
from warmfront.runtime.budget import Reservation
from warmfront.runtime.call import OpenCall, RequestBytes
from warmfront.runtime.exchange import exchange, exchange_async
from warmfront.runtime.origin import Origin
from warmfront.runtime.services import Services

_LONGEST_NAP = 5.0  # timers stand still while a computer sleeps, and the clock does not
_SHORTEST_NAP = 0.05


class KeepAlive:
    """Its timer runs only while a ping is scheduled, and ends when this object is dropped."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._lock = threading.Lock()
        self._wakes_at: float | None = None  # None: no timer is running
        self._stopped = False
        self._starting = threading.Lock()
        self._flying: list[threading.Event] = []  # each is set when its ping has ended
        self._alarm: SimpleQueue[None] = SimpleQueue()  # unlike an Event, safe to use in a finalizer
        weakref.finalize(self, self._alarm.put, None).atexit = False

    def reschedule(self) -> None:
        try:
            self._reschedule()
        except Exception as error:
            report_fault(error, "paused its pings")

    def _reschedule(self) -> None:
        with self._lock:
            due = self._services.engine.next_due()
            if due is None or self._stopped or sys.is_finalizing():
                return
            if self._wakes_at is None:
                arguments = (weakref.ref(self), self._alarm)
                threading.Thread(
                    target=_run_timer, args=arguments, name="warmfront timer", daemon=True
                ).start()
                self._wakes_at = due
            elif due < self._wakes_at:
                self._alarm.put(None)

    def stop(self) -> None:
        self._stopped = True
        self._alarm.put(None)

    def send_due(self, timeout: float) -> None:
        """Also waits for the pings that the timer got to first."""
        self._start_due()
        for ended in self._flying:
            ended.wait(timeout)

    def tick(self) -> float | None:
        """Start what is due. Gives the seconds until the next tick, or None if the timer should end."""
        try:
            if self._wakes_at is not None and self._wakes_at <= self._services.clock():
                self._start_due()
            with self._lock:
                self._wakes_at = due = None if self._stopped else self._services.engine.next_due()
        except Exception as error:
            self._wakes_at = due = None
            report_fault(error, "paused its pings")
        return None if due is None else min(_LONGEST_NAP, max(_SHORTEST_NAP, due - self._services.clock()))

    def _start_due(self) -> None:
        """Each ping goes out by itself, so that a slow one makes no other late."""
        with self._starting:
            due = [] if self._stopped else self._services.engine.due(self._services.clock())
            self._flying = [ended for ended in self._flying if not ended.is_set()] + [*map(self._start, due)]

    def _start(self, plan: Plan) -> threading.Event:
        ended = threading.Event()
        origin: Origin = plan.attachment
        call = OpenCall(self._services, plan, origin, RequestBytes(), Reservation(self._services.budget))
        if origin.send and origin.loop is None:
            threading.Thread(target=_ping, args=(call, ended), name="warmfront ping", daemon=True).start()
        elif not (origin.send and origin.loop and _start_in(origin.loop, call, ended)):
            call.broke_off(ClientClosed())
            ended.set()
        return ended


def _run_timer(owner: "weakref.ref[KeepAlive]", alarm: SimpleQueue[None]) -> None:
    while (pings := owner()) and (nap := pings.tick()) is not None:
        del pings  # asleep, this thread must not keep a dropped client alive
        with suppress(Empty):
            alarm.get(timeout=nap)


def _start_in(loop: asyncio.AbstractEventLoop, call: OpenCall, ended: threading.Event) -> bool:
    # A loop that is idle now would send the ping whenever it next runs, which may be too late.
    if not loop.is_running():
        return False
    pinging = _ping_async(call, ended)
    try:
        asyncio.run_coroutine_threadsafe(pinging, loop)
    except RuntimeError:
        pinging.close()
        return False
    return True


def _ping(call: OpenCall, ended: threading.Event) -> None:
    """A ping's failure reaches nobody but the engine and the log."""
    with suppress(Exception):
        exchange(call, cast(Sender, call.origin.send))
    ended.set()


async def _ping_async(call: OpenCall, ended: threading.Event) -> None:
    try:
        with suppress(Exception):
            await exchange_async(call, cast(AsyncSender, call.origin.send))
    finally:
        ended.set()
