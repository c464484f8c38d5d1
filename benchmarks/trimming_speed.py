"""What `trim=True` adds to `Engine.plan` on an ordinary turn of a coding session, one that makes no new trim.
The request comes as bytes, as in `wrap` and the proxy. Each figure is the median CPU time of the 40 turns
before the history reaches that size. A turn that does make a trim reads all of the history's text once.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import median

from msgspec.json import encode

from benchmarks.figures import Figure
from warmfront import Engine
from warmfront.cli.demo_agent import TOOLS, CodingSession
from warmfront.wire import FORMATS

URL, START, TURNS = "/v1/messages", 1_800_000_000.0, 40


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    session, engines = CodingSession(Random(1)), (Engine(), Engine(trim=True))
    history, added, trimming = [session.opening], [], []
    sizes = [100, 400, 1_600, 4_000] if full else [100, 400, 1_600]
    for step in session.steps(tasks=1_000):
        data = encode({"model": "claude-sonnet-5-5", "max_tokens": 99, "tools": TOOLS, "messages": history})
        seconds = []
        for engine in engines:
            body, start = FORMATS["anthropic"].decode(data), time.process_time()
            plan = engine.plan(URL, body, START + step.time)
            seconds.append(time.process_time() - start)
            engine.observe(plan, None)
        (trimming if "trims" in plan.figures else added).append(1_000 * (seconds[1] - seconds[0]))
        history += [step.reply, step.answer]
        if len(data) >= 1_000 * sizes[0]:
            row = f"{sizes.pop(0):,} KB, {len(history):,} messages"
            yield Figure(row, "added to an ordinary turn, CPU ms", round(median(added[-TURNS:]), 2))
            yield Figure(row, "added to the last trim, CPU ms", round(trimming[-1], 1) if trimming else "-")
            if not sizes:
                return
