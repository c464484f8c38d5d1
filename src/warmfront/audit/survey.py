"""One pass over a log's calls: the meter, the diagnosis and the series, gathered into a report."""

from collections.abc import Iterable, Iterator
from sys import intern
from typing import NamedTuple

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.examiner import Assessment, Examiner
from warmfront.audit.diagnosis.ledger import Bodies, Names
from warmfront.audit.findings import Diagnosis
from warmfront.audit.readings import Readings
from warmfront.audit.replay.scenarios import Facts
from warmfront.audit.report import CallRow, Report
from warmfront.audit.workers import batches
from warmfront.rules import Rulebook


class Learned(NamedTuple):
    """What a later pass over the same calls needs."""

    names: Names
    facts: Facts
    routes: list[str]  # of each call


def survey(
    exchanges: Iterable[CallRecord], bodies: Bodies, rulebook: Rulebook, by: str | None = None
) -> tuple[Report, Learned]:
    diagnosis, readings = Diagnosis(rulebook), Readings(by)
    report, facts, routes = Report(), Facts(), []
    for exchange, found in _diagnosed(exchanges, diagnosis):
        call, usage, time = found.call, found.usage, exchange.time
        cost = rulebook.cost(call.rules, usage, time) if usage else None
        readings.add(exchange, found, cost)
        routes.append(intern(call.route))
        facts.wrapped = facts.wrapped or exchange.changed
        if usage:
            facts.asked.update(
                [entry.lifetime for entry in call.entries] or [call.lifetime * (usage.read + usage.write > 0)]
            )
    findings, report.minor_usd, names = diagnosis.conclude(bodies)
    if names.one_offs:
        routes = list(map(names.route, routes))
    report.findings, report.prediction = findings, diagnosis.examiner.prediction
    readings.fill(report, names, bodies)
    if forgotten := diagnosis.examiner.forgotten:
        report.notes.append(
            f"Too many conversations were live at once: {forgotten:,} were forgotten early, so losses may "
            "be understated. Audit the routes or accounts separately."
        )
    whole = readings.whole()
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
