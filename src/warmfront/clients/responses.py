"""Turns a response of httpx2 or httpx into a call's answer, and meters its stream as it passes."""

import sys
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, suppress
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, cast

from msgspec.json import encode

from warmfront.runtime.attempt import AsyncSender, Attempt, HostAnswer, Sender
from warmfront.runtime.call import OpenCall
from warmfront.runtime.exchange import exchange, exchange_async, settle_async
from warmfront.runtime.openings import read_opening, read_opening_async
from warmfront.runtime.replies import json_object

if TYPE_CHECKING:
    from httpx2 import Response

_RATE_LIMITED = 429


def library_of(thing: object) -> Any:
    """httpx2 or httpx, whichever an object builds on, or None. They refuse each other's objects."""
    for base in type(thing).__mro__:
        if (name := base.__module__.partition(".")[0]) in ("httpx2", "httpx"):
            return sys.modules[name]
    return None


def answer_of(post: Callable[[Attempt], Any], attempt: Attempt) -> HostAnswer:
    """`post` returns a response, or an SDK's wrapper of one, whose body may still be unread."""
    try:
        result = post(attempt)
    except Exception as error:
        return _raised_answer(attempt, error)
    response = _response_in(result)
    answer = _answer(attempt, response, result)
    try:
        if _is_read_here(attempt, answer, response):
            answer.body = response.read()
    except BaseException:
        response.close()
        raise
    return answer


async def async_answer_of(post: Callable[[Attempt], Awaitable[Any]], attempt: Attempt) -> HostAnswer:
    try:
        result = await post(attempt)
    except Exception as error:
        return _raised_answer(attempt, error)
    response = _response_in(result)
    answer = _answer(attempt, response, result)
    try:
        if _is_read_here(attempt, answer, response):
            answer.body = await response.aread()
    except BaseException:
        await response.aclose()
        raise
    return answer


def carry(call: OpenCall, send: Sender) -> Any:
    """Take a call to its end, or to the start of its stream. Gives what the HTTP library would have.

    A stream's first event may refuse our changes. While that is likely it is waited for here, so that the
    SDK gets the next attempt's status, and can try again as it would have. Otherwise the call returns as
    soon as ever, and the event is looked at when the caller reads it.
    """
    while True:
        answer = exchange(call, send)
        tee = _tee_of(_SyncTee, call, answer, send)
        if not (tee and call.is_trial and tee.is_refused()):
            return answer.response


async def carry_async(call: OpenCall, send: AsyncSender) -> Any:
    while True:
        answer = await exchange_async(call, send)
        tee = _tee_of(_AsyncTee, call, answer, send)
        if not (tee and call.is_trial and await tee.is_refused()):
            return answer.response


def _tee_of(kind: type, call: OpenCall, answer: HostAnswer, send: Sender | AsyncSender) -> Any:
    """Puts a meter on a reply that is still arriving. None for any other."""
    if isinstance(answer.response, Exception):
        raise answer.response
    if not answer.succeeded or answer.body is not None:
        return None
    response = _response_in(answer.response)
    response.stream = _tee_class(kind, library_of(response))(call, answer, send)
    return response.stream


def _response_in(result: Any) -> "Response":
    return cast("Response", getattr(result, "http_response", result))


def _is_read_here(attempt: Attempt, answer: HostAnswer, response: "Response") -> bool:
    if answer.succeeded:
        return attempt.is_ping or not answer.is_stream
    # An SDK may give up on a slow rate-limit reply so as to retry in time, and its text decides nothing.
    return not response.is_closed and (attempt.is_ping or response.status_code != _RATE_LIMITED)


def _answer(attempt: Attempt, response: "Response", result: object) -> HostAnswer:
    try:
        body = response.content
    except RuntimeError:  # not read
        body = None
    is_stream = attempt.is_stream(response.headers.get("content-type", ""))
    is_later = is_stream and body is None and attempt.may_be_refused
    return HostAnswer(response.status_code, body, is_stream, response=result, is_settled_later=is_later)


def _raised_answer(attempt: Attempt, error: Exception) -> HostAnswer:
    """An event hook that calls `raise_for_status` turns a refusal into an exception."""
    response: Any = getattr(error, "response", None)
    if library_of(response) is None or response.is_success:
        raise error
    return _answer(attempt, response, error)


