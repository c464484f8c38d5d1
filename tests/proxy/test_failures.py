"""Upstreams that reset, stall and refuse, and callers that leave."""

import asyncio
import gzip
import json
import socket

import aiohttp
import anthropic
import pytest
from aiohttp import web

from tests.proxy.support import KEY, MANUAL, PATIENCE, Upstream, proxied, request, until
from tests.proxy.test_relay import SSE, answer_to
from warmfront.clients import Interceptor
from warmfront.proxy.server import serve
from warmfront.proxy.upstreams import Upstreams
from warmfront.testing import Failure, FakeProvider

OPENING = b"".join(answer_to(request(stream=True)).chunks[:4])


async def reset(incoming):
    incoming.transport.abort()
    return web.Response()


async def stall(_):
    await asyncio.Event().wait()


async def time_out(_):
    """Stall, and run the event loop's clock fast meanwhile. A short timeout could hit a healthy call."""
    loop, skipped = asyncio.get_running_loop(), 0
    clock = loop.time
    loop.time = lambda: clock() + skipped
    while True:
        await asyncio.sleep(0.01)
        skipped += PATIENCE / 10


def once(fault, started=False):
    """An upstream whose first reply meets `fault`, before its headers or in the middle of its stream."""

    async def respond(incoming, body):
        if len(upstream.received) > 1:
            return web.json_response(answer_to(body).body)
        if started:
            response = web.StreamResponse(headers=SSE)
            await response.prepare(incoming)
            await response.write(OPENING)
            await upstream.go_on.wait()
        try:
            return await fault(incoming)
        finally:
            upstream.ended = True

    upstream = Upstream(respond)
    upstream.ended, upstream.go_on = False, asyncio.Event()
    return upstream


@pytest.mark.parametrize(("fault", "status"), [(reset, 502), (time_out, 504)])
async def test_an_upstream_that_never_answers_is_an_error_that_sdks_understand(fault, status):
    upstream = once(fault)
    async with (
        proxied(upstream) as proxy,
        anthropic.AsyncAnthropic(base_url=proxy.url, api_key=KEY, max_retries=0) as client,
    ):
        with pytest.raises(anthropic.APIStatusError, match=r"warmfront: .*upstream 'default'") as caught:
            await client.messages.create(**request(), extra_query={"key": "secret"})
        assert (caught.value.status_code, len(upstream.received)) == (status, 1)
        assert "secret" not in caught.value.response.text
        assert (await client.messages.create(**request())).usage.cache_creation_input_tokens > 2000
    assert [done.status for done in proxy.completed] == [0, 200]


async def test_an_upstream_that_is_down():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        upstreams = Upstreams({"default": f"http://127.0.0.1:{closed.getsockname()[1]}"})
        async with (
            serve(Interceptor(), upstreams) as url,
            aiohttp.request("POST", f"{url}/v1/messages", json=request()) as reply,
        ):
            assert reply.status == 502
            assert "Cannot connect to host 127.0.0.1" in (await reply.json())["error"]["message"]


@pytest.mark.parametrize("fault", [reset, time_out])
async def test_a_stream_that_breaks_is_cut_off_for_the_caller_too(fault):
    upstream = once(fault, started=True)
    async with proxied(upstream) as proxy:
        async with proxy.post(request(stream=True)) as reply:
            assert await reply.content.readexactly(len(OPENING)) == OPENING
            upstream.go_on.set()
            with pytest.raises(aiohttp.ClientPayloadError):
                await reply.read()
        assert (await proxy.call(request()))[0] == 200
    # The input of the broken call was billed, so it counts.
    assert (proxy.completed[0].partial, proxy.completed[0].usage.input > 2000) == (True, True)


@pytest.mark.parametrize("started", [False, True])
async def test_a_caller_that_leaves_cancels_the_upstream_call(started):
    upstream = once(stall, started)
    upstream.go_on.set()
    async with proxied(upstream) as proxy:
        heard = []

        async def call():
            async with proxy.post(request(stream=True)) as reply:
                heard.append(await reply.content.readexactly(len(OPENING)))
                await reply.read()

        calling = asyncio.create_task(call())
        await until(lambda: heard if started else upstream.received)
        assert not upstream.ended
        calling.cancel()
        await until(lambda: upstream.ended and proxy.completed)
        assert json.loads((await proxy.get("/health"))[1])["open_requests"] == 0
    [done] = proxy.completed
    assert (done.partial, done.usage is not None) == (True, started)


@pytest.mark.parametrize("status", [400, 401, 429, 504, 529])
async def test_an_error_is_relayed_whole_and_not_retried(status):
    said = b'{"type": "error",  "error": {"message": "%s"}}' % (
        b"Not now. " * (1 if status < 504 else 200_000)
    )

    async def respond(*_):
        return web.Response(status=status, body=said, headers={"retry-after": "7", "x-should-retry": "false"})

    upstream = Upstream(respond)
    async with proxied(upstream, observe_only=status == 400) as proxy, proxy.post(request()) as reply:
        assert (reply.status, await reply.read()) == (status, said)
        assert (reply.headers["retry-after"], reply.headers["x-should-retry"]) == ("7", "false")
    assert (len(upstream.received), [done.status for done in proxy.completed]) == (1, [status])


async def test_a_host_that_refuses_markers_gets_the_original_and_is_remembered():
    async def respond(_, body):
        if b"cache_control" not in body:
            return web.json_response(answer_to(body).body)
        refusal = gzip.compress(b'{"error": {"message": "cache_control: Extra inputs are not permitted"}}')
        return web.Response(status=400, body=refusal, headers={"Content-Encoding": "gzip"})

    upstream = Upstream(respond)
    originals = [json.dumps(request(question), indent=2).encode() for question in ("One?", "Two?")]
    async with proxied(upstream) as proxy:
        assert [(await proxy.call(body))[0] for body in originals] == [200, 200]
    assert b"cache_control" in upstream.received[0].body
    assert [received.body for received in upstream.received[1:]] == originals


async def test_when_the_first_of_a_fan_out_fails_the_rest_go_at_once():
    provider = FakeProvider(latency=0.05)
    provider.script(Failure(504))
    async with proxied(provider, max_wait=600) as proxy, asyncio.timeout(60):
        bodies = [request(f"Question {number}?", system=MANUAL * 8) for number in range(6)]
        results = await asyncio.gather(*map(proxy.call, bodies))
    assert sorted(status for status, _ in results) == [200] * 5 + [504]
