"""Bedrock, and gateways in front of it, can refuse a request inside a reply whose status is 200."""

import asyncio
import json
import struct
from contextlib import asynccontextmanager, closing, nullcontext
from io import BytesIO
from zlib import crc32

import anthropic
import pytest
from aiohttp import web
from botocore.exceptions import ClientError, EventStreamError
from urllib3.exceptions import ProtocolError

from tests.promises.support import Host, calling, question, ways
from tests.providers import test_bedrock as asks
from tests.providers.support import bedrock
from tests.proxy.support import serving
from warmfront import stats, wrap
from warmfront.clients import interceptor_of
from warmfront.wire import eventstream

MESSAGE = {"message": "cachePoint: Extra inputs are not permitted"}
STARTED = eventstream.write_frame("messageStart", b'{"role": "assistant"}')


def exception_frame(kind, payload=MESSAGE):
    values = {":message-type": "exception", ":exception-type": kind, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in values.items()
    )
    content = json.dumps(payload).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(content), len(headers))
    frame = lengths + struct.pack(">I", crc32(lengths)) + headers + content
    return frame + struct.pack(">I", crc32(frame))


REFUSAL = exception_frame("validationException")


def has_markers(body):
    return b"cachePoint" in body or b"cache_control" in body


def refusing(*pieces, breaks_off=False):
    """A host that answers a request with markers by status 200, and then these pieces."""
    host = Host()
    answer = host.respond

    async def respond(request, body):
        if not has_markers(body):
            return await answer(request, body)
        kind = eventstream.CONTENT_TYPE if request.path.endswith("stream") else "application/json"
        response = web.StreamResponse(headers={"content-type": kind})
        await response.prepare(request)
        for piece in pieces:
            await response.write(piece)
        if breaks_off:
            request.transport.close()
        return response

    host.respond = respond
    return host


def markers_sent(host):
    return [has_markers(request.body) for request in host.received]


@asynccontextmanager
async def wrapped_boto3(host):
    async with serving(host) as url:
        with closing(wrap(bedrock(url))) as client:
            yield client


@pytest.mark.parametrize("ask", [asks.converse, asks.converse_stream, asks.invoke, asks.invoke_stream])
async def test_boto3_gets_the_reply_to_the_original(ask):
    refusal = REFUSAL if ask.__name__.endswith("stream") else json.dumps({"error": MESSAGE}).encode()
    host = refusing(refusal[:2], refusal[2:40], refusal[40:])
    async with wrapped_boto3(host) as client:
        assert [await asyncio.to_thread(ask, client, text) for text in ("One", "Two")] == ["OK."] * 2
    assert markers_sent(host) == [True, False, False]
    assert (stats(client).total.requests, interceptor_of(client).services.budget.used) == (3, 0)


@ways
async def test_a_stream_with_an_api_key_gets_the_reply_to_the_original(way):
    host, body = refusing(REFUSAL[:2], REFUSAL[2:]), asks.question()
    path = f"/model/{body.pop('modelId')}/converse-stream"
    async with calling(way, host) as caller:
        assert b"messageStop" in (await caller.post(body, path)).content
    assert markers_sent(host) == [True, False]


async def test_anthropics_client_gets_the_reply_to_the_original():
    host, keys = refusing(REFUSAL), {"aws_access_key": "A", "aws_secret_key": "dummy"}
    async with (
        serving(host) as url,
        wrap(anthropic.AsyncAnthropicBedrock(base_url=url, aws_region="us-east-1", **keys)) as client,
        client.messages.stream(**question(model=asks.CLAUDE)) as stream,
    ):
        assert await stream.get_final_text() == "OK."
    assert markers_sent(host) == [True, False]


async def test_after_a_late_refusal_the_next_call_has_no_markers():
    padding = eventstream.write_frame("messageStart", json.dumps({"p": "." * 100_000}).encode())
    host = refusing(padding, REFUSAL)
    async with wrapped_boto3(host) as client:
        reply = await asyncio.to_thread(client.converse_stream, **asks.question())
        with closing(reply["stream"]) as events:
            with pytest.raises(EventStreamError, match="not permitted"):
                await asyncio.to_thread(list, events)
            assert await asyncio.to_thread(asks.converse_stream, client, "Two") == "OK."
    assert markers_sent(host) == [True, False]


@pytest.mark.parametrize(
    ("frame", "breaks_off", "error"),
    [
        (exception_frame("throttlingException", {"message": "Slow down."}), False, EventStreamError),
        (STARTED[:20], True, ProtocolError),
    ],
    ids=["another error", "a lost connection"],
)
async def test_any_other_failure_is_raised_when_the_stream_is_read(frame, breaks_off, error):
    host = refusing(frame, breaks_off=breaks_off)
    async with wrapped_boto3(host) as client:
        reply = await asyncio.to_thread(client.converse_stream, **asks.question())
        with closing(reply["stream"]) as events, pytest.raises(error):
            await asyncio.to_thread(list, events)
    assert (markers_sent(host), stats(client).total.partial) == ([True], 1)


@pytest.mark.parametrize("mode", ["legacy", "standard"])
@pytest.mark.parametrize("throttles", [1, 2])
async def test_the_resend_leaves_the_caller_exactly_its_own_retries(mode, throttles, monkeypatch):
    monkeypatch.setenv("AWS_RETRY_MODE", mode)
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    host, left = Host(), [429] * throttles
    answer = host.respond

    async def respond(request, body):
        if has_markers(body):
            return web.json_response(MESSAGE, status=400, headers={"x-amzn-errortype": "ValidationException"})
        if left:
            return web.json_response(
                {}, status=left.pop(), headers={"x-amzn-errortype": "ThrottlingException"}
            )
        return await answer(request, body)

    host.respond = respond
    async with serving(host) as url:
        outcome = nullcontext() if throttles == 1 else pytest.raises(ClientError, match="Throttling")
        with closing(wrap(wrap(bedrock(url, attempts=2)), warn=False)) as client, outcome:
            assert await asyncio.to_thread(asks.converse, client, "One") == "OK."
    assert markers_sent(host) == [True, False, True, False]


@pytest.mark.parametrize("kind", [bytearray, BytesIO])
async def test_a_body_that_is_not_bytes_is_planned_counted_and_sent_again(kind):
    host = refusing(json.dumps({"error": MESSAGE}).encode())
    body = question(anthropic_version="bedrock-2023-05-31")
    del body["model"]
    async with wrapped_boto3(host) as client:
        content = kind(json.dumps(body).encode())
        reply = await asyncio.to_thread(client.invoke_model, modelId=asks.CLAUDE, body=content)
    assert json.load(reply["body"])["content"][0]["text"] == "OK."
    assert (markers_sent(host), host.bodies[1]) == ([True, False], body)
    assert stats(client).total.fresh > 0
