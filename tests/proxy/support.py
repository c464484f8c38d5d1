"""Real proxies and upstreams on loopback. Each proxy has a default upstream, so none can reach a vendor."""

import asyncio
import json
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import httpx2
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from tests.patience import sitecustomize
from warmfront.clients import Interceptor
from warmfront.journal import Decoder
from warmfront.proxy.listener import listening
from warmfront.proxy.server import serve
from warmfront.proxy.upstreams import Upstreams
from warmfront.testing.server import MockServer

CLAUDE, GPT = "claude-sonnet-5-5", "gpt-6.1-sol"
KEY = "sk-dummy-0123456789abcdefghijklmnopqrstuvwxyz"
HEADERS = {"x-api-key": KEY, "anthropic-version": "2026-10-21", "content-type": "application/json"}
MANUAL = "".join(f"Rule {number}: answer questions about orders with care.\n" for number in range(200))
PATIENCE = 60  # only ever reached by a failing test
WARMFRONT = [sys.executable, "-m", "warmfront"]


def request(question="Where is my order?", **changes):
    messages = [{"role": "user", "content": question}]
    return {"model": CLAUDE, "max_tokens": 50, "system": MANUAL, "messages": messages} | changes


def logged(path):
    decoder = Decoder()
    return [decoder.decode(line) for line in path.read_bytes().splitlines()]


def samples(metrics_page):
    return [sample for family in text_string_to_metric_families(metrics_page) for sample in family.samples]


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.002)


@dataclass
class Received:
    method: str
    target: str
    headers: dict
    body: bytes


@dataclass
class Upstream:
    """Records what arrives, and answers with `respond(request, body)`."""

    respond: object = None
    received: list = field(default_factory=list)

    async def __call__(self, incoming):
        body = await incoming.content.read()
        headers = {name.lower(): value for name, value in incoming.headers.items()}
        self.received.append(Received(incoming.method, incoming.raw_path, headers, body))
        return await self.respond(incoming, body) if self.respond else web.json_response({})


@dataclass
class Running:
    url: str
    upstream_url: str
    interceptor: Interceptor
    session: aiohttp.ClientSession
    completed: list

    def post(self, body, path="/v1/messages", headers=None):
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        return self.session.post(self.url + path, data=data, headers=HEADERS | (headers or {}))

    async def call(self, body, path="/v1/messages", headers=None):
        """The status and the body's bytes."""
        async with self.post(body, path, headers) as reply:
            return reply.status, await reply.read()

    async def get(self, path, **headers):
        async with self.session.get(self.url + path, headers=headers) as reply:
            return reply.status, await reply.text()


def serving(upstream):
    return listening(upstream if callable(upstream) else MockServer(upstream).handle, "127.0.0.1", 0, grace=0)


@asynccontextmanager
async def proxied(upstream, access=None, **options):
    """`upstream` is a URL, a FakeProvider or a handler. The options are the interceptor's."""
    completed = []
    async with nullcontext(upstream) if isinstance(upstream, str) else serving(upstream) as upstream_url:
        interceptor = Interceptor(listeners=[completed.append], **options)
        async with (
            serve(
                interceptor, Upstreams({"default": upstream_url}), timeout=PATIENCE, grace=0, access=access
            ) as url,
            aiohttp.ClientSession(
                auto_decompress=False,
                skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
                cookie_jar=aiohttp.DummyCookieJar(),
            ) as session,
        ):
            yield Running(url, upstream_url, interceptor, session, completed)


def post(url, body, headers=None):
    """Send from a test that has no event loop."""
    return httpx2.post(url, json=body, headers=HEADERS | (headers or {}), timeout=PATIENCE, verify=False)


def get(url, **options):
    return httpx2.get(url, timeout=PATIENCE, verify=False, **options)


def patient_environment():
    folders = [str(Path(sitecustomize.__file__).parent), os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


@contextmanager
def started(*arguments, **popen):
    """A server command on a free port: its process and its URL."""
    assert arguments[0] == "mock" or "--upstream" in arguments
    command = [*WARMFRONT, *map(str, arguments), "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=patient_environment(), **pipes, **popen) as process:
        try:
            found = re.search(r"http://\S+", process.stdout.readline())
            assert found, process.stderr.read()
            yield process, found[0]
        finally:
            process.kill()
