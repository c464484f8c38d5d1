"""Logs with one fault planted in each, and their healthy twins. The logs and the list of causes are this
project's own (`benchmarks/planted/`), which favours warmfront; the seed is not the one that its tests use.
warmfront names a cause only if its first finding is that cause. promptcachelint names it if any of its
findings has the nearest code (`CODES` in `benchmarks/causes.py`); where it has none, it can still flag the
log. A flag is any finding above the level "info", and on a healthy twin it is a false alarm.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import promptcachelint

from benchmarks.figures import Figure
from benchmarks.planted import PLANTS, exchanges
from warmfront.audit import audit
from warmfront.wire import Json

SEED = 1009
CODES = {
    "CL001": ("system-changed", "history-edited"),  # it gives the block and the offset
    "CL002": ("tool-order", "tools-changed"),
    "CL003": ("settings-changed", "model-changed", "cache-key"),
    "CL004": ("misplaced-marker",),
    "CL005": ("unexplained",),
    "CL006": ("expired",),
    "CL007": ("lookback",),
    "CL010": ("unmarked",),
    "CL011": ("below-minimum",),
    "CL012": ("timestamp",),
    "CL014": ("misplaced-marker", "unread-writes"),
}


def by_warmfront(records: list[Json]) -> tuple[set[str], bool]:
    """The causes that it names, and whether it flags the log."""
    findings = audit(records, replay=False).findings
    return {finding.cause for finding in findings[:1]}, bool(findings)


def by_promptcachelint(records: list[Json]) -> tuple[set[str], bool]:
    recorder = promptcachelint.Recorder()
    for record in records:
        provider = "anthropic" if record["url"].endswith("/messages") else "openai"
        recorder.record(provider, record["request"], response=record["response"], at=record["time"])
    findings = promptcachelint.analyze(recorder.records).findings
    causes = {cause for finding in findings for cause in CODES.get(finding.code, ())}
    causes |= {"sliding-window" for finding in findings if finding.data.get("window_slid")}
    return causes, any(finding.severity != "info" for finding in findings)


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for plant in sorted(PLANTS.values(), key=lambda plant: plant.cause):
        broken, healthy = (exchanges(plant, broken, SEED) for broken in (True, False))
        row = counts[f"`{plant.cause}`"]
        row["Logs"] += 1
        for name, diagnose in (("warmfront", by_warmfront), ("promptcachelint", by_promptcachelint)):
            causes, flagged = diagnose(broken)
            row[f"{name}: named"] += plant.cause in causes
            row[f"{name}: flagged"] += flagged or plant.cause in causes
            row[f"{name}: false alarms"] += diagnose(healthy)[1]
    counts["All"] = Counter({column: sum(row[column] for row in counts.values()) for column in row})
    for cause, row in counts.items():
        for column, count in row.items():
            yield Figure(cause, column, count, table="Cause")
