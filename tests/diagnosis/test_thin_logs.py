"""Logs that lack the usage, the times, the text or the whole prompt."""

from functools import partial
from random import Random

import pytest
from msgspec.structs import replace

from benchmarks.planted import PLANTS, exchanges
from benchmarks.planted.traffic import usual
from tests.diagnosis.support import (
    CLOCK,
    NO_MARKERS,
    PAUSES,
    SHUFFLED,
    bill,
    calls,
    causes,
    counters,
    diagnosed,
    log_of,
    planted,
    report_of,
    without,
)
from warmfront import Rulebook
from warmfront.accounts.record import CallRecord, Source
from warmfront.audit import audit
from warmfront.audit.diagnosis import examiner
from warmfront.audit.findings import diagnose
from warmfront.wire import Usage


@pytest.mark.parametrize("name", [CLOCK, PAUSES, NO_MARKERS])
def test_without_usage_it_is_predicted(name):
    records = exchanges(PLANTS[name]._replace(latency=0.5))  # as the prediction assumes
    reported, predicted = diagnosed(records), diagnosed(without(records, "response"))
    assert (predicted.basis, predicted.predicted, predicted.tokens.total) == ("predicted", 60, 0)
    assert predicted.prediction.compared == 0
    assert causes(predicted) == causes(reported)
    assert predicted.findings[0].grade == "likely"
    assert predicted.lost_usd == pytest.approx(reported.lost_usd + reported.minor_usd, rel=0.02)


def test_bare_bodies_are_enough():
    assert causes(diagnosed([record["request"] for record in planted(SHUFFLED)])) == ["tool-order"]


def test_without_times_expiry_is_not_claimed():
    (finding,) = diagnosed(without(planted(PAUSES), "time")).findings
    assert (finding.cause, finding.grade) == ("unexplained", "unknown")
    assert "no times" in finding.summary
    assert causes(diagnosed(without(planted(CLOCK), "time"))) == ["timestamp"]


def test_rows_out_of_order_give_the_same_findings():
    shuffled = Random(1).sample(planted(CLOCK), 60)
    assert diagnosed(shuffled).lost_usd == pytest.approx(diagnosed(planted(CLOCK)).lost_usd)


def test_a_failed_call_writes_nothing_and_costs_nothing():
    records = planted(CLOCK, False)
    failures = [
        {**record, "time": record["time"] - 1, "status": 529, "response": {}} for record in records[::5]
    ]
    report, clean = diagnosed(records + failures), diagnosed(records)
    assert (report.requests, report.failed) == (72, 12)
    assert (report.input_usd, report.prediction, report.findings) == (clean.input_usd, clean.prediction, [])


@pytest.mark.parametrize(
    ("name", "cause", "grade"),
    [
        (CLOCK, "timestamp", "likely"),
        (SHUFFLED, "tool-order", "confirmed"),
        ("a sliding window", "sliding-window", "confirmed"),
        ("the user's name ahead of the instructions", "personalization", "likely"),
        ("passages in the system prompt", "documents-in-system", "likely"),
        ("the same passages in another order", "serialization", "confirmed"),
        ("a Korean clock in a one-line prompt", "system-changed", "likely"),
        ("a tenant's text joined to shared text", "misplaced-marker", "likely"),
    ],
)
def test_fingerprints_show_the_place_and_the_price(name, cause, grade):
    finding, with_text = diagnose(calls(planted(name)), Rulebook())[0], diagnosed(planted(name)).findings[0]
    assert (finding.cause, finding.grade, finding.was) == (cause, grade, "")
    assert finding.lost_usd == pytest.approx(with_text.lost_usd, rel=0.1)


def test_fingerprints_tell_a_clock_from_a_customer_number():
    def clock(turn, broken):
        return usual(turn, system=f"Time: {turn.clock:%H:%M}\n{turn.system}")

    def number(turn, broken):
        return usual(turn, system=f"Customer: {4000 + turn.person % 12}\n{turn.system}")

    for build, cause in ((clock, "timestamp"), (number, "personalization")):
        assert diagnose(calls(log_of(build, people=40, steps=1)), Rulebook())[0].cause == cause


