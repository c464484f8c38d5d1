"""Runs the replays, and sets their bills side by side."""

import gc
from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import ceil
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.causes import Explanations
from warmfront.audit.replay.billing import RouteBill
from warmfront.audit.replay.calls import CallReader
from warmfront.audit.replay.notes import ReplayNotes, RouteFacts, SurveyedPart
from warmfront.audit.replay.run import ReplaySetting, ScenarioRun
from warmfront.audit.replay.scenarios import AS_LOGGED, Scenario, ScenarioChooser
from warmfront.audit.report import Report, Route, SettledCalls, SimulatedBill
from warmfront.audit.survey import Survey
from warmfront.audit.workers import Workers, batches
from warmfront.rules import Rulebook

_FAITHFUL = 0.1  # a replay of the log as it was that is further from the real bill gets a note
_SAME_BILL = 0.02  # a replay that is no dearer than this differs only by its estimates of token counts
# Scenarios that run together share one reading of the log, but each planner's memory grows with it.
_LARGE_PART, _PLANNERS_AT_ONCE = 2_000, 3

ScenarioBills = dict[str, dict[str, RouteBill]]  # by scenario and route


class ReplayTask(NamedTuple):
    """A piece of work for one process."""

    calls: Iterable[CallRecord]
    setting: ReplaySetting
    scenarios: list[Scenario]


