"""The same calls through `wrap` or through the proxy, to a real server on loopback."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from random import Random

import httpx2
import pytest
from aiohttp import web

from tests.proxy.support import Upstream, serving
from warmfront.clients import Interceptor, wrap
from warmfront.proxy.server import serve
from warmfront.proxy.upstreams import Upstreams
from warmfront.runtime.compression import decompress
from warmfront.testing import FakeProvider

START = 1_800_000_000
KEY = "dummy-key-that-is-as-long-as-a-real-one"
MESSAGES, CHAT = "/v1/messages", "/v1/chat/completions"
WORDS = ["order", "refund", "invoice", "parcel", "policy", "customer", "check", "before", "환불", "naïve"]

ways = pytest.mark.parametrize("way", ["wrap", "proxy"])
seeds = pytest.mark.parametrize("seed", range(3))


class Host(Upstream):
    """The fake provider, behind a gateway that can refuse: `refuses(body)` gives a status and a text."""

    def __init__(self, refuses=lambda body: None, **options):
        super().__init__(self._answer)
        self.provider = FakeProvider(**{"now": START} | options)
        self.refuses = refuses

    async def _answer(self, request, body):
        if refusal := self.refuses(body):
            return web.Response(status=refusal[0], text=refusal[1])
        plain = decompress(body, request.headers.get("content-encoding", "")) or b""
        found = self.provider.handle(str(request.url), plain, dict(request.headers))
        return web.Response(status=found.status, headers=found.headers, body=b"".join(found.chunks))

    @property
    def bodies(self):
        return [json.loads(request.body) for request in self.received]


@dataclass
class Caller:
    http: httpx2.AsyncClient
    interceptor: Interceptor
    host: Host

    async def post(self, body, path=MESSAGES, key=KEY, headers=None):
        content = json.dumps(body).encode() if isinstance(body, dict) else body
        self.host.provider.advance(5)
        return await self.http.post(path, content=content, headers={"x-api-key": key} | (headers or {}))

    async def idle(self, seconds):
        """Let time pass, and send the pings that fall due."""
        clock = self.host.provider.clock
        until = clock() + seconds
        while (due := self.interceptor.engine.next_due()) is not None and due < until:
            clock.reach(due)
            await asyncio.to_thread(self.interceptor.send_due)
        clock.reach(until)


@asynccontextmanager
async def calling(way, host, **options):
    interceptor = Interceptor(**{"clock": host.provider.clock, "warn": False} | options)
    async with AsyncExitStack() as stack:
        url = await stack.enter_async_context(serving(host))
        if way == "proxy":
            url = await stack.enter_async_context(serve(interceptor, Upstreams({"default": url}), grace=0))
        # Without `verify=False`, each client would take long to load certificates that loopback never needs.
        http = await stack.enter_async_context(httpx2.AsyncClient(base_url=url, verify=False, timeout=60))
        stack.callback(interceptor.close)
        yield Caller(wrap(http, interceptor=interceptor) if way == "wrap" else http, interceptor, host)


def prose(rng, lines):
    return "".join(" ".join(rng.choices(WORDS, k=8)) + f" {rng.random():.6f}\n" for _ in range(lines))


def traffic(seed, path=MESSAGES, model="claude-sonnet-4-6"):
    """Conversations that take turns. Each request has a line of its own, whose token is also given."""
    rng = Random(seed)
    manual, document = prose(rng, 120), prose(rng, 120)
    place, histories = rng.choice([0, len(manual)]), [[] for _ in range(4)]
    for number in range(16):
        token = f"private-{rng.getrandbits(48):x}"
        system = f"{manual[:place]}At 10:{number:02} the session is {token}.\n{manual[place:]}"
        history = rng.choice(histories)
        history.append({"role": "user", "content": ("" if history else document) + prose(rng, 3)})
        if path == MESSAGES:
            yield token, {"model": model, "max_tokens": 50, "system": system, "messages": list(history)}
        else:
            yield token, {"model": "gpt-5.6", "messages": [{"role": "system", "content": system}, *history]}
        history.append({"role": "assistant", "content": "OK."})


def question(text="Where is my order?", **more):
    messages = [{"role": "user", "content": text}]
    body = {"model": "claude-sonnet-4-6", "max_tokens": 50, "system": prose(Random(0), 200)}
    return body | {"messages": messages} | more


def text_of(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def words_of(body):
    """What the model reads, whatever the blocks and the markers."""
    turns = [(message["role"], text_of(message["content"])) for message in body["messages"]]
    return text_of(body.get("system", "")), turns


def is_marked(content):
    return b"cache_control" in content or b"prompt_cache_breakpoint" in content