def test_counters_show_expiry_and_the_better_lifetime():
    report, full = report_of(counters(PAUSES)), audit(planted(PAUSES))
    (finding,) = report.findings
    assert (finding.cause, finding.grade) == ("expired", "likely")
    assert finding.lost_usd == pytest.approx(full.lost_usd, rel=0.05)
    assert "1h" in finding.fix
    assert bill(report, "lifetime:1h") == pytest.approx(bill(full, "lifetime:1h"), rel=0.1)


@pytest.mark.parametrize(
    ("name", "expected"),
    [(CLOCK, "unexplained"), (NO_MARKERS, "unmarked"), ("the model changes", "model-changed")],
)
def test_counters_claim_no_more_than_they_show(name, expected):
    found = [replace(call, route="agent") for call in counters(name)]
    assert causes(report_of(found)) == [expected]
    assert causes(report_of(counters(name, False))) == []


def session_without_writes(reads):
    """Each call adds 2,000 tokens. `reads` says which of them read all that the one before had sent."""
    return [
        CallRecord(
            source=Source("log", turn + 1),
            kind="exchange",
            format="anthropic",
            model="claude-sonnet-4-6",
            time=1.8e9 + 10 * turn,
            conversation="session",
            usage=Usage(read=(read := hit * (8_000 + 2_000 * turn)), fresh=10_000 + 2_000 * turn - read),
        )
        for turn, hit in enumerate([0, *reads])
    ]


@pytest.mark.parametrize(
    ("reads", "expected"),
    [
        ([0, 1, 1, 1, 1, 1], ["unexplained"]),
        ([0, 0, 1, 1, 1, 1], ["unexplained"]),
        ([1, 1, 0, 0, 0, 0], ["unexplained"]),
        ([1, 1, 1, 1, 1, 1], []),
        ([0, 0, 0, 0, 0, 0], ["unmarked"]),
        ([0], ["unmarked"]),
    ],
)
def test_a_host_that_reports_no_writes_is_not_said_to_lack_markers(reads, expected):
    assert causes(report_of(session_without_writes(reads))) == expected


def test_the_report_says_when_conversations_did_not_fit_in_memory(monkeypatch):
    monkeypatch.setattr(examiner, "ConversationIndex", partial(examiner.ConversationIndex, memory=30_000))
    report = diagnosed(planted(CLOCK, False))
    assert causes(report) == []
    assert any("forgotten early" in note for note in report.notes)


def test_unknown_counts_and_prices_are_not_zero():
    usage = Usage(fresh=5_000, cache_reported=False)
    found = [
        CallRecord(
            source=Source("log", line), kind="exchange", format="chat", model="house-model", usage=usage
        )
        for line in (1, 2)
    ]
    report = report_of(found)
    assert (report.hit_rate, report.input_usd, report.lost_usd) == (None, None, None)
    assert (report.no_cache_counts, report.unpriced, report.tokens.fresh) == (2, 2, 10_000)
    assert report.routes[0].status == "unknown"


def test_a_model_of_unknown_price_is_diagnosed_in_tokens():
    records = without(planted(CLOCK), "response")
    (finding,) = audit(records, model="claude-unheard-of-9").findings
    assert (finding.cause, finding.lost_usd) == ("timestamp", None)
    assert finding.lost_tokens > 100_000


@pytest.mark.parametrize("place", [0, 40])
@pytest.mark.parametrize("line_end", ["\n", " "])
def test_fingerprints_show_a_clock_anywhere_in_a_system_prompt(place, line_end):
    def build(turn, broken):
        lines = turn.system.splitlines()
        lines.insert(place, f"It is {turn.clock:%H:%M:%S} now.")
        return usual(turn, system=line_end.join(lines))

    assert diagnose(calls(log_of(build, people=2)), Rulebook())[0].cause == "timestamp"
