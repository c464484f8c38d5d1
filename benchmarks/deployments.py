"""The simulated input bill as warmfront is deployed, over the bill with the usual markers (five minutes on
the last tool, the system prompt and the last message). Under 1 is a saving. Calls go to the workers at
random, and "per call" is a new `Engine` for every call. "State" is one store in memory, which all of them
share. "Policy" is written by the audit from the first half of the traffic, and billed on the second half
only, with a new `Engine` for every call and no state. "Pings" is one process with `keep_alive=True`.

The newer model binds its thinking, and the requests leave thinking on, so only a policy may split their
texts.
"""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from math import inf
from pathlib import Path
from random import Random

from benchmarks import traffic
from benchmarks.figures import Figure
from benchmarks.prose import assistant, prose, user
from warmfront import Engine
from warmfront.audit import audit
from warmfront.state.store import MemoryStore
from warmfront.testing import FakeProvider
from warmfront.wire import Json

MODELS = (traffic.MODEL, "claude-sonnet-5-5")
SEED = 11
WORKERS = 8
_MARKER = {"cache_control": {"type": "ephemeral"}}

Timed = list[tuple[float, Json]]


def evaluation(rng: Random) -> Iterator[tuple[float, Json]]:
    """The same fifty prompts three times over, each pass shorter than an entry lives."""
    system, prompts = prose(rng, 400), [prose(rng, 2500) for _ in range(50)]
    for number, prompt in enumerate(prompts * 3):
        yield 4.0 * number, {"system": system, "messages": [user(prompt)]}


def rush(rng: Random) -> Iterator[tuple[float, Json]]:
    """Fifty people each bring a document within a minute, and go on asking about it."""
    system = prose(rng, 400)
    for _ in range(50):
        time, history = rng.uniform(0, 60), [user(prose(rng, 3000))]
        for _ in range(4):
            yield time, {"system": system, "messages": history}
            history = [*history, assistant(prose(rng, 150)), user(prose(rng, 40))]
            time += rng.uniform(120, 270)


BURSTS = {"evaluation in passes": evaluation, "everyone at once": rush}


def requests(shape: str, model: str, seed: int = SEED) -> Timed:
    if shape in BURSTS:
        timed = [(traffic.START + time, body) for time, body in BURSTS[shape](Random(seed))]
    else:
        timed = [(call.time, call.body) for call in traffic.calls(shape, seed)]
    timed.sort(key=lambda call: call[0])
    return [(time, {"max_tokens": 1024, **body, "model": model}) for time, body in timed]


def _marked(content: str | list[Json]) -> list[Json]:
    *earlier, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [*earlier, last | _MARKER]


def usual_bill(calls: Timed) -> float:
    provider = FakeProvider(now=traffic.START)
    for time, body in calls:
        *history, last = body["messages"]
        marked = {name: _marked(body[name]) for name in ("tools", "system") if name in body}
        messages = [*history, last | {"content": _marked(last["content"])}]
        provider.send(traffic.URL, body | marked | {"messages": messages}, now=time)
    return provider.bill().input_usd


def fleet_bill(calls: Timed, start: Callable[[], Engine], workers: int | None) -> float:
    """With None for `workers`, each call gets an engine of its own."""
    provider, rng = FakeProvider(now=traffic.START), Random(0)
    engines = [start() for _ in range(workers or 0)]

    def ping_until(time: float) -> None:
        for engine in engines:
            while (due := engine.next_due()) is not None and due < time:
                for ping in engine.due(now=due):
                    engine.observe(ping, provider.send(traffic.URL, ping.body, now=due))

    for time, body in calls:
        ping_until(time)
        engine = rng.choice(engines) if engines else start()
        plan = engine.plan(traffic.URL, body, now=time)
        engine.observe(plan, provider.send(traffic.URL, plan.body, now=time))
    ping_until(inf)
    return provider.bill().input_usd


def with_policy(calls: Timed, path: Path) -> float:
    earlier, later = calls[: len(calls) // 2], calls[len(calls) // 2 :]
    log, policy = path.with_suffix(".jsonl"), path.with_suffix(".toml")
    rows = [json.dumps({"time": time, "url": traffic.URL, "request": body}) for time, body in earlier]
    log.write_text("\n".join(rows), encoding="utf-8")
    audit(log, replay=False, write_policy=policy)
    return fleet_bill(later, partial(Engine, policy=policy), None) / usual_bill(later)


def compared(scratch: Path, model: str, shape: str) -> list[Figure]:
    calls = requests(shape, model)
    bills = {
        "One process": fleet_bill(calls, Engine, 1),
        "Pings": fleet_bill(calls, partial(Engine, keep_alive=True), 1),
        f"{WORKERS} workers": fleet_bill(calls, Engine, WORKERS),
        f"{WORKERS} workers, state": fleet_bill(calls, partial(Engine, state=MemoryStore()), WORKERS),
        "Per call": fleet_bill(calls, Engine, None),
        "Per call, state": fleet_bill(calls, partial(Engine, state=MemoryStore()), None),
    }
    usual = usual_bill(calls)
    row = {name: bill / usual for name, bill in bills.items()}
    row["Per call, policy"] = with_policy(calls, scratch / f"{model} {shape}")
    return [Figure(shape, *cell, table=model) for cell in row.items()]


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    slow = () if full else ("real coding timings",)
    cases = list(product(MODELS, [shape for shape in (*traffic.SHAPES, *BURSTS) if shape not in slow]))
    with ProcessPoolExecutor() as pool:
        for figures in pool.map(partial(compared, scratch), *zip(*cases, strict=True)):
            yield from figures
