"""`warmfront audit` on an exchange log of interleaved agent conversations, 37 KB a request. One log is
healthy; in the faulty one a third of the conversations have a clock in the system prompt and people pause,
so that every replay has work to do. The healthy calls also come in OpenAI's Chat format. The other logs have
single turns, under one system prompt or spread over many (routes). CPU time is that of the whole command,
with its start-up and its worker processes, and is set against `json.loads` of each line of the same file.
Peak memory is that of the largest process.
"""

import heapq
import json
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from functools import partial
from itertools import count, islice
from pathlib import Path
from random import Random

from msgspec.json import encode

from benchmarks.figures import Figure, run
from benchmarks.planted.traffic import CHAT, MESSAGES, MIDNIGHT, Turn, plain, text, usual
from benchmarks.prose import as_chat, prose, tool_round, toolbox, user
from warmfront import strip
from warmfront.testing import FakeProvider
from warmfront.wire.outline import Json

Calls = Iterator[tuple[float, Json]]

_AT_ONCE, _STEPS = 40, 20
_LOADS = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"


def _seat(seat: int, system: str, tools: list[Json], faulty: bool) -> Calls:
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


def _agents(faulty: bool = False) -> Calls:
    """Anthropic Messages requests with the usual markers."""
    rng = Random(0)
    system, tools = prose(rng, 2500), toolbox(rng, 10)
    seats = [_seat(seat, system, tools, faulty) for seat in range(_AT_ONCE)]
    return heapq.merge(*seats, key=lambda call: call[0])


def _chat_agents() -> Calls:
    for time, body in _agents():
        yield time, as_chat(strip(body)) | {"model": "gpt-4.1"}


def _single_turns(routes: int = 1, system_tokens: int = 2500) -> Calls:
    """The routes take turns. Each has a system prompt that shares no line with another's."""
    rng = Random(0)
    lines = prose(rng, system_tokens).splitlines()
    for number in count():
        system = "".join(f"{number % routes:04} {line}\n" for line in lines)
        time, messages = MIDNIGHT + number / 3, [user(prose(rng, 200))]
        yield time, plain(Turn(number, 0, time, system, [], messages, ""), system=[text(system, "")])


def _write(path: Path, requests: int, url: str, calls: Calls) -> None:
    """The replies are the fake provider's."""
    provider = FakeProvider(now=MIDNIGHT, history=0)
    with path.open("wb") as file:
        for time, body in islice(calls, requests):
            reply = provider.send(url, body, now=time)
            file.write(encode({"time": time, "url": url, "request": body, "response": reply}) + b"\n")


def write_log(path: Path, requests: int, faulty: bool = False) -> None:
    _write(path, requests, MESSAGES, _agents(faulty))


_LOGS = {
    "healthy": (MESSAGES, _agents),
    "faulty": (MESSAGES, partial(_agents, faulty=True)),
    "OpenAI Chat": (CHAT, _chat_agents),
    "single turns": (MESSAGES, _single_turns),
    "ten routes": (MESSAGES, partial(_single_turns, 10, 2750)),
    "10,000 routes": (MESSAGES, partial(_single_turns, 10_000, 2750)),
}


def _write_case(scratch: Path, requests: int, kind: str) -> Path:
    path, (url, calls) = scratch / f"{requests} {kind}.jsonl", _LOGS[kind]
    _write(path, requests, url, calls())
    return path


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    cases = [(1_000, "healthy"), (10_000, "healthy"), (1_000, "faulty"), (1_000, "OpenAI Chat")]
    cases += [(20_000, "single turns"), (20_000, "ten routes"), (20_000, "10,000 routes")]
    if full:
        cases += [(20_000, "faulty"), (20_000, "OpenAI Chat"), (200_000, "healthy")]
    with ProcessPoolExecutor() as pool:  # all are written before anything is timed
        paths = list(pool.map(partial(_write_case, scratch), *zip(*cases, strict=True)))
    for (requests, kind), path in zip(cases, paths, strict=True):
        row = f"{requests:,} requests, {path.stat().st_size / 1e6:,.0f} MB, {kind}"
        # The first reading of a fresh file is slow, which would flatter the audit that follows it.
        loads = min(run([sys.executable, "-c", _LOADS, path]).cpu for _ in range(3))
        yield Figure(row, "json.loads, CPU s", loads)
        for name, flags in (("no replay", ["--no-replay"]), ("with replays", [])):
            done = run([sys.executable, "-m", "warmfront", "audit", path, "--json", *flags])
            if json.loads(done.output)["requests"] != requests:
                raise RuntimeError("the audit did not count every request")
            yield Figure(row, f"{name}, CPU s", done.cpu)
            yield Figure(row, f"{name}, times json.loads", done.cpu / loads)
            yield Figure(row, f"{name}, peak MB", done.peak_mb)
        path.unlink()
