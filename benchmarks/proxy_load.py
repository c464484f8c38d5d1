"""`warmfront proxy` runs with its defaults and its log on, between eight callers and the fake provider on
loopback, and only the proxy's own CPU time and resident memory are counted. The requests are agent
conversations with ten tools: each joins at about the stated size, none of it seen before, and grows by one
tool call for 20 turns. A streamed reply is 55 events, sent a millisecond or more apart.

Workers are compared under 32 callers and a canned reply, which run on the same cores as the proxy. A
conversation either stays on one connection, and so with one worker, or is scattered over them all.
"""

import asyncio
import itertools
import os
import random
import statistics
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import aiohttp
import msgspec
import psutil
from aiohttp import web

from benchmarks import bare_http
from benchmarks.figures import Figure
from benchmarks.servers import KEY, cpu_seconds, proxy
from warmfront import Engine
from warmfront.proxy.listener import allow_many_connections, listening
from warmfront.testing import FakeProvider

MODEL = "claude-sonnet-5-5"
HEADERS = {
    "x-api-key": KEY,
    "anthropic-version": "2023-06-01",
    "content-type": "application/json",
}
SIZES = {"20 KB": 20_000, "200 KB": 200_000, "1 MB": 1_000_000, "5 MB": 5_000_000}
CALLERS, BUSY_CALLERS, TURNS, OPEN_STREAMS = 8, 32, 20, 1000
WORKER_ROUNDS = 3
_WORDS = "the order cache returns a value when each request has read its file and test line".split()  # noqa: SIM905
_conversations = itertools.count()


