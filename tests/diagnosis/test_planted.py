"""Each planted fault against its healthy twin."""

from typing import get_args

import pytest

from benchmarks.planted import PLANTS
from tests.diagnosis.support import CLOCK, SHUFFLED, bill, causes, diagnosed, planted
from warmfront.audit import audit
from warmfront.audit.report import Cause

# These need more than the requests and their counts, and have tests of their own.
FROM_CLUES = {
    "server-edited",
    "upstream-changed",
    "separate-processes",
    "resumed",
    "client-updated",
    "skill-loaded",
}


def test_every_cause_is_planted():
    assert {plant.cause for plant in PLANTS.values()} == set(get_args(Cause)) - FROM_CLUES


@pytest.mark.parametrize("name", PLANTS)
def test_the_fault_is_named_and_priced_and_its_twin_is_clean(name):
    faulty, twin = audit(planted(name)), diagnosed(planted(name, False))
    cause = PLANTS[name].cause
    assert causes(twin) == []
    assert causes(faulty) == [cause]
    finding = faulty.findings[0]
    assert finding.lost_usd == pytest.approx(faulty.input_usd - twin.input_usd, rel=0.1)
    assert finding.where
    assert finding.fix
    assert 0 < finding.requests <= faulty.requests
    assert finding.grade == {"unexplained": "unknown", "parallel-cold-start": "likely"}.get(
        cause, "confirmed"
    )
    if any(each.name == f"fix:{cause}" for each in faulty.bills):
        assert bill(faulty, f"fix:{cause}") == pytest.approx(twin.input_usd, rel=0.1)


@pytest.mark.parametrize(
    ("name", "where", "was", "now"),
    [
        (CLOCK, "system, line 1", "Current time: 2027-01-04 23:5", "Current time: 2027-01-04 23:5"),
        ("the date rolls over", "system, line ", "Monday, January 04", "Tuesday, January 05"),
        ("the user's name ahead of the instructions", "system, line 1", "talking to Amara", "talking to Bo"),
        ("stored history loses a newline", "(assistant)", ".\\n", "."),
        ("a tool description with run-time state", ", description", "Workers now idle", "Workers now idle"),
        ("schema keys in another order", ", input_schema.properties", '{"type"', '{"type"'),
        ("tools added in mid-session", "tools", "8 tools", "9 tools, with found_"),
        ("tool results pruned as they age", "messages[2] (user)", " ", "[cleared]"),
        ("the effort changes", "output_config.effort", '"low"', '"medium"'),
        ("the model changes", "model", "claude-sonnet-4-6", "claude-sonnet-4-5"),
    ],
)
def test_a_finding_shows_the_place_and_the_change(name, where, was, now):
    finding = diagnosed(planted(name)).findings[0]
    assert where in finding.where
    assert was in finding.was
    assert now in finding.now
    assert finding.was != finding.now


def test_strips_show_where_the_prefix_broke():
    report = diagnosed(planted(SHUFFLED))
    assert [strip.requests for strip in report.strips] == [10] * 6
    assert {step.cause for strip in report.strips for step in strip.steps[1:]} == {"tool-order"}
    assert sum(strip.lost_usd for strip in report.strips) == pytest.approx(report.lost_usd)
    assert sum(period.input_usd for period in report.periods) == pytest.approx(report.input_usd)


def test_exported_rows_add_up_to_the_report():
    rows = []
    report = audit(planted(CLOCK), replay=False, on_call=rows.append)
    assert len(rows) == report.requests
    assert sum(row.read for row in rows) == report.tokens.read
    assert sum(row.input_usd for row in rows) == pytest.approx(report.input_usd)
    assert sum(row.lost_usd for row in rows) == pytest.approx(report.lost_usd)
    assert {row.cause for row in rows} == {None, "timestamp"}
