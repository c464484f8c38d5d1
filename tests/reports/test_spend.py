"""The whole spend: output, groups, a stretch of time, and what the charts keep."""

import json
import pickle
import random
import time
from datetime import UTC, date, datetime

import pytest

from tests.reports.traffic import DAY, START, agent_calls, week
from warmfront.audit import UnreadableLog, audit
from warmfront.audit.meter import Timings
from warmfront.audit.series import strips
from warmfront.audit.window import read_time


@pytest.fixture(scope="module")
def days():
    return list(week(conversations=14))


def epoch(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def test_the_total_includes_the_output(run, days):
    price = 10 / 1e6  # the list price of a token of output
    output = price * sum(row["response"]["usage"]["output_tokens"] for row in days)
    report = json.loads(run("day.jsonl", "--json", "--no-replay", log=days).stdout)
    assert report["output_usd"] == pytest.approx(output)
    assert report["total_usd"] == pytest.approx(report["input_usd"] + output)
    assert f"${report['total_usd']:.2f}" in run("day.jsonl", "--no-replay").stdout


def test_an_unknown_output_is_not_counted_as_none(rows):
    report = audit([row["request"] for row in rows], replay=False)
    assert report.input_usd and (report.output_usd, report.total_usd) == (None, None)


def test_only_a_long_log_has_a_monthly_rate(days, rows):
    report = audit(days, replay=False)
    assert report.monthly_usd == pytest.approx(report.total_usd * 30 * DAY / (report.end - report.start))
    assert audit(rows, replay=False).monthly_usd is None


@pytest.mark.parametrize(
    ("by", "count"), [("route", 3), ("model", 1), ("day", 7), ("conversation", 14), ("tenant", 4)]
)
def test_groups_add_up_to_the_whole(days, by, count):
    report = audit([{**days[0], "tags": {}}, *days[1:]], by=by, replay=False)
    assert len(report.groups) == count
    assert sum(group.total_usd for group in report.groups) == pytest.approx(report.total_usd)
    assert sum(group.requests for group in report.groups) == len(days)


def test_a_group_costs_what_its_calls_cost_alone(days):
    groups = {group.name: group for group in audit(days, by="tenant", replay=False).groups}
    alone = audit([row for row in days if row["tags"]["tenant"] == "harbour"], replay=False)
    assert groups["harbour"].total_usd == pytest.approx(alone.total_usd)


def test_a_tag_that_no_call_has_is_refused_with_those_that_exist(run, days):
    result = run("day.jsonl", "--by", "tennant", "--no-replay", log=days)
    assert result.exit_code == 1 and "the tags tenant" in result.stderr


def test_a_window_is_the_audit_of_its_calls(days):
    inside = [row for row in days if epoch("2027-01-02") <= row["time"] < epoch("2027-01-04")]
    report, alone = audit(days, since="2027-01-02", until=date(2027, 1, 3)), audit(inside)
    assert (report.requests, report.total_usd, report.bills) == (len(inside), alone.total_usd, alone.bills)
    assert f"{len(days) - len(inside)} calls left out" in " ".join(report.notes)


def test_windows_that_meet_share_no_call(days):
    edge = days[40]["time"]
    assert [audit(days, replay=False, **{end: edge}).requests for end in ("until", "since")] == [
        40,
        len(days) - 40,
    ]


def test_an_empty_window_says_what_the_log_covers(days, run):
    with pytest.raises(UnreadableLog, match="the log runs from 2027-01-01 08:00"):
        audit(days, since="2030-01-01")
    assert run("day.jsonl", "--since", "2027-02-01", "--until", "2027-01-01").exit_code == 1
    assert run("day.jsonl", "--since", "soon").exit_code == 2


@pytest.mark.parametrize(
    ("text", "start", "end"),
    [
        *[
            (spelling, "2024-03-14", "2024-03-15")
            for spelling in (
                "2024-03-14",
                "2024/3/14",
                "20240314",
                "14 March 2024",
                "Mar 14, 2024",
                "14.03.2024",
            )
        ],
        (" 3/14/2024 ", "2024-03-14", "2024-03-15"),
        ("2024-02", "2024-02-01", "2024-03-01"),
        ("2024", "2024-01-01", "2025-01-01"),
        ("2024-03-14 14:30", "2024-03-14 14:30", "2024-03-14 14:30"),
        ("2024-03-14T14:30:00+02:00", "2024-03-14 12:30", "2024-03-14 12:30"),
        ("1710374400", "2024-03-14", "2024-03-14"),
    ],
)
def test_dates_as_people_type_them(text, start, end):
    assert (read_time(text), read_time(text, at_end=True)) == (epoch(start), epoch(end))


def test_times_before_now(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: epoch("2024-03-14 09:00"))
    assert read_time("7d") == read_time("1 week ago") == epoch("2024-03-07 09:00")
    assert (read_time("Yesterday"), read_time("yesterday", True)) == (
        epoch("2024-03-13"),
        epoch("2024-03-14"),
    )
    assert (read_time("Mar 2"), read_time("Dec 20")) == (epoch("2024-03-02"), epoch("2023-12-20"))


@pytest.mark.parametrize("text", ["01/02/2024", "", "7", "14:30", "monday", "2024-13-01", "nan", "9" * 40])
def test_a_time_that_is_unclear_is_not_guessed(text):
    with pytest.raises(ValueError, match="Write it like"):
        read_time(text)


def test_the_dearest_conversation_is_listed_whole_among_many_that_lost_more(monkeypatch):
    monkeypatch.setattr(strips, "_CALLS_KEPT", 900)
    monkeypatch.setattr(strips, "_CONVERSATIONS_KEPT", 100)
    small = [row for n in range(300) for row in agent_calls(f"s{n}", 3, start=n * 60, pauses={2: 900})]
    report = audit([*agent_calls("long", 400), *small], replay=False)
    long = report.strips[0]
    assert (long.conversation, long.lost_usd, len(long.steps), len(report.strips)) == ("long", 0, 400, 40)


def test_a_very_long_conversation_keeps_its_peak_and_its_late_misses():
    missed = {1_203: 900, 1_999: 5_000}
    (strip,) = audit(agent_calls("long", 2_100, growth=50, pauses=missed), replay=False).strips
    assert len(strip.steps) <= 500 and strip.steps[-1].number == 2_100
    assert (strip.peak_tokens, strip.misses) == (5_000 + 50 * 2_099 + 3, 2)
    found = {step.source: step.pause for step in strip.steps if step.cause}
    assert found == {f"<rows>:{number + 1}": pytest.approx(pause) for number, pause in missed.items()}


def test_periods_add_up_to_the_whole(days):
    report = audit(days, replay=False)
    for name in ("requests", "input_usd", "output_usd"):
        assert sum(getattr(period, name) for period in report.periods) == pytest.approx(getattr(report, name))
    assert sum(period.lost_usd for period in report.periods) == pytest.approx(report.lost_usd, rel=0.02)
    assert report.periods[0].start == START


def test_merged_timings_weigh_each_part_by_its_calls():
    chance, fast, slow = random.Random(1), Timings(), Timings()
    for timings, count, seconds in ((fast, 30_000, 1), (slow, 4_000, 9)):
        for _ in range(count):
            timings.add(seconds + chance.random())
    slow.merge(pickle.loads(pickle.dumps(fast)))
    latency = slow.latency()
    assert (latency.requests, int(latency.median), int(latency.p90)) == (34_000, 1, 9)
