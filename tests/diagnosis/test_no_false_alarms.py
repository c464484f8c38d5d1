"""Healthy traffic that a careless comparison would blame."""

import pytest

from benchmarks.planted.traffic import CHAT, mark_last, plain, text, usual
from benchmarks.prose import assistant, prose, user
from tests.diagnosis.support import causes, diagnosed, healthy, log_of


def constant_date_and_id(turn, broken):
    return usual(
        turn, system=f"Today is 2027-01-04. Deployment 7f3a9c12-55aa-4c1e-9d00-1234567890ab.\n{turn.system}"
    )


def moving_markers(turn, broken):
    history = [*mark_last(turn.history[:-2]), *turn.history[-2:]] if turn.step % 2 else turn.history
    return usual(turn, messages=history)


def time_kept_in_each_turn(turn, broken):
    stamped = [
        user(f"[10:{index:02}] {message['content']}") if message["role"] == "user" else message
        for index, message in enumerate(turn.history)
    ]
    return usual(turn, messages=stamped)


def billing_line(turn, broken):
    line = f"x-anthropic-billing-header: cc_version=2.1.50; cch={turn.rng().getrandbits(20):05x};"
    return usual(turn, system=[text(line), text(turn.system, "")])


def compaction(turn, broken):
    if turn.step < 7:
        return usual(turn)
    summary = user("Summary: " + prose(turn.rng(turn.person, "summary"), 150))
    return usual(turn, messages=[summary, *turn.history[11:]])


def cut_in_half(turn, broken):
    return usual(turn, messages=turn.history[8:] if turn.step >= 8 else turn.history)


def regenerated(turn, broken):
    return usual(turn, messages=turn.history[:-2] if turn.step % 4 == 3 else turn.history)


def edited_question(turn, broken):
    if turn.step % 4 < 3:
        return usual(turn)
    return usual(turn, messages=[*turn.history[:-5], user(prose(turn.rng(), 60))])


def sub_agents(turn, broken):
    if turn.person % 2:
        return usual(
            turn, system=prose(turn.rng("explorer"), 1500), tools=turn.tools[:3], model="claude-opus-4-8"
        )
    return usual(turn)


def canned_replies(turn, broken):
    history = [turn.history[0], *[assistant("OK."), user("Go on.")] * turn.step]
    return usual(turn, messages=history)


def few_shot(turn, broken):
    examples = mark_last([user(prose(turn.rng("q"), 200)), assistant(prose(turn.rng("a"), 200))])
    return plain(turn, system=[text(turn.system, "")], messages=[*examples, *turn.history])


def key_for_each_conversation(turn, broken):
    messages = [{"role": "system", "content": turn.system}, *turn.history]
    return {"model": "gpt-5.1", "prompt_cache_key": f"chat-{turn.person}", "messages": messages}


def short_and_unmarked(turn, broken):
    return plain(turn, system="Classify the sentiment.")


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (constant_date_and_id, {}),
        (moving_markers, {}),
        (time_kept_in_each_turn, {"tools": False}),
        (billing_line, {}),
        (compaction, {"tools": False}),
        (cut_in_half, {"tools": False, "steps": 12}),
        (regenerated, {"tools": False}),
        (edited_question, {"tools": False}),
        (sub_agents, {}),
        (canned_replies, {"tools": False}),
        (few_shot, {"tools": False, "people": 20, "steps": 1}),
        (key_for_each_conversation, {"tools": False, "url": CHAT}),
        (short_and_unmarked, {"tools": False, "people": 20, "steps": 1}),
        (healthy, {"people": 1, "steps": 1}),
    ],
)
def test_nothing_is_blamed(build, options):
    assert causes(diagnosed(log_of(build, **options))) == []


@pytest.mark.parametrize("build", [healthy, regenerated, edited_question, canned_replies])
def test_interleaved_conversations_are_told_apart(build):
    (route,) = diagnosed(log_of(build, tools=False)).routes
    assert route.conversations == 6
    assert route.status == "healthy"


def test_markers_lost_on_the_way_are_not_blamed_on_the_prompt():
    marked, dropped = log_of(healthy), log_of(lambda turn, _: plain(turn))
    records = [{**sent, "response": seen["response"]} for sent, seen in zip(marked, dropped, strict=True)]
    (finding,) = diagnosed(records).findings
    assert finding.cause == "unexplained"
    assert "drops the markers" in finding.fix


def test_prompts_that_the_server_holds_are_not_compared():
    def record(step):
        request = {
            "model": "gpt-6.1-sol",
            "instructions": f"Rules. {'x ' * 4000}",
            "input": f"Question {step}",
        }
        if step % 2:
            request["previous_response_id"] = f"resp_{step - 1}"
        details = {"cached_tokens": 2000 * (step % 2), "cache_write_tokens": 2010 - 2000 * (step % 2)}
        usage = {"input_tokens": 2010, "output_tokens": 5, "input_tokens_details": details}
        reply = {"id": f"resp_{step}", "usage": usage}
        url = "https://api.openai.com/v1/responses"
        return {
            "time": 1.8e9 + step,
            "url": url,
            "scope": str(step // 2),
            "request": request,
            "response": reply,
        }

    report = diagnosed([record(step) for step in range(12)])
    assert causes(report) == []
    assert report.tokens.read == 12_000
    assert any("on the server" in note for note in report.notes)


def at_the_end(turn, variant):
    return usual(turn, system=f"{turn.system}\n{prose(turn.rng('variant', variant), 50)}")


def at_the_start(turn, variant):
    return usual(turn, system=f"{prose(turn.rng('variant', variant), 20)}\n{turn.system}")


def in_a_tool(turn, variant):
    tool = {"name": "search", "description": prose(turn.rng("variant", variant), 50), "input_schema": {}}
    return usual(turn, tools=[tool])


def one_offs(edit, variant_of, people, seconds):
    def build(turn, broken):
        return edit(turn, variant_of(turn.person)) | {"messages": [user(f"Question {turn.person}")]}

    return log_of(
        build, people=people, steps=1, tools=False, schedule=lambda turn, _: 1.8e9 + turn.person * seconds
    )


@pytest.mark.parametrize("edit", [at_the_end, at_the_start, in_a_tool])
@pytest.mark.parametrize(("people", "seconds"), [(90, 30), (180, 200)])
def test_a_release_is_no_fault(edit, people, seconds):
    report = diagnosed(one_offs(edit, lambda person: person // 30, people, seconds))
    assert causes(report) == []
    assert report.minor_usd > 0.05 * report.input_usd


@pytest.mark.parametrize(
    ("variant_of", "seconds"),
    [(lambda person: person // 15, 1), (lambda person: person * (person % 15 == 7), 200)],
    ids=["a batch in the order of its tenants", "rare tenants beside a large one"],
)
def test_tenants_are_not_taken_for_releases(variant_of, seconds):
    assert causes(diagnosed(one_offs(at_the_end, variant_of, 180, seconds))) == ["misplaced-marker"]


@pytest.mark.parametrize("edit", [at_the_end, at_the_start])
def test_a_change_every_hour_is_not_taken_for_releases(edit):
    report = diagnosed(one_offs(edit, lambda person: person // 13, people=195, seconds=290))
    assert [finding.requests for finding in report.findings] == [14]
    assert report.lost_usd > 0.4 * report.input_usd
