"""Failures that do not say what was wrong, or whether the model ran. Only the next call can tell."""

import asyncio
from contextlib import closing, suppress

import anthropic
import httpx2
import pytest
from aiohttp import web

from tests.promises.support import KEY, Host, calling, is_marked, question, ways
from tests.providers import test_bedrock as asks
from tests.providers.support import bedrock
from tests.proxy.support import serving
from warmfront import wrap


async def hang_up(request):
    request.transport.close()
    return web.Response()


async def hang_up_after_headers(request):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(b": wait\n\n")
    request.transport.close()
    return response


def answering(reply, status=200):
    async def respond(request):
        return web.json_response(reply, status=status)

    return respond


FAILURES = {
    "hangs up": hang_up,
    "hangs up in a stream": hang_up_after_headers,
    "an error": answering({"type": "error", "error": {"message": "Extra inputs are not permitted"}}),
    "a gateway's error": answering({"code": 500, "msg": "failed", "success": False}),
    "a wrong signature": answering({"error": "bad signature of the body"}, 401),
}


def failing(failure, when):
    host = Host()
    serve = host.respond

    async def respond(request, body):
        return await (failure(request) if when(body) else serve(request, body))

    host.respond = respond
    return host


async def is_served(caller, text, stream=False):
    with suppress(httpx2.TransportError):
        return "usage" in (await caller.post(question(text, stream=stream))).text
    return False


def markers_sent(host):
    return "".join("-M"[is_marked(sent.body) or b"cachePoint" in sent.body] for sent in host.received)


@ways
@pytest.mark.parametrize("kind", FAILURES)
async def test_nothing_is_sent_twice_and_later_calls_work(way, kind):
    host = failing(FAILURES[kind], is_marked)
    async with calling(way, host) as caller:
        served = [await is_served(caller, f"{number}?", "stream" in kind) for number in range(7)]
    assert markers_sent(host) == "M-M----"
    assert served == [False, True, False, True, True, True, True]


@ways
async def test_a_gateways_error_that_names_a_marker_gets_the_original(way):
    host = failing(answering({"code": 500, "msg": "unknown field cache_control"}), is_marked)
    async with calling(way, host) as caller:
        assert [await is_served(caller, f"{number}?") for number in range(3)] == [True] * 3
    assert markers_sent(host) == "M---"


@ways
async def test_an_answer_in_an_envelope_is_no_error(way):
    reply = {"code": 0, "msg": "ok", "data": {"content": [{"type": "text", "text": "Use cache_control."}]}}
    host = failing(answering(reply), is_marked)
    async with calling(way, host) as caller:
        assert [(await caller.post(question(f"{number}?"))).json() for number in range(3)] == [reply] * 3
    assert markers_sent(host) == "MMM"


@ways
@pytest.mark.parametrize("healthy_before", [0, 1])
@pytest.mark.parametrize("length", [1, 2, 3, 4, 21])
async def test_an_outage_costs_at_most_one_later_call_its_markers(way, healthy_before, length):
    host = failing(hang_up, lambda body: 0 < len(host.received) - healthy_before <= length)
    async with calling(way, host) as caller:
        for number in range(healthy_before + length + 4):
            await is_served(caller, f"{number}?")
    assert markers_sent(host).endswith("MMM")


async def test_one_lost_connection_to_a_host_that_takes_markers_changes_nothing():
    host = failing(hang_up, lambda body: len(host.received) == 2)
    async with calling("wrap", host) as caller:
        assert [await is_served(caller, "Hi.") for _ in range(3)] == [True, False, True]
    assert markers_sent(host) == "MMM"


async def test_the_sdks_own_retries_get_past_a_host_that_hangs_up_on_one_conversation(monkeypatch):
    monkeypatch.setattr(anthropic.AsyncAnthropic, "_calculate_retry_timeout", lambda *_, **__: 0)
    host = failing(hang_up, lambda body: is_marked(body) and b"Odd" in body)
    async with serving(host) as url, wrap(anthropic.AsyncAnthropic(api_key=KEY, base_url=url)) as client:
        for text in ("One", "Odd", "Two"):
            assert (await client.messages.create(**question(text))).content[0].text == "OK."
    assert markers_sent(host) == "MMM-M"


async def test_so_do_botocores(monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    host = failing(hang_up, lambda body: b"cachePoint" in body)
    async with serving(host) as url:
        with closing(wrap(bedrock(url, attempts=2))) as client:
            assert await asyncio.to_thread(asks.converse, client, "One") == "OK."
    assert markers_sent(host) == "M-"
