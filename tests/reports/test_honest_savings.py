"""Advice claims only what its reader could still save, and nothing that would raise the bill."""

import pytest

from tests.diagnosis.support import wrapped_log
from tests.reports.test_trimming import in_terminal
from tests.reports.traffic import DAY, MARKER, START, URL, agent_calls, manual
from warmfront.audit import audit
from warmfront.audit.advising import add_advice
from warmfront.audit.report import SimulatedBill
from warmfront.audit.reports.html import to_html
from warmfront.audit.trimming.results import TrimmingDone
from warmfront.testing import FakeProvider

HOUR = 3_600
LONG_MARKER = {**MARKER, "ttl": "1h"}


def block(text, marker=None):
    return {"type": "text", "text": text, **({"cache_control": marker} if marker else {})}


def call(time, route="shop", marker=MARKER, clock=False, **fields):
    system = (
        f"It is {time // HOUR % 24:02}:{time // 60 % 60:02}:{time % 60:02} on day {time // DAY}.\n" * clock
    )
    request = {
        "model": "claude-sonnet-5-5",
        "max_tokens": 9,
        "system": [block(system + manual(route, 200), marker)],
    }
    request["messages"] = [{"role": "user", "content": f"Ticket {time}"}]
    return {"time": START + time, "url": URL, "route": route, "request": request | fields}


def answered(calls, gateway=None):
    """`gateway` is a marker that is added to the system prompt after the request has been logged."""
    provider, rows = FakeProvider(), []
    for row in sorted(calls, key=lambda row: row["time"]):
        sent = row["request"]
        if gateway:
            sent = sent | {"system": [block(sent["system"][0]["text"], gateway)]}
        rows.append(row | {"response": provider.send(URL, sent, now=row["time"])})
    return rows


def spent(rows):
    return audit(rows, replay=False).input_usd


