"""Turns a response of httpx2 or httpx into a call's answer, and meters its stream as it passes."""

import sys
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

from warmfront.runtime.attempt import AsyncSender, Attempt, HostAnswer, Sender
from warmfront.runtime.call import OpenCall
from warmfront.runtime.exchange import exchange, exchange_async, settle_async
from warmfront.runtime.openings import read_opening, read_opening_async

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


def hand_over(call: OpenCall, answer: HostAnswer, send: Sender | AsyncSender, *, asynchronous: bool) -> Any:
    """What the caller would have got without warmfront."""
    if isinstance(answer.response, Exception):
        raise answer.response
    if answer.succeeded and answer.body is None:
        response = _response_in(answer.response)
        tee = _tee_class(_AsyncTee if asynchronous else _SyncTee, library_of(response))
        response.stream = tee(call, answer, send)
    return answer.response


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
    # A stream's opening is read only once the caller asks for it, so that the call returns as soon as ever.
    opening = None if is_stream and body is None and attempt.may_be_refused else b""
    return HostAnswer(response.status_code, body, is_stream, response=result, opening=opening)


def _raised_answer(attempt: Attempt, error: Exception) -> HostAnswer:
    """An event hook that calls `raise_for_status` turns a refusal into an exception."""
    response: Any = getattr(error, "response", None)
    if library_of(response) is None or response.is_success:
        raise error
    return _answer(attempt, response, error)


class _Tee:
    """Hands on each chunk as it comes, and shows it to the meter.

    If the stream opens with a refusal of our changes, the second attempt's stream takes its place.
    """

    base: str

    def __init__(self, call: OpenCall, answer: HostAnswer, send: Any) -> None:
        self._call, self._send = call, send
        self._read_from(answer)
        # A stream that is dropped, or still open when the program ends, was billed all the same.
        weakref.finalize(self, call.abandon)

    def _read_from(self, answer: HostAnswer) -> None:
        response = _response_in(answer.response)
        # Without the response, which holds this object: a dropped stream must be freed at once.
        self._answer = HostAnswer(answer.status, None, answer.is_stream, opening=answer.opening)
        self._stream: Any = response.stream
        self._decoded: Response | None = None
        if "content-encoding" in response.headers:
            # The meter needs plain bytes, so the library decodes them here and not a second time later.
            library = library_of(response)
            self._decoded = library.Response(200, headers=response.headers, stream=self._stream)
            del response.headers["content-encoding"]
            response.headers.pop("content-length", None)

    def _go_on_with(self, second: HostAnswer, refusal: bytes) -> bytes | None:
        """None: the second reply streams on. Otherwise, all that is left to hand on."""
        if not (second.succeeded and second.is_stream):
            if second.body is None and not isinstance(second.response, Exception):
                self._stream = _response_in(second.response).stream  # unread, and so closed with this one
            return refusal  # the caller has had a stream's status and headers already
        if second.body is None:
            self._read_from(second)
        return second.body

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _SyncTee(_Tee):
    base = "SyncByteStream"

    def __iter__(self) -> Iterator[bytes]:
        chunks = self._decoded.iter_bytes() if self._decoded else iter(self._stream)
        if self._answer.opening is None:
            opening = read_opening(chunks, self._answer)
            if self._call.settle(self._answer):
                self._stream.close()
                rest = self._go_on_with(exchange(self._call, self._send), opening)
                yield from self if rest is None else [rest]
                return
            chunks = chain([opening], chunks)
        for chunk in chunks:
            if self._call.feed(chunk):
                self._call.finish()
            yield chunk
        self._call.finish()

    def close(self) -> None:
        self._call.abandon()
        self._stream.close()


class _AsyncTee(_Tee):
    base = "AsyncByteStream"

    async def __aiter__(self) -> AsyncIterator[bytes]:
        call, chunks = self._call, self._chunks()
        try:
            if self._answer.opening is None:
                opening = await read_opening_async(chunks, self._answer)
                if await settle_async(call, self._answer):
                    await self._stream.aclose()
                    rest = self._go_on_with(await exchange_async(call, self._send), opening)
                    if rest is not None:
                        yield rest
                        return
                    await _close(chunks)
                    chunks = self._chunks()
                else:
                    if call.feed(opening):
                        await call.finish_async()
                    yield opening
            async for chunk in chunks:
                if call.feed(chunk):
                    await call.finish_async()
                yield chunk
            await call.finish_async()
        finally:
            await _close(chunks)

    def _chunks(self) -> AsyncIterator[bytes]:
        return self._decoded.aiter_bytes() if self._decoded else aiter(self._stream)

    async def aclose(self) -> None:
        self._call.abandon()
        await self._stream.aclose()


async def _close(chunks: AsyncIterator[bytes]) -> None:
    if hasattr(chunks, "aclose"):
        await chunks.aclose()


@cache
def _tee_class(tee: Any, library: Any) -> Any:
    return type("MeteredStream", (tee, getattr(library, tee.base)), {})
