"""A real llama.cpp server with SmolLM2-135M-Instruct at 8 bits, called through `wrap` and the OpenAI SDK for
one token. Counts are the server's own. Each figure is the mean of the last two calls of a run, when a repair
has been learned or the window is full; for `Conversation` it is the mean of a whole cycle of compaction.
The times depend heavily on the server's flags and say nothing of a hosted model.
"""

import subprocess
from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import mean

import warmfront
from benchmarks.figures import Figure
from tests.live import applications, server
from tests.live.applications import Reading, connect, hit_rate, send


def _figures(row: str, readings: list[Reading]) -> Iterator[Figure]:
    yield Figure(row, "Prompt tokens", round(mean(reading.prompt for reading in readings)))
    yield Figure(row, "Read, %", 100 * hit_rate(readings))
    yield Figure(row, "First token, ms", 1000 * mean(reading.seconds for reading in readings))


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    if not (server.PROGRAM.exists() and (server.LIVE / server.MODEL).exists()):
        yield Figure("llama.cpp", "First token, ms", "not measured: it needs micromamba")
        return
    rng = Random(7)
    faults = {
        "A timestamp at the front": applications.timestamped,
        "Shuffled tools": applications.shuffled_tools,
    }
    with server.llama_server(scratch / "server.log") as url, connect("chat", url) as sdk:
        for name, application in faults.items():
            yield from _figures(name, send(warmfront.wrap(sdk, warn=False), "chat", application(rng, 3))[-2:])
            repairing = warmfront.wrap(sdk, repair=True, state=scratch / "state.db", warn=False)
            yield from _figures(f"{name}, repaired", send(repairing, "chat", application(rng, 5))[-2:])
        client = warmfront.wrap(sdk, warn=False)
        window = applications.sliding_window(rng, applications.WINDOW + 3)
        yield from _figures("A sliding window", send(client, "chat", window)[-2:])
        yield from _figures("`Conversation`", applications.conversation(client, "chat", rng).cycle)
    version = subprocess.run([server.PROGRAM, "--version"], capture_output=True, text=True, check=True)
    yield Figure("Build", "Value", version.stderr.partition("version: ")[2].splitlines()[0], "Server")
    yield Figure("Flags", "Value", f"`{' '.join(server.FLAGS)}`", "Server")
