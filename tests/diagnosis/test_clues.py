"""Misses that the prompts do not explain, and the rest of the log does."""

import pytest
from msgspec.structs import replace

from benchmarks.planted.traffic import CHAT, usual
from benchmarks.prose import prose, user
from tests.diagnosis.support import (
    CLOCK,
    bill,
    calls,
    causes,
    counters,
    diagnosed,
    healthy,
    log_of,
    planted,
    report_of,
    wrapped_log,
)
from warmfront.audit import audit, compare
from warmfront.wire import Usage

SIXTH_TURN = 5


def one_miss(earlier_clues, clues, read=0):
    """A transcript of one conversation, whose sixth call reads too little."""
    found = counters(CLOCK, False)
    found = [
        replace(call, clues=earlier_clues) for call in found if call.conversation == found[0].conversation
    ]
    usage = Usage(read=read, write=found[SIXTH_TURN].usage.input - read)
    found[SIXTH_TURN:] = [replace(found[SIXTH_TURN], usage=usage, clues=clues)]
    return found


@pytest.mark.parametrize(
    ("earlier", "clues", "cause"),
    [
        ({}, {"miss_reason": "system_changed", "event": "resume"}, "system-changed"),
        ({}, {"miss_reason": "reasoning_effort_changed"}, "settings-changed"),
        ({}, {"event": "prompt,resume"}, "resumed"),
        ({}, {"event": "skill"}, "skill-loaded"),
        ({}, {"event": "tool-search"}, "tools-changed"),
        ({"client_version": "2.1.7"}, {"client_version": "2.1.9"}, "client-updated"),
        ({"upstream": "North"}, {"upstream": "South"}, "upstream-changed"),
        ({}, {"blocks": "34"}, "lookback"),
    ],
)
def test_what_came_just_before_is_a_likely_cause(earlier, clues, cause):
    (finding,) = report_of(one_miss(earlier, clues)).findings
    assert (finding.cause, finding.grade) == (cause, "likely")


@pytest.mark.parametrize(
    "clues",
    [
        {"miss_reason": "previous_message_not_found"},
        {"blocks": "3"},
        {"event": "prompt"},
        {"upstream": "North"},
    ],
)
def test_what_says_nothing_leaves_a_miss_unexplained(clues):
    assert causes(report_of(one_miss({}, clues))) == ["unexplained"]


def test_a_miss_within_the_history_after_the_user_spoke():
    second_prompt = one_miss({}, {})[1].usage.input
    assert causes(report_of(one_miss({}, {"event": "prompt"}, second_prompt))) == ["history-edited"]


def test_an_event_with_no_miss_is_no_finding():
    assert (
        causes(report_of([replace(call, clues={"event": "resume"}) for call in counters(CLOCK, False)])) == []
    )


def test_a_change_in_the_prompt_keeps_its_cause_and_names_the_event():
    (finding,) = report_of(
        [replace(call, clues={"event": "skill"}) for call in calls(planted(CLOCK))]
    ).findings
    assert (finding.cause, finding.suspects) == ("timestamp", ["A skill had just been loaded."])


def test_another_upstream_host_is_named_and_its_fix_is_priced():
    def host(turn, broken):
        return f"host {turn.step // 3 * broken}"

    records = log_of(healthy, people=1, account=host)
    for step, record in enumerate(records):
        record["response"]["provider"] = f"host {step // 3}"
    report, pinned = audit(records), diagnosed(log_of(healthy, people=1))
    (finding,) = report.findings
    assert (finding.cause, finding.was, finding.now) == ("upstream-changed", "host 0", "host 1")
    assert bill(report, "fix:upstream-changed") == pytest.approx(pinned.input_usd, rel=0.03)