def _text(size: int, seed: int) -> str:
    chance = random.Random(seed)
    return "\n".join(" ".join(chance.choices(_WORDS, k=12)) for _ in range(max(1, size // 60)))


_RESULTS = [_text(1800, seed) for seed in range(50)]
_HEAD = {
    "model": MODEL,
    "max_tokens": 1024,
    "system": _text(5000, 0),
    "tools": [
        {
            "name": f"tool_{number}",
            "description": _text(200, number),
            "input_schema": {"type": "object", "properties": {"path": {"type": "string"}}},
        }
        for number in range(10)
    ],
}


def conversation(size: int, stream: bool, turns: int = TURNS) -> Iterator[bytes]:
    name = f"{os.getpid()}x{next(_conversations)}"
    messages: list[object] = [{"role": "user", "content": f"Please work on task {name}."}]

    def call_tool(result: str) -> None:
        call = f"toolu_{name}x{len(messages)}"
        use = {"type": "tool_use", "id": call, "name": "tool_0", "input": {"path": call}}
        answer = {"type": "tool_result", "tool_use_id": call, "content": f"{call}\n{result}"}
        messages.extend([{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}])

    for number in range((size - 12_000) // 2100):
        call_tool(_RESULTS[number % len(_RESULTS)])
    for _ in range(turns):
        call_tool(_RESULTS[0][:120])
        yield msgspec.json.encode(_HEAD | {"messages": messages, "stream": stream})


@contextmanager
def upstream() -> Iterator[str]:
    with FakeProvider(reply="word " * 49, duration=0.054, history=0).serve() as url:
        yield url


async def _send(url: str, conversations: Iterable[Iterable[bytes]]) -> None:
    waiting = iter(conversations)

    async def caller(session: aiohttp.ClientSession) -> None:
        for body in itertools.chain.from_iterable(waiting):
            async with session.post(f"{url}/v1/messages", data=body) as reply:
                if b"word" not in (text := await reply.read()) or reply.status != 200:
                    raise RuntimeError(f"{url} answered {reply.status}: {text[:300]!r}")

    async with aiohttp.ClientSession(headers=HEADERS) as session:
        await asyncio.gather(*(caller(session) for _ in range(CALLERS)))


def send(url: str, conversations: Iterable[Iterable[bytes]]) -> None:
    asyncio.run(_send(url, conversations))


def _megabytes(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 1e6


def cpu_per_request(url: str, pid: int, size_bytes: int, stream: bool, requests: int) -> float:
    """CPU seconds of the process `pid` and its children, after one short conversation to warm up."""
    send(url, [conversation(size_bytes, stream, turns=2)])
    count = max(1, requests // TURNS)
    before = cpu_seconds(pid)
    send(url, (conversation(size_bytes, stream) for _ in range(count)))
    return (cpu_seconds(pid) - before) / (count * TURNS)


def start_up(upstream_url: str) -> tuple[float, float]:
    """Wall and CPU seconds from the command's start until it has relayed its first call."""
    started = time.perf_counter()
    with proxy(upstream_url) as (url, pid):
        send(url, [conversation(20_000, False, turns=1)])
        return time.perf_counter() - started, cpu_seconds(pid)


async def memory_with_open_streams(size: int) -> float:
    """The highest resident memory seen, from when all the requests are sent at once until all are open."""
    *opening, last = FakeProvider().handle("/v1/messages", next(conversation(0, True))).chunks
    done = asyncio.Event()

    async def hold(request: web.BaseRequest) -> web.StreamResponse:
        await request.release()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"".join(opening[:4]))
        await done.wait()
        await response.write(b"".join([*opening[4:], last]))
        return response

    connector = aiohttp.TCPConnector(limit=0)
    async with (
        listening(hold, "127.0.0.1", 0, grace=1) as held,
        aiohttp.ClientSession(headers=HEADERS, connector=connector) as session,
    ):
        with proxy(held) as (url, pid):
            bodies = [next(conversation(size, True)) for _ in range(OPEN_STREAMS)]
            opened = asyncio.gather(*(session.post(f"{url}/v1/messages", data=body) for body in bodies))
            peak = 0.0
            while not opened.done():
                await asyncio.sleep(0.01)
                peak = max(peak, _megabytes(pid))
            done.set()
            for reply in await opened:
                if not (await reply.read()).endswith(last):
                    raise RuntimeError("a stream did not arrive whole")
            return peak


class Throughput(NamedTuple):
    calls_a_second: float
    cpu_ms: float  # a call, over all of the proxy's processes


def _as_sent(bodies: Iterable[bytes]) -> list[bytes]:
    return [
        bare_http.message("POST /v1/messages HTTP/1.1", HEADERS | {"host": "127.0.0.1"}, body)
        for body in bodies
    ]


async def throughput(workers: int, conversations: int, scatter: bool) -> Throughput:
    provider, engine = FakeProvider(reply="word"), Engine()
    for body in conversation(SIZES["20 KB"], False):
        reply = provider.send("/v1/messages", engine.plan("/v1/messages", msgspec.json.decode(body)).body)
    warm_up = [_as_sent(conversation(0, False)) for _ in range(BUSY_CALLERS * workers)]
    prepared = [_as_sent(conversation(SIZES["20 KB"], False)) for _ in range(conversations)]
    async with bare_http.answering(msgspec.json.encode(reply)) as upstream_url:
        with proxy(upstream_url, "--workers", workers) as (url, pid):
            await bare_http.Callers(warm_up, BUSY_CALLERS, scatter).send_all(url)
            before, started = cpu_seconds(pid), time.perf_counter()
            await bare_http.Callers(prepared, BUSY_CALLERS, scatter).send_all(url)
            seconds, used = time.perf_counter() - started, cpu_seconds(pid) - before
    calls = conversations * TURNS
    return Throughput(calls / seconds, 1000 * used / calls)


def _workers(conversations: int) -> Iterator[Figure]:
    """The layouts take turns, since a machine's speed drifts."""
    layouts = {"One": (1, False), "Two": (2, False), "Two, scattered": (2, True)}
    rounds: dict[str, list[Throughput]] = {name: [] for name in layouts}
    for _ in range(WORKER_ROUNDS):
        for name, (workers, scatter) in layouts.items():
            rounds[name].append(asyncio.run(throughput(workers, conversations, scatter)))
    rows = {
        name: Throughput(*map(statistics.median, zip(*found, strict=True))) for name, found in rounds.items()
    }
    one = rows["One"]
    for name, two in (("Two over one", rows["Two"]), ("Two over one, scattered", rows["Two, scattered"])):
        rows[name] = Throughput(two.calls_a_second / one.calls_a_second, two.cpu_ms / one.cpu_ms)
    for row, found in rows.items():
        yield Figure(row, "Calls a second", found.calls_a_second, "Workers")
        yield Figure(row, "CPU ms a call", found.cpu_ms, "Workers")


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    allow_many_connections()
    with upstream() as upstream_url, proxy(upstream_url) as (url, pid):
        # Prices load once, some hundreds of calls in.
        send(url, (conversation(0, False) for _ in range(16)))
        for name, size in SIZES.items():
            for stream in (False, True):
                requests = max(20, min(320, 60_000_000 // size)) * (5 if full else 1)
                seconds = cpu_per_request(url, pid, size, stream, requests)
                yield Figure(
                    name, f"CPU ms a request, {'streamed' if stream else 'plain'}", seconds * 1000, "cpu"
                )

    with FakeProvider(reply="word", history=0).serve() as upstream_url:
        walls, cpus = zip(*(start_up(upstream_url) for _ in range(3)), strict=True)
        yield Figure("Start to the first reply", "wall s", statistics.median(walls), "start-up")
        yield Figure("Start to the first reply", "CPU s", statistics.median(cpus), "start-up")

        for name in ("20 KB", "200 KB"):
            peak = asyncio.run(memory_with_open_streams(SIZES[name]))
            yield Figure(f"{OPEN_STREAMS:,} streams opened at once, {name} each", "MB", peak, "memory")
        with proxy(upstream_url) as (url, pid):
            sent = 0
            for total in (1000, 10_000, 25_000, 50_000, 75_000, 100_000) if full else (300, 3000):
                send(url, (conversation(20_000, n % 2 == 1) for n in range((total - sent) // TURNS)))
                sent = total
                yield Figure(f"After {total:,} requests of 20 KB", "MB", _megabytes(pid), "memory")

    yield from _workers(960 if full else 192)
