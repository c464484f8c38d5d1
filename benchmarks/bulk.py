"""Each request has one of many documents of 2,000 tokens, and a question.

`warmfront.order` gets its requests from a generator, in a process of its own, whose start-up is counted.
A batch is marked through each interface. For `wrap` that is the CPU time beyond the bare SDK's, for the proxy
the proxy's own, and for `warmfront batch` that of the whole command.

The bills are simulated: 100 documents are asked five questions each, at ten calls a minute, and the batch
holds the same requests. The fake provider runs a batch four requests at a time and always hits a warm entry,
which a real provider does not promise.
"""

import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import anthropic
from msgspec.json import encode

import warmfront
from benchmarks import servers
from benchmarks.figures import Figure, run, set_inputs_aside
from benchmarks.prose import questions
from benchmarks.traffic import START
from warmfront.testing import FakeProvider
from warmfront.wire import Json

SECONDS_APART = 6
_ORDER = "import warmfront, benchmarks.prose as prose; warmfront.order(prose.questions({count}, 1000))"


def _as_batch(bodies: Iterable[Json]) -> list[Json]:
    return [{"custom_id": f"q{number}", "params": body} for number, body in enumerate(bodies)]


def _bill_one_by_one(bodies: Iterable[Json]) -> float:
    provider = FakeProvider(now=START)
    with warmfront.wrap(provider.anthropic(), clock=provider.clock, warn=False) as client:
        for body in bodies:
            client.messages.create(**body)
            provider.advance(SECONDS_APART)
    return provider.bill().input_usd


def _bill_as_a_batch(bodies: list[Json], wrapped: bool) -> float:
    provider = FakeProvider(now=START)
    with warmfront.wrap(provider.anthropic()) if wrapped else provider.anthropic() as client:
        client.messages.batches.create(requests=_as_batch(bodies))
    return provider.bill().input_usd


def _bills() -> Iterator[Figure]:
    bodies = list(questions(500, 100))
    bills = {
        "`wrap`, as they come": _bill_one_by_one(bodies),
        "`wrap`, after `order`": _bill_one_by_one(bodies[index] for index in warmfront.order(bodies)),
        "A batch, unmarked": _bill_as_a_batch(bodies, wrapped=False),
        "A batch, through `wrap`": _bill_as_a_batch(bodies, wrapped=True),
    }
    for row, usd in bills.items():
        yield Figure(row, "Input bill, $", usd, "500 requests")


def _seconds_to_send(client: anthropic.Anthropic, batch: list[Json]) -> float:
    start = time.process_time()
    client.messages.batches.create(requests=batch)
    return time.process_time() - start


def _marking(scratch: Path) -> Iterator[Figure]:
    with (
        servers.fake_provider() as upstream,
        servers.proxy(upstream) as (proxy_url, proxy_pid),
        servers.client(upstream) as bare,
        servers.client(proxy_url) as through_proxy,
        warmfront.wrap(servers.client(upstream)) as wrapped,
    ):
        for client in (bare, wrapped, through_proxy):  # each loads things on first use
            _seconds_to_send(client, _as_batch(questions(4, 2)))
        for count in (300, 3_000):
            batch, path = _as_batch(questions(count, count // 10)), scratch / "batch.jsonl"
            size = path.write_bytes(b"\n".join(map(encode, batch)))
            servers.reset(upstream)
            set_inputs_aside()
            seconds = {"`wrap`": _seconds_to_send(wrapped, batch)}
            servers.expect_hits(upstream)
            before = servers.cpu_seconds(proxy_pid)
            _seconds_to_send(through_proxy, batch)
            seconds["The proxy"] = servers.cpu_seconds(proxy_pid) - before
            servers.expect_hits(upstream)
            seconds["`wrap`"] -= _seconds_to_send(bare, batch)
            seconds["`warmfront batch`"] = run([*servers.WARMFRONT, "batch", path, "--output", path]).cpu
            for interface, spent in seconds.items():
                yield Figure(
                    f"{count:,} requests, {size / 1e6:.1f} MB", f"{interface}, CPU s", spent, "A batch"
                )


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    yield from _bills()
    for count in (1_000, 100_000, 1_000_000):
        ordering = run([sys.executable, "-c", _ORDER.format(count=count)])
        yield Figure(f"{count:,} requests", "CPU s", ordering.cpu, "`order`")
        yield Figure(f"{count:,} requests", "Peak MB", ordering.peak_mb, "`order`")
    yield from _marking(scratch)
