"""One call, from its plan to the end of its reply: the send-and-retry policy, with no network code in it.

Whoever carries a call holds it, sends `attempt()`, and gives the answer to `settle`, which may ask for one
more attempt. A reply that is still arriving goes to `feed`, and then to `finish` or `close`.
`exchange.py` does the first part. No method raises.
"""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import TypeVar

from warmfront.accounts.record import CallRecord
from warmfront.engine import Engine, Plan
from warmfront.engine.faults import report_fault
from warmfront.runtime.attempt import Attempt, ClientClosed, HostAnswer
from warmfront.runtime.books import LOG_PATIENCE
from warmfront.runtime.budget import Reservation
from warmfront.runtime.completed import Completed
from warmfront.runtime.compression import compress, decompress
from warmfront.runtime.gate import Gate
from warmfront.runtime.openings import refusal_in, shows_work
from warmfront.runtime.origin import Origin
from warmfront.runtime.replies import MAX_REPLY_BYTES, ReplyReader, json_object
from warmfront.runtime.services import Services
from warmfront.runtime.summary import summarize
from warmfront.runtime.workers import LARGE_REQUEST_BYTES
from warmfront.wire import Json, Outline, StreamMeter, Usage, encode_body

_Result = TypeVar("_Result")
_MAX_ERROR_BYTES = 2**20


@dataclass(slots=True)
class RequestBytes:
    """A request's body as the caller sent it, and without its compression."""

    wire: bytes = b""
    plain: bytes = b""


