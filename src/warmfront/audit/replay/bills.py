"""Runs the replays, and sets their bills side by side."""

import gc
from collections.abc import Iterable
from itertools import starmap
from typing import NamedTuple

from msgspec.structs import replace

from warmfront.accounts.record import CallRecord
from warmfront.audit.replay.calls import Preparer
from warmfront.audit.replay.scenarios import AS_LOGGED, Scenario, scenarios
from warmfront.audit.replay.worlds import World
from warmfront.audit.report import Bill, Report
from warmfront.audit.survey import Learned
from warmfront.audit.workers import batches, cores, workers
from warmfront.rules import Rulebook

_WORTH_A_PROCESS = 2_000  # calls
_PLANNERS_AT_ONCE = 2  # in one process, for the sake of its memory
_FAITHFUL = 0.1


class Task(NamedTuple):
    exchanges: Iterable[CallRecord]
    scenarios: list[Scenario]
    learned: Learned
    racing: set[str]  # routes with parallel cold starts
    rulebook: Rulebook


def add_bills(report: Report, exchanges: Iterable[CallRecord], learned: Learned, rulebook: Rulebook) -> None:
    """`exchanges` must be readable more than once, and by another process."""
    facts = learned.facts
    wanted = list(scenarios(facts, report.findings, learned.names))
    # A log that has one lifetime throughout has been replayed with it already.
    same = [
        each
        for each in wanted
        if each.lifetime and {facts.lifetimes[each.lifetime]} == facts.asked and not report.pings
    ]
    if len(wanted) - len(same) < 2 or not report.tokens.total + report.predicted_tokens.total:
        return
    racing = {finding.route for finding in report.findings if finding.cause == "parallel-cold-start"}
    parallel = report.requests >= _WORTH_A_PROCESS
    groups = _grouped([each for each in wanted if each not in same], parallel)
    tasks = [Task(exchanges, group, learned, racing, rulebook) for group in groups]
    _release_last_pass(learned)
    with workers(len(tasks) if parallel else 1) as spread:
        bills = {bill.name: bill for found in spread(_replay, tasks) for bill in found}
    logged = bills[AS_LOGGED]
    bills |= {
        each.name: replace(logged, name=each.name, label=each.label, remedy=each.remedy) for each in same
    }
    uncached = Bill(
        name="uncached",
        label="With no caching",
        remedy="none",
        input_usd=report.uncached_usd,
        saved_usd=None,
        hit_rate=0.0,
        routes={r.route: r.uncached_usd for r in report.routes if r.uncached_usd is not None},
    )
    report.bills = [uncached, *[bills[each.name] for each in wanted]]
    if logged.input_usd is None or not report.input_usd:
        return
    for bill in report.bills:
        bill.saved_usd = None if bill.input_usd is None else logged.input_usd - bill.input_usd
    if abs(logged.input_usd / report.input_usd - 1) > _FAITHFUL:
        report.notes.append(
            f"The replay of the log as it was comes to {logged.input_usd / report.input_usd:.0%} of its real "
            "bill. It starts with a cold cache and has no misses of the provider's own."
        )


def _grouped(wanted: list[Scenario], parallel: bool) -> list[list[Scenario]]:
    """Scenarios in one group share a reading of the log; those that mend share its diagnosis too."""
    groups: list[list[Scenario]] = []
    size = 1 if parallel and cores() > 2 else _PLANNERS_AT_ONCE
    for mends in (True, False):
        members = [each for each in wanted if bool(each.mended) == mends]
        planned = [each for each in members if each.uses_planner]
        found = [planned[start : start + size] for start in range(0, len(planned), size)] or [[]]
        found[-1] += [each for each in members if not each.uses_planner]
        groups += filter(None, found)
    return groups


def _release_last_pass(learned: Learned) -> None:
    """An examiner or a planner refers to itself, so its memory would be held through the next pass."""
    if len(learned.routes) >= _WORTH_A_PROCESS:
        gc.collect()


def _replay(task: Task) -> list[Bill]:
    bills = _bills(task)
    _release_last_pass(task.learned)
    return bills


def _bills(task: Task) -> list[Bill]:
    worlds = [World(scenario, task.learned.names, task.rulebook) for scenario in task.scenarios]
    preparer = Preparer(task.rulebook, task.racing, any(scenario.mended for scenario in task.scenarios))
    calls = starmap(preparer.prepare, zip(task.exchanges, task.learned.routes, strict=True))
    for batch in batches(filter(None, calls)):
        for world in worlds:
            world.take(batch)
    return [world.close(preparer.clock.now) for world in worlds]
