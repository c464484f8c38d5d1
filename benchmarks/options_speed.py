"""What each option costs through each interface, in CPU milliseconds a call. The calls are those of made-up
coding sessions, which are first seen when their history has reached the stated size. Each figure is the mean
of the next 40 calls, the first one included, which reads the whole history and may trim it.

`Engine` is `plan` and `observe`. `wrap` is the time beyond the bare SDK's, and the proxy's is its own; both
write their log. The fake provider and the Valkey server are processes of their own, which are not counted.
The policy is the one that `warmfront audit --write-policy` wrote from other sessions of the same agent.
"""

import json
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

import anthropic
from msgspec.json import encode

import warmfront
from benchmarks import servers
from benchmarks.figures import Figure, run, set_inputs_aside
from benchmarks.prose import prose
from benchmarks.traffic import START, URL
from tests.repair.redis_server import INSTALLED, RedisServer
from warmfront.cli.demo_agent import TOOLS, CodingSession
from warmfront.journal.state import open_state
from warmfront.testing import FakeProvider
from warmfront.wire import Json

CALLS = 40
SESSIONS = {60: 3, 600: 1}  # how many there are of each size, in KB
HEAD = {"model": "claude-sonnet-5-5", "max_tokens": 1024, "system": prose(Random(0), 3000), "tools": TOOLS}

Options = dict[str, object]


def session(seed: int, kilobytes: int) -> Iterator[Json]:
    """The calls that follow once the history has that size."""
    coding, left = CodingSession(Random(seed)), CALLS
    history = [coding.opening]
    for step in coding.steps(tasks=1000):
        history += [step.reply, step.answer]
        if len(encode(history)) >= kilobytes * 1000:
            yield HEAD | {"messages": list(history)}
            if not (left := left - 1):
                return


class Traffic:
    """Gives every measurement sessions of its own, so that none finds another's in a shared state."""

    def __init__(self) -> None:
        self._runs = 0

    def calls(self, kilobytes: int, sessions: int) -> list[Json]:
        self._runs += 1
        bodies = [body for seed in range(sessions) for body in session(900 + seed, kilobytes)]
        for body in bodies:
            opening = body["messages"][0]
            body["messages"][0] = opening | {"content": f"Run {self._runs}. {opening['content']}"}
        return bodies


Timer = Callable[[list[Json]], float]  # sends the calls, and gives the CPU seconds that count


@contextmanager
def by_engine(options: Options, upstream: str, scratch: Path) -> Iterator[Timer]:
    opened = {"state": open_state(options["state"])} if "state" in options else {}
    engine, provider = warmfront.Engine(**options | opened), FakeProvider(history=0)

    def timer(bodies: list[Json]) -> float:
        seconds = 0.0
        for body in map(json.loads, map(encode, bodies)):
            start = time.process_time()
            plan = engine.plan(URL, body)
            seconds += time.process_time() - start
            reply = provider.send(URL, plan.body)
            start = time.process_time()
            engine.observe(plan, reply)
            seconds += time.process_time() - start
        return seconds

    yield timer
    for store in opened.values():
        store.close()


def _seconds_to_send(client: anthropic.Anthropic, body: Json) -> float:
    start = time.process_time()
    client.messages.create(**body)
    return time.process_time() - start


@contextmanager
def by_wrap(options: Options, upstream: str, scratch: Path) -> Iterator[Timer]:
    def timer(bodies: list[Json]) -> float:
        seconds = sum(_seconds_to_send(wrapped, body) - _seconds_to_send(bare, body) for body in bodies)
        servers.expect_hits(upstream)
        return seconds

    with (
        servers.client(upstream) as bare,
        warmfront.wrap(servers.client(upstream), log=scratch / "wrap.jsonl", **options) as wrapped,
    ):
        yield timer


@contextmanager
def by_proxy(options: Options, upstream: str, scratch: Path) -> Iterator[Timer]:
    def timer(bodies: list[Json]) -> float:
        before = servers.cpu_seconds(proxy.pid)
        for body in bodies:
            client.messages.create(**body)
        servers.expect_hits(upstream)
        return servers.cpu_seconds(proxy.pid) - before

    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()]
    with servers.proxy(upstream, *flags) as proxy, servers.client(proxy.url) as client:
        yield timer


INTERFACES = {"`Engine`": by_engine, "`wrap`": by_wrap, "Proxy": by_proxy}


def _write_policy(scratch: Path, sessions: int) -> Iterator[Figure]:
    provider, log = FakeProvider(now=START, history=0), scratch / "day.jsonl"
    with log.open("wb") as file:
        for body in (body for seed in range(sessions) for body in session(seed, 0)):
            provider.advance(20)
            call = {
                "time": provider.clock(),
                "url": URL,
                "request": body,
                "response": provider.send(URL, body),
            }
            file.write(encode(call) + b"\n")
    row = f"{sessions * CALLS:,} calls, {log.stat().st_size / 1e6:.0f} MB"
    commands = {
        "`--no-replay`": ["--no-replay"],
        "With replays, trimming's too": [],
        "`--by model --since`": ["--by", "model", "--since", "2027-01-01"],
        "`--write-policy`": ["--write-policy", scratch / "warmfront.toml"],
    }
    for name, flags in commands.items():
        yield Figure(row, name, run([*servers.WARMFRONT, "audit", log, *flags]).cpu, "`audit`, CPU s")


@contextmanager
def _valkey(scratch: Path) -> Iterator[dict[str, Options]]:
    """The option that uses it, or none where no server is installed."""
    program = shutil.which("valkey-server", path=INSTALLED) or shutil.which("valkey-server")
    if program is None:
        yield {}
        return
    server = RedisServer(program, str(scratch))
    server.start()
    try:
        yield {"`state=`, Valkey": {"state": server.url}}
    finally:
        server.stop()


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    commands = [figure for sessions in (3, 30) for figure in _write_policy(scratch, sessions)]
    traffic = Traffic()
    with servers.fake_provider() as upstream, _valkey(scratch) as valkey:
        rows: dict[str, Options] = {
            "The defaults": {},
            "`trim=True`": {"trim": True},
            "`repair=True`": {"repair": True},
            "`policy=`": {"policy": scratch / "warmfront.toml"},
            "`state=`, SQLite": {"state": scratch / "state.sqlite"},
            **valkey,
        }
        for row, options in rows.items():
            for interface, opened in INTERFACES.items():
                with opened(options, upstream, scratch) as timer:
                    timer(traffic.calls(0, 1)[:10])  # things load on first use
                    for kilobytes, sessions in SESSIONS.items():
                        bodies = traffic.calls(kilobytes, sessions * (5 if full else 1))
                        set_inputs_aside()
                        milliseconds = 1000 * timer(bodies) / len(bodies)
                        yield Figure(row, interface, milliseconds, f"{kilobytes} KB, CPU ms a call")
    yield from commands
