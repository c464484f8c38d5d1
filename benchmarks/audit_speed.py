"""`warmfront audit` on an exchange log of interleaved agent conversations, 37 KB a request. One log is
healthy; in the other a third of the conversations have a clock in the system prompt and people pause, so
that every replay has work to do. CPU time is that of the whole command, with its start-up and its worker
processes, and is set against `json.loads` of each line of the same file. Peak memory is that of the
largest process.
"""

import heapq
import json
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from random import Random

from msgspec.json import encode

from benchmarks.figures import Figure, run
from benchmarks.planted.traffic import MESSAGES, MIDNIGHT, Turn, usual
from benchmarks.prose import prose, tool_round, toolbox, user
from warmfront.testing import FakeProvider
from warmfront.wire.outline import Json

_AT_ONCE, _STEPS = 40, 20
_LOADS = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"


def _seat(seat: int, system: str, tools: list[Json], faulty: bool) -> Iterator[tuple[float, Json]]:
    """One conversation after another."""
    rng = Random(seat)
    time = MIDNIGHT + rng.uniform(0, 400)
    while True:
        history, clocked = [user(prose(rng, 100))], faulty and rng.random() < 1 / 3
        for step in range(_STEPS):
            now = f"Current time: {datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S}\n" * clocked
            yield time, usual(Turn(seat, step, time, now + system, tools, history, ""))
            history = history + tool_round(rng, tools, rng.randint(200, 600))
            time += rng.uniform(400, 900) if faulty and rng.random() < 0.05 else rng.uniform(5, 40)


def write_log(path: Path, requests: int, faulty: bool = False) -> None:
    """Anthropic Messages requests with the usual markers, and the fake provider's replies."""
    rng, provider = Random(0), FakeProvider(now=MIDNIGHT)
    system, tools = prose(rng, 2500), toolbox(rng, 10)
    seats = [_seat(seat, system, tools, faulty) for seat in range(_AT_ONCE)]
    with path.open("wb") as file:
        for time, body in islice(heapq.merge(*seats, key=lambda call: call[0]), requests):
            reply = provider.send(MESSAGES, body, now=time)
            provider.calls.clear()
            file.write(encode({"time": time, "url": MESSAGES, "request": body, "response": reply}) + b"\n")


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    path = scratch / "audit.jsonl"
    cases = [(200, False), (2_000, False), (2_000, True), (20_000, False)]
    for requests, faulty in cases + [(20_000, True), (200_000, False)] * full:
        write_log(path, requests, faulty)
        row = (
            f"{requests:,} requests, {path.stat().st_size / 1e6:,.0f} MB, {'faulty' if faulty else 'healthy'}"
        )
        loads = run([sys.executable, "-c", _LOADS, path]).cpu
        yield Figure(row, "json.loads, CPU s", loads)
        for name, flags in (("no replay", ["--no-replay"]), ("with replays", [])):
            done = run([sys.executable, "-m", "warmfront", "audit", path, "--json", *flags])
            if json.loads(done.output)["requests"] != requests:
                raise RuntimeError("the audit did not count every request")
            yield Figure(row, f"{name}, CPU s", done.cpu)
            yield Figure(row, f"{name}, times json.loads", done.cpu / loads)
            yield Figure(row, f"{name}, peak MB", done.peak_mb)
        path.unlink()