def in_pairs(count):
    """Times of calls that come two at a time, a quarter of an hour apart."""
    return [900 * (number // 2) + 20 * (number % 2) for number in range(count)]


def found(report, cause):
    return next(finding for finding in report.findings if finding.cause == cause)


def test_what_a_gateway_saves_already_is_not_offered_again():
    report = audit(answered([call(20 * n, marker=None) for n in range(40)], gateway=MARKER))
    assert report.next_step is None
    assert "It counts what the real cache saves already." in in_terminal(report)


def test_behind_a_gateway_a_step_saves_what_is_left_to_save():
    calls = [call(time, marker=None) for time in in_pairs(60)]
    report = audit(answered(calls, gateway=MARKER))
    step = next(step for step in [report.next_step, *report.other_steps] if step.bill == "lifetime:1h")
    assert step.saved_usd == pytest.approx(report.input_usd - spent(answered(calls, LONG_MARKER)), rel=0.1)
    assert "what the real cache saves already" in step.scope


def test_a_gateway_gets_no_credit_after_a_resolved_fault_either():
    report = audit(answered([call(20 * n, marker=None, clock=n < 40) for n in range(120)], gateway=MARKER))
    assert found(report, "timestamp").status == "resolved"
    assert not [step for step in [report.next_step, *report.other_steps] if step and step.bill]


def test_a_write_from_before_the_log_is_not_saved():
    warm = answered([call(20 * n, marker=LONG_MARKER) for n in range(6)])[1:]
    report = audit(warm)
    assert report.next_step is None
    assert report.bills[1].input_usd == pytest.approx(report.input_usd, rel=0.02)


def test_after_a_fix_the_share_and_the_rate_are_those_of_the_calls_since():
    rows = answered([call(time, clock=time < DAY) for time in in_pairs(820)])
    whole, since = audit(rows), audit(rows, since=START + DAY)
    assert whole.next_step.since_resolved == ["shop"]
    assert whole.next_step.share == pytest.approx(since.next_step.share, rel=0.03)
    assert whole.next_step.monthly_usd == pytest.approx(since.next_step.monthly_usd, rel=0.03)
    shown = in_terminal(whole)
    assert "Lower only on" not in shown and "It counts calls from before a fault was resolved." in shown


def faulty_run(start, route="job"):
    return [call(start + 60 * n, route, clock=True) for n in range(12)]


def steady(start, days, route="chat", clock=False):
    return [call(start + 6 * HOUR * n, route, None, clock) for n in range(round(4 * days) + 1)]


@pytest.mark.parametrize(
    ("calls", "status"),
    [
        pytest.param(faulty_run(0) + steady(900, 2), "resolved", id="replaced"),
        pytest.param(faulty_run(HOUR) + steady(0, 10), "resolved", id="silent for over a week"),
        pytest.param(faulty_run(0) + steady(900, 0.75), "ongoing", id="nightly"),
        pytest.param(faulty_run(HOUR) + steady(0, 6.75), "ongoing", id="weekly, seen once"),
        pytest.param(faulty_run(0) + steady(30, 6.75), "ongoing", id="weekly, and first in the log"),
        pytest.param(faulty_run(0) + faulty_run(14 * DAY) + steady(0, 27), "ongoing", id="fortnightly"),
        pytest.param(faulty_run(0) + faulty_run(3 * DAY // 2) + steady(0, 5), "ongoing", id="a long weekend"),
        pytest.param(faulty_run(0) + steady(900, 2) + faulty_run(2 * DAY, "new"), "ongoing", id="inherited"),
    ],
)
def test_a_fault_ends_with_its_route_but_not_between_runs(calls, status):
    report = audit(answered(calls))
    (finding,) = [each for each in report.findings if each.route == "job"]
    assert (finding.cause, finding.status) == ("timestamp", status)
    assert (report.next_step is None) == (status == "resolved")
    assert ("its route is no longer called" in to_html(report)) == (status == "resolved")


def test_no_lifetime_is_advised_for_a_route_that_has_stopped():
    old = [call(20 * n, "old", LONG_MARKER) for n in range(5)]
    assert audit(answered(old)).next_step.bill == "lifetime:5m"
    assert audit(answered([*old, call(10 * DAY, "new", None)])).next_step is None


def test_a_coding_agents_habit_outlasts_a_project():
    old = agent_calls("old", 60, size=60_000, pauses=dict.fromkeys(range(5, 60, 5), 1_200))
    report = audit([*old, *agent_calls("new", 5, start=20 * DAY, route="another project")])
    assert (found(report, "expired").status, report.next_step.bill) == ("ongoing", "lifetime:1h")


@pytest.mark.parametrize(
    ("pause", "words", "remedy"),
    [
        (20, "Put a cache marker", "switch"),
        (1_200, "the 1h lifetime", "switch"),
        (5_400, "None pays", "none"),
    ],
)
def test_markers_are_advised_only_as_they_would_pay(pause, words, remedy):
    finding = found(audit(answered([call(pause * n, marker=None) for n in range(40)])), "unmarked")
    assert words in finding.fix and finding.remedy == remedy


@pytest.mark.parametrize("clock", [False, True])
def test_unmarked_calls_that_no_cache_could_link_have_lost_nothing(tmp_path, clock):
    calls = [call(2 * HOUR * n, marker=None, clock=clock) for n in range(40)]
    for report in audit(answered(calls)), audit(wrapped_log(tmp_path / "log", calls)[0]):
        assert (report.lost_usd, report.findings, report.next_step) == (0, [], None)
        assert all("too far apart" in route.verdict for route in report.routes)


def test_a_pause_that_pings_would_bridge_is_still_a_loss():
    report = audit(answered([call(5_400 * n, marker=None) for n in range(100)]))
    assert report.next_step.bill == "keep-alive" and report.lost_usd > report.next_step.saved_usd


def test_no_lifetime_is_promised_for_pauses_that_none_outlasts():
    times = [6 * HOUR * (n // 3) + 20 * (n % 3) for n in range(30)]
    finding = found(audit(answered([call(time, clock=True) for time in times])), "expired")
    assert finding.remedy == "none" and "1h" not in finding.fix


def test_a_route_is_advised_only_its_best_lifetime():
    report = audit(answered([call(20 * n, marker=None) for n in range(40)]))
    bills = [step.bill for step in (report.next_step, *report.other_steps)]
    assert [bill for bill in bills if bill.startswith("lifetime:")] == ["lifetime:5m"]


@pytest.mark.parametrize("override", [False, True])
def test_no_lifetime_is_advised_that_warmfront_would_override(tmp_path, override):
    calls = [call(900 * n, marker=None) for n in range(20)]
    report = audit(wrapped_log(tmp_path / "log", calls, override=override)[0])
    if override:
        assert report.next_step is None
    else:
        assert report.next_step.bill == "lifetime:1h" and "warmfront keeps yours" in report.next_step.how


def test_the_end_of_a_fault_on_several_routes_names_the_one_that_it_is_about():
    calls = [call(20 * n, route, clock=n < 20) for route in ("shop", "desk") for n in range(60)]
    report = audit(answered(calls))
    assert f"on {report.findings[0].route}, $" in in_terminal(report, everything=False)


def test_a_bill_that_cannot_choose_its_own_trims_says_so(tmp_path):
    calls = [call(20 * n, clock=True) for n in range(30)]
    notes = {bill.name: bill.note for bill in audit(wrapped_log(tmp_path / "log", calls, trim=True)[0]).bills}
    assert "only the log's trims" in notes["repair"] and not notes["off:trim"]


def test_a_stale_policy_is_reported_once(tmp_path):
    policy = tmp_path / "warmfront.toml"
    audit(answered(shared_start(40)), write_policy=policy)
    log, _ = wrapped_log(tmp_path / "log", [call(20 * n) for n in range(10)], policy=policy)
    assert sum("policy is stale" in note for note in audit(log, policy=policy).notes) == 1


def shared_start(count):
    rows = [call(20 * n) for n in range(count)]
    for number, row in enumerate(rows):
        del row["request"]["system"]
        row["request"]["messages"][0]["content"] = manual("Shop", 200) + manual(f"Ticket {number}", 15)
    return rows


def test_a_shared_start_inside_a_message_gets_no_marker_on_a_system_prompt(tmp_path):
    for report in (
        audit(answered(shared_start(40))),
        audit(wrapped_log(tmp_path / "log", shared_start(60))[0]),
    ):
        finding = found(report, "unmarked")
        assert "where the shared text ends" in finding.fix and finding.switch == "stable=[...]"
        assert "system prompt" not in in_terminal(report)
        assert [step.switch for step in report.other_steps].count(finding.switch) == 0


def test_a_fix_whose_replay_costs_more_is_not_advised():
    report = audit(answered([call(20 * n, clock=True) for n in range(20)]))
    (route,), (finding,) = report.routes, report.findings
    report.bills, report.next_step, finding.switch = report.bills[:2], None, ""
    report.bills.append(another_bill("fix:timestamp", route, 1.5))
    add_advice(report)
    assert (finding.remedy, report.next_step) == ("none", None) and finding.fix.startswith("None pays")


def another_bill(name, route, factor):
    cost = route.input_usd * factor
    amounts = {"input_usd": cost, "saved_usd": route.input_usd - cost, "routes": {route.route: cost}}
    return SimulatedBill(name=name, label=name, remedy="switch", hit_rate=0.9, **amounts)


@pytest.mark.parametrize(("writer", "how"), [("wrap", "remove override="), ("proxy", "remove --override")])
def test_a_switch_that_loses_money_is_turned_off(tmp_path, writer, how):
    """The caller knows that the hour pays. warmfront has to learn it."""
    calls = [call(1_200 * n, marker=LONG_MARKER) for n in range(6)]
    log, on = wrapped_log(tmp_path / "on", calls, override=True, written_by=writer)
    step = audit(log).next_step
    assert (step.bill, step.switch_off, step.switch) == ("off:override", "override", "") and how in step.how
    assert step.saved_usd == pytest.approx(on - wrapped_log(tmp_path / "off", calls)[1], rel=0.1)


def test_a_switch_that_pays_stays_on(tmp_path):
    report = audit(
        wrapped_log(tmp_path / "log", [call(20 * n, clock=True) for n in range(30)], repair=True)[0]
    )
    assert next(bill for bill in report.bills if bill.name == "off:repair").saved_usd < 0
    assert report.next_step is None


@pytest.mark.parametrize("show", [in_terminal, to_html])
def test_trimming_is_not_said_to_save_where_the_replay_without_it_is_cheaper(tmp_path, show):
    report = audit(wrapped_log(tmp_path / "log", [call(20 * n) for n in range(30)], trim=True)[0])
    report.trimming = TrimmingDone(trims=3, trimmed_tokens=90_000, saved_usd=0.25)
    report.bills = [*report.bills[:2], another_bill("off:trim", report.routes[0], 0.5)]
    add_advice(report)
    shown = show(report)
    assert "Turn trim off." in shown and "it lost about" in shown and "it saved" not in shown


@pytest.mark.parametrize("writer", ["pi", "cline"])
def test_an_agent_that_run_cannot_start_is_sent_to_the_proxy(writer):
    report = audit(agent_calls("session", 60, size=60_000))
    report.routes[0].written_by = writer
    report.bills.append(another_bill("trim", report.routes[0], 0.6))
    add_advice(report)
    assert report.next_step.how.startswith("warmfront proxy --trim  # and give its address as")


def test_real_transcripts_get_a_step_that_their_reader_can_take(shared):
    pi = audit(shared / "formats/pi/session-excerpt.jsonl")
    assert pi.next_step.bill == "trim" and "warmfront run" not in in_terminal(pi)
    assert "its parent's file" in audit(shared / "formats/codex/rollout-fork-v0.118.jsonl").next_step.action
