"""The audit as one call."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from warmfront.accounts.record import CallRecord
from warmfront.audit.advising import add_advice
from warmfront.audit.advising.ordering import ordering_step
from warmfront.audit.parts import divide, is_worth_dividing, whole
from warmfront.audit.policy.calls import MarkableCall, markable_calls
from warmfront.audit.policy.staleness import check_policy
from warmfront.audit.readers import Inputs, Logs, open_logs
from warmfront.audit.report import CallRow, Report
from warmfront.audit.survey import Survey, call_rows, survey
from warmfront.audit.termination import unwinding_on_termination
from warmfront.audit.window import When, Window
from warmfront.audit.workers import Workers, open_workers
from warmfront.planner.policy_file import policy_text, read_policy
from warmfront.rules import Rulebook

_WORTH_WORKERS = 4_000  # calls
_CHEAPER_WITHOUT_REPLAY = 4  # times
_READING_ALONE = 2.0  # seconds; for less, starting workers and passing calls to and fro takes what they gain


def audit(
    logs: Inputs,
    *,
    model: str | None = None,
    since: When = None,
    until: When = None,
    by: str | None = None,
    replay: bool = True,
    rules: Rulebook | None = None,
    policy: str | os.PathLike[str] | None = None,
    write_policy: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], object] | None = None,
    on_call: Callable[[CallRow], object] | None = None,
) -> Report:
    """Meter and diagnose logs: paths, folders, globs or URLs, or the rows of a log as dicts.

    `model` replaces the model of every call. `scheduler` is the address of a Dask cluster that does
    the work. `progress` gets the bytes read and their total, and `on_call` a row for each call.
    `since` and `until` take a date, a time, epoch seconds or a text such as "7d". `by` groups the spend by
    "route", "model", "day", "conversation" or the name of a tag.
    `write_policy` is the file to write a policy to, and `policy` one to check against these logs.
    Raises `UnreadableLog` where there is nothing to audit.
    """
    rulebook = rules or Rulebook.from_environment()
    window = Window(since, until)
    to_check = None if policy is None else read_policy(policy, rulebook)
    with unwinding_on_termination(), open_logs(logs, model) as opened, open_workers(scheduler) as workers:
        timeline = opened.timeline(workers.map(), progress, 0 if workers.remote else _READING_ALONE)
        parts = _parts(opened, window, rulebook, workers)
        is_large = timeline.sizes.total() >= _WORTH_WORKERS * (1 if replay else _CHEAPER_WITHOUT_REPLAY)
        found = survey(parts, opened.bodies, rulebook, by, replay, workers.map(is_large and len(parts) > 1))
        report = found.report
        report.notes += window.notes
        report.intake = opened.complete_intake()
        report.skipped = report.intake.skipped
        if replay:
            _replay(found, opened, rulebook, workers if is_large or workers.remote else Workers())
        report.trimming, report.holdout = found.trimming.done(), found.trimming.holdout.comparison()
        add_advice(report, ordering_step(found.interleaving, found.explanations.route))

        def markable() -> Iterator[MarkableCall]:
            return markable_calls(window.select(timeline), rulebook)

        if to_check:
            # The log may have been made with this policy, and then tells the same by itself.
            report.notes = list(dict.fromkeys([*check_policy(to_check, markable()), *report.notes]))
        if write_policy is not None:
            from warmfront.audit.policy.writer import policy_for

            written = policy_for(markable, opened.bodies, rulebook)
            Path(write_policy).write_text(policy_text(written), encoding="utf-8")
            saving = written.expected.saving
            report.notes.insert(
                0, f"With a new process for every call, the policy saves {saving} (simulated)."
            )
        if on_call:
            for row in call_rows(found, rulebook):
                on_call(row)
    return report


def _replay(found: Survey, opened: Logs, rulebook: Rulebook, workers: Workers) -> None:
    # These load the engine and all its stages, which nothing else in an audit needs.
    from warmfront.audit.replay.bills import add_bills
    from warmfront.audit.trimming.findings import add_trimming

    add_bills(found, rulebook, workers)
    add_trimming(found.report, found.trimming, opened.transcript_requests, rulebook, found.explanations.route)


def _parts(
    opened: Logs, window: Window, rulebook: Rulebook, workers: Workers
) -> Sequence[Iterable[CallRecord]]:
    """The first pass over the calls must be made in this process, for the notes on what was left out."""
    timeline = opened.timeline()
    calls, path = window.select(timeline), str(opened.scratch / "parts")
    if is_worth_dividing(timeline, timeline.sizes):
        return divide(calls, timeline.sizes, rulebook, path, workers.remote)
    return [whole(calls, path, travels=True)] if workers.remote else [calls]
