"""Adds up losses by site, and turns them into findings in which no dollar stands twice."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import astuple

from warmfront.accounts.record import Source
from warmfront.audit.diagnosis.advice import advise
from warmfront.audit.diagnosis.call import Evidence, Loss, Site
from warmfront.audit.diagnosis.naming import Named, name_site, unify
from warmfront.audit.diagnosis.significance import PATTERN, Traffic, Weight, matters
from warmfront.audit.report import Cause, Finding, Grade
from warmfront.wire import Json

Bodies = Callable[[Iterable[Source]], Mapping[Source, Json]]

_MAX_POTS = 20_000
_QUOTED_SITES = 30
_SAMPLED = (1, 3, 10, 40, 200)  # the occurrences of a site whose text is looked at; the first may be unusual
ONE_OFFS = "one-off prompts"  # the route of calls whose system prompt is their own


class Pot(Struct):
    tokens: float = 0.0
    units: float = 0.0
    usd: float | None = None
    confirmed: float = 0.0  # of the units

    def add(self, other: "Pot | Loss", share: float = 1.0) -> None:
        self.tokens += other.tokens * share
        self.units += other.units * share
        self.confirmed += (
            other.confirmed if isinstance(other, Pot) else other.confirmed * other.units
        ) * share
        if other.usd is not None:
            self.usd = (self.usd or 0.0) + other.usd * share


class Names:
    """The cause of each site, once the text has been looked at."""

    def __init__(self, named: dict[Site, Named], excused: set[Site], one_offs: set[str]) -> None:
        self.named, self._excused, self.one_offs = named, excused, one_offs

    def route(self, route: str) -> str:
        """The route that a call is reported under."""
        return ONE_OFFS if route in self.one_offs else route

    def finding(self, site: Site) -> tuple[str, Cause]:
        return self.route(site.route), self.named[site].cause

    def shares(
        self, sites: Sequence[Site], doubt: Site | None, alone: Iterable[Cause] | None = None
    ) -> dict[Site, float]:
        """Causes that would each have cost the whole stretch bear equal parts of it."""
        if self._excused.intersection(sites):
            return {}
        by_cause = {self.named[site].cause: site for site in reversed(sites) if site in self.named}
        # A premium is paid wherever the changing text is moved to. Only moving the marker ends it.
        if "unread-writes" in by_cause:
            kept: Cause = "misplaced-marker" if "misplaced-marker" in by_cause else "unread-writes"
            by_cause = {kept: by_cause[kept]}
        # With an expired entry nothing else mattered, unless a fault would otherwise go unseen.
        if "expired" in by_cause and (alone is None or set(by_cause) - {"expired"} <= set(alone)):
            by_cause = {"expired": by_cause["expired"]}
        weight = 1.0 if doubt is None else self.named[doubt].alike if doubt in self.named else 0.0
        return {site: weight / len(by_cause) for site in by_cause.values()} if weight else {}


class Ledger:
    def __init__(self) -> None:
        self._pots: dict[tuple[tuple[Site, ...], Site | None], Pot] = {}
        self._calls: Counter[frozenset[Site]] = Counter()
        self._samples: dict[Site, list[Evidence]] = {}
        self._seen: Counter[Site] = Counter()

    def add_unread(self, losses: Sequence[Loss]) -> None:
        """A call's premium, known only later. Its other sites have counted the call already."""
        self.add(losses, counted=losses[0].sites[:-1])

    def add(self, losses: Sequence[Loss], counted: tuple[Site, ...] = ()) -> None:
        """The losses of one call."""
        involved: set[Site] = set(counted)
        for loss in losses:
            sites, doubt = loss.sites, loss.doubt
            if len(self._pots) >= _MAX_POTS and (sites, doubt) not in self._pots:
                sites = (sites[-1]._replace(spot=None),)
                doubt = doubt and doubt._replace(spot=None)
            self._pots.setdefault((sites, doubt), Pot()).add(loss)
            for site in sites:
                if site not in self._samples or (loss.units >= 0 and site not in involved):
                    # A change has come last in a loss of its own before it shares one.
                    self._sample(
                        site, loss.evidence if site is sites[-1] else loss.evidence._replace(change=None)
                    )
            involved.update(sites if loss.units >= 0 else ())
        involved.difference_update(counted)
        self._calls[frozenset(involved if len(self._calls) < _MAX_POTS else sites)] += 1

    def _sample(self, site: Site, evidence: Evidence) -> None:
        self._seen[site] += 1
        if self._seen[site] in _SAMPLED:
            self._samples.setdefault(site, []).append(evidence)

    def name(self, bodies: Bodies, traffic: Mapping[str, Traffic]) -> Names:
        weights: dict[Site, float] = defaultdict(float)
        for (sites, _), pot in self._pots.items():
            for site in sites:
                weights[site] += abs(pot.units) / len(sites)
        ranked = sorted(self._samples, key=weights.__getitem__, reverse=True)
        leaders = {site._replace(spot=None): site for site in reversed(ranked)}
        changed = [site for site in ranked if self._samples[site][0].change]
        quoted = {
            *changed[:_QUOTED_SITES],
            *[site for site in changed if leaders[site._replace(spot=None)] is site][:_QUOTED_SITES],
        }
        found = (
            bodies({source for site in quoted for sample in self._samples[site] for source in sample[:2]})
            if quoted
            else {}
        )
        named: dict[Site, Named] = {}
        for site in ranked:
            leader = leaders[site._replace(spot=None)]
            if site in quoted or leader is site or not self._samples[site][0].change:
                named[site] = name_site(site, self._samples[site], found, traffic[site.route].ever_new)
            else:
                named[site] = named[leader]
        unify(named)
        # A key for each conversation is what providers recommend.
        excused = {s for s in named if s.cause == "cache-key" and s.across and not traffic[s.route].one_offs}
        # Prompts that have nothing in common are a route each, and only together a pattern.
        unread = {site.route for site in named if site.cause == "unread-writes" and site.detail == "unnamed"}
        single = {route for route in unread if traffic[route].openings + traffic[route].follow_ups == 1}
        return Names(named, excused, single if len(single) >= PATTERN else set())

    def findings(self, names: Names, traffic: Mapping[str, Traffic]) -> tuple[list[Finding], float]:
        """The findings, largest first, and the dollars of the losses that are too small to be one."""
        alone: dict[str, set[Cause]] = defaultdict(set)
        for sites, doubt in self._pots:
            if all(site.cause != "expired" for site in sites):
                alone[sites[0].route].update(names.named[site].cause for site in names.shares(sites, doubt))
        by_site: dict[Site, Pot] = defaultdict(Pot)
        for (sites, doubt), pot in self._pots.items():
            for site, share in names.shares(sites, doubt, alone[sites[0].route]).items():
                by_site[site].add(pot, share)
        groups: dict[tuple[str, Cause], list[Site]] = defaultdict(list)
        lost: dict[str, float] = defaultdict(float)
        for site in sorted(by_site, key=lambda site: by_site[site].units, reverse=True):
            groups[names.finding(site)].append(site)
            lost[names.route(site.route)] += by_site[site].units
        requests: Counter[tuple[str, Cause]] = Counter()
        for involved, count in self._calls.items():
            for key in {names.finding(site) for site in involved if site in by_site}:
                requests[key] += count
        pooled = Traffic(*map(sum, zip(*[astuple(traffic[route]) for route in names.one_offs], strict=True)))
        ranked, minor = [], 0.0
        for (route, cause), members in groups.items():
            total, count = Pot(), requests[route, cause]
            for site in members:
                total.add(by_site[site])
            if cause == "expired" and sum([by_site[s].units for s in members if s.spot]) >= 0.1 * total.units:
                members.sort(key=lambda site: not site.spot)  # show a pause that a lifetime can span
            usd, within = total.usd or 0.0, sum([by_site[s].units for s in members if not s.across])
            weight = Weight(count, total.tokens, usd, total.units, within, lost[route] - total.units)
            if matters(cause, weight, traffic.get(route, pooled)):
                finding = _finding(route, [names.named[site] for site in members], total, count)
                ranked.append((usd, total.units, finding))
            else:
                minor += max(0.0, usd)
        return [finding for *_, finding in sorted(ranked, key=lambda item: item[:2], reverse=True)], minor


def _finding(route: str, names: list[Named], total: Pot, requests: int) -> Finding:
    named = next((name for name in names if name.was or name.now), names[0])
    advice, evidence = advise(named), named.evidence
    grade: Grade = "confirmed" if total.confirmed >= 0.8 * total.units and not named.guessed else "likely"
    return Finding(
        cause=named.cause,
        route=route,
        requests=requests,
        lost_usd=total.usd,
        lost_tokens=round(total.tokens),
        where=named.where,
        fix=advice.fix,
        summary=advice.summary,
        grade="unknown" if named.cause == "unexplained" else grade,
        remedy=advice.remedy,
        switch=advice.switch,
        was=named.was,
        now=named.now,
        example=str(evidence.later),
        previous=str(evidence.earlier) if evidence.earlier != evidence.later else "",
    )
