"""Lets an SDK call the fake provider without a socket."""

from typing import TYPE_CHECKING

import httpx2

if TYPE_CHECKING:
    from warmfront.testing.answer import Answer
    from warmfront.testing.provider import FakeProvider


class Transport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """Answers every URL, whatever its host, for sync and async clients alike."""

    def __init__(self, provider: "FakeProvider") -> None:
        self._provider = provider

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        answer = self._answer(request, request.read())
        chunks = answer.start(self._provider.clock)
        return httpx2.Response(answer.status, headers=answer.headers, content=chunks)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        answer = self._answer(request, await request.aread())
        chunks = await answer.start_async(self._provider.clock)
        return httpx2.Response(answer.status, headers=answer.headers, content=chunks)

    def _answer(self, request: httpx2.Request, content: bytes) -> "Answer":
        return self._provider.handle(str(request.url), content, request.headers, method=request.method)
