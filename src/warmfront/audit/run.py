"""The audit as one call."""

from collections.abc import Callable

from warmfront.audit.advising import add_advice
from warmfront.audit.readers import Inputs, open_logs
from warmfront.audit.replay.bills import add_bills
from warmfront.audit.report import CallRow, Report
from warmfront.audit.survey import call_rows, survey
from warmfront.audit.termination import unwinding_on_termination
from warmfront.audit.window import When, Window
from warmfront.audit.workers import workers
from warmfront.rules import Rulebook


def audit(
    logs: Inputs,
    *,
    model: str | None = None,
    since: When = None,
    until: When = None,
    by: str | None = None,
    replay: bool = True,
    rules: Rulebook | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], object] | None = None,
    on_call: Callable[[CallRow], object] | None = None,
) -> Report:
    """Meter and diagnose logs: paths, folders, globs or URLs, or the rows of a log as dicts.

    `model` replaces the model of every call. `scheduler` is the address of a Dask cluster that reads
    the logs. `progress` gets the bytes read and their total, and `on_call` a row for each call.
    `since` and `until` take a date, a time, epoch seconds or a text such as "7d". `by` groups the spend by
    "route", "model", "day", "conversation" or the name of a tag.
    Raises `UnreadableLog` where there is nothing to audit.
    """
    rulebook = rules or Rulebook.from_environment()
    window = Window(since, until)
    with unwinding_on_termination(), open_logs(logs, model) as opened:
        with workers(len(opened.chunks), scheduler) as spread:
            timeline = window.select(opened.timeline(spread, progress))
        found = survey([window.select(opened.exchanges())], opened.bodies, rulebook, by, replay)
        found.parts[0] = found.parts[0]._replace(calls=timeline)
        report = found.report
        report.notes += window.notes
        report.intake, report.skipped = opened.intake, opened.intake.skipped
        if replay:
            add_bills(report, found.parts, found.explanations, rulebook)
        add_advice(report)
        if on_call:
            for row in call_rows(found, rulebook):
                on_call(row)
    return report
