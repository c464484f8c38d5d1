"""All that a report says about a log besides its findings and bills, gathered call by call."""

from collections import defaultdict

from warmfront.accounts.record import CallRecord
from warmfront.audit.advising.audience import is_coding_agent
from warmfront.audit.diagnosis.causes import Bodies, Explanations
from warmfront.audit.diagnosis.examiner import Assessment
from warmfront.audit.diagnosis.status import Activity, resolve_stopped, stopped_routes
from warmfront.audit.groups import SpendGroups, by_spend
from warmfront.audit.meter import RouteMeter
from warmfront.audit.policy.staleness import PolicyFit
from warmfront.audit.report import Finding, Report, Route
from warmfront.audit.series.calls import ChartedCall, MissExplainer
from warmfront.audit.series.periods import Periods
from warmfront.audit.series.strips import Strips
from warmfront.audit.verdicts import notes_on_causes, notes_on_figures, verdict
from warmfront.rules import Cost


class Readings:
    """The meters and the charts' series. It can be pickled, so parts of a log can be read apart."""

    def __init__(self, by: str | None = None) -> None:
        self._routes: defaultdict[str, RouteMeter] = defaultdict(RouteMeter)
        self._groups = SpendGroups(by) if by else None
        self._periods, self._strips = Periods(), Strips()
        self._policy_fit = PolicyFit()
        self._activity: defaultdict[str, Activity] = defaultdict(Activity)  # of the routes that have times

    def add(self, record: CallRecord, found: Assessment, cost: Cost | None) -> None:
        """Calls must come in the order of their times."""
        self._routes[found.call.route].add(record, found, cost)
        self._policy_fit.add(found.call.route, record.figures)
        if self._groups:
            self._groups.add(record, found, cost)
        if record.time is not None:
            self._activity[found.call.route].add(record.time)
        if usage := found.usage:
            call = ChartedCall(record.time, usage.read, usage.write, usage.fresh, record.source, found.losses)
            self._periods.add(call, record, found, cost)
            if found.call.conversation and not record.is_ping:
                self._strips.add(call, record, found, cost)

    def merge(self, other: "Readings") -> None:
        """Add another part of the log. No conversation may be in both."""
        for route, meter in other._routes.items():
            self._routes[route].merge(meter)
        if self._groups and other._groups:
            self._groups.merge(other._groups)
        for route, activity in other._activity.items():
            self._activity[route].merge(activity)
        self._policy_fit.merge(other._policy_fit)
        self._periods.merge(other._periods)
        self._strips.merge(other._strips)

    def whole(self) -> RouteMeter:
        """All routes as one."""
        whole = RouteMeter()
        for meter in self._routes.values():
            whole.merge(meter)
        return whole

    def fill(self, report: Report, explanations: Explanations, bodies: Bodies) -> None:
        """Complete a report that has its findings."""
        whole = self.whole()
        whole.read(report)
        report.lost_usd = _lost(report.findings, report.input_usd)
        report.start = min((route.first for route in self._activity.values()), default=None)
        report.end = max((route.last for route in self._activity.values()), default=None)
        report.monthly_usd = report.per_month(report.total_usd)
        report.routes = self._read_routes(report.findings, explanations)
        if self._groups:
            report.by, report.groups = self._groups.by, self._groups.read(report.routes)
        explainer = MissExplainer(explanations, report.findings)
        report.strips, report.periods = self._strips.read(explainer), self._periods.read(explainer)
        explainer.quote(bodies)
        report.notes[:0] = [*notes_on_figures(report, whole), *notes_on_causes(report, whole, explanations)]
        report.notes[:0] = self._policy_fit.notes()

    def _read_routes(self, findings: list[Finding], explanations: Explanations) -> list[Route]:
        meters: defaultdict[str, RouteMeter] = defaultdict(RouteMeter)
        for route, meter in self._routes.items():
            meters[explanations.route(route)].merge(meter)
        activity: defaultdict[str, Activity] = defaultdict(Activity)
        for route, times in self._activity.items():
            activity[explanations.route(route)].merge(times)
        stopped = _stopped(activity, meters)
        resolve_stopped(findings, stopped, activity)
        found: defaultdict[str, list[Finding]] = defaultdict(list)
        for finding in findings:
            found[finding.route].append(finding)
        routes = [_route(name, meter, found[name]) for name, meter in meters.items()]
        for each in routes:
            each.id, each.stopped = explanations.ids.get(each.route, ""), each.route in stopped
        return sorted(routes, key=by_spend)


def _stopped(activity: dict[str, Activity], meters: dict[str, RouteMeter]) -> set[str]:
    """Logs of different kinds may end on different days, so each is judged by itself.

    A coding agent's routes are projects. They come and go, while their user's habits and settings stay.
    """
    by_writer: defaultdict[str, dict[str, Activity]] = defaultdict(dict)
    for route, times in activity.items():
        if not is_coding_agent(writer := meters[route].written_by):
            by_writer[writer][route] = times
    return {route for routes in by_writer.values() for route in stopped_routes(routes)}


def _route(name: str, meter: RouteMeter, findings: list[Finding]) -> Route:
    route = Route(
        route=name,
        models=list(dict.fromkeys(meter.rules.values())),
        conversations=meter.conversations,
        self_hosted=all(rules.self_hosted for rules in meter.rules),
        written_by=meter.written_by,
        options=meter.options.split(",") if meter.options else [],
        several_processes=len(meter.processes) > 1,
        lifetime=meter.lifetime,
        end=meter.latest or None,
    )
    meter.read(route)
    route.lost_usd = _lost(findings, route.input_usd)
    route.status, route.verdict = verdict(route, meter, findings)
    return route


def _lost(findings: list[Finding], input_usd: float | None) -> float | None:
    return None if input_usd is None else sum((finding.lost_usd or 0.0 for finding in findings), 0.0)
