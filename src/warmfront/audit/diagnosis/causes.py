"""Settles the cause of every site of a log, and divides shared losses among the causes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from warmfront.audit.diagnosis.call import Bodies as Bodies
from warmfront.audit.diagnosis.call import LossSite
from warmfront.audit.diagnosis.counters import EARLY, unexplained_detail
from warmfront.audit.diagnosis.explanation import Explanation, explain_field, explain_site
from warmfront.audit.diagnosis.ledger import LossLedger
from warmfront.audit.diagnosis.lines import SHORT
from warmfront.audit.diagnosis.route_names import readable_names
from warmfront.audit.diagnosis.significance import PATTERN, RouteVolume
from warmfront.audit.report import Cause

Volumes = Mapping[str, RouteVolume]

_ONE_OFFS = "one-off prompts"  # the route of calls whose system prompt is their own
_QUOTED_SITES = 30
_FIELD_HITS = 0.1  # a suspect field may change this often without a miss, for each time that it does with one


class Explanations:
    """The cause of each site, once the text has been looked at."""

    def __init__(
        self, by_site: dict[LossSite, Explanation], excused: set[LossSite], names: dict[str, str]
    ) -> None:
        """`names` has the routes that are reported under another name."""
        self.by_site, self._excused, self._names = by_site, excused, names
        self.ids = {name: route for route, name in names.items() if name != _ONE_OFFS}

    def route(self, route: str) -> str:
        """The route that a call is reported under."""
        return self._names.get(route, route)

    def finding(self, site: LossSite) -> tuple[str, Cause]:
        return self.route(site.route), self.by_site[site].cause

    def shares(
        self, sites: Sequence[LossSite], long_line: LossSite | None, seen_alone: Iterable[Cause] | None = None
    ) -> dict[LossSite, float]:
        """Causes that would each have cost the whole stretch bear equal parts of it.

        `seen_alone` are the causes that have also lost something where nothing had expired.
        """
        if self._excused.intersection(sites):
            return {}
        by_cause = {self.by_site[site].cause: site for site in reversed(sites) if site in self.by_site}
        # A premium is paid wherever the changing text is moved to. Only moving the marker ends it.
        if "unread-writes" in by_cause:
            kept: Cause = "misplaced-marker" if "misplaced-marker" in by_cause else "unread-writes"
            by_cause = {kept: by_cause[kept]}
        # With an expired entry nothing else mattered, unless a fault would otherwise go unseen.
        if "expired" in by_cause and (seen_alone is None or set(by_cause) <= {"expired", *seen_alone}):
            by_cause = {"expired": by_cause["expired"]}
        weight = 1.0
        if long_line:
            weight = self.by_site[long_line].alike if long_line in self.by_site else 0.0
        return {site: weight / len(by_cause) for site in by_cause.values()} if weight else {}


def explain_sites(ledger: LossLedger, bodies: Bodies, volumes: Volumes) -> Explanations:
    """Text is read for the dearest sites. Each of the others is taken to be like the dearest of its kind."""
    sites, samples = ledger.dearest_sites(), ledger.samples
    dearest = {_kind(site): site for site in reversed(sites)}
    calls = _calls_by_site(ledger)
    fields, disproved = _suspect_fields(ledger, calls, volumes), _marked_after_all(calls, volumes)
    quoted = _worth_quoting([site for site in sites if samples[site][0].change], dearest, fields)
    sources = {source for site in quoted for each in samples[site] for source in (each.earlier, each.later)}
    texts = bodies(sources) if sources else {}
    by_site: dict[LossSite, Explanation] = {}
    for site in sites:
        leader = dearest[_kind(site)]
        if site in fields:
            by_site[site] = explain_field(fields[site], samples[site][0], texts)
        elif site in disproved:
            detail = unexplained_detail(samples[site][0].time)
            by_site[site] = explain_site(
                LossSite(site.route, "unexplained", detail), samples[site], texts, False
            )
        elif site in quoted or leader is site or not samples[site][0].change:
            by_site[site] = explain_site(site, samples[site], texts, volumes[site.route].ever_new)
        else:
            by_site[site] = by_site[leader]
    _unify(by_site)
    pooled = dict.fromkeys(_one_off_routes(sites, volumes), _ONE_OFFS)
    names = readable_names({route: each for route, each in volumes.items() if route not in pooled}, bodies)
    return Explanations(by_site, _excused(sites, volumes), names | pooled)


def _excused(sites: list[LossSite], volumes: Volumes) -> set[LossSite]:
    """A key for each conversation is what providers recommend."""
    keys = [site for site in sites if site.cause == "cache-key" and site.across]
    return {site for site in keys if not volumes[site.route].one_offs}


def _worth_quoting(
    changed: list[LossSite], dearest: dict[LossSite, LossSite], fields: Iterable[LossSite]
) -> set[LossSite]:
    leaders = [site for site in changed if dearest[_kind(site)] is site]
    return {site for sites in (changed, leaders, fields) for site in islice(sites, _QUOTED_SITES)}


def _kind(site: LossSite) -> LossSite:
    return site._replace(spot=None)


def _calls_by_site(ledger: LossLedger) -> Counter[LossSite]:
    calls: Counter[LossSite] = Counter()
    for sites, times in ledger.times.items():
        calls.update(dict.fromkeys(sites, len(times)))
    return calls


def _marked_after_all(calls: Counter[LossSite], volumes: Volumes) -> set[LossSite]:
    """Early misses that looked unmarked by their counts, on routes whose other follow-ups show markers."""
    unmarked = [site for site in calls if site.cause == "unmarked"]
    later = {site.route for site in unmarked if site.spot != EARLY}
    return {
        site
        for site in unmarked
        if site.route not in later and 2 * calls[site] < volumes[site.route].follow_ups
    }


def _suspect_fields(ledger: LossLedger, calls: Counter[LossSite], volumes: Volumes) -> dict[LossSite, str]:
    """For unexplained misses, a field of the request that changed at most of them, and hardly ever else."""
    misses: Counter[str] = Counter()
    changes: Counter[tuple[str, str]] = Counter()
    for site, count in calls.items():
        if site.cause != "unexplained":
            continue
        misses[site.route] += count
        changes.update({(site.route, name): count for name in _fields(site)})
    suspects = {}
    for site in ledger.samples:
        for name in sorted(_fields(site), key=lambda name: changes[site.route, name]):
            count, harmless = changes[site.route, name], volumes[site.route].harmless_fields[name]
            if count and 2 * count >= misses[site.route] and harmless <= _FIELD_HITS * count:
                suspects[site] = name
    return suspects


def _fields(site: LossSite) -> tuple[str, ...]:
    return site.spot if site.cause == "unexplained" and isinstance(site.spot, tuple) else ()


def _one_off_routes(sites: list[LossSite], volumes: Volumes) -> set[str]:
    """Prompts that have nothing in common are a route each, and only together a pattern."""
    unread = {site.route for site in sites if site.cause == "unread-writes" and site.detail == "unnamed"}
    single = {route for route in unread if volumes[route].openings + volumes[route].follow_ups == 1}
    return single if len(single) >= PATTERN else set()


def _unify(by_site: dict[LossSite, Explanation]) -> None:
    """Give one cause to the sites that are one fault. `by_site` is in order of cost, the dearest first."""
    in_system = {site: each for site, each in reversed(by_site.items()) if site.cause == "system-changed"}
    within = {(site.route, site.spot): each for site, each in in_system.items() if not site.across}
    dearest = {site.route: each for site, each in in_system.items() if _is_passage(each)}
    for site, each in in_system.items():
        twin = None
        # A line that changes within conversations differs between them too, for the same reason.
        if each.cause in ("personalization", "misplaced-marker"):
            twin = within.get((site.route, site.spot))
        # Where a search finds a passage again, the others seem to be added, removed or moved around it.
        leader = dearest.get(site.route)
        if leader and leader.cause == "documents-in-system" and _is_passage(each):
            twin = leader
        if twin:
            by_site[site] = each._replace(cause=twin.cause, detail=twin.detail)


def _is_passage(explanation: Explanation) -> bool:
    change = explanation.evidence.change
    return change is not None and max(change.size, change.old_size) > SHORT and not explanation.inside_a_line
