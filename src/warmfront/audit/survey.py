"""One pass over a log's calls: the meter, the diagnosis and the series, gathered into a report."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from sys import intern
from typing import NamedTuple

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.examiner import Assessment, Examiner
from warmfront.audit.diagnosis.ledger import Bodies, Names
from warmfront.audit.findings import Diagnosis
from warmfront.audit.meter import Meter
from warmfront.audit.replay.scenarios import Facts
from warmfront.audit.report import CallRow, Finding, Report, Route
from warmfront.audit.series import Periods, Strips
from warmfront.audit.workers import batches
from warmfront.rules import Rulebook

HEALTHY, _POOR = 0.8, 0.4
_FLAGS = " vLLM needs --enable-prompt-tokens-details for them, and SGLang --enable-cache-report."
_LARGE = 2_000  # tokens in a prompt


class Learned(NamedTuple):
    """What a later pass over the same calls needs."""

    names: Names
    facts: Facts
    routes: list[str]  # of each call


def survey(exchanges: Iterable[CallRecord], bodies: Bodies, rulebook: Rulebook) -> tuple[Report, Learned]:
    diagnosis, periods, strips = Diagnosis(rulebook), Periods(), Strips()
    whole, meters = Meter(), defaultdict[str, Meter](Meter)
    report, facts, routes = Report(), Facts(), []
    for exchange, found in _diagnosed(exchanges, diagnosis):
        call, usage, time = found.call, found.usage, exchange.time
        cost = rulebook.cost(call.rules, usage, time) if usage else None
        whole.add(exchange, found, cost)
        routes.append(intern(call.route))
        facts.wrapped = facts.wrapped or exchange.changed
        if usage:
            facts.asked.update(
                [entry.lifetime for entry in call.entries] or [call.lifetime * (usage.read + usage.write > 0)]
            )
        meters[call.route].add(exchange, found, cost)
        if time is not None:
            report.end = time
            if report.start is None:
                report.start = time
            if usage:
                periods.add(time, usage, cost, exchange.is_ping)
        if usage and call.conversation and not exchange.is_ping:
            strips.add(time, found, usage, cost)
    findings, report.minor_usd, names = diagnosis.conclude(bodies)
    for route in sorted(names.one_offs):
        meters[names.route(route)].absorb(meters.pop(route))
    if names.one_offs:
        routes = list(map(names.route, routes))
    whole.read(report)
    report.findings, report.prediction = findings, diagnosis.examiner.prediction
    report.lost_usd = _lost(findings, report.input_usd)
    by_route: dict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_route[finding.route].append(finding)
    report.routes = [_route(name, meter, by_route[name]) for name, meter in meters.items()]
    report.routes.sort(key=lambda route: (route.input_usd or 0.0, route.tokens.total), reverse=True)
    report.periods, report.strips = periods.read(), strips.read(names, findings)
    report.notes = list(_notes(report, whole, names))
    if forgotten := diagnosis.examiner.forgotten:
        report.notes.append(
            f"Too many conversations were live at once: {forgotten:,} were forgotten early, so losses may "
            "be understated. Audit the routes or accounts separately."
        )
    facts.prompts = whole.with_prompt > 0
    for rules in whole.rules:
        facts.pings = facts.pings or rules.ping_tokens is not None
        if len(rules.lifetimes) > 1 and rules.marker_field:
            facts.lifetimes |= {life.name: life.seconds for life in rules.lifetimes}
    return report, Learned(names, facts, routes)


def _diagnosed(
    exchanges: Iterable[CallRecord], diagnosis: Diagnosis
) -> Iterator[tuple[CallRecord, Assessment]]:
    for batch in batches(exchanges):
        yield from zip(batch, list(map(diagnosis.add, batch)), strict=True)


def _lost(findings: list[Finding], input_usd: float | None) -> float | None:
    return None if input_usd is None else sum([finding.lost_usd or 0.0 for finding in findings], 0.0)


def _route(name: str, meter: Meter, findings: list[Finding]) -> Route:
    route = meter.read(Route(route=name))
    route.models = list(dict.fromkeys(meter.rules.values()))
    route.conversations = meter.conversations
    route.self_hosted = all(rules.self_hosted for rules in meter.rules)
    route.lost_usd = _lost(findings, route.input_usd)
    if findings:
        causes = ", ".join(finding.cause for finding in findings)
        share = (
            f"{route.lost_usd / route.input_usd:.0%} of its input bill"
            if route.lost_usd and route.input_usd
            else "cache hits"
        )
        route.status, route.verdict = "losing", f"Loses {share} to {causes}."
    elif route.hit_rate is None:
        route.verdict = "No cache counts were reported." if route.no_cache_counts else "No usage to go by."
    elif route.hit_rate >= HEALTHY:
        route.status, route.verdict = "healthy", "Healthy: nothing to recover."
    elif all(rules.style == "none" for rules in meter.rules):
        route.status, route.verdict = "fine", "This model has no prompt cache."
    elif meter.with_prompt or 0 < 2 * meter.conversations <= route.requests:
        route.status, route.verdict = "fine", "Nothing to recover: what was not read was new."
    else:
        large = (
            route.tokens.total >= _LARGE * route.requests and route.hit_rate <= _POOR and route.requests > 2
        )
        route.verdict = (
            "A low rate for prompts this large. " * large + "The log does not show what these calls share."
        )
    return route


def _notes(report: Report, meter: Meter, names: Names) -> Iterator[str]:
    if report.predicted:
        yield f"{_calls(report.predicted)} had no usage. Their tokens and cost are predicted."
    if report.no_cache_counts:
        flags = " or ".join(sorted({rules.counts_flag for rules in meter.rules if rules.counts_flag}))
        hint = f" Start the server with {flags}." if flags else _FLAGS if report.unpriced else ""
        yield f"{_calls(report.no_cache_counts)} had no cache counts, and are not in the hit rate.{hint}"
    if report.unpriced and not all(rules.self_hosted for rules in meter.rules):
        yield (
            f"{_calls(report.unpriced)} went to models of unknown price (self-hosted?), and are in no "
            "dollar figure. A rules file can add prices."
        )
    if estimated := max(0, meter.estimated - report.no_cache_counts):
        yield f"The cost of {_calls(estimated)} is estimated: a write's lifetime or a price is not known."
    if meter.untimed:
        yield f"{_calls(meter.untimed)} had no time. They are taken in order, with nothing expiring."
    if meter.partial:
        yield f"{_calls(meter.partial)} left part of the prompt on the server, and are only metered."
    if guessed := sorted(
        {rules.model for rules in meter.rules if rules.unverified and meter.with_prompt} - {""}
    ):
        yield f"Simulations are estimates for {', '.join(guessed[:3])}: not all cache rules are documented."
    unsure = {(site.route, name.cause) for site, name in names.named.items() if name.guessed}
    if any((each.route, each.cause) in unsure and each.grade == "likely" for each in report.findings):
        yield "With no text, causes are told by shape alone. Log with record=True to see what changed."


def _calls(count: int) -> str:
    return f"{count:,} request{'' if count == 1 else 's'}"


def rows(exchanges: Iterable[CallRecord], names: Names, rulebook: Rulebook) -> Iterator[CallRow]:
    """Causes are known only at a log's end, so this goes through its calls once more."""
    examiner = Examiner(rulebook)
    for exchange in exchanges:
        found = examiner.examine(exchange)
        call, usage = found.call, found.usage
        cost = rulebook.cost(call.rules, usage, exchange.time) if usage else None
        shares = [
            (loss.units * share, (loss.usd or 0.0) * share, names.named[site].cause)
            for loss in found.losses
            for site, share in names.shares(loss.sites, loss.doubt).items()
        ]
        counted = usage is not None and usage.cache_reported
        yield CallRow(
            time=exchange.time,
            source=str(exchange.source),
            route=names.route(call.route),
            conversation=call.conversation,
            model=exchange.model,
            status=exchange.status,
            is_ping=exchange.is_ping,
            predicted=found.predicted,
            read=usage.read if usage and counted else None,
            write=usage.write if usage and counted else None,
            fresh=usage.fresh if usage else None,
            output=usage.output if usage and not found.predicted else None,
            input_usd=cost.input_usd if cost else None,
            uncached_usd=cost.uncached_usd if cost else None,
            output_usd=cost.output_usd if cost and not found.predicted else None,
            ttft=exchange.ttft,
            cause=max(shares)[2] if shares and max(shares)[0] > 0 else None,
            lost_usd=sum([usd for _, usd, _ in shares], 0.0) if cost else None,
        )
