"""The next step: it saves what it says, and its reader can take it."""

import random
from functools import cache

import pytest

import warmfront
from tests.diagnosis.support import CLOCK, NO_MARKERS, planted
from tests.reports.traffic import MARKER, START, agent_calls, manual
from warmfront.audit import audit
from warmfront.audit.reports.data import to_json
from warmfront.clients import Interceptor
from warmfront.testing import FakeProvider

MODEL = {"model": "claude-sonnet-5-5", "max_tokens": 50}


def clock_in_prompt(number):
    return {"system": f"It is 09:{number // 60:02}:{number % 60:02}.\n{manual('Support', 200)}"}


def steady(number):
    return {"system": manual("Support", 200)}


def marked_after_the_question(number):
    question = {"type": "text", "text": f"Ticket {number}\n{manual(f'Note {number}', 150)}"}
    return {
        **steady(number),
        "messages": [{"role": "user", "content": [{**question, "cache_control": MARKER}]}],
    }


@pytest.fixture
def logged(tmp_path):
    """Sends requests through `wrap`. Gives the audit of its log, and the provider's real input bill."""

    def logged(build, calls=60, pause=20, **options):
        provider, log = FakeProvider(now=START), tmp_path / f"{len(list(tmp_path.iterdir()))}.jsonl"
        interceptor = Interceptor(log=log, clock=provider.clock, warn=False, **options)
        with warmfront.wrap(provider.anthropic(), interceptor=interceptor) as client:
            for number in range(calls):
                question = {"messages": [{"role": "user", "content": f"Ticket {number}"}]}
                client.messages.create(**MODEL | question | build(number))
                provider.advance(pause)
        interceptor.close()
        return audit(log), provider.bill().input_usd

    return logged


def advice(report):
    steps = filter(None, [report.next_step, *report.other_steps])
    said = [f"{step.action} {step.how}" for step in steps]
    return " ".join(said + [f"{each.fix} {each.how} {each.switch}" for each in report.findings])


def test_the_step_saves_what_taking_it_really_saves(logged):
    report, before = logged(marked_after_the_question)
    assert report.next_step.how == "warmfront.wrap(client, override=True)"
    _, after = logged(marked_after_the_question, override=True)
    assert report.next_step.saved_usd == pytest.approx(before - after, rel=0.1)


def test_a_library_user_gets_an_argument_and_a_proxy_user_a_flag(logged):
    reports = [logged(clock_in_prompt, written_by=way)[0] for way in ("wrap", "proxy")]
    assert [report.next_step.bill for report in reports] == ["repair", "repair"]
    by_library, by_proxy = map(advice, reports)
    assert "repair=True" in by_library and "--repair" not in by_library
    assert "warmfront proxy --repair" in by_proxy and "wrap(" not in by_proxy


def test_what_wrote_the_log_is_not_advised(logged):
    report, _ = logged(marked_after_the_question, override=True)
    assert "override" not in advice(report) and "wrap(client)" not in advice(report)
    observed, _ = logged(steady, observe_only=True)
    assert observed.next_step.how == "warmfront.wrap(client)  # without observe_only=True"


def test_a_log_from_elsewhere_is_told_both_ways():
    step = audit(planted(NO_MARKERS)).next_step
    assert (step.bill, step.cause) == ("defaults", "unmarked")
    assert "warmfront.wrap(client)" in step.how and "warmfront proxy" in step.how


def test_the_sender_of_a_batch_gets_the_batch_command():
    requests = [{**MODEL, **steady(n), "messages": [{"role": "user", "content": f"{n}"}]} for n in range(20)]
    report = audit({"custom_id": f"r{n}", "params": request} for n, request in enumerate(requests))
    assert report.next_step.how.startswith("warmfront batch") and "wrap(" not in advice(report)


@pytest.mark.parametrize("seed", [1, 2])
def test_no_switch_is_advised_whose_replay_loses_money(logged, seed):
    chance = random.Random(seed)
    report, _ = logged(lambda _: {"system": manual(f"Topic {chance.randrange(30)}", 80)}, calls=200, pause=25)
    losing = {bill.name.replace("-", "_") for bill in report.bills if bill.saved_usd < 0}
    assert losing and report.findings
    assert not [name for name in losing if f"{name}=True" in advice(report)]


def test_a_switch_keeps_its_credit_for_a_fault_that_outlasts_a_resolved_one(logged):
    def build(number):
        tools = [{"name": name, "description": manual(name, 40), "input_schema": {}} for name in "abcdef"]
        if number < 45:
            random.Random(number).shuffle(tools)
        return clock_in_prompt(number) | {"tools": tools}

    report, _ = logged(build)
    found = {finding.cause: finding for finding in report.findings}
    assert (found["tool-order"].status, found["timestamp"].status) == ("resolved", "ongoing")
    assert report.next_step.bill == "repair"
    assert report.next_step.saved_usd == pytest.approx(found["timestamp"].lost_usd, rel=0.2)


def test_a_resolved_fault_is_not_the_next_step(logged):
    report, _ = logged(lambda number: (clock_in_prompt if number < 60 else steady)(number), calls=180)
    assert [(finding.cause, finding.status) for finding in report.findings] == [("timestamp", "resolved")]
    assert report.next_step is None and "repair" not in advice(report)


def test_without_a_replay_the_step_is_an_estimate():
    report = audit(planted(CLOCK), replay=False)
    step = report.next_step
    assert (step.cause, step.basis, step.saved_usd) == ("timestamp", "estimated", report.findings[0].lost_usd)


@cache
def claude_code(pause, hour):
    pauses = dict.fromkeys(range(5, 60, 5), pause)
    return audit(agent_calls("session", 60, size=60_000, pauses=pauses, hour=hour))


def test_a_claude_code_user_is_told_its_setting():
    report = claude_code(pause=1_200, hour=False)
    assert report.next_step.how == '"promptCacheTtl": "1h" in ~/.claude/settings.json'
    with_the_hour = claude_code(pause=1_200, hour=True)
    assert report.next_step.saved_usd == pytest.approx(report.input_usd - with_the_hour.input_usd, rel=0.02)
    assert "=True" not in advice(report) and "ping" not in advice(report)


def test_nobody_is_told_to_ask_for_the_hour_that_they_have():
    report = claude_code(pause=30_000, hour=True)
    assert "1h" not in advice(report) and "/compact" in advice(report)
    assert claude_code(pause=1_200, hour=True).next_step is None


def test_a_setting_that_was_changed_since_is_not_advised():
    before = agent_calls("old", 60, size=60_000, pauses=dict.fromkeys(range(5, 60, 5), 1_200))
    report = audit([*before, *agent_calls("new", 5, start=90_000, hour=True, route="another project")])
    assert "1h" not in advice(report)


def test_the_advice_on_expiry_follows_the_larger_part():
    pauses = {3: 420, **dict.fromkeys(range(10, 60, 10), 20_000)}
    (finding,) = audit(agent_calls("session", 60, size=60_000, pauses=pauses)).findings
    assert "of the loss came from pauses of over 1 h" in finding.summary
    assert finding.fix.startswith("Run /compact")


def test_the_step_is_in_the_json():
    assert '"next_step": {' in to_json(claude_code(pause=1_200, hour=False))
