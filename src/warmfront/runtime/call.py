"""One call on its way, from its plan to the end of its reply. No method raises."""

import asyncio
import logging
import os
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from warmfront.engine import Plan
from warmfront.runtime.completed import Completed
from warmfront.runtime.gate import Gate
from warmfront.runtime.hearing import HearingMeter
from warmfront.runtime.identity import Identity
from warmfront.wire import Json, StreamMeter, Usage

if TYPE_CHECKING:
    from warmfront.runtime.interceptor import Interceptor

logger = logging.getLogger("warmfront")
decode = msgspec.json.Decoder(Json).decode
UNDECODABLE = (ValueError, msgspec.MsgspecError, RecursionError)
encode = msgspec.json.Encoder().encode

Reply = tuple[int, bytes | Json]  # a status and a body
# Sends a body, with extra headers, to where an earlier call went and with that call's credential.
Sender = Callable[[Json, dict[str, str]], Reply | Awaitable[Reply]]


class ClientClosed(RuntimeError):
    """A sender's client is closed, so nothing was sent."""


class Ticket:
    """What stays attached to a plan, for the calls that wait behind it and the pings that follow it."""

    __slots__ = ("gate", "identity", "loop", "send")

    def __init__(self) -> None:
        self.gate = Gate()
        self.identity: Identity | None = None
        self.send: Sender | None = None
        self.loop: asyncio.AbstractEventLoop | None = None  # where an asynchronous sender runs


def report_fault(error: Exception, consequence: str) -> None:
    """Logs where it happened, and not the error's text, which can quote a prompt."""
    place = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    logger.warning("warmfront met a %s, and %s.\n%s", type(error).__name__, consequence, place)


