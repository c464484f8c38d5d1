"""The proxy in front of an HTTPS upstream, as every vendor is."""

import asyncio
import shutil
import ssl
import subprocess
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.proxy.support import HEADERS, PATIENCE, post, request, started
from warmfront.testing import FakeProvider
from warmfront.testing.server import MockServer

pytestmark = pytest.mark.skipif(shutil.which("openssl") is None, reason="needs openssl to make a certificate")


@pytest.fixture
def proxy_over_tls(tmp_path, monkeypatch):
    """Opens a proxy's process in front of a handler, and gives its URL."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=upstream"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*making.split(), *names], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)

    @asynccontextmanager
    async def opened(handler, trusted=True):
        if trusted:
            monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        upstream = RawTestServer(handler)
        await upstream.start_server(ssl=context)
        try:
            with started("proxy", "--upstream", upstream.make_url("")) as (_, url):
                yield f"{url}/v1/messages"
        finally:
            await upstream.close()

    return opened


@pytest.mark.parametrize("trusted", [True, False])
async def test_an_https_upstream_must_have_a_trusted_certificate(trusted, proxy_over_tls):
    provider = FakeProvider()
    async with proxy_over_tls(MockServer(provider).handle, trusted) as url:
        reply = await asyncio.to_thread(post, url, request(stream=True))
    assert (reply.status_code, len(provider.calls)) == ((200, 1) if trusted else (502, 0))
    assert ("message_stop" if trusted else "certificate verify failed") in reply.text


async def test_streams_cross_event_by_event_and_one_that_breaks_off_does_not_pass_for_whole(proxy_over_tls):
    first, *rest = FakeProvider().handle("/v1/messages", request(stream=True)).chunks
    rest[1:1] = [b"data: %s\n\n" % (b"x" * 2**20)]  # many TLS records
    taken, connections = asyncio.Semaphore(0), []

    async def respond(incoming):
        await incoming.read()
        connections.append(incoming.transport.get_extra_info("peername"))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(incoming)
        await response.write(first)
        for chunk in rest:
            await taken.acquire()
            if len(connections) == 3:
                incoming.transport.abort()
                break
            await response.write(chunk)
        return response

    async def read_stream(session, url):
        async with session.post(url, json=request(stream=True), headers=HEADERS) as reply:
            assert await reply.content.readexactly(len(first)) == first
            for chunk in rest:
                taken.release()
                assert await reply.content.readexactly(len(chunk)) == chunk
            assert await reply.read() == b""

    async with proxy_over_tls(respond) as url, aiohttp.ClientSession() as session, asyncio.timeout(PATIENCE):
        await read_stream(session, url)
        await read_stream(session, url)
        with pytest.raises(aiohttp.ClientPayloadError):
            await read_stream(session, url)
    assert connections[0] == connections[1]
