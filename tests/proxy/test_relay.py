"""What crosses the proxy arrives as it was sent."""

import asyncio
import gzip
import io
import json
import zlib

import aiohttp
import pytest
import zstandard
from aiohttp import web
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from yarl import URL

from tests.proxy.support import HEADERS, MANUAL, PATIENCE, Upstream, proxied, request, until
from warmfront.proxy import relay
from warmfront.runtime import compression
from warmfront.testing import FakeProvider

COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}
SSE = {"Content-Type": "text/event-stream"}


def answer_to(body):
    return FakeProvider().handle("/v1/messages", body)


async def test_headers_and_bytes_cross_unchanged_in_both_directions():
    sent = (
        b'{ "model":"claude-sonnet-5-5",\n "max_tokens":5, "messages":[{"role":"user","content":"\\u00e9"}]}'
    )
    said = b'{"usage": {"input_tokens": 3},\r\n "future": 1.50}'
    extra = [("anthropic-ratelimit-tokens-remaining", "9"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]

    async def respond(*_):
        return web.Response(body=said, headers=[*extra, ("Content-Type", "application/json")])

    upstream = Upstream(respond)
    own = {"anthropic-beta": "one,two", "user-agent": "their-tool/1"}
    hop = {"x-warmfront-route": "support", "connection": "x-hop", "x-hop": "1"}
    async with proxied(upstream) as proxy:
        for _ in range(2):
            async with proxy.post(sent, "/v1/messages?beta=true", own | hop) as reply:
                assert await reply.read() == said
                assert [(k, v) for k, v in reply.headers.items() if k in dict(extra)] == extra
    # The second request shows that no cookie is kept.
    received = upstream.received[1]
    assert (received.target, received.body) == ("/v1/messages?beta=true", sent)
    host = {"host": proxy.upstream_url.removeprefix("http://"), "content-length": str(len(sent))}
    assert received.headers == HEADERS | own | host
    assert proxy.interceptor.stats()["support"].fresh == 6


async def test_a_stream_is_relayed_as_it_arrives_and_metered(monkeypatch):
    monkeypatch.setattr(relay, "_OPENING_SECONDS", 0.01)
    chunks = answer_to(request(stream=True)).chunks
    chunks[1:1] = [
        b": a comment\r\n\r\n",
        b"event: new\ndata: \xff",
        b"\xfe\n\n",
        b"data: %s\n\n" % (b"x" * 2**21),
    ]
    taken = asyncio.Semaphore(0)

    async def respond(incoming, _):
        response = web.StreamResponse(headers=SSE)
        await response.prepare(incoming)
        for chunk in chunks:
            await taken.acquire()
            await response.write(chunk)
        return response

    async with (
        proxied(Upstream(respond)) as proxy,
        asyncio.timeout(PATIENCE),
        proxy.post(request(stream=True)) as reply,
    ):
        for chunk in chunks:
            taken.release()
            assert await reply.content.readexactly(len(chunk)) == chunk
        assert await reply.read() == b""
    [done] = proxy.completed
    assert (done.usage.input > 2000, done.partial, done.ttft is not None) == (True, False, True)


async def test_a_slow_caller_holds_the_upstream_back_and_its_connection_serves_again():
    event, peers, stalled = b"data: %s\n\n" % (b"x" * 2**16), [], asyncio.Event()
    written = []

    async def respond(incoming, _):
        peers.append(incoming.transport.get_extra_info("peername"))
        response = web.StreamResponse(headers=SSE)
        await response.prepare(incoming)
        for _ in range(2000 if len(peers) == 1 else 1):
            writing = asyncio.ensure_future(response.write(event))
            if not (await asyncio.wait([writing], timeout=0.2))[0]:
                stalled.set()
            await writing
            written.append(len(event))
            if stalled.is_set():
                break
        return response

    async with proxied(Upstream(respond)) as proxy, asyncio.timeout(PATIENCE):
        async with proxy.post(request(stream=True)) as reply:
            await stalled.wait()
            assert await reply.read() == event * len(written)
        assert await proxy.call(request(stream=True)) == (200, event)
    assert peers[0] == peers[1]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("encoding", COMPRESSORS)
async def test_a_compressed_reply_stays_compressed_and_is_metered(encoding, stream):
    answer = answer_to(request(stream=stream))
    packed = COMPRESSORS[encoding](b"".join(answer.chunks))

    async def respond(incoming, _):
        response = web.StreamResponse(headers=answer.headers | {"Content-Encoding": encoding})
        await response.prepare(incoming)
        for start in range(0, len(packed), 50):
            await response.write(packed[start : start + 50])
            await asyncio.sleep(0)
        return response

    upstream = Upstream(respond)
    async with proxied(upstream) as proxy:
        accepted = {"accept-encoding": f"br, {encoding};q=0.5"}
        assert await proxy.call(request(stream=stream), headers=accepted) == (200, packed)
    assert upstream.received[0].headers["accept-encoding"] == f"{encoding};q=0.5"
    assert proxy.completed[0].usage.input == answer.body["usage"]["input_tokens"]


async def test_a_reply_that_cannot_be_decoded_is_relayed_with_its_usage_unknown():
    async def respond(*_):
        return web.Response(body=b"not gzip", headers={"Content-Encoding": "gzip"})

    async with proxied(Upstream(respond)) as proxy:
        assert await proxy.call(request()) == (200, b"not gzip")
    assert (proxy.completed[0].status, proxy.completed[0].usage) == (200, None)


@pytest.mark.parametrize("encoding", COMPRESSORS)
async def test_a_compressed_request_is_planned(encoding):
    provider = FakeProvider()
    async with proxied(provider) as proxy:
        for question in ("One?", "Two?"):
            packed = COMPRESSORS[encoding](json.dumps(request(question)).encode())
            assert (await proxy.call(packed, headers={"content-encoding": encoding}))[0] == 200
    assert provider.calls[1].usage.read > 2000


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_decompression_stops_at_its_limit(encoding):
    packed = COMPRESSORS[encoding](b" " * 1001)
    assert compression.decompress(packed, encoding, limit=1000) is None
    assert compression.decompress(packed, encoding.upper(), limit=1001) == b" " * 1001


@pytest.mark.parametrize(
    ("body", "encoding"),
    [
        (b"", "identity"),
        (b"[1, 2]", "identity"),
        (b'{"messages": "\\ud800", "temperature": NaN}', "identity"),
        (b'{"model": 7, "messages": {}}', "identity"),
        (b"[" * 5000, "identity"),
        (b"damaged", "zstd"),
        (b"unknown", "br"),
        (gzip.compress(json.dumps(request(system="Too short to mark.")).encode()), "gzip"),
    ],
    ids=range(8),
)
async def test_a_body_that_is_unreadable_or_needs_nothing_goes_as_it_came(body, encoding):
    upstream = Upstream()
    async with proxied(upstream) as proxy:
        assert await proxy.call(body, headers={"content-encoding": encoding}) == (200, b"{}")
    [received] = upstream.received
    assert (received.body, received.headers["content-encoding"]) == (body, encoding)


async def test_a_body_over_the_limit_goes_as_it_came():
    upstream, body = Upstream(), json.dumps(request(MANUAL * 300)).encode()
    async with proxied(upstream, request_memory=1_000_000) as proxy:
        assert (await proxy.call(io.BytesIO(body)))[0] == 200
        assert 'passed_through_total{reason="over_budget"} 1' in (await proxy.get("/metrics"))[1]
    assert upstream.received[0].body == body


async def test_a_large_body_in_chunks_is_planned_after_100_continue():
    provider, body = FakeProvider(), json.dumps(request(MANUAL * 500)).encode()

    async def pieces():
        for start in range(0, len(body), 2**20):
            yield body[start : start + 2**20]

    async with proxied(provider) as proxy, asyncio.timeout(PATIENCE):
        url = f"{proxy.url}/v1/messages"
        async with proxy.session.post(url, data=pieces(), headers=HEADERS, expect100=True) as reply:
            assert reply.status == 200
    assert provider.calls[0].usage.write > 2000


@pytest.mark.parametrize(
    ("method", "target", "body"),
    [
        ("GET", "/v1/models/a%2Fb?x=%20+&x=%7e", b""),
        ("HEAD", "/", b""),
        ("DELETE", "//v1/../files/1", b""),
        ("PUT", "/v1/uploads", bytes(range(256)) * 1000),
        ("POST", "/v1/messages/count_tokens", json.dumps(request()).encode()),
        ("POST", "/metrics", b"theirs"),
    ],
    ids=range(6),
)
async def test_other_paths_pass_through(method, target, body):
    upstream = Upstream()
    async with proxied(upstream) as proxy:
        url = URL(proxy.url + target, encoded=True)
        async with proxy.session.request(method, url, data=body or None) as reply:
            assert (reply.status, reply.headers["Content-Length"]) == (200, "2")
    [received] = upstream.received
    assert (received.method, received.target, received.body, proxy.completed) == (method, target, body, [])
    assert "transfer-encoding" not in received.headers


@pytest.mark.parametrize("websocket", [False, True])
async def test_a_redirect_is_relayed_and_not_followed(websocket):
    async def respond(*_):
        return web.Response(status=307, headers={"Location": "/moved"}, body=b"Moved.")

    upstream = Upstream(respond)
    headers = {"Upgrade": "websocket", "Connection": "upgrade"} if websocket else {}
    async with (
        proxied(upstream) as proxy,
        proxy.session.get(f"{proxy.url}/v1/responses", headers=headers, allow_redirects=False) as reply,
    ):
        assert (reply.status, await reply.read()) == (307, b"Moved.")
    assert (reply.headers["Location"], len(upstream.received)) == ("/_to/default/moved", 1)


@pytest.mark.parametrize(
    ("status", "is_whole", "is_mapped"), [(201, True, False), (201, False, True), (303, True, True)]
)
async def test_a_whole_url_that_is_no_redirect_stays_whole(status, is_whole, is_mapped):
    async def respond(*_):
        return web.Response(status=status, headers={"Location": location})

    async with proxied(Upstream(respond)) as proxy:
        location = (proxy.upstream_url if is_whole else "") + "/files/1"
        async with proxy.session.post(f"{proxy.url}/files", allow_redirects=False) as reply:
            assert reply.headers["Location"] == ("/_to/default/files/1" if is_mapped else location)


async def test_a_signed_request_is_metered_and_stays_untouched():
    async def respond(_, body):
        return web.json_response(answer_to(request()).body)

    upstream = Upstream(respond)
    body = request(anthropic_version="bedrock-2023-05-31")
    del body["model"]
    path = "/model/anthropic.claude-sonnet-4-5-20250929-v1%3A0/invoke"
    async with proxied(upstream, repair=True, override=True, keep_alive=True) as proxy:
        own = {"Content-Type": "application/json", "Accept-Encoding": "br", "X-Warmfront-Route": "signed"}
        signed = AWSRequest("POST", proxy.url + path, own, json.dumps(body, indent=1).encode())
        SigV4Auth(Credentials("AKIDDUMMY", "dummy"), "bedrock", "us-east-1").add_auth(signed)
        url = URL(signed.url, encoded=True)
        async with proxy.session.post(url, data=signed.data, headers=dict(signed.headers)) as reply:
            assert reply.status == 200
        assert proxy.interceptor.engine.next_due() is None
    [received] = upstream.received
    assert (received.target, received.body) == (path, signed.data)
    expected = {name.lower(): value for name, value in signed.headers.items()}
    assert received.headers == expected | {"host": url.raw_authority, "content-length": str(len(signed.data))}
    assert proxy.interceptor.stats()["signed"].fresh > 2000


async def echo(incoming, _):
    socket = web.WebSocketResponse(protocols=["second"], max_msg_size=0)
    socket.headers["x-turn-state"] = "abc"
    await socket.prepare(incoming)
    async for message in socket:
        if message.data == "bye":
            await socket.close(code=4001, message=b"As asked.")
        else:
            await (socket.send_str if isinstance(message.data, str) else socket.send_bytes)(message.data)
    return socket


async def test_a_websocket_passes_through():
    upstream, large = Upstream(echo), bytes(5 * 2**20)
    async with proxied(upstream) as proxy, asyncio.timeout(PATIENCE):
        options = {"headers": HEADERS, "protocols": ["first", "second"], "max_msg_size": 0, "autoping": False}
        async with proxy.session.ws_connect(f"{proxy.url}/v1/responses?x=1", **options) as socket:
            assert (socket.protocol, socket._response.headers["x-turn-state"]) == ("second", "abc")
            await socket.send_str("안녕")
            await socket.send_bytes(large)
            await socket.ping(b"there?")
            await socket.send_str("bye")
            messages = [await socket.receive() for _ in range(4)]
    assert [message.data for message in messages] == ["안녕", large, b"there?", 4001]
    assert (messages[2].type, messages[3].extra) == (aiohttp.WSMsgType.PONG, "As asked.")
    [received] = upstream.received
    assert (received.target, received.headers["x-api-key"]) == ("/v1/responses?x=1", HEADERS["x-api-key"])


@pytest.mark.parametrize("polite", [True, False])
async def test_a_websocket_that_the_caller_leaves_is_closed_upstream(polite):
    codes = []

    async def respond(incoming, body):
        socket = web.WebSocketResponse(autoclose=False)
        await socket.prepare(incoming)
        codes.append((await socket.receive()).data)
        await socket.close()
        return socket

    async with proxied(Upstream(respond)) as proxy:
        socket = await proxy.session.ws_connect(f"{proxy.url}/v1/realtime")
        if polite:
            await socket.close(code=4002)
        else:
            socket._response.close()
        await until(lambda: codes)
    assert codes == [4002 if polite else aiohttp.WSCloseCode.GOING_AWAY]


@pytest.mark.parametrize(
    ("version", "extra"),
    [
        (b"1.0", b""),
        # Java's HTTP client offers HTTP/2 like this on every plain connection.
        (b"1.1", b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"),
        (b"1.1", b"X-Title: caf\xe9\r\nX-Warmfront-Route: caf\xe9\r\n"),
        (b"1.1", "X-Title: 안녕\r\nAuthorization: Bearer ".encode() + b"t" * 20_000 + b"\r\n"),
    ],
    ids=range(4),
)
async def test_the_habits_of_other_languages_clients(version, extra, tmp_path):
    provider, body = FakeProvider(), json.dumps(request()).encode()
    head = b"POST /v1/messages HTTP/%s\r\nHost: localhost\r\nContent-Length: %d\r\n" % (version, len(body))
    async with proxied(provider, log=tmp_path / "calls.jsonl") as proxy, asyncio.timeout(PATIENCE):
        reader, writer = await asyncio.open_connection("127.0.0.1", URL(proxy.url).port)
        writer.write(head + extra + b"\r\n" + body)
        status = await reader.readline()
        writer.close()
        await writer.wait_closed()
        assert (await proxy.get("/metrics"))[0] == 200
    assert status.endswith(b" 200 OK\r\n")
    assert (provider.calls[0].usage.write > 2000, proxy.interceptor.journal.dropped) == (True, 0)


@pytest.mark.parametrize("status", [204, 304])
async def test_a_reply_without_a_body(status):
    async def respond(*_):
        return web.Response(status=status)

    async with proxied(Upstream(respond)) as proxy:
        assert [await proxy.get("/v1/files") for _ in range(2)] == [(status, "")] * 2
