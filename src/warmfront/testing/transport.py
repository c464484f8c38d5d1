"""Lets an SDK call the fake provider without a socket."""

from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from warmfront.testing.answer import Answer
from warmfront.testing.clock import FakeClock


class _InProcess:
    """Answers every URL, whatever its host, for sync and async clients alike."""

    def __init__(self, library: ModuleType, handle: Callable[..., Answer], clock: FakeClock) -> None:
        self._library, self._handle, self._clock = library, handle, clock

    def handle_request(self, request: Any) -> Any:
        answer = self._handle(str(request.url), request.read(), request.headers, method=request.method)
        chunks = answer.start(self._clock)
        return self._library.Response(answer.status, headers=answer.headers, content=chunks)

    async def handle_async_request(self, request: Any) -> Any:
        answer = self._handle(str(request.url), await request.aread(), request.headers, method=request.method)
        chunks = await answer.start_async(self._clock)
        return self._library.Response(answer.status, headers=answer.headers, content=chunks)


def in_process_transport(library: ModuleType, handle: Callable[..., Answer], clock: FakeClock) -> Any:
    """A transport of `library`: httpx2, or httpx, which older SDKs use."""
    return _transport_class(library)(library, handle, clock)


@cache
def _transport_class(library: ModuleType) -> type:
    return type("FakeTransport", (_InProcess, library.BaseTransport, library.AsyncBaseTransport), {})
