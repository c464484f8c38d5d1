"""Sends the engine's pings when they are due, from threads that never keep the process alive."""

import asyncio
import inspect
import sys
import threading
from collections.abc import Awaitable
from typing import TYPE_CHECKING, cast

from warmfront.engine import Plan
from warmfront.runtime.call import Call, ClientClosed, Reply, Sender, Ticket, report_fault
from warmfront.runtime.gate import Gate

if TYPE_CHECKING:
    from warmfront.runtime.interceptor import Interceptor

_LONGEST_NAP = 5.0  # timers stand still while a computer sleeps, and the clock does not


class KeepAlive:
    """The timer runs only while a ping is scheduled, and holds no client longer than that."""

    def __init__(self, interceptor: "Interceptor") -> None:
        self._interceptor = interceptor
        self._lock = threading.Lock()
        self._sooner = threading.Event()
        self._wakes_at: float | None = None  # None: no timer is running
        self._stopped = False
        self._starting = threading.Lock()
        self._flying: list[threading.Event] = []  # each is set when its ping has ended

    def reschedule(self) -> None:
        with self._lock:
            due = self._interceptor.engine.next_due()
            if due is None or self._stopped or sys.is_finalizing():
                return
            if self._wakes_at is None:
                threading.Thread(target=self._run, name="warmfront keep-alive", daemon=True).start()
                self._wakes_at = due
            elif due < self._wakes_at:
                self._sooner.set()

    def stop(self) -> None:
        self._stopped = True
        self._sooner.set()

    def _run(self) -> None:
        try:
            while (nap := self._next_nap()) is not None:
                if nap > 0:
                    self._sooner.wait(min(nap, _LONGEST_NAP))
                elif not self._start_due():
                    self._sooner.wait(0.05)
        except Exception as error:
            self._wakes_at = None
            report_fault(error, "paused its pings")

    def _next_nap(self) -> float | None:
        with self._lock:
            self._sooner.clear()
            self._wakes_at = due = None if self._stopped else self._interceptor.engine.next_due()
        return None if due is None else due - self._interceptor.clock()

    def send_due(self, timeout: float) -> None:
        """Also waits for the pings that the timer got to first."""
        self._start_due()
        for ended in self._flying:
            ended.wait(timeout)

    def _start_due(self) -> bool:
        """Each ping goes out by itself, so that a slow one makes no other late."""
        with self._starting:
            due = [] if self._stopped else self._interceptor.engine.due(self._interceptor.clock())
            self._flying = [ended for ended in self._flying if not ended.is_set()] + [*map(self._start, due)]
        return bool(due)

    def _start(self, plan: Plan) -> threading.Event:
        ended = threading.Event()
        ticket: Ticket | None = plan.attachment
        if ticket is None or ticket.send is None or ticket.identity is None or ticket.identity.subscription:
            self._drop(plan, ended)
            return ended
        call = Call(self._interceptor, plan, ticket.identity, Gate(), None)
        if ticket.loop is None:
            arguments = (call, ticket.send, ended)
            threading.Thread(target=self._send, args=arguments, name="warmfront ping", daemon=True).start()
        elif ticket.loop.is_running():
            # A loop that is idle now would send the ping whenever it next runs, which may be too late.
            sending = self._send_async(call, ticket.send, ended)
            try:
                asyncio.run_coroutine_threadsafe(sending, ticket.loop)
            except RuntimeError:
                sending.close()
                self._drop(plan, ended)
        else:
            self._drop(plan, ended)
        return ended

    def _drop(self, plan: Plan, ended: threading.Event) -> None:
        self._interceptor.withdraw(plan)
        ended.set()

    def _send(self, call: Call, send: Sender, ended: threading.Event) -> None:
        with _Ping(self._interceptor, call, ended) as ping:
            ping.settle(cast(Reply, send(call.body, call.headers)))

    async def _send_async(self, call: Call, send: Sender, ended: threading.Event) -> None:
        with _Ping(self._interceptor, call, ended) as ping:
            ping.settle(await cast(Awaitable[Reply], send(call.body, call.headers)))


class _Ping:
    """A ping is never retried, and its failure reaches nobody but the engine and the log."""

    def __init__(self, interceptor: "Interceptor", call: Call, ended: threading.Event) -> None:
        self._interceptor, self._call, self._ended = interceptor, call, ended

    def __enter__(self) -> "_Ping":
        return self

    def settle(self, reply: Reply) -> None:
        status, body = reply
        if 200 <= status < 300:
            self._call.answered(body, status)
        else:
            self._call.failed(status, body.decode(errors="replace") if isinstance(body, bytes) else str(body))

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if isinstance(error, ClientClosed):
            self._interceptor.withdraw(self._call.plan)
        elif error is not None:
            self._call.failed(0)
        self._ended.set()
        return isinstance(error, Exception)


def is_async(send: Sender) -> bool:
    return inspect.iscoroutinefunction(send) or inspect.iscoroutinefunction(type(send).__call__)
