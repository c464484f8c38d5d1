"""The part of every client and of the proxy that knows no HTTP library."""

import asyncio
import os
import secrets
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal, TypedDict, Unpack

from msgspec.structs import replace

from warmfront.engine import Engine
from warmfront.engine.faults import report_fault
from warmfront.journal import Journal
from warmfront.journal.state import open_state
from warmfront.planner.policy_file import read_policy
from warmfront.rules import Rulebook
from warmfront.runtime.attempt import AsyncSender, Sender
from warmfront.runtime.books import Books
from warmfront.runtime.budget import MemoryBudget, Reservation
from warmfront.runtime.call import OpenCall, RequestBytes
from warmfront.runtime.completed import Listener
from warmfront.runtime.compression import decompress
from warmfront.runtime.counters import Stats
from warmfront.runtime.gate import running_loop
from warmfront.runtime.holds import Holds
from warmfront.runtime.identity import identify, public_url
from warmfront.runtime.incoming import IncomingRequest
from warmfront.runtime.keepalive import KeepAlive
from warmfront.runtime.labels import checked_label, route_of, tags_of
from warmfront.runtime.options import LASTING_OPTIONS, PathLike, check_options, switches_on
from warmfront.runtime.origin import Origin
from warmfront.runtime.services import Services
from warmfront.runtime.workers import LARGE_REQUEST_BYTES, EngineThreads, Leftovers
from warmfront.state.store import StateStore
from warmfront.wire import Json, detect_format, encode_body
from warmfront.wire.batches import batched_url

# Set by `prewarm`: the calls that began as pre-warms in its context.
warming: ContextVar[list[OpenCall] | None] = ContextVar("warmfront_warming", default=None)


class NothingToWarm(BaseException):
    """Ends a pre-warm before anything is sent. An SDK would take an Exception for a reason to retry."""


class CallDetails(TypedDict, total=False):
    """What an adapter may know of a call beyond its URL, its body and its headers."""

    send: Sender | AsyncSender | None  # how the pings that follow it go out
    credential: str | None  # for headers that do not show one yet
    subscription: bool  # it may be a consumer login, so nothing of our own is sent with it
    timeout: float | None
    memory: Reservation  # if room for the request was reserved before it was read


