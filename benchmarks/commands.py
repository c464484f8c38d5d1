"""Whole processes with compiled bytecode on disk, the best of three runs (one of the demo). The HTML
report is timed in process, from a finished audit of a faulty log, the first use included.
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.audit_speed import write_log
from benchmarks.figures import Figure, run
from benchmarks.prose import user
from benchmarks.traffic import MODEL
from warmfront.audit import audit
from warmfront.audit.reports.html import to_html


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    log, bodies = scratch / "calls.jsonl", [scratch / "a.json", scratch / "b.json"]
    write_log(log, 20, faulty=True)
    for path in bodies:
        path.write_text(json.dumps({"model": MODEL, "system": path.name, "messages": [user("Hello")]}))
    python, warmfront = [sys.executable, "-c"], [Path(sys.executable).with_name("warmfront")]
    commands = {
        "Python alone": [*python, "pass"],
        "`import warmfront`": [*python, "import warmfront"],
        "`warmfront.Engine()`": [*python, "import warmfront; warmfront.Engine()"],
        "`warmfront --help`": [*warmfront, "--help"],
        "`warmfront diff`": [*warmfront, "diff", *bodies],
        "`warmfront cost`": [*warmfront, "cost", MODEL, "--prefix", "20k", "--rate", "6/h"],
        "`warmfront audit`, 20 requests": [*warmfront, "audit", log],
        "the same with `--html`": [*warmfront, "audit", log, "--html", scratch / "report.html"],
        "`warmfront demo`": [*warmfront, "demo"],
    }
    for name, command in commands.items():
        statuses, repeats = (0, 1) if "diff" in command else (0,), 1 if "demo" in command else 3
        best = min((run(command, ok=statuses) for _ in range(repeats)), key=lambda done: done.wall)
        yield Figure(name, "Wall ms", best.wall * 1000, "Command")
        yield Figure(name, "CPU ms", best.cpu * 1000, "Command")
        yield Figure(name, "Peak MB", best.peak_mb, "Command")

    for requests in (100, 1_000, *([30_000] if full else [])):
        write_log(log, requests, faulty=True)
        report, start = audit([log]), time.process_time()
        page = to_html(report)
        yield Figure(f"{requests:,} requests", "CPU ms", (time.process_time() - start) * 1000, "HTML report")
        yield Figure(f"{requests:,} requests", "KB", len(page.encode()) / 1000, "HTML report")
