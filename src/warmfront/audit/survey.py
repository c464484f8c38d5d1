"""The first pass over a log's calls: the meter and the diagnosis, part by part, gathered into a report."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from math import inf
from typing import NamedTuple

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.causes import Bodies, Explanations
from warmfront.audit.diagnosis.examiner import Examiner
from warmfront.audit.diagnosis.prediction import PredictionScore
from warmfront.audit.findings import Diagnosis
from warmfront.audit.interleaving import Interleaving
from warmfront.audit.readings import Readings
from warmfront.audit.replay.notes import ReplayNotes, SurveyedPart
from warmfront.audit.report import CallRow, Report
from warmfront.audit.trimming.survey import TrimSurvey
from warmfront.audit.workers import Map, batches
from warmfront.rules import Rulebook


class SurveyTask(NamedTuple):
    """A piece of work for one process: the part `number` of `parts`."""

    calls: Iterable[CallRecord]
    number: int
    parts: int
    rulebook: Rulebook
    by: str | None = None
    for_replay: bool = False

    def conversation_numbers(self) -> Iterator[int]:
        """Numbers that no other part gives to a conversation."""
        return count(self.number + 1, self.parts)


@dataclass
class PartSurvey:
    """What was found in one part of a log, or in several."""

    readings: Readings
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    prediction: PredictionScore = field(default_factory=PredictionScore)
    interleaving: Interleaving = field(default_factory=Interleaving)
    trimming: TrimSurvey = field(default_factory=TrimSurvey)
    notes: ReplayNotes = field(default_factory=ReplayNotes)  # these stay with their part
    forgotten: int = 0  # conversations that did not fit in memory

    def merge(self, other: "PartSurvey") -> None:
        self.readings.merge(other.readings)
        self.diagnosis.merge(other.diagnosis)
        self.prediction.merge(other.prediction)
        self.interleaving.merge(other.interleaving)
        self.trimming.merge(other.trimming)
        self.forgotten += other.forgotten


class Survey(NamedTuple):
    """A report without its simulated bills, and what later passes over the same calls need."""

    report: Report
    explanations: Explanations
    parts: list[SurveyedPart]
    interleaving: Interleaving
    trimming: TrimSurvey


def survey(
    parts: Sequence[Iterable[CallRecord]],
    bodies: Bodies,
    rulebook: Rulebook,
    by: str | None = None,
    for_replay: bool = True,
    spread: Map = map,
) -> Survey:
    """Each of the `parts` has its calls in time order."""
    tasks = [
        SurveyTask(calls, number, len(parts), rulebook, by, for_replay) for number, calls in enumerate(parts)
    ]
    results = iter(spread(_survey_part, tasks))
    whole = next(results)  # the others are added to the first, so that a lone part is not copied
    surveyed = [SurveyedPart(parts[0], whole.notes)]
    for calls, found in zip(parts[1:], results, strict=True):
        whole.merge(found)
        surveyed.append(SurveyedPart(calls, found.notes))
    report = Report(prediction=whole.prediction.result())
    report.findings, report.minor_usd, explanations = whole.diagnosis.conclude(bodies)
    whole.readings.fill(report, explanations, bodies)
    if whole.forgotten:
        report.notes.append(
            f"Too many conversations were live at once: {whole.forgotten:,} were forgotten early, so losses "
            "may be understated. Audit the routes or accounts separately."
        )
    return Survey(report, explanations, surveyed, whole.interleaving, whole.trimming)


def _survey_part(task: SurveyTask) -> PartSurvey:
    part = PartSurvey(Readings(task.by))
    examiner = Examiner(task.rulebook, part.diagnosis.ledger.add_unread, task.conversation_numbers())
    for batch in batches(task.calls):
        for record, found in zip(batch, list(map(examiner.examine, batch)), strict=True):
            cost = task.rulebook.cost(found.call.rules, found.usage, record.time) if found.usage else None
            part.readings.add(record, found, cost)
            part.diagnosis.add(record, found)
            part.interleaving.add(record, found, task.rulebook)
            part.trimming.add(record, cost)
            if task.for_replay:
                part.trimming.place(record, found.call, cost)
                part.notes.add(record, found)
    examiner.conversations.close()
    part.prediction, part.forgotten = examiner.prediction, examiner.conversations.forgotten
    return part


def call_rows(found: Survey, rulebook: Rulebook) -> Iterator[CallRow]:
    """Causes are known only at a log's end, so this goes through its calls once more."""
    tasks = [
        SurveyTask(part.calls, number, len(found.parts), rulebook) for number, part in enumerate(found.parts)
    ]
    parts = [_rows(task, found.explanations) for task in tasks]
    return heapq.merge(*parts, key=lambda row: inf if row.time is None else row.time)


def _rows(task: SurveyTask, explanations: Explanations) -> Iterator[CallRow]:
    examiner = Examiner(task.rulebook, conversation_numbers=task.conversation_numbers())
    for record in task.calls:
        found = examiner.examine(record)
        call, usage = found.call, found.usage
        cost = task.rulebook.cost(call.rules, usage, record.time) if usage else None
        shares = [
            (loss.times(share), explanations.by_site[site].cause)
            for loss in found.losses
            for site, share in explanations.shares(loss.sites, loss.long_line).items()
        ]
        _, cause = max([(loss.units, cause) for loss, cause in shares if loss.units > 0], default=(0, None))
        counts = usage if usage and usage.cache_reported else None
        yield CallRow(
            time=record.time,
            source=str(record.source),
            route=explanations.route(call.route),
            conversation=call.conversation,
            model=record.model,
            status=record.status,
            is_ping=record.is_ping,
            predicted=found.predicted,
            read=counts.read if counts else None,
            write=counts.write if counts else None,
            fresh=usage.fresh if usage else None,
            output=record.usage.output if record.usage else None,
            input_usd=cost.input_usd if cost else None,
            uncached_usd=cost.uncached_usd if cost else None,
            output_usd=cost.output_usd if cost and record.usage else None,
            ttft=record.ttft,
            cause=cause,
            lost_usd=sum([loss.usd or 0.0 for loss, _ in shares], 0.0) if cost else None,
        )