class Call:
    """Send `body` with `headers`. Then report `failed`, `answered` or a stream, and always `close`."""

    def __init__(
        self, interceptor: "Interceptor", plan: Plan, identity: Identity, gate: Gate, behind: Gate | None
    ) -> None:
        self.plan = plan
        self.identity = identity
        self.usage: Usage | None = None
        self.streams = plan.body.get("stream") is True or ":stream" in plan.url
        self._interceptor = interceptor
        self._process = os.getpid()  # a forked child inherits the finalizers of its parent's calls
        self._gate = gate
        self._behind = behind
        self._meter: StreamMeter | None = None
        self._unfinished = [True]  # popping it is atomic, so a call that two threads close ends once
        self._content = b""
        self._status = 0
        self._time = plan.time
        self._started = time.perf_counter()
        self._abandoned: float | None = None
        self._ttft: float | None = None
        self._waited = 0.0
        # Read now, as the caller may change its objects while the reply is on its way.
        self._outline, self._sent = interceptor.outlines(plan) if interceptor.journal else (None, None)

    @property
    def body(self) -> Json:
        return self.plan.body

    @property
    def content(self) -> bytes:
        self._content = encode(self.plan.body)
        return self._content

    @property
    def changed(self) -> bool:
        """False where the caller's own bytes should be sent."""
        return self.plan.changed

    @property
    def headers(self) -> dict[str, str]:
        """To be added to the caller's."""
        return dict(self.plan.headers)

    def wait(self) -> None:
        if self._behind is not None:
            self._behind.wait(self._interceptor.max_wait)
            self._resume()

    async def wait_async(self) -> None:
        if self._behind is not None:
            await self._behind.wait_async(self._interceptor.max_wait)
            self._resume()

    def _resume(self) -> None:
        self._behind = None
        self._waited = time.perf_counter() - self._started
        self._restart()

    def _restart(self) -> None:
        self._started, self._time = time.perf_counter(), self._interceptor.clock()

    def failed(self, status: int, text: str = "") -> bool:
        """Report a refusal, or with status 0 a broken connection. True: send the call once more."""
        if not self._claim():
            return False
        self._status = status
        again = None
        try:
            again = self._interceptor.engine.failed(self.plan, status, text, self._interceptor.clock())
        except Exception as error:
            report_fault(error, "passed on a provider's error as it came")
        self._complete(partial=False)
        if again is None:
            return False
        self.plan = again
        if self._interceptor.journal:
            self._outline, self._sent = self._interceptor.outlines(again)
        self._status, self._waited, self._content = 0, 0.0, b""
        self._unfinished.append(True)
        self._restart()
        return True

    def answered(self, reply: bytes | Json, status: int = 200) -> None:
        if self._claim():
            self._status = status
            response = reply if isinstance(reply, dict) else {}
            if not isinstance(reply, dict):
                with suppress(*UNDECODABLE):
                    response = decode(reply)
            self._observe(response, partial=False)

    def opened(self, content_type: str = "", status: int = 200) -> None:
        """A stream has begun. Its framing shows in its first bytes, whatever `content_type` says."""
        self._status = status
        if self.plan.format is not None:
            quoted = self.plan.repaired is not None and self.plan.repaired.receipt is not None
            self._meter = (HearingMeter if quoted else StreamMeter)(self.plan.format)
        if self.plan.rules is None or self.plan.rules.readable_at == "start":
            self._gate.open()

    def feed(self, chunk: bytes) -> None:
        if (meter := self._meter) is None:
            return
        try:
            meter.feed(chunk)
            if self._ttft is None and meter.saw_output:
                self._ttft = time.perf_counter() - self._started
            # A reader may stop at the last event and leave the stream open, or make its next call first.
            if meter.complete and self._has_ended(meter, chunk):
                self.close()
        except Exception as error:
            self._meter = None
            report_fault(error, "stopped metering a stream")

    def _has_ended(self, meter: StreamMeter, latest: bytes) -> bool:
        """Some APIs send the usage after the event that ends the answer, and some send none."""
        if b"[DONE]" in latest[-16:]:
            return True
        return self.plan.format is not None and self.plan.format.usage(meter.response()) is not None

    def release(self) -> None:
        """Let go of the request's text, where nothing needs it after the reply has begun."""
        if not self._interceptor.record:
            if self._sent is None and self.plan.body:
                self._outline, self._sent = self._interceptor.outlines(self.plan)
            changed, self.plan.original, self._content = self.plan.changed, {}, b""
            self.plan.body = {} if changed else self.plan.original
            if self.plan.repaired:
                self.plan.repaired = replace(self.plan.repaired, body={})

    def close(self) -> None:
        """End the call, if nothing has. A reply that is not whole by now is logged as partial."""
        if not self._claim():
            return
        meter, response = self._meter, {}
        if meter is not None:
            try:
                response = meter.response()
            except Exception as error:
                report_fault(error, "lost a stream's usage")
        if meter is not None and (meter.saw_output or response):
            self._observe(response, partial=not meter.complete)
        else:
            self._interceptor.withdraw(self.plan)
            self._complete(partial=True)

    def abandon(self) -> None:
        """`close` for finalizers, which can run while their own thread holds a lock that closing needs."""
        if self._unfinished and self._abandoned is None and self._process == os.getpid():
            self._abandoned = time.perf_counter()
            self._interceptor.close_soon(self)

    def _claim(self) -> bool:
        try:
            return self._unfinished.pop()
        except IndexError:
            return False

    def _observe(self, response: Json, partial: bool) -> None:
        try:
            self.usage = self._interceptor.engine.observe(self.plan, response, self._interceptor.clock())
        except Exception as error:
            report_fault(error, "learned nothing from a reply")
        self._complete(partial)

    def _complete(self, partial: bool) -> None:
        self._gate.open()
        self._meter = None
        duration = (self._abandoned or time.perf_counter()) - self._started
        done = Completed(
            plan=self.plan, outline=self._outline, sent=self._sent, time=self._time, status=self._status,
            usage=self.usage, ttft=self._ttft, duration=duration, waited=self._waited, partial=partial,
        )  # fmt: skip
        self._interceptor.complete(done, self.identity, self._content)