def add_bills(found: Survey, rulebook: Rulebook, workers: Workers) -> None:
    """Replay the parts of a log under each scenario that the report's findings call for."""
    report, explanations, parts = found.report, found.explanations, found.parts
    facts = _merged_facts(parts)
    chooser = ScenarioChooser(facts, report.findings, explanations)
    scenarios = list(chooser.scenarios())
    has_news = any(each.routes or each.markers == "planned" for each in scenarios[1:])
    if not has_news or not report.tokens.total + report.predicted_tokens.total:
        return
    scenarios = [replace(each, routes=_with_neighbours(each.routes, facts)) for each in scenarios]
    resolved_at = _resolved_at(report, facts, explanations)
    racing = chooser.losing("parallel-cold-start")
    tasks = [
        ReplayTask(part.calls, ReplaySetting(part.notes, rulebook, resolved_at, racing), group)
        for part in parts
        for group in _grouped(scenarios, part.notes, workers.size // len(parts))
    ]
    bills = _gathered(scenarios, workers.map(len(tasks) > 1)(_replay, tasks), facts)
    report.bills = [_uncached(report)]
    report.bills += [_bill(each, bills[each.name], explanations, resolved_at) for each in scenarios]
    logged = _by_reported_route(bills[AS_LOGGED], explanations)
    resolved = set(map(explanations.route, resolved_at))
    for route in report.routes:
        _compare_with_billed(route, logged[route.route], route.route in resolved)
    _compare_with_logged(report)


def _merged_facts(parts: list[SurveyedPart]) -> dict[str, RouteFacts]:
    facts: dict[str, RouteFacts] = defaultdict(RouteFacts)
    for part in parts:
        for route, more in part.notes.facts.items():
            facts[route].merge(more)
    return facts


def _with_neighbours(routes: frozenset[str], facts: Mapping[str, RouteFacts]) -> frozenset[str]:
    """Routes that keep each other's entries warm must be replayed together."""
    found, waiting = set(routes), list(routes)
    while waiting:
        new = facts[waiting.pop()].neighbours - found
        found |= new
        waiting += new
    return frozenset(found)


def _resolved_at(report: Report, routes: Iterable[str], explanations: Explanations) -> dict[str, float]:
    times: dict[str, float] = {}
    for finding in report.findings:
        if finding.status == "resolved" and finding.last_seen is not None:
            times[finding.route] = max(finding.last_seen, times.get(finding.route, 0.0))
    return {route: times[name] for route in routes if (name := explanations.route(route)) in times}


def _grouped(scenarios: list[Scenario], notes: ReplayNotes, workers: int) -> list[list[Scenario]]:
    """The scenarios that change something in one part, in as few tasks as keep its `workers` busy."""
    wanted = [each for each in scenarios if not each.routes.isdisjoint(notes.facts)]
    planning = [each for each in wanted if _plans(each, notes)] if len(notes.routes) >= _LARGE_PART else []
    count = max(1, min(workers, len(planning)), ceil(len(planning) / _PLANNERS_AT_ONCE))
    groups = [planning[number::count] for number in range(count)]
    groups[-1] += [each for each in wanted if each not in planning]
    return groups


def _plans(scenario: Scenario, notes: ReplayNotes) -> bool:
    routes = [facts for route, facts in notes.facts.items() if route in scenario.routes and facts.prompts]
    if scenario.markers == "unchanged":
        return any(route.options is not None for route in routes)
    return scenario.markers == "planned" and bool(routes)


def _replay(task: ReplayTask) -> ScenarioBills:
    if len(task.setting.notes.routes) >= _LARGE_PART:
        gc.collect()  # an examiner or a planner refers to itself, so the last pass would still take memory
    runs = [ScenarioRun(scenario, task.setting) for scenario in task.scenarios]
    reader = CallReader(task.setting.rulebook, {route for each in task.scenarios for route in each.routes})
    for batch in batches(reader.read(task.calls, task.setting.notes.routes), attrgetter("record")):
        for run in runs:
            run.send(batch)
    return {run.scenario.name: run.close(reader.clock.now) for run in runs}


def _gathered(
    scenarios: list[Scenario], results: Iterable[ScenarioBills], facts: Mapping[str, RouteFacts]
) -> ScenarioBills:
    """Every route's bill in every scenario: as replayed, or else that of the scenario's baseline."""
    bills: ScenarioBills = {scenario.name: defaultdict(RouteBill) for scenario in scenarios}
    for result in results:
        for name, routes in result.items():
            for route, bill in routes.items():
                bills[name][route].add(bill)
    for scenario in scenarios:
        for route in facts.keys() - scenario.routes:
            bills[scenario.name][route] = bills[scenario.baseline(facts[route])][route]
    return bills


def _by_reported_route(by_route: dict[str, RouteBill], explanations: Explanations) -> dict[str, RouteBill]:
    reported = defaultdict[str, RouteBill](RouteBill)
    for route in sorted(by_route):
        reported[explanations.route(route)].add(by_route[route])
    return reported


def _bill(
    scenario: Scenario, by_route: dict[str, RouteBill], explanations: Explanations, resolved: Iterable[str]
) -> SimulatedBill:
    whole, reported = RouteBill(), _by_reported_route(by_route, explanations)
    for route in sorted(by_route):
        whole.add(by_route[route])
    return SimulatedBill(
        name=scenario.name,
        label=scenario.label,
        remedy=scenario.remedy,
        input_usd=whole.usd,
        saved_usd=None,
        hit_rate=whole.read / whole.tokens if whole.tokens else None,
        pings=whole.pings,
        note=scenario.note,
        routes={route: bill.usd for route, bill in reported.items() if bill.usd is not None},
        since_resolved={
            name: reported[name].since_resolved for name in sorted(map(explanations.route, resolved))
        },
    )


def _uncached(report: Report) -> SimulatedBill:
    return SimulatedBill(
        name="uncached",
        label="With no caching",
        remedy="none",
        input_usd=report.uncached_usd,
        saved_usd=None,
        hit_rate=0.0,
        routes={route.route: route.uncached_usd for route in report.routes if route.uncached_usd is not None},
    )


def _compare_with_billed(route: Route, logged: RouteBill, has_resolved: bool) -> None:
    if logged.excess > _SAME_BILL * (logged.usd or 0.0):
        route.unsimulated_saving_usd = logged.excess
    if has_resolved:
        share = logged.tokens_since / max(logged.tokens, 1)
        route.settled = SettledCalls(share=share, input_usd=logged.since_resolved - logged.excess_since)


def _compare_with_logged(report: Report) -> None:
    logged = next(bill.input_usd for bill in report.bills if bill.name == AS_LOGGED)
    if logged is None or not report.input_usd:
        return
    for bill in report.bills:
        bill.saved_usd = None if bill.input_usd is None else logged - bill.input_usd
    share = logged / report.input_usd
    if abs(share - 1) > _FAITHFUL:
        why = "It knows of no calls but those in the log."
        if any(route.unsimulated_saving_usd for route in report.routes):
            why = "The provider caches more than expected, as when a gateway adds markers."
        report.notes.append(f"The replay of the log as it was comes to {share:.0%} of its real bill. {why}")
