"""Whether a fault is still going on at the end of the log, and if not, what its end has saved."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf, isnan

from warmfront.audit.diagnosis.significance import PATTERN, RouteVolume
from warmfront.audit.report import Finding
from warmfront.audit.units import DAY, HOUR

_EXPECTED = 7  # misses that the later calls would have had at the old rate; by chance, 1 in 1,000 has none
_QUIET = 2  # times the longest stretch without the fault while it lasted
# How long a route may be silent and yet only between runs: a nightly job, an office over a long weekend,
# and a weekly job.
_NIGHT, _WEEKEND, _WEEK = DAY + 2 * HOUR, 5 * DAY, 8 * DAY
_ROLLOUT = 0.1  # the end of a route's life, during which its successor may be running already


@dataclass(slots=True)
class Activity:
    """When a route was called."""

    first: float = inf
    last: float = -inf
    hours: set[int] = field(default_factory=set)  # since the epoch

    def add(self, time: float) -> None:
        self.first, self.last = min(self.first, time), max(self.last, time)
        self.hours.add(int(time // HOUR))

    def merge(self, other: "Activity") -> None:
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)
        self.hours |= other.hours

    @property
    def longest_pause(self) -> float:
        """Rounded to whole hours, and one at least."""
        return HOUR * max((later - earlier for earlier, later in pairwise(sorted(self.hours))), default=1)


def stopped_routes(routes: Mapping[str, Activity]) -> set[str]:
    """Those that were silent at the end of the log for too long to be merely between runs."""
    end = max(route.last for route in routes.values())
    starts = sorted(route.first for route in routes.values() if route.last - route.first > DAY)
    return {name for name, route in routes.items() if end - route.last > _longest_rest(route, starts)}


def _longest_rest(route: Activity, starts: list[float]) -> float:
    """`starts` has the first call of each lasting route. One that starts as this one ends replaces it."""
    life, pause = route.last - route.first, route.longest_pause
    successors = bisect_right(starts, route.last + HOUR) - bisect_right(starts, route.last - _ROLLOUT * life)
    # A single run does not show how often a job runs.
    return max(_QUIET * pause, _NIGHT if successors else _WEEKEND if life > _NIGHT else _WEEK)


def resolve_stopped(findings: list[Finding], stopped: set[str], routes: Mapping[str, Activity]) -> None:
    """A fault ends with its route, unless a newer route has inherited it."""
    newest: dict[str, float] = {}  # by cause, the start of the newest route that still shows it
    for finding in findings:
        if finding.status == "ongoing" and finding.route in routes and finding.route not in stopped:
            newest[finding.cause] = max(routes[finding.route].first, newest.get(finding.cause, -inf))
    for finding in findings:
        is_gone = finding.route in stopped and routes[finding.route].first >= newest.get(finding.cause, -inf)
        if finding.status == "ongoing" and is_gone:
            finding.status, finding.ended_with_route = "resolved", True


def date_finding(
    finding: Finding, occurrences: Iterable[float], units: float, route: RouteVolume, may_recur_after: float
) -> None:
    """Fill in a finding's times and status. It lost `units`, in tokens at the ordinary input price."""
    times = sorted(time for time in occurrences if not isnan(time))
    if not times:
        return
    first, last = finding.first_seen, finding.last_seen = times[0], times[-1]
    if len(times) < PATTERN:
        return
    calls = sorted(
        (index for index, time in enumerate(route.times) if not isnan(time)), key=route.times.__getitem__
    )
    start = bisect_left(calls, first, key=route.times.__getitem__)
    stop = bisect_right(calls, last, key=route.times.__getitem__)
    # A prompt that is sent again as it was does not show that new ones are free of the fault.
    during, since = calls[start:stop], [index for index in calls[stop:] if route.first_sent[index] > last]
    if not during or len(since) * (len(times) - 1) < _EXPECTED * len(during):
        return
    longest_gap = max(later - earlier for earlier, later in pairwise(times))
    if route.times[since[-1]] - last <= max(_QUIET * longest_gap, may_recur_after):
        return
    finding.status = "resolved"
    if finding.lost_usd is not None:
        finding.saved_usd = _saved_units(route, during, since, units) * finding.lost_usd / units


def _saved_units(route: RouteVolume, during: list[int], since: list[int], lost: float) -> float:
    """By how much the cost of a token really fell, up to what the fault had cost, for all tokens since."""
    tokens_during, tokens_since = (sum(route.tokens[index] for index in calls) for calls in (during, since))
    cost_during, cost_since = (sum(route.units[index] for index in calls) for calls in (during, since))
    growth = tokens_since / max(tokens_during, 1)
    return max(0.0, min(lost * growth, cost_during * growth - cost_since))
