"""When a fault was seen, whether it has ended, and how far the cache model can be trusted."""

import json

import pytest

from benchmarks.planted import PLANTS
from benchmarks.planted.traffic import MIDNIGHT, plain, usual
from benchmarks.prose import user
from tests.diagnosis.support import (
    CLOCK,
    PAUSES,
    bill,
    diagnosed,
    healthy,
    log_of,
    planted,
    without,
    wrapped_log,
)
from warmfront.audit import audit
from warmfront.audit.reports.data import to_json
from warmfront.audit.reports.gates import read_baseline, worse

PEOPLE = {"people": 12, "steps": 5, "schedule": lambda turn, broken: turn.time + 200 * turn.person}


def fixed_after(people):
    return lambda turn, broken: PLANTS[CLOCK].build(turn, turn.person < people)


def test_a_fault_that_was_fixed_is_resolved_and_shows_its_saving():
    records = log_of(fixed_after(5), **PEOPLE)
    report, unfixed = audit(records), diagnosed(log_of(fixed_after(12), **PEOPLE))
    (finding,) = report.findings
    assert (finding.status, finding.first_seen) == ("resolved", records[1]["time"])
    assert records[24]["time"] <= finding.last_seen <= records[25]["time"]
    assert finding.saved_usd == pytest.approx(unfixed.input_usd - report.input_usd, rel=0.1)
    since = {each.name: each.since_resolved.get(finding.route) for each in report.bills}
    assert 0 < since["as-logged"] == pytest.approx(since["fix:timestamp"], rel=0.05)
    assert since["as-logged"] < bill(report, "as-logged") / 2


@pytest.mark.parametrize("name", PLANTS)
def test_a_fault_that_nobody_fixed_is_ongoing(name):
    (finding,) = diagnosed(planted(name)).findings
    assert finding.first_seen <= finding.last_seen
    assert (finding.status, finding.saved_usd) == ("ongoing", None)


def test_a_date_that_has_rolled_over_will_do_so_again():
    records = log_of(PLANTS["the date rolls over"].build, steps=30, tools=False)
    assert diagnosed(records).findings[0].status == "ongoing"


def test_a_log_without_times_gives_none():
    (finding,) = diagnosed(without(planted(CLOCK), "time")).findings
    assert (finding.first_seen, finding.last_seen, finding.status) == (None, None, "ongoing")


def test_expiry_is_spread_over_the_lengths_of_the_pauses():
    def pauses(turn, broken):
        return turn.time + 400 * (turn.step > 2) + 8_000 * (turn.step > 7)

    (finding,) = diagnosed(log_of(healthy, schedule=pauses, people=1)).findings
    assert [(band.shortest, band.longest, band.requests) for band in finding.pauses] == [
        (0, 900, 1),
        (3_600, 14_400, 1),
    ]
    assert sum(band.lost_usd for band in finding.pauses) == pytest.approx(finding.lost_usd)
    assert finding.example.endswith(":9")


def test_the_prediction_accounts_for_every_call():
    records = planted(PAUSES)
    warm_start = [*records[10:40], *without(records[40:], "response")]
    found = diagnosed(warm_start).prediction
    assert found.unexpected > 0
    assert found.left_out["no cache counts"] == 20
    assert found.compared + found.unexpected + sum(found.left_out.values()) == 50
    assert (list(found.providers), found.providers["anthropic"].exact) == (["anthropic"], found.exact)


def test_a_route_is_named_after_its_prompt_and_a_baseline_still_knows_it(tmp_path):
    def build(turn, broken):
        clock = f"Time: {turn.clock:%H:%M:%S}\n" * broken
        return usual(turn, system=f"{clock}You are the refunds desk of a shop. Be brief.\n{turn.system}")

    report = diagnosed(log_of(build))
    (route,) = report.routes
    assert route.route == report.findings[0].route == f"the refunds desk of a shop ({route.id[-6:]})"
    earlier = {"hit_rate": None, "routes": [{"route": route.id, "hit_rate": 0.9}]}
    earlier["findings"] = [{"cause": "timestamp", "route": "another"}]
    (tmp_path / "earlier.json").write_text(json.dumps(earlier))
    assert "new cause: timestamp" in worse(report, read_baseline(tmp_path / "earlier.json"))[0]
    (tmp_path / "same.json").write_text(to_json(report))
    assert worse(report, read_baseline(tmp_path / "same.json")) == []


def test_repeats_of_faulty_prompts_do_not_resolve_a_fault():
    def build(turn, broken):
        system = f"It is 10:{turn.person % 6:02}.\n{turn.system}"
        return usual(turn, system=system, messages=[user("Where is my order?")])

    options = {"people": 40, "steps": 1, "schedule": lambda turn, _: MIDNIGHT + turn.person}
    assert [(each.cause, each.status) for each in diagnosed(log_of(build, **options)).findings] == [
        ("timestamp", "ongoing")
    ]


def test_warmfronts_own_learning_is_no_finding(tmp_path):
    def build(turn, broken):
        return plain(turn, system="Route it.", messages=[user(f"{turn.system}\nTicket {turn.person}")])

    log, _ = wrapped_log(tmp_path / "log", log_of(build, people=20, steps=1, tools=False))
    report = diagnosed(log)
    assert (report.findings, report.minor_usd > 0) == ([], True)


def test_prompts_under_the_minimum_are_said_to_be():
    report = diagnosed(
        log_of(lambda turn, _: plain(turn, system="Be brief."), people=5, steps=1, tools=False)
    )
    assert "1,024 tokens" in report.routes[0].verdict
