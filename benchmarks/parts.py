"""The parts of the benchmark, in the order of RESULTS.md.

`python -m benchmarks.parts NAME FILE [--full]` measures one in this process and saves the result.
"""

import os
import sys
import tempfile
import time
from importlib import import_module
from inspect import cleandoc
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchmarks.figures import Figure


class Part(NamedTuple):
    title: str
    needs_peers: bool = False  # runs in the peers' environment
    timed: bool = True  # False for bills and counts, which other load cannot change


PARTS = {
    "bill": Part("The bill", needs_peers=True, timed=False),
    "deployments": Part("Deployments", timed=False),
    "bulk": Part("Bulk work"),
    "trimming": Part("Compacting a conversation", timed=False),
    "trimming_agents": Part("Trimming an agent's tool results", needs_peers=True, timed=False),
    "trimming_speed": Part("What trimming adds to a turn"),
    "causes": Part("Diagnosis, beside promptcachelint and hearth-ai", needs_peers=True, timed=False),
    "first_token": Part("Time to first token on a real cache"),
    "engine_speed": Part("Engine"),
    "beside_cachelens": Part("`wrap`, beside cachelens", needs_peers=True),
    "wrap_overhead": Part("`wrap`, for each SDK"),
    "options_speed": Part("Each option, through each interface"),
    "conversation_speed": Part("Conversation"),
    "beside_litellm": Part("The proxy, beside LiteLLM's"),
    "proxy_load": Part("The proxy under load"),
    "beside_auditors": Part("The audit, beside prefixcash and ccusage"),
    "audit_speed": Part("The audit as logs grow"),
    "readers": Part("Log readers"),
    "commands": Part("Start-up and the HTML report"),
}


class Result(msgspec.Struct):
    method: str
    figures: list[Figure]
    seconds: float
    finished: float
    load: float  # the machine's load average as the part ended
    version: int = 1


def measure(name: str, full: bool) -> Result:
    start = time.perf_counter()
    module = import_module(f"benchmarks.{name}")
    with tempfile.TemporaryDirectory(prefix="warmfront-bench-") as scratch:
        figures = list(module.measure(Path(scratch), full))
    seconds = time.perf_counter() - start
    return Result(cleandoc(module.__doc__), figures, seconds, time.time(), os.getloadavg()[0])


if __name__ == "__main__":
    Path(sys.argv[2]).write_bytes(msgspec.json.encode(measure(sys.argv[1], "--full" in sys.argv)))
