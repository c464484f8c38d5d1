"""The part of every client and of the proxy that knows no HTTP library."""

import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Literal

from warmfront.accounts.record import CallRecord
from warmfront.engine import Engine, Plan
from warmfront.journal import Journal
from warmfront.journal.state import open_state
from warmfront.rules import Rulebook
from warmfront.runtime.call import UNDECODABLE, Call, Sender, Ticket, decode, report_fault
from warmfront.runtime.completed import Completed, Listener
from warmfront.runtime.counters import Counters, Stats
from warmfront.runtime.gate import running_loop
from warmfront.runtime.identity import Identity, identify, public_url
from warmfront.runtime.keepalive import KeepAlive, is_async
from warmfront.runtime.labels import ROUTE_HEADER, checked_label, current_route, label_from_header
from warmfront.runtime.misses import MissWatch
from warmfront.runtime.options import PathLike, check_types
from warmfront.state.store import StateStore
from warmfront.wire import Json, Outline, detect_format

# Set by `prewarm`: the calls that began as pre-warms in its context.
warming: ContextVar[list[Call] | None] = ContextVar("warmfront_warming", default=None)


class NothingToWarm(BaseException):
    """Ends a pre-warm before anything is sent. An SDK would take an Exception for a reason to retry."""


class Interceptor:
    """Plans, meters, logs and counts calls. Threads, tasks and several clients may share one."""

    def __init__(
        self,
        *,
        log: PathLike | None = None,
        record: bool = False,
        route: str | None = None,
        scope: str = "",
        state: PathLike | StateStore | None = None,
        fan_out: bool = True,
        max_wait: float = 5.0,
        warn: bool = True,
        otel: bool | Literal["cache"] = False,
        rotate_bytes: int | None = None,
        keep_logs: int | None = None,
        clock: Callable[[], float] = time.time,
        listeners: Iterable[Listener] = (),
        rules: Rulebook | PathLike | None = None,
        **engine_options: Any,
    ) -> None:
        check_types(
            log=log, record=record, scope=scope, state=state, fan_out=fan_out, max_wait=max_wait, warn=warn,
            listeners=listeners, rules=rules, **engine_options,
        )  # fmt: skip
        if otel not in (True, False, "cache"):
            raise ValueError(f'otel= takes True, False or "cache", not {otel!r}.')
        if record and log is None:
            raise ValueError("record=True needs log=, the file to record in.")
        if not 0 <= max_wait <= 600:
            raise ValueError(f"max_wait is from 0 to 600 seconds, not {max_wait}.")
        self.clock = clock
        self.max_wait = max_wait if fan_out else 0.0
        if isinstance(rules, str | os.PathLike):
            rules = Rulebook.from_file(rules)
        self.rulebook = rules or Rulebook.from_environment()
        self.keep_alive = bool(engine_options.get("keep_alive"))
        self.record = record
        self.listeners = list(listeners)
        self.unreadable = 0  # calls to a known API that were forwarded without being understood
        self._scope, self._state, self._warn = scope, state, warn
        self._route = None if route is None else checked_label(route)
        self._engine_options = engine_options
        if otel:
            from warmfront.runtime.otel import OpenTelemetryMetrics

            self.listeners.append(OpenTelemetryMetrics(cache_only=otel == "cache"))
        self._start()
        self.journal = None if log is None else Journal(log, rotate_bytes=rotate_bytes, keep=keep_logs)

    def _start(self) -> None:
        """Runs again in a forked child, which must not ping for its parent or wait for its parent's locks."""
        state = self._state
        self._close_state: Callable[[], object] = lambda: None
        if isinstance(state, str | os.PathLike):
            state = open_state(state)
            self._close_state = weakref.finalize(self, _close_in, os.getpid(), state)
        self.engine = Engine(rules=self.rulebook, state=state, **self._engine_options)
        self._counters = Counters(self.rulebook)
        self._misses = MissWatch(self.engine) if self._warn else None
        self._pings = KeepAlive(self) if self.keep_alive else None
        self._tickets_lock = threading.Lock()
        self._closing_lock = threading.RLock()
        self._abandoned: deque[Call] = deque()
        self._process = os.getpid()

    def begin(
        self,
        url: str,
        body: Json | bytes,
        headers: Mapping[str, str],
        *,
        route: str | None = None,
        credential: str | None = None,
        signed: bool = False,
        subscription: bool = False,
        send: Sender | None = None,
    ) -> Call | None:
        """None: forward the request as it came.

        `credential` is for headers that do not show one yet. A signed request is metered and never changed.
        `send` is how the pings that follow this call go out.
        """
        warmed = warming.get()
        try:
            call = self._begin(url, body, headers, route, credential, signed, subscription, send, warmed)
        except Exception as error:
            report_fault(error, "sent a request as it came")
            call = None
        if warmed is not None and detect_format(public_url(url)) is not None:
            if call is None:
                raise NothingToWarm
            warmed.append(call)
        return call

    def _begin(
        self, url: str, body: Json | bytes, headers: Mapping[str, str], route: str | None,
        credential: str | None, signed: bool, subscription: bool, send: Sender | None, warmed: object,
    ) -> Call | None:  # fmt: skip
        address = public_url(url)
        if detect_format(address) is None:
            return None
        if self._process != os.getpid():
            self._start()
        if self._abandoned:
            self._close_abandoned()
        if not isinstance(body, dict):
            try:
                body = decode(body)
            except UNDECODABLE:
                self.unreadable += 1
                return None
        lowered = {name.lower(): value for name, value in headers.items()}
        identity = identify(url, lowered, credential, self._scope)
        signed, subscription = signed or identity.signed, subscription or identity.subscription
        label = route or lowered.get(ROUTE_HEADER)
        route = (label and label_from_header(label)) or current_route.get() or self._route
        if warmed is None:
            plan = self.engine.plan(
                address, body, self.clock(), identity.scope, route,
                subscription=subscription or send is None, observe_only=signed,
            )  # fmt: skip
        elif not (signed or subscription) and (
            warm := self.engine.prewarm(address, body, self.clock(), identity.scope, route)
        ):
            plan = warm
        else:
            return None
        self.unreadable += plan.outline is None
        if plan.headers:
            plan.headers = {
                name: value for name, value in plan.headers.items() if name.lower() not in lowered
            }
        ticket = self._ticket(plan)
        ticket.identity, ticket.gate.thread = identity, threading.get_ident()
        if self.keep_alive and send is not None and not (subscription or signed):
            ticket.loop = running_loop() if is_async(send) else None
            ticket.send = send if ticket.loop or not is_async(send) else None
        behind = self._ticket(plan.waits_for).gate if plan.waits_for and self.max_wait else None
        return Call(
            self, plan, identity, ticket.gate, behind if behind and behind.remaining(self.max_wait) else None
        )

    def _ticket(self, plan: Plan) -> Ticket:
        """The engine can name a plan to a second thread before the first has given it a ticket."""
        with self._tickets_lock:
            ticket: Ticket = plan.attachment or Ticket()
            plan.attachment = ticket
        return ticket

    def stats(self) -> Stats:
        """Totals per route for the calls that have ended in this process."""
        if self._process != os.getpid():
            self._start()
        self._close_abandoned()
        return self._counters.snapshot()

    def send_due(self, timeout: float = 60.0) -> None:
        """Send the pings that are due and wait for them: for tests that move a clock of their own.

        From inside an event loop, call it through `asyncio.to_thread`.
        """
        if self._pings:
            self._pings.send_due(timeout)

    def close(self) -> None:
        """Stop pinging, and release the log and any state that was opened here."""
        if self._pings:
            self._pings.stop()
        self._close_abandoned()
        if self.journal:
            self.journal.close()
        self._close_state()

    # The rest is for `Call` and `KeepAlive`.

    def outlines(self, plan: Plan) -> tuple[Outline | None, Outline | None]:
        """The request as the caller wrote it, and as it is sent."""
        try:
            sent = self.engine.sent_outline(plan)
            if plan.is_ping or not plan.changed:
                return sent, sent
            return plan.asked or plan.outline, sent
        except Exception as error:
            report_fault(error, "logged a call without its prompt")
            return None, None

    def withdraw(self, plan: Plan) -> None:
        """Tell the engine that a plan came to nothing."""
        try:
            self.engine.failed(plan, 0, "", self.clock())
        except Exception as error:
            report_fault(error, "may expect a cache entry that was never written")

    def complete(self, done: Completed, identity: Identity, content: bytes = b"") -> None:
        try:
            if self.journal:
                self.journal.write(self._entry(done), identity.secret)
            self._counters.add(done)
            if self._pings:
                self._pings.reschedule()
            if self._misses:
                self._misses.add(done, content)
        except Exception as error:
            report_fault(error, "left a call out of its accounts")
        for listener in self.listeners:
            try:
                listener(done)
            except Exception as error:
                report_fault(error, "went on without a listener")

    def _entry(self, done: Completed) -> CallRecord:
        plan = done.plan
        return CallRecord(
            time=_rounded(done.time),
            url=plan.url,
            format=plan.format.name if plan.format else "",
            model=plan.outline.model if plan.outline else "",
            provider=self._engine_options.get("provider") or "",
            scope=plan.scope,
            route=plan.route,
            status=done.status,
            usage=done.usage,
            ttft=done.ttft and _rounded(done.ttft),
            duration=_rounded(done.duration),
            waited=_rounded(done.waited) or None,
            is_ping=plan.is_ping,
            partial=done.partial,
            repairs=tuple(plan.repairs),
            outline=done.outline,
            sent=done.sent,
            body=(plan.body if plan.is_ping else plan.original) if self.record else None,
            sent_body=plan.body if self.record else None,
        )

    def close_soon(self, call: Call) -> None:
        self._abandoned.append(call)
        main = threading.main_thread()
        if threading.current_thread() is main and not main.is_alive():
            self._close_abandoned()  # the program is ending, and would wait for no new thread
        elif not sys.is_finalizing():
            # Not a daemon: a program that ends just after cancelling a stream still logs it.
            with suppress(RuntimeError):
                threading.Thread(target=self._close_abandoned, name="warmfront close", daemon=False).start()

    def _close_abandoned(self) -> None:
        with self._closing_lock:
            while self._abandoned:
                self._abandoned.popleft().close()


def _rounded(seconds: float) -> float:
    return round(seconds * 1e6) / 1e6  # `round` with digits goes through a decimal string


def _close_in(process: int, state: StateStore) -> None:
    if process == os.getpid():
        state.close()
