"""What a benchmark reports. Each part is a module with `measure(scratch, full)`, which yields figures."""

import gc
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Struct


class Figure(Struct, frozen=True):
    """One cell of a table in RESULTS.md. Rows and columns keep the order in which they first come."""

    row: str  # "2,000 messages"
    column: str  # "CPU ms"; the unit belongs here
    value: float | int | str
    table: str = ""  # tells a part's tables apart, if it has several


def cpu_seconds(call: Callable[[], object], repeat: int = 1, rounds: int = 5) -> float:
    """CPU seconds of one call: the mean of the best round, as other load only ever adds time."""
    best = float("inf")
    for _ in range(rounds):
        start = time.process_time()
        for _ in range(repeat):
            call()
        best = min(best, time.process_time() - start)
    return best / repeat


def set_inputs_aside() -> None:
    """Keeps the garbage collector off a benchmark's own inputs, or its pauses would be charged at random."""
    gc.collect()
    gc.freeze()


class Run(NamedTuple):
    cpu: float  # seconds, children included
    wall: float
    peak_mb: float  # of the largest process
    output: str


# A child inherits its parent's peak memory on Linux, so a small process stands between the two.
_LAUNCHER = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[2:])
_, status, usage = os.wait4(child.pid, 0)
os.write(int(sys.argv[1]), f"{usage.ru_utime + usage.ru_stime} {usage.ru_maxrss}".encode())
os._exit(os.waitstatus_to_exitcode(status) % 256)
"""
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def run(command: Sequence[object], ok: Sequence[int] = (0,)) -> Run:
    """Run a command to its end, and say what it used."""
    receive, send = os.pipe()
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, str(send), *map(str, command)],
        pass_fds=[send], capture_output=True, text=True, check=False,
    )  # fmt: skip
    wall = time.perf_counter() - start
    os.close(send)
    with open(receive) as report:
        used = report.read()
    if done.returncode not in ok:
        raise RuntimeError(f"{command[0]} exited with {done.returncode}:\n{done.stderr[-2000:]}")
    cpu, peak = used.split()
    return Run(float(cpu), wall, int(peak) * _RSS_UNIT / 1e6, done.stdout)
