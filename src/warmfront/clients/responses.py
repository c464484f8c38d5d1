"""Turns a response of httpx2 or httpx into a call's answer, and meters its stream as it passes."""

import sys
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, cast

from warmfront.runtime.attempt import Attempt, HostAnswer
from warmfront.runtime.call import OpenCall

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
    try:
        if _is_read_here(attempt, response):
            response.read()
    except BaseException:
        response.close()
        raise
    return _answer(attempt, response, result)


async def async_answer_of(post: Callable[[Attempt], Awaitable[Any]], attempt: Attempt) -> HostAnswer:
    try:
        result = await post(attempt)
    except Exception as error:
        return _raised_answer(attempt, error)
    response = _response_in(result)
    try:
        if _is_read_here(attempt, response):
            await response.aread()
    except BaseException:
        await response.aclose()
        raise
    return _answer(attempt, response, result)


def hand_over(call: OpenCall, answer: HostAnswer, *, asynchronous: bool) -> Any:
    """What the caller would have got without warmfront."""
    if isinstance(answer.response, Exception):
        raise answer.response
    if answer.succeeded and answer.body is None:
        response = _response_in(answer.response)
        tee = _tee_class(_AsyncTee if asynchronous else _SyncTee, library_of(response))
        response.stream = tee(call, response)
    return answer.response


def _response_in(result: Any) -> "Response":
    return cast("Response", getattr(result, "http_response", result))


def _is_read_here(attempt: Attempt, response: "Response") -> bool:
    if response.is_success:
        return attempt.is_ping or not attempt.is_stream(response.headers.get("content-type", ""))
    # An SDK may give up on a slow rate-limit reply so as to retry in time, and its text decides nothing.
    return not response.is_closed and (attempt.is_ping or response.status_code != _RATE_LIMITED)


def _answer(attempt: Attempt, response: "Response", result: object) -> HostAnswer:
    try:
        body = response.content
    except RuntimeError:  # not read
        body = None
    is_stream = attempt.is_stream(response.headers.get("content-type", ""))
    return HostAnswer(response.status_code, body, is_stream, response=result)


def _raised_answer(attempt: Attempt, error: Exception) -> HostAnswer:
    """An event hook that calls `raise_for_status` turns a refusal into an exception."""
    response: Any = getattr(error, "response", None)
    if library_of(response) is None or response.is_success:
        raise error
    return _answer(attempt, response, error)


class _Tee:
    """Hands on each chunk as it comes, and shows it to the meter."""

    base: str

    def __init__(self, call: OpenCall, response: "Response") -> None:
        self._call = call
        self._stream: Any = response.stream
        self._decoded: Response | None = None
        if "content-encoding" in response.headers:
            # The meter needs plain bytes, so the library decodes them here and not a second time later.
            library = library_of(response)
            self._decoded = library.Response(200, headers=response.headers, stream=self._stream)
            del response.headers["content-encoding"]
            response.headers.pop("content-length", None)
        # A stream that is dropped, or still open when the program ends, was billed all the same.
        weakref.finalize(self, call.abandon)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _SyncTee(_Tee):
    base = "SyncByteStream"

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._decoded.iter_bytes() if self._decoded else self._stream:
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
        chunks: Any = self._decoded.aiter_bytes() if self._decoded else aiter(self._stream)
        try:
            async for chunk in chunks:
                if self._call.feed(chunk):
                    await self._call.run(self._call.finish)
                yield chunk
            await self._call.run(self._call.finish)
        finally:
            if hasattr(chunks, "aclose"):
                await chunks.aclose()

    async def aclose(self) -> None:
        self._call.abandon()
        await self._stream.aclose()


@cache
def _tee_class(tee: Any, library: Any) -> Any:
    return type("MeteredStream", (tee, getattr(library, tee.base)), {})
