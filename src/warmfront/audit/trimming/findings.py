"""Reads calls again with their text, for what the bill is made of and for the `trim` bill."""

from collections import defaultdict
from collections.abc import Callable

from warmfront.audit.report import Report, SimulatedBill
from warmfront.audit.trimming.composition import CostByContent
from warmfront.audit.trimming.simulation import TrimSimulation
from warmfront.audit.trimming.survey import TrimSurvey
from warmfront.audit.trimming.texts import ReadTexts, TextCalls
from warmfront.rules import Rulebook

# Reading a call's text again takes several times as long as the rest of its audit, so a large log is sampled.
_MOST_SIMULATED, _MOST_WEIGHED = 2_500, 300  # calls
_LONG_CONVERSATIONS = 40


def add_trimming(
    report: Report,
    survey: TrimSurvey,
    read: ReadTexts,
    rulebook: Rulebook,
    reported_route: Callable[[str], str],
) -> None:
    """`reported_route` gives a route's name in the report. The other bills must be there already."""
    routes = survey.long_routes - survey.trimmed_routes if report.bills else set()
    contents, simulation, simulated = CostByContent(), TrimSimulation(rulebook), 0
    sample = survey.sample(_MOST_SIMULATED if routes else _MOST_WEIGHED, _LONG_CONVERSATIONS)
    for call in TextCalls(rulebook, read).of(sample):
        contents.add(call)
        if call.route in routes:
            simulation.add(call)
            simulated += 1
    report.composition = contents.composition(survey.input_usd)
    if simulation.trimmed_anything:
        by_name: defaultdict[str, set[str]] = defaultdict(set)
        for route in routes:
            by_name[reported_route(route)].add(route)
        is_sample = sum(map(len, survey.places.values())) > sum(map(len, sample.values()))
        _add_bill(report, simulation, by_name, f"From a sample of {simulated:,} calls. " if is_sample else "")


def _add_bill(report: Report, simulation: TrimSimulation, routes: dict[str, set[str]], note: str) -> None:
    """Each route's bill with warmfront in the path, lowered by the share that trimming saved on it."""
    bills = {bill.name: bill for bill in report.bills}
    logged, everywhere = bills["as-logged"], simulation.bills()
    # Trimming comes on top of the switches that are on, which the bill of the defaults leaves out.
    planned = {
        route.route for route in report.routes if route.options and "observe_only" not in route.options
    }
    defaults = bills.get("defaults", logged)
    baselines = {route: logged if route in planned else defaults for route in logged.routes}
    if logged.input_usd is None or not everywhere.whole_usd:
        return
    ratios = {}
    for name, parts in routes.items():
        sampled = simulation.bills(parts)
        ratios[name] = (sampled if sampled.whole_usd else everywhere).ratio
    by_route = {route: each.routes[route] * ratios.get(route, 1.0) for route, each in baselines.items()}
    bill = SimulatedBill(
        name="trim",
        label="warmfront with trim=True",
        remedy="switch",
        input_usd=sum(by_route.values()),
        saved_usd=logged.input_usd - sum(by_route.values()),
        hit_rate=everywhere.trimmed_read / everywhere.trimmed_tokens,
        note=f"{note}It saves nothing if {everywhere.break_even:.0%} of calls have to fetch something again.",
        routes=by_route,
        since_resolved={
            route: each.since_resolved[route] * ratios.get(route, 1.0)
            for route, each in baselines.items()
            if route in each.since_resolved
        },
        break_even=everywhere.break_even,
    )
    fixes = [number for number, each in enumerate(report.bills) if each.name.startswith("fix:")]
    report.bills.insert(min(fixes, default=len(report.bills)), bill)
