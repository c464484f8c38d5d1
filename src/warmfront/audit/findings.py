"""From the losses of a run of calls to findings, in which no dollar stands twice."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from math import nan
from typing import NamedTuple

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.advice import advise
from warmfront.audit.diagnosis.call import PAUSE_EDGES, LossSite
from warmfront.audit.diagnosis.causes import Bodies, Explanations, explain_sites
from warmfront.audit.diagnosis.clues import suspects_of
from warmfront.audit.diagnosis.examiner import Assessment, Examiner
from warmfront.audit.diagnosis.explanation import Explanation
from warmfront.audit.diagnosis.ledger import LossLedger, LossTotal
from warmfront.audit.diagnosis.logged import marked_by_warmfront_alone
from warmfront.audit.diagnosis.significance import CauseLoss, ExampleRequest, RouteVolume, matters
from warmfront.audit.diagnosis.status import date_finding
from warmfront.audit.report import Cause, Finding, Grade, PauseBand
from warmfront.rules import Rulebook

_CONFIRMED = 0.8  # of a finding's loss
_DAY = 25 * 3_600  # seconds in the longest one
_MAX_SUSPECTS = 3

SiteTotals = dict[LossSite, LossTotal]


class Conclusion(NamedTuple):
    """The result of a diagnosis."""

    findings: list[Finding]  # the dearest first
    minor_usd: float  # the losses that are too small to be one
    explanations: Explanations


class Diagnosis:
    """Gathers what the calls of a log lost. The diagnoses of a log's parts can be merged."""

    def __init__(self) -> None:
        self.ledger = LossLedger()
        self._volumes: dict[str, RouteVolume] = defaultdict(RouteVolume)

    def add(self, record: CallRecord, found: Assessment) -> None:
        call, usage = found.call, found.usage
        if usage is None:
            return
        volume, rules = self._volumes[call.route], call.rules
        volume.times.append(nan if record.time is None else record.time)
        volume.first_sent.append(nan if call.first_sent is None else call.first_sent)
        volume.callers_mark = volume.callers_mark or not marked_by_warmfront_alone(record)
        if call.repaired and record.time is not None:
            volume.first_repair = min(volume.first_repair, record.time)
        volume.tokens.append(usage.prompt_tokens)
        volume.units.append(usage.fresh + usage.read * rules.read + usage.write * rules.lifetimes[0].write)
        if call.conversation and not record.is_ping:
            if not volume.openings and not record.route and call.head:
                volume.example = ExampleRequest(record.source, record.format, call.head)
            volume.openings += call.turn == 0
            volume.familiar += found.familiar
            volume.follow_ups += call.turn > 0
        if found.harmless_fields:
            volume.harmless_fields.update(found.harmless_fields)
        if found.losses:
            self.ledger.add(found.losses)

    def merge(self, other: "Diagnosis") -> None:
        self.ledger.merge(other.ledger)
        for route, volume in other._volumes.items():
            self._volumes[route].merge(volume)

    def conclude(self, bodies: Bodies) -> Conclusion:
        explanations = explain_sites(self.ledger, bodies, self._volumes)
        volumes: dict[str, RouteVolume] = defaultdict(RouteVolume)
        for route, volume in self._volumes.items():
            volumes[explanations.route(route)].merge(volume)
        totals = self._totals_by_site(explanations)
        groups: dict[tuple[str, Cause], SiteTotals] = defaultdict(dict)
        lost: dict[str, float] = defaultdict(float)
        for site in sorted(totals, key=lambda site: totals[site].units, reverse=True):
            groups[explanations.finding(site)][site] = totals[site]
            lost[explanations.route(site.route)] += totals[site].units
        times, calls = self._occurrences(explanations, totals)
        ranked, minor_usd = [], 0.0
        for (route, cause), sites in groups.items():
            total, seen = _sum(sites.values()), times[route, cause]
            usd, within = (
                total.usd or 0.0,
                sum([each.units for site, each in sites.items() if not site.across]),
            )
            cold = sum(
                [each.units for site, each in sites.items() if not explanations.by_site[site].evidence.read]
            )
            masked, last = lost[route] - total.units, max(seen, default=nan)
            loss = CauseLoss(len(seen), total.tokens, usd, total.units, within, masked, cold, last)
            if not matters(cause, loss, volumes[route]):
                minor_usd += max(0.0, usd)
                continue
            finding, example = self._finding(route, sites, explanations, calls)
            finding.requests = len(seen)
            # A time that did not change from call to call may be a date, which changes again tomorrow.
            is_date = cause == "timestamp" and not example.constant
            date_finding(finding, seen, total.units, volumes[route], _DAY if is_date else 0)
            ranked.append((usd, total.units, finding))
        ranked.sort(key=lambda item: item[:2], reverse=True)
        return Conclusion([finding for _, _, finding in ranked], minor_usd, explanations)

    def _totals_by_site(self, explanations: Explanations) -> SiteTotals:
        seen_alone: dict[str, set[Cause]] = defaultdict(set)
        for key in self.ledger.totals:
            if all(site.cause != "expired" for site in key.sites):
                causes = [explanations.by_site[site].cause for site in explanations.shares(*key)]
                seen_alone[key.sites[0].route].update(causes)
        totals: SiteTotals = defaultdict(LossTotal)
        for key, total in self.ledger.totals.items():
            for site, share in explanations.shares(*key, seen_alone[key.sites[0].route]).items():
                totals[site].add(total, share)
        return totals

    def _occurrences(
        self, explanations: Explanations, totals: SiteTotals
    ) -> tuple[dict[tuple[str, Cause], list[float]], Counter[LossSite]]:
        """The times of the calls that show each cause on each route, and how many calls show each site."""
        times: dict[tuple[str, Cause], list[float]] = defaultdict(list)
        calls: Counter[LossSite] = Counter()
        for sites, seen in self.ledger.times.items():
            calls.update(dict.fromkeys(sites, len(seen)))
            for key in {explanations.finding(site) for site in sites if site in totals}:
                times[key] += seen
        return times, calls

    def _finding(
        self, route: str, sites: SiteTotals, explanations: Explanations, calls: Counter[LossSite]
    ) -> tuple[Finding, Explanation]:
        examples = [explanations.by_site[site] for site in sites]
        example = next((each for each in examples if each.was or each.now), examples[0])
        total, pauses = _sum(sites.values()), []
        if example.cause == "expired":
            bands = _by_pause(sites)
            pauses = [_pause_band(band, bands[band], calls) for band in sorted(bands)]
            dearest = max(bands.values(), key=lambda band: _sum(band.values()).units)
            example = explanations.by_site[next(iter(dearest))]
        advice, evidence = advise(example), example.evidence
        finding = Finding(
            cause=example.cause,
            detail=advice.detail or example.detail,
            route=route,
            requests=0,
            lost_usd=total.usd,
            lost_tokens=round(total.tokens),
            where=example.where,
            fix=advice.fix,
            summary=advice.summary,
            grade=_grade(example, total),
            remedy=advice.remedy,
            switch=advice.switch,
            was=example.was,
            now=example.now,
            example=str(evidence.later),
            previous=str(evidence.earlier) if evidence.earlier != evidence.later else "",
            pauses=pauses,
            suspects=[] if pauses else self._suspects(sites),
        )
        return finding, example

    def _suspects(self, sites: SiteTotals) -> list[str]:
        samples = [sample for site in sites for sample in self.ledger.samples[site]]
        sentences = [suspect.sentence for sample in samples for suspect in suspects_of(sample)]
        return list(dict.fromkeys(sentences))[:_MAX_SUSPECTS]