class OpenCall:
    """A planned request on its way. It ends exactly once for each attempt, whoever reports that first."""

    def __init__(
        self,
        services: Services,
        plan: Plan,
        origin: Origin,
        source: RequestBytes,
        memory: Reservation,
        hold_limit: float = 0.0,
    ) -> None:
        self.origin = origin
        self.usage: Usage | None = None
        self._services, self._source, self._memory = services, source, memory
        self._process = os.getpid()  # a forked child inherits the finalizers of its parent's calls
        self._is_large = len(source.plain) > LARGE_REQUEST_BYTES
        self._write = services.holds.write_of(plan)
        self._behind = services.holds.write_of(plan.waits_for) if hold_limit and plan.waits_for else None
        self._hold_limit = hold_limit
        self._abandoned_at: float | None = None
        self._logged: Gate | None = None
        self._prepare(plan, plan.time)
        services.crowd.calls.add(self)

    def _prepare(self, plan: Plan, now: float) -> None:
        """Get ready for an attempt. All the work on its body is done here, which may be in a thread."""
        self.plan = plan
        self._is_changed = plan.changed or plan.is_ping
        self.may_be_refused = plan.changed and not plan.is_ping
        self._content = self._source.wire
        if self._is_changed:
            self._content = compress(
                encode_body(plan.body, self._source.plain, plan.original), self.origin.encoding
            )
        self._asked, self._sent = _outlines(self._services.engine, plan)
        self._reader: ReplyReader | None = None
        self._status, self._waited, self._hold_ran_out = 0, 0.0, False
        self._ttft: float | None = None
        self._cut_off_by = ""  # the kind of error that ended the reply before its first event
        self._started, self._time = time.perf_counter(), now
        self._unfinished = [True]  # popping it is atomic, so an attempt that two threads end, ends once

    @property
    def summary(self) -> str:
        return summarize(self.plan, self._asked, self._sent, self._waited)

    @property
    def is_trial(self) -> bool:
        """Whether it carries changes that its host has yet to show that it takes."""
        return self.may_be_refused and not self._services.engine.is_known_to_be_taken(self.plan)

    def hold(self) -> None:
        """Wait while a parallel call writes this one's prefix."""
        self._write.belongs_here()
        if self._behind and (seconds := self._behind.seconds_to_wait(self._hold_limit, blocks_thread=True)):
            self._resume(self._behind.gate.wait(seconds))

    async def hold_async(self) -> None:
        self._write.belongs_here()
        behind = self._behind if self.origin.loop else None
        if behind and (seconds := behind.seconds_to_wait(self._hold_limit, blocks_thread=False)):
            self._resume(await behind.gate.wait_async(seconds))

    def _resume(self, has_opened: bool) -> None:
        self._behind, self._hold_ran_out = None, not has_opened
        self._waited = time.perf_counter() - self._started
        self._started, self._time = time.perf_counter(), self._services.clock()

    def attempt(self) -> Attempt:
        plan, url = self.plan, self.origin.url
        is_keep_alive = plan.source is not None
        return Attempt(
            url=plan.format.ping_url(url) if plan.format and is_keep_alive else url,
            content=self._content,
            added_headers=plan.headers,
            is_changed=self._is_changed,
            is_first=not (plan.is_retry or is_keep_alive),
            is_ping=is_keep_alive,
            asks_for_stream=not is_keep_alive and bool(plan.format and plan.format.streams(url, plan.body)),
            may_be_refused=self.may_be_refused,
        )

    def settle(self, answer: HostAnswer) -> bool:
        """Take the start of a reply. True: the host may have refused our changes: send another attempt."""
        if not answer.succeeded:
            error = decompress(answer.body or b"", answer.encoding, _MAX_ERROR_BYTES) or b""
            return self._fail(answer.status, error.decode(errors="replace"))
        if refusal := self.refusal_inside(answer):
            return self._fail(answer.status, refusal, meant_status=HTTPStatus.BAD_REQUEST)
        if answer.body is not None and not answer.is_stream:
            body = (
                decompress(answer.body, answer.encoding, MAX_REPLY_BYTES) if answer.encoding else answer.body
            )
            self.answered(json_object(body or b""), answer.status)
        else:
            self._open_reply(answer)
        return False

    def refusal_inside(self, answer: HostAnswer) -> str:
        """The error with which a reply that began as a success refuses our changes, if it does."""
        format = self.plan.format
        return refusal_in(answer, format) if self.may_be_refused and format else ""

    def _open_reply(self, answer: HostAnswer) -> None:
        self._status = answer.status
        self._cut_off_by = type(answer.error).__name__ if answer.error else ""
        if not answer.is_settled_later:
            self._release_request()
        if self.plan.format:
            self._reader = ReplyReader(self.plan.format, answer, self._memory)
        if self.plan.rules is None or self.plan.rules.readable_at == "start":
            self._write.gate.open()
        if answer.body is not None:
            self.feed(answer.body)
            self.finish()

    def answered(self, response: Json, status: int = 200) -> None:
        """End the call with a successful reply that is whole and decoded."""
        if not self._claim():
            return
        self._status = status
        if error := self._only_error(response):
            self._end_in_error(error, partial=False)
        else:
            self._learn(response, partial=False)

    def feed(self, chunk: bytes) -> bool:
        """True: that was a stream's last event. Finish now, since its reader may never ask for more."""
        if (reader := self._reader) is None or reader.can_skip(chunk):
            return False
        try:
            reader.feed(chunk)
            if self._ttft is None and reader.stream and reader.stream.saw_output:
                self._ttft = time.perf_counter() - self._started
            return reader.has_ended(chunk)
        except Exception as error:
            self._reader = None
            report_fault(error, "stopped metering a reply")
            return False

    def finish(self) -> None:
        """The reply has come to its proper end."""
        self._end(is_whole=True)

    def close(self) -> None:
        """End the call, if nothing has. A reply that is not whole by now is logged as partial."""
        self._end(is_whole=False)

    def abandon(self) -> None:
        """`close` for finalizers, which can run while their own thread holds a lock that closing needs."""
        if self._unfinished and self._abandoned_at is None and self._process == os.getpid():
            self._abandoned_at = time.perf_counter()
            self._services.leftovers.add(self.close)

    def broke_off(self, error: BaseException) -> None:
        """An attempt ended in an exception, and not in a reply."""
        if isinstance(error, ClientClosed) and self.plan.is_ping and self._claim():
            self._withdraw()  # nothing was sent, so there is nothing to log
        elif isinstance(error, Exception):
            self._fail(0, type(error).__name__)
        else:
            self.close()

    async def finish_async(self) -> None:
        if self._unfinished:
            await self.run(self.finish, is_quick=not (self._services.may_be_slow and self._offers_credit()))

    def _offers_credit(self) -> bool:
        """Nothing else in a successful reply is written to the state."""
        try:
            format, reader = self.plan.format, self._reader
            return bool(format and reader and format.offered_credit(reader.response()))
        except Exception:
            return False  # `finish` meets the same error, and reports it

    async def run(self, step: Callable[[], _Result], is_quick: bool = False) -> _Result:
        """Run one of this call's methods without stalling its event loop."""
        if self.origin.loop is None or not self._unfinished:
            return step()
        threads = self._services.threads
        if self._is_large or threads.is_planning_large or (self._services.may_be_slow and not is_quick):
            result = await threads.run(step, self._is_large, undo=lambda _: self.abandon())
        else:
            result = step()
        logged, self._logged = self._logged, None
        if logged:
            await logged.wait_async(LOG_PATIENCE)
        return result

    def _claim(self) -> bool:
        try:
            return self._unfinished.pop()
        except IndexError:
            return False

    def _fail(self, status: int, text: str, meant_status: int = 0) -> bool:
        if not self._claim():
            return False
        self._status = status
        retry = self._withdraw(meant_status or status, text)
        self._complete(partial=False, is_last=retry is None)
        if retry is None:
            return False
        try:
            self._prepare(retry, self._services.clock())
        except Exception as error:
            report_fault(error, "passed on a provider's error as it came")
            self._memory.release()
            return False
        return True

    def _withdraw(self, status: int = 0, text: str = "") -> Plan | None:
        """Tell the engine that the plan came to nothing. Gives what to send instead, if anything."""
        try:
            return self._services.engine.failed(self.plan, status, text, self._services.clock())
        except Exception as error:
            report_fault(error, "may expect a cache entry that was never written")
            return None

    def _end(self, is_whole: bool) -> None:
        if not self._claim():
            return
        reader, response = self._reader, {}
        try:
            response = reader.response() if reader else {}
        except Exception as error:
            report_fault(error, "lost a reply's usage")
        stream = reader.stream if reader else None
        if reported := self._only_error(response, stream):
            self._end_in_error(reported, partial=stream is not None)
        elif stream and (stream.saw_output or response):
            self._learn(response, partial=not stream.complete)
        elif response or (is_whole and not stream):
            self._learn(response, partial=False)
        else:
            self._withdraw(0, self._cut_off_by)
            self._complete(partial=True)

    def _only_error(self, response: Json, stream: StreamMeter | None = None) -> object:
        """The error in a reply that began as a success, if there is no sign that the model has run."""
        if (format := self.plan.format) is None:
            return None
        error = stream.error if stream else format.usage_reader.error_in_reply(response)
        return error if error and not shows_work(response, format) else None

    def _end_in_error(self, error: object, partial: bool) -> None:
        self._withdraw(self._status, str(error))
        self._complete(partial)

    def _learn(self, response: Json, partial: bool) -> None:
        try:
            self.usage = self._services.engine.observe(self.plan, response, self._services.clock())
            if self._hold_ran_out:
                self._services.holds.ran_out(self.plan, self._hold_limit, self.usage)
        except Exception as error:
            report_fault(error, "learned nothing from a reply")
        self._complete(partial)

    def _release_request(self) -> None:
        """A reply can stream for minutes, and from its start nothing needs the request's text."""
        self._source, self._content = RequestBytes(), b""
        if not self._services.keeps_requests:
            plan, was_changed = self.plan, self.plan.changed
            plan.original = {}
            plan.body = {} if was_changed else plan.original
            self._memory.release()

    def _complete(self, partial: bool, is_last: bool = True) -> None:
        services = self._services
        self._write.gate.open()
        self._reader = None
        if is_last:
            services.crowd.calls.discard(self)
            self._source, self._content = RequestBytes(), b""
            self._memory.release()
        if self.plan.format is None:  # it made a batch, and no model has run yet
            return
        done = Completed(self.plan, self._record(partial), services.engine.rules)
        self._logged = services.books.add(done, self.origin.identity.secret, self.origin.loop)
        if services.after_call:
            services.after_call()

    def _record(self, partial: bool) -> CallRecord:
        record = self._services.record_of(self.plan, self.origin)
        record.outline, record.sent = self._asked, self._sent
        record.status, record.usage, record.partial = self._status, self.usage, partial
        record.time = _rounded(self._time)
        record.duration = _rounded((self._abandoned_at or time.perf_counter()) - self._started)
        record.ttft = self._ttft and _rounded(self._ttft)
        record.waited = _rounded(self._waited) or None
        return record


def _outlines(engine: Engine, plan: Plan) -> tuple[Outline | None, Outline | None]:
    """The request as the caller wrote it, and as it is sent."""
    try:
        sent = engine.sent_outline(plan)
    except Exception as error:
        report_fault(error, "logged a call without its prompt")
        return None, None
    return (plan.asked if plan.changed and not plan.is_ping else sent), sent


def _rounded(seconds: float) -> float:
    return round(seconds * 1e6) / 1e6  # `round` with digits goes through a decimal string