class Interceptor:
    """Plans, meters, logs and counts calls. Threads, tasks and several clients may share one.

    It takes the options of `wrap`.
    """

    def __init__(
        self,
        *,
        log: PathLike | None = None,
        record: bool = False,
        route: str | None = None,
        scope: str = "",
        state: PathLike | StateStore | None = None,
        fan_out: bool = True,
        max_wait: float | None = None,
        request_memory: int | None = None,
        warn: bool = True,
        otel: bool | Literal["cache"] = False,
        rotate_bytes: int | None = None,
        keep_logs: int | None = None,
        clock: Callable[[], float] = time.time,
        listeners: Iterable[Listener] = (),
        rules: Rulebook | PathLike | None = None,
        written_by: Literal["wrap", "proxy"] = "wrap",
        **engine_options: Any,
    ) -> None:
        given = {**locals(), **engine_options}
        check_options(given)
        if isinstance(rules, str | os.PathLike):
            rules = Rulebook.from_file(rules)
        self.rulebook = rules or Rulebook.from_environment()
        self.clock = clock
        self.keep_alive = bool(engine_options.get("keep_alive"))
        self.listeners = list(listeners)
        self.recorders: list[Listener] = []  # listeners that may be slow, and so never run in an event loop
        self._scope, self._warn, self._record = scope, warn, record
        self._max_wait = max_wait if fan_out else 0.0
        self._request_memory = request_memory
        self._route = None if route is None else checked_label(route)
        if isinstance(engine_options.get("policy"), str | os.PathLike):
            # Read once, so that a forked child splits as its parent does, whatever becomes of the file.
            engine_options["policy"] = read_policy(engine_options["policy"], self.rulebook)
        self._engine_options = engine_options
        # Trimming is slow work: it reads a whole history, and loads the price list.
        self._trims = bool(engine_options.get("trim"))
        self._clues = {"written_by": str(written_by), "options": ",".join(switches_on(given))}
        self._keeps_requests = record or (bool(self.listeners) and written_by == "wrap")
        if otel:
            from warmfront.runtime.otel import OpenTelemetryMetrics

            self.recorders.append(OpenTelemetryMetrics(cache_only=otel == "cache"))
        self._close_state: Callable[[], object] | None = None
        if isinstance(state, str | os.PathLike):
            state = open_state(state)
            self._close_state = weakref.finalize(self, state.close)
        self._store = state
        self.journal = None if log is None else Journal(log, rotate_bytes=rotate_bytes, keep=keep_logs)
        self._start()

    def _start(self) -> None:
        """Runs again in a forked child, which must not ping for its parent or wait for its parent's locks."""
        options = self._engine_options
        engine = Engine(rules=self.rulebook, state=self._store, **options)
        services = self._services = Services(
            engine=engine,
            books=Books(engine, self.journal, self.listeners, self.recorders, self._warn),
            holds=Holds(self._max_wait),
            budget=MemoryBudget(self._request_memory, must_plan=any(map(options.get, LASTING_OPTIONS))),
            threads=EngineThreads(uses_state=self._store is not None),
            leftovers=Leftovers(),
            clock=self.clock,
            clues={"process": secrets.token_hex(4), **self._clues},
            records_text=self._record,
            keeps_requests=self._keeps_requests,
            may_be_slow=self._store is not None or self._trims,
        )
        self._pings = KeepAlive(services) if self.keep_alive else None
        services.after_call = self._pings.reschedule if self._pings else None
        self._process = os.getpid()

    @property
    def services(self) -> Services:
        if self._process != os.getpid():
            self._start()
        return self._services

    @property
    def engine(self) -> Engine:
        return self.services.engine

    @property
    def unreadable(self) -> int:
        """How many calls to a known API were forwarded without being understood."""
        return self.services.unreadable

    def begin(
        self, url: str, body: Json | bytes, headers: Mapping[str, str], **details: Unpack[CallDetails]
    ) -> OpenCall | None:
        """Plan a request. None: forward it as it came. A signed request is metered and never changed."""
        if not is_plannable(public_url(url)):
            return None
        content = encode_body(body) if isinstance(body, dict) else body
        budget, lowered = self.services.budget, _lowered(headers)
        memory, size = details.get("memory") or Reservation(budget), len(content)
        if budget.must_plan and "content-encoding" in lowered:
            size = self._unpacked_size(content, lowered)
        incoming = self._incoming(url, content, lowered, details, memory) if memory.make_room(size) else None
        return _for_prewarm(incoming.read_and_open() if incoming else None)

    async def begin_async(
        self, url: str, content: bytes, headers: Mapping[str, str], **details: Unpack[CallDetails]
    ) -> OpenCall | None:
        """As `begin`, without stalling the event loop."""
        if (loop := running_loop()) is None:  # under Trio, which gets no threads, holds or pings
            details["send"] = None
            return self.begin(url, content, headers, **details)
        if not is_plannable(public_url(url)):
            return None
        services, lowered = self.services, _lowered(headers)
        memory, size = details.get("memory") or Reservation(services.budget), len(content)
        if services.budget.must_plan and "content-encoding" in lowered:
            size = await services.threads.run(partial(self._unpacked_size, content, lowered), is_large=True)
        has_room = await memory.make_room_async(size)
        if not (has_room and (incoming := self._incoming(url, content, lowered, details, memory, loop))):
            return _for_prewarm(None)
        threads = services.threads
        is_large = len(content) > LARGE_REQUEST_BYTES or "content-encoding" in lowered
        if is_large or self._trims or threads.is_planning_large:
            call = await threads.run(incoming.read_and_open, is_large, undo=_abandon)
        elif incoming.read():
            call = await threads.run(incoming.open, is_large, undo=_abandon)
        else:
            call = incoming.open()
        return _for_prewarm(call)

    def _unpacked_size(self, content: bytes, headers: dict[str, str]) -> int:
        """A request that waits for room must not hold its unpacked body meanwhile."""
        limit = self._services.budget.largest_unpacked(len(content))
        return len(decompress(content, headers["content-encoding"], limit) or content)

    def _incoming(
        self,
        url: str,
        content: bytes,
        headers: dict[str, str],
        details: CallDetails,
        memory: Reservation,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> IncomingRequest | None:
        try:
            return IncomingRequest(
                services=self._services,
                origin=self._origin(url, headers, details, loop),
                source=RequestBytes(content, content),
                headers=headers,
                memory=memory,
                route=route_of(headers) or self._route,
                timeout=details.get("timeout"),
                is_prewarm=warming.get() is not None,
            )
        except Exception as error:
            report_fault(error, "sent a request as it came")
            memory.release()
            return None

    def _origin(
        self, url: str, headers: dict[str, str], details: CallDetails, loop: asyncio.AbstractEventLoop | None
    ) -> Origin:
        identity = identify(url, headers, details.get("credential"), self._scope)
        if details.get("subscription"):
            identity = replace(identity, subscription=True)
        may_ping = self.keep_alive and not (identity.subscription or identity.signed)
        return Origin(
            url=url,
            identity=identity,
            encoding=headers.get("content-encoding", ""),
            tags=tags_of(headers),
            loop=loop,
            send=details.get("send") if may_ping else None,
        )

    def stats(self) -> Stats:
        """Totals for each route, over the calls that have ended in this process."""
        self.services.leftovers.finish()
        return self._services.books.counters.snapshot()

    def send_due(self, timeout: float = 60.0) -> None:
        """Send the pings that are due and wait for them: for tests that move a clock of their own.

        From inside an event loop, call it through `asyncio.to_thread`.
        """
        if self._pings:
            self._pings.send_due(timeout)

    def close(self) -> None:
        """Stop pinging, and release the log and any state that was opened here."""
        services = self.services
        if self._pings:
            self._pings.stop()
        services.leftovers.finish()
        services.books.finish()
        services.engine.flush()
        if self.journal:
            self.journal.close()
        if self._close_state:
            self._close_state()


def is_plannable(url: str) -> bool:
    """Whether a POST to this URL calls a model, or makes a batch of such calls."""
    return detect_format(url) is not None or batched_url(url) is not None


def _lowered(headers: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items()}


def _for_prewarm(call: OpenCall | None) -> OpenCall | None:
    """Inside `prewarm`, a request that is no pre-warm must not go out."""
    if (warmed := warming.get()) is not None:
        if call is None:
            raise NothingToWarm
        warmed.append(call)
    return call


def _abandon(call: OpenCall | None) -> None:
    if call:
        call.abandon()