def _sum(totals: Iterable[LossTotal]) -> LossTotal:
    whole = LossTotal()
    for total in totals:
        whole.add(total)
    return whole


def _grade(example: Explanation, total: LossTotal) -> Grade:
    if example.cause == "unexplained":
        return "unknown"
    sure = not example.guessed and not example.suspected and example.cause != "separate-processes"
    return "confirmed" if sure and total.confirmed >= _CONFIRMED * total.units else "likely"


def _by_pause(sites: SiteTotals) -> dict[int, SiteTotals]:
    bands: dict[int, SiteTotals] = defaultdict(dict)
    for site, total in sites.items():
        bands[site.spot if isinstance(site.spot, int) else 0][site] = total
    return bands


def _pause_band(band: int, sites: SiteTotals, calls: Counter[LossSite]) -> PauseBand:
    total = _sum(sites.values())
    return PauseBand(
        shortest=PAUSE_EDGES[band - 1] if band else 0,
        longest=PAUSE_EDGES[band] if band < len(PAUSE_EDGES) else None,
        requests=sum(calls[site] for site in sites),
        lost_usd=total.usd,
        lost_tokens=round(total.tokens),
    )


def diagnose(records: Iterable[CallRecord], rulebook: Rulebook) -> list[Finding]:
    """The findings of calls that are at hand, in time order, from their fingerprints alone."""
    diagnosis = Diagnosis()
    examiner = Examiner(rulebook, diagnosis.ledger.add_unread)
    for record in records:
        diagnosis.add(record, examiner.examine(record))
    examiner.conversations.close()
    return diagnosis.conclude(lambda sources: {}).findings