class _Tee:
    """Hands on each chunk as it comes, and shows it to the meter.

    If the stream opens with a refusal of our changes, the next attempt's stream takes its place.
    """

    base: str

    def __init__(self, call: OpenCall, answer: HostAnswer, send: Any) -> None:
        self._call, self._send = call, send
        response = _response_in(answer.response)
        # Without the response, which holds this object: a dropped stream must be freed at once.
        self._answer = HostAnswer(answer.status, None, True, is_settled_later=answer.is_settled_later)
        self._stream: Any = response.stream
        self._decoded: Response | None = None
        if "content-encoding" in response.headers:
            # The meter needs plain bytes, so the library decodes them here and not a second time later.
            library = library_of(response)
            self._decoded = library.Response(200, headers=response.headers, stream=self._stream)
            del response.headers["content-encoding"]
            response.headers.pop("content-length", None)
        # A stream that is dropped, or still open when the program ends, was billed all the same.
        self._finalizer = weakref.finalize(self, call.abandon)

    def _has_opening_to_settle(self) -> bool:
        """True only once."""
        has_one, self._answer.is_settled_later = self._answer.is_settled_later, False
        return has_one

    def _as_events(self, reply: "Response") -> bytes:
        """A whole reply in place of the refusal. The caller has had a stream's status and headers already."""
        if reply.is_success and "json" not in reply.headers.get("content-type", ""):
            return reply.content
        if self._answer.opening.startswith(b"\0"):
            return self._answer.opening  # Bedrock's frames, among which no such event can stand
        error = json_object(reply.content).get("error") or {"message": f"{reply.status_code}: {reply.text}"}
        return b"event: error\ndata: %b\n\n" % encode({"type": "error", "error": error})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _SyncTee(_Tee):
    base = "SyncByteStream"

    @cached_property
    def _chunks(self) -> Iterator[bytes]:
        return self._decoded.iter_bytes() if self._decoded else iter(self._stream)

    def is_refused(self) -> bool:
        """Waits for the first event. True: this stream is closed, and the call wants another attempt."""
        if not self._has_opening_to_settle():
            return False
        try:
            with suppress(Exception):  # the caller expects it while reading the stream
                read_opening(self._chunks, self._answer)
        except BaseException:
            self.close()
            raise
        if is_refused := self._call.settle(self._answer):
            self._finalizer.detach()
            self._stream.close()
        return is_refused

    def __iter__(self) -> Iterator[bytes]:
        if self.is_refused():
            reply = _response_in(carry(self._call, self._send))
            self._stream = reply.stream
            if isinstance(reply.stream, _Tee):
                yield from self._stream
            else:
                reply.read()
                yield self._as_events(reply)
            return
        if self._answer.opening:
            yield self._metered(self._answer.opening)
        if self._answer.error:
            raise self._answer.error
        yield from map(self._metered, self._chunks)
        self._call.finish()

    def _metered(self, chunk: bytes) -> bytes:
        if self._call.feed(chunk):
            self._call.finish()
        return chunk

    def close(self) -> None:
        self._call.abandon()
        self._stream.close()


class _AsyncTee(_Tee):
    base = "AsyncByteStream"

    @cached_property
    def _chunks(self) -> AsyncIterator[bytes]:
        return self._decoded.aiter_bytes() if self._decoded else aiter(self._stream)

    async def is_refused(self) -> bool:
        if not self._has_opening_to_settle():
            return False
        try:
            with suppress(Exception):
                await read_opening_async(self._chunks, self._answer)
            is_refused = await settle_async(self._call, self._answer)
        except BaseException:
            await self.aclose()
            raise
        if is_refused:
            self._finalizer.detach()
            await _close(self._chunks)
            await self._stream.aclose()
        return is_refused

    async def __aiter__(self) -> AsyncIterator[bytes]:
        call, opened = self._call, self._answer
        if await self.is_refused():
            reply = _response_in(await carry_async(call, self._send))
            self._stream = reply.stream
            if isinstance(reply.stream, _Tee):
                async with aclosing(aiter(self._stream)) as chunks:
                    async for chunk in chunks:
                        yield chunk
            else:
                await reply.aread()
                yield self._as_events(reply)
            return
        try:
            if opened.opening:
                if call.feed(opened.opening):
                    await call.finish_async()
                yield opened.opening
            if opened.error:
                raise opened.error
            async for chunk in self._chunks:
                if call.feed(chunk):
                    await call.finish_async()
                yield chunk
            await call.finish_async()
        finally:
            await _close(self._chunks)

    async def aclose(self) -> None:
        self._call.abandon()
        await self._stream.aclose()


async def _close(chunks: AsyncIterator[bytes]) -> None:
    if hasattr(chunks, "aclose"):
        await chunks.aclose()


@cache
def _tee_class(tee: Any, library: Any) -> Any:
    return type("MeteredStream", (tee, getattr(library, tee.base)), {})
