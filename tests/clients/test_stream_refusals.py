"""A host refuses markers in a stream's first event, and the original then meets an error of its own."""

import asyncio
import json

import anthropic
import httpx2
import pytest

from tests.clients.helpers import is_marked, question, through
from warmfront import stats, wrap

REFUSAL = b'event: error\ndata: {"error": {"message": "cache_control is not permitted"}}\n\n'
both = pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])


class Gateway:
    """Refuses the markers of odd questions. Other requests meet each of `errors` first."""

    def __init__(self, provider, asynchronous, errors=(), **options):
        self.provider, self.errors, self.marked = provider, list(errors), []
        self.open_replies, self.chunks_read = 0, 0
        sdk = provider.async_anthropic if asynchronous else provider.anthropic
        self.client = wrap(sdk(http_client=through(self._answer, asynchronous), **options))

    def _answer(self, request):
        self.marked.append(is_marked(json.loads(request.content)))
        status, kind = 200, "text/event-stream"
        if self.marked[-1] and b"Odd" in request.content:
            chunks = REFUSAL.partition(b"not")
        elif self.errors:
            status, kind, chunks = (
                self.errors.pop(),
                "application/json",
                [b'{"error": {"message": "Later."}}'],
            )
        else:
            chunks = self.provider.handle(str(request.url), request.content).chunks
        headers = {"content-type": kind, "retry-after-ms": "1"}
        return httpx2.Response(status, headers=headers, stream=Body(self, chunks))

    async def open(self, text):
        stream = self.client.messages.create(**question(text, stream=True))
        return await stream if asyncio.iscoroutine(stream) else stream

    async def ask(self, text):
        return await last_event(await self.open(text))


class Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, gateway, chunks):
        self.gateway, self.chunks, self.is_open = gateway, chunks, True
        gateway.open_replies += 1

    def __iter__(self):
        for chunk in self.chunks:
            self.gateway.chunks_read += 1
            yield chunk

    async def __aiter__(self):
        for chunk in self:
            yield chunk

    def close(self):
        self.gateway.open_replies -= self.is_open
        self.is_open = False

    async def aclose(self):
        self.close()


async def last_event(stream):
    events = [event async for event in stream] if hasattr(stream, "__aiter__") else list(stream)
    return events[-1].type


@both
@pytest.mark.parametrize("status", [429, 500])
async def test_the_sdk_tries_again_as_it_would_have(provider, asynchronous, status):
    gateway = Gateway(provider, asynchronous, [status], max_retries=1)
    assert await gateway.ask("Odd") == "message_stop"
    assert gateway.marked[:2] == [True, False] and gateway.open_replies == 0
    assert stats(gateway.client).total.requests == len(gateway.marked)


@both
async def test_without_retries_the_sdk_raises_its_own_error(provider, asynchronous):
    with pytest.raises(anthropic.RateLimitError, match="Later"):
        await Gateway(provider, asynchronous, [429], max_retries=0).ask("Odd")


@both
async def test_once_a_host_has_taken_markers_no_call_waits_for_its_first_event(provider, asynchronous):
    gateway = Gateway(provider, asynchronous)
    await gateway.ask("One")
    gateway.chunks_read = 0
    stream = await gateway.open("Odd")
    assert gateway.chunks_read == 0
    assert await last_event(stream) == "message_stop"
    assert (gateway.marked, gateway.open_replies) == ([True, True, False], 0)
    assert (stats(gateway.client).total.requests, stats(gateway.client).total.output > 0) == (3, True)


@both
@pytest.mark.parametrize("status", [429, 500])
async def test_a_stream_that_has_been_handed_over_raises_the_originals_error(provider, asynchronous, status):
    gateway = Gateway(provider, asynchronous)
    await gateway.ask("One")
    gateway.errors.append(status)
    with pytest.raises(anthropic.APIStatusError, match="Later"):
        await gateway.ask("Odd")
    assert gateway.open_replies == 0
