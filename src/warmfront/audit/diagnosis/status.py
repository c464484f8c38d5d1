"""Whether a fault is still going on at the end of the log, and if not, what its end has saved."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import pairwise
from math import isnan

from warmfront.audit.diagnosis.significance import PATTERN, RouteVolume
from warmfront.audit.report import Finding

_EXPECTED = 7  # misses that the later calls would have had at the old rate; by chance, 1 in 1,000 has none
_QUIET = 2  # times the longest stretch without the fault while it lasted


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
