"""Writes benchmarks/RESULTS.md, and its summary in docs/benchmarks.md with a chart."""

import os
import platform
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from textwrap import fill

import psutil

from benchmarks import summary, tables, targets
from benchmarks.chart import bill_chart
from benchmarks.parts import PARTS, Result
from benchmarks.sandbox import ROOT, has_namespaces
from benchmarks.verdicts import BOUND_CLAUDE, CLAUDE

_OPENING = """\
# Benchmark results

`make bench` measures everything here and rewrites this page. [Benchmarks](../docs/benchmarks.md) is its
summary. Bills are simulated by the providers' documented rules; no hosted model was called. Only the section
on time to first token uses a real cache.

## Targets

Each is judged by the worst figure that it covers. Ratios are of CPU time.

{targets}"""
_METHOD = """\
## Method and hardware

{hardware}.
Measured on {date}, in {minutes:.0f} minutes. The timed parts ran at a load average of up to {load:.1f}.

Every ratio compares figures from the same run of one part. CPU times move by tens of percent on a shared
machine, and the bills and counts not at all. Each part runs in its own process, with a scratch home folder
and no credentials. {network}

| Command                          | Does                                                            |
| -------------------------------- | --------------------------------------------------------------- |
| `make bench`                     | Everything at the usual sizes                                   |
| `make bench PARTS="bill causes"` | Only those parts; the page keeps the others' latest results     |
| `make bench-full`                | Adds the largest inputs: a 7 GB log, 100,000 live conversations |

{parts}

{peers}
"""
_NETWORK = {
    True: "Its network namespace has only loopback.",
    False: "No network namespace was to be had, so only their settings kept the peers offline.",
}


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}"
    )


def _peers() -> str:
    pins = (ROOT / "benchmarks" / "peers.txt").read_text() + (ROOT / "make" / "bench.mk").read_text()
    found = re.findall(r"([\w-]+)(\[proxy\])?(?:\[[\w,]+\])?(?:==|@)([\d.]+)", pins)
    return ", ".join(f"{name}{extra} {version}" for name, extra, version in found)


def write(results: Mapping[str, Result]) -> str:
    """Returns the table of targets."""
    met = tables.render(targets.judged(targets.TARGETS, results))
    sections = [_OPENING.format(targets=met)]
    for name, result in results.items():
        sections.append(f"## {PARTS[name].title}\n\n{result.method}\n\n{tables.render(result.figures)}")
    days = sorted({f"{datetime.fromtimestamp(result.finished, UTC):%Y-%m-%d}" for result in results.values()})
    load = max(result.load for name, result in results.items() if PARTS[name].timed)
    sections.append(
        _METHOD.format(
            hardware=hardware(),
            date=" and ".join(days),
            minutes=sum(result.seconds for result in results.values()) / 60,
            load=load,
            network=_NETWORK[has_namespaces()],
            peers=fill(f"The peers are installed under `.bench/`: {_peers()}.", 110, break_on_hyphens=False),
            parts=fill(f"The parts are `{'`, `'.join(PARTS)}`.", 110),
        )
    )
    bills = tables.tables(results["bill"].figures)
    panels = {CLAUDE: bills[CLAUDE], f"{BOUND_CLAUDE} (bound thinking)": bills[BOUND_CLAUDE]}
    (ROOT / "benchmarks" / "RESULTS.md").write_text("\n\n".join(sections))
    (ROOT / "docs" / summary.CHART).write_text(bill_chart(panels))
    (ROOT / "docs" / "benchmarks.md").write_text(summary.summary(results, hardware()))
    return f"\n## Targets\n\n{met}\n\nRewrote benchmarks/RESULTS.md and docs/benchmarks.md."
