"""Logs with one fault planted in each, and their healthy twins. The logs and the list of causes are this
project's own (`benchmarks/planted/`), which favours warmfront; the seed is not the one that its tests use.
warmfront names a cause only if its first finding is that cause. A peer names it if any of its findings has
the nearest code (see `benchmarks/causes.py`); where it has none, it can still flag the log. A flag on a
healthy twin is a false alarm. promptcachelint's findings of the level "info" are no flags. hearth-ai's guard
is told more than its own `wrap` tells it: each call's conversation, time and cached tokens, with the markers
taken out.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import promptcachelint

from benchmarks import hearth_peer
from benchmarks.figures import Figure
from benchmarks.planted import PLANTS, Plant, exchanges
from benchmarks.planted.traffic import Turn
from warmfront.audit import audit
from warmfront.wire import Json

SEED = 2311
LINT_CODES = {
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
HEARTH_CODES = {
    "below_minimum": ("below-minimum",),
    "history_rewritten": ("history-edited",),
    "params_changed": ("settings-changed", "model-changed"),
    "provider_miss": ("unexplained",),
    "system_changed": ("system-changed",),
    "tools_changed": ("tools-changed",),
    "tools_reordered": ("tool-order",),
    "ttl_expired": ("expired",),
    "volatile_in_prefix": ("timestamp", "system-changed"),  # the word "branch" in our filler sets it off
}


class PlantedLog(NamedTuple):
    records: list[Json]
    conversations: list[int]  # of each record


class Diagnosed(NamedTuple):
    causes: set[str]
    flagged: bool


def planted_log(plant: Plant, broken: bool) -> PlantedLog:
    conversations = []

    def build(turn: Turn, broken: bool) -> Json:
        conversations.append(turn.person)
        return plant.build(turn, broken)

    return PlantedLog(exchanges(plant._replace(build=build), broken, SEED), conversations)


def by_warmfront(log: PlantedLog) -> Diagnosed:
    findings = audit(log.records, replay=False).findings
    return Diagnosed({finding.cause for finding in findings[:1]}, bool(findings))


def by_promptcachelint(log: PlantedLog) -> Diagnosed:
    recorder = promptcachelint.Recorder()
    for record in log.records:
        provider = "anthropic" if record["url"].endswith("/messages") else "openai"
        recorder.record(provider, record["request"], response=record["response"], at=record["time"])
    findings = promptcachelint.analyze(recorder.records).findings
    causes = {cause for finding in findings for cause in LINT_CODES.get(finding.code, ())}
    causes |= {"sliding-window" for finding in findings if finding.data.get("window_slid")}
    return Diagnosed(causes, any(finding.severity != "info" for finding in findings))


def by_hearth(log: PlantedLog) -> Diagnosed:
    codes = hearth_peer.causes(log.records, log.conversations)
    return Diagnosed({cause for code in codes for cause in HEARTH_CODES[code]}, bool(codes))


TOOLS = {"warmfront": by_warmfront, "promptcachelint": by_promptcachelint, "hearth-ai": by_hearth}


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    by_tool: dict[str, Counter[str]] = defaultdict(Counter)
    by_cause: dict[str, Counter[str]] = defaultdict(Counter)
    for plant in sorted(PLANTS.values(), key=lambda plant: plant.cause):
        broken, healthy = planted_log(plant, broken=True), planted_log(plant, broken=False)
        by_cause[f"`{plant.cause}`"]["Logs"] += 1
        for tool, diagnose in TOOLS.items():
            found = diagnose(broken)
            named = plant.cause in found.causes
            by_cause[f"`{plant.cause}`"][f"Named by {tool}"] += named
            by_tool[tool]["Logs"] += 1
            by_tool[tool]["Named"] += named
            by_tool[tool]["Flagged"] += found.flagged or named
            by_tool[tool]["False alarms"] += diagnose(healthy).flagged
    for table, rows in (("Tool", by_tool), ("Cause", by_cause)):
        for row, counts in rows.items():
            for column, count in counts.items():
                yield Figure(row, column, count, table)
