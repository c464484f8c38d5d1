"""Takes one call through httpx2 or httpx: the wait, the one retry, and the metering of its reply."""

import sys
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

from warmfront.runtime.call import Call

if TYPE_CHECKING:
    from httpx2 import Response

_Result = TypeVar("_Result")
_RATE_LIMITED = 429


def library_of(thing: object) -> Any:
    """httpx2 or httpx, whichever an object builds on, or None. They refuse each other's objects."""
    for base in type(thing).__mro__:
        if (name := base.__module__.partition(".")[0]) in ("httpx2", "httpx"):
            return sys.modules[name]
    return None


def exchange(call: Call, send: Callable[[Call], _Result]) -> _Result:
    """`send` returns a response, or an SDK's wrapper of one, whose body may still be unread."""
    try:
        call.wait()
        while True:
            try:
                result = send(call)
            except Exception as error:
                if _is_retried(call, error):
                    continue
                raise
            response = _response_in(result)
            try:
                if _is_read_here(call, response):
                    response.read()
                if not _settle(call, response, _SyncTee):
                    return result
            except BaseException:
                response.close()
                raise
            response.close()
    except BaseException as error:
        _break_off(call, error)
        raise


async def exchange_async(call: Call, send: Callable[[Call], Awaitable[_Result]]) -> _Result:
    try:
        await call.wait_async()
        while True:
            try:
                result = await send(call)
            except Exception as error:
                if _is_retried(call, error):
                    continue
                raise
            response = _response_in(result)
            try:
                if _is_read_here(call, response):
                    await response.aread()
                if not _settle(call, response, _AsyncTee):
                    return result
            except BaseException:
                await response.aclose()
                raise
            await response.aclose()
    except BaseException as error:
        _break_off(call, error)
        raise


def _response_in(result: Any) -> "Response":
    return cast("Response", getattr(result, "http_response", result))


def _is_stream(call: Call, response: "Response") -> bool:
    return call.streams or "stream" in response.headers.get("content-type", "")


def _is_read_here(call: Call, response: "Response") -> bool:
    if response.is_success:
        return not _is_stream(call, response)
    # An SDK may give up on a slow rate-limit reply so as to retry in time, and its text decides nothing.
    return response.status_code != _RATE_LIMITED and not response.is_closed


def _settle(call: Call, response: "Response", tee: Any) -> bool:
    """True: send the call once more."""
    status = response.status_code
    if not response.is_success:
        return call.failed(status, _text(response))
    if not _is_stream(call, response):
        call.answered(response.content, status)
        return False
    call.opened(status=status)
    if (content := _content(response)) is not None:
        call.feed(content)
        call.close()
    else:
        response.stream = _tee_class(tee, library_of(response))(call, response)
    return False


def _is_retried(call: Call, error: Exception) -> bool:
    """An event hook that calls `raise_for_status` turns a refusal into an exception."""
    response: Any = getattr(error, "response", None)
    return library_of(response) is not None and call.failed(response.status_code, _text(response))


def _text(response: "Response") -> str:
    return (_content(response) or b"").decode(errors="replace")


def _content(response: "Response") -> bytes | None:
    try:
        return response.content
    except RuntimeError:  # not read
        return None


def _break_off(call: Call, error: BaseException) -> None:
    if isinstance(error, GeneratorExit):
        call.abandon()
    elif isinstance(error, Exception):
        call.failed(0)
    else:
        call.close()


class _Tee:
    """Hands on each chunk as it comes, and shows it to the meter."""

    base: str

    def __init__(self, call: Call, response: "Response") -> None:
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
            self._call.feed(chunk)
            yield chunk
        self._call.close()

    def close(self) -> None:
        self._call.abandon()
        self._stream.close()


class _AsyncTee(_Tee):
    base = "AsyncByteStream"

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks: Any = self._decoded.aiter_bytes() if self._decoded else aiter(self._stream)
        try:
            async for chunk in chunks:
                self._call.feed(chunk)
                yield chunk
            self._call.close()
        finally:
            if hasattr(chunks, "aclose"):
                await chunks.aclose()

    async def aclose(self) -> None:
        self._call.abandon()
        await self._stream.aclose()


@cache
def _tee_class(tee: Any, library: Any) -> Any:
    return type("MeteredStream", (tee, getattr(library, tee.base)), {})
