"""`warmfront.order` gets requests from a generator: one of 1,000 documents of 2,000 tokens, and a question.
Each size runs in a process of its own. The bills are simulated: 100 documents are asked five questions each,
at ten calls a minute, and the batch holds the same requests. The fake provider runs a batch four requests at
a time and always hits a warm entry, which a real provider does not promise.
"""

import resource
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random

import warmfront
from benchmarks.figures import Figure
from benchmarks.prose import prose
from warmfront.testing import FakeProvider

MODEL = "claude-sonnet-5-5"
SECONDS_APART = 6


def requests(count: int, documents: int) -> Iterator[dict]:
    rng = Random(0)
    texts = [prose(rng, 2000) for _ in range(documents)]
    for number in range(count):
        messages = [{"role": "user", "content": f"Question {number}"}]
        yield {"model": MODEL, "max_tokens": 50, "system": texts[number % documents], "messages": messages}


def _sent_one_by_one(bodies: Iterable[dict]) -> float:
    provider = FakeProvider(now=1_800_000_000)
    with warmfront.wrap(provider.anthropic(), clock=provider.clock, warn=False) as client:
        for body in bodies:
            client.messages.create(**body)
            provider.advance(SECONDS_APART)
    return provider.bill().input_usd


def _sent_as_a_batch(bodies: list[dict], wrapped: bool) -> float:
    provider = FakeProvider(now=1_800_000_000)
    with warmfront.wrap(provider.anthropic()) if wrapped else provider.anthropic() as client:
        client.messages.batches.create(
            requests=[{"custom_id": f"q{number}", "params": body} for number, body in enumerate(bodies)]
        )
    return provider.bill().input_usd


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    for count in (100_000, 1_000_000):
        printed = subprocess.check_output([sys.executable, "-m", "benchmarks.bulk", str(count)], text=True)
        seconds, megabytes = map(float, printed.split())
        yield Figure(f"`order`, {count:,} requests", "CPU seconds", seconds)
        yield Figure(f"`order`, {count:,} requests", "Peak MB", megabytes)
    bodies = list(requests(500, 100))
    ordered = [bodies[index] for index in warmfront.order(bodies)]
    yield Figure("`wrap`, as they come", "Input bill, $", _sent_one_by_one(bodies))
    yield Figure("`wrap`, after `order`", "Input bill, $", _sent_one_by_one(ordered))
    yield Figure("A batch, unmarked", "Input bill, $", _sent_as_a_batch(bodies, wrapped=False))
    yield Figure("A batch, through `wrap`", "Input bill, $", _sent_as_a_batch(bodies, wrapped=True))


if __name__ == "__main__":
    warmfront.order(requests(int(sys.argv[1]), 1000))
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1024 if sys.platform == "darwin" else 1)
    print(time.process_time(), kilobytes / 1000)