def with_fields(turn, broken):
    return usual(turn, persona={"tone": turn.step // 4 * broken}, trace=f"{turn.person}-{turn.step}")


def test_a_field_that_changes_exactly_at_the_misses_is_the_suspect():
    options = {"people": 1, "steps": 14, "account": lambda turn, broken: str(turn.step // 4 * broken)}
    report, twin = audit(log_of(with_fields, **options)), diagnosed(log_of(with_fields, False, **options))
    (finding,) = report.findings
    assert (finding.cause, finding.where, finding.grade) == ("settings-changed", "persona", "likely")
    assert (finding.was, finding.now) == ('{"tone": 0}', '{"tone": 1}')
    assert bill(report, "fix:settings-changed") == pytest.approx(twin.input_usd, rel=0.03)


def test_a_field_that_also_changes_at_the_hits_is_no_suspect():
    options = {"people": 1, "steps": 14, "account": lambda turn, _: str(turn.step // 4)}
    assert causes(diagnosed(log_of(with_fields, False, **options))) == ["unexplained"]


def test_diff_suspects_an_unknown_field_and_no_documented_one():
    body = {"model": "house-model", "messages": [user("Hello. " * 200)]}
    found = compare({**body, "template": {"mode": "a"}}, {**body, "template": {"mode": "b"}}, CHAT)
    assert [(each.cause, each.where) for each in found.breaks] == [("settings-changed", "template")]
    assert (found.extends, found.lost_tokens) == (False, found.tokens)
    assert compare({**body, "temperature": 0}, {**body, "temperature": 1, "stream": True}, CHAT).extends


def test_the_servers_own_clearing_is_named():
    records, cached = log_of(healthy, people=1, steps=12), 0
    for step, record in enumerate(records):
        cleared = step // 4 * 800
        size = sum(record["response"]["usage"][name] for name in COUNTS) - cleared
        read = min(cached, 3_000) if step % 4 == 0 else cached
        record["response"]["usage"] = dict(zip(COUNTS, (0, read, cached := size - read), strict=True))
        edit = {
            "type": "clear_tool_uses_20250919",
            "cleared_tool_uses": step,
            "cleared_input_tokens": cleared,
        }
        record["response"]["context_management"], cached = {"applied_edits": [edit] * bool(cleared)}, size
    report = audit(records)
    assert [(finding.cause, finding.requests) for finding in report.findings] == [("server-edited", 2)]
    assert report.prediction.left_out["a prompt that the server holds or edits"] == 8
    assert bill(report, "as-logged") == pytest.approx(report.input_usd, rel=0.02)


COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def test_instructions_that_are_read_last_are_a_loss_only_while_they_stay_the_same():
    def build(turn, broken):
        if broken:
            return {"model": "gpt-6.2-sol", "instructions": turn.system, "input": turn.history}
        developer = {"role": "developer", "content": turn.system}
        return {
            "model": "gpt-6.2-sol",
            "instructions": prose(turn.rng(), 9),
            "input": [developer, *turn.history],
        }

    options = {"people": 1, "tools": False, "url": "https://api.openai.com/v1/responses"}
    report, twin = (diagnosed(log_of(build, broken, **options)) for broken in (True, False))
    assert causes(twin) == []
    assert (report.findings[0].detail, report.findings[0].requests) == ("instructions", 9)
    assert "developer message" in report.findings[0].fix


def test_processes_that_each_learn_anew_are_the_cause(tmp_path):
    def build(turn, broken):
        return {**usual(turn), "system": f"{turn.system}\n{prose(turn.rng(), 200)}", "messages": turn.history}

    records = log_of(build, people=30, steps=1, tools=False)
    logs = [wrapped_log(tmp_path / f"{number}.jsonl", [record])[0] for number, record in enumerate(records)]
    apart = [
        replace(call, clues={**call.clues, "process": str(number)}) for number, call in enumerate(calls(logs))
    ]
    report, (_, together) = report_of(apart), wrapped_log(tmp_path / "one.jsonl", records)
    assert (causes(report), len(report.routes)) == (["separate-processes"], 1)
    assert bill(report, "fix:separate-processes") == pytest.approx(together, rel=0.1)
    assert bill(report, "defaults") == pytest.approx(report.input_usd, rel=0.1)


def test_warmfronts_own_edits_of_the_history_are_no_fault():
    sent = calls(planted("tool results pruned as they age"))
    asked = calls(planted("tool results pruned as they age", False))
    assert causes(report_of(sent)) == ["history-edited"]
    trimmed = [
        replace(call, outline=whole.outline, kind="warmfront")
        for call, whole in zip(sent, asked, strict=True)
    ]
    assert causes(report_of(trimmed)) == []
