import pytest

from tests.engine.support import MESSAGES, RESPONSES, Rig, claude, responses, text
from warmfront.testing import Refused

SYSTEM = text(2_000, "system")


def test_it_stops_writing_where_every_call_has_a_new_system_prompt():
    rig = Rig()
    usages = [rig.send(claude(text(2_000, number), "Hi"), after=20) for number in range(40)]
    assert usages[0].write and sum(usage.write > 0 for usage in usages[25:]) <= 1


def test_what_new_routes_taught_stays_within_its_scope():
    rig = Rig()
    for number in range(40):
        rig.send(claude(text(2_000, number), "Hi"), after=20, scope="one")
    assert rig.send(claude(SYSTEM, "Hi"), scope="another").write


def test_a_new_route_starts_with_the_lifetime_that_earlier_ones_needed():
    rig = Rig()
    for user in range(6):
        history, usages = ["Hi"], []
        for turn in range(5):
            usages.append(rig.send(claude(text(2_000, user), *history), after=900))
            history += [text(200, (user, turn)), "Go on."]
    assert usages[1].read == usages[0].input


def test_after_one_edited_turn_the_next_finds_the_answer_before_it_warm():
    rig, history, unread = Rig(), ["Hi"], []
    for turn in range(24):
        history += [text(600, turn), "Go on."]
        rig.send(claude(SYSTEM, *history))
        if turn % 8 == 7:
            history[-1] = "Say it again, shorter."
            usage = rig.send(claude(SYSTEM, *history))
            unread.append(usage.input - usage.read)
    assert max(unread[1:]) < 100


def test_a_transcript_that_grows_ahead_of_its_question_is_paid_for_once():
    rig, transcript = Rig(), text(2_000, "start")
    for number in range(15):
        transcript += "\n" + text(400, number)
        usage = rig.send(claude("Assist.", f"{transcript}\nWhat next?"))
    assert usage.write > 300 and usage.fresh < 50


def test_pings_let_an_entry_lapse_that_does_better_with_the_longer_lifetime():
    rig = Rig(keep_alive=True)
    for number in range(50):
        before = len(rig.pings)
        usage = rig.send(claude(SYSTEM, text(50, number), model="claude-sonnet-5-5"), after=600)
    assert usage.read and len(rig.pings) == before


def test_a_rate_limited_ping_stops_the_pings_of_its_scope_alone():
    rig = Rig(keep_alive=True)
    for number, scope in enumerate(["limited", "limited", "free"]):
        rig.send(claude(text(5_000, number), "Hi", model="claude-sonnet-5-5"), after=3, scope=scope)
    [ping] = rig.engine.due(now=rig.engine.next_due())
    rig.engine.failed(ping, 429)
    assert [ping.scope for ping in rig.engine.due(now=rig.engine.next_due())] == ["free"]


def test_a_prewarm_writes_even_where_such_prompts_never_came_back():
    rig = Rig()
    for number in range(30):
        usage = rig.send(claude(SYSTEM, text(2_000, number)), after=20)
    assert not usage.write
    body = claude(SYSTEM, text(2_000, "wanted"))
    plan = rig.engine.prewarm(MESSAGES, body, now=rig.now)
    rig.engine.observe(plan, rig.provider.send(MESSAGES, plan.body, now=rig.now))
    usage = rig.send(body)
    assert usage.read == usage.input


@pytest.mark.parametrize("tool", ["shell_call", "apply_patch_call", "local_shell_call"])
def test_results_that_take_no_marker_are_left_to_the_provider_s_own(tool):
    rig, body, usages = Rig(RESPONSES), responses(SYSTEM, "Fix it."), []
    for turn in range(12):
        usages.append(rig.send(body, after=9_000 if turn == 9 else 5))
        assert not any("prompt_cache_breakpoint" in item for item in rig.plan.body["input"])
        result = {"type": f"{tool}_output", "call_id": f"c{turn}", "output": text(600, turn)}
        body = {**body, "input": [*body["input"], {"type": tool, "call_id": f"c{turn}"}, result]}
    assert usages[10].read == usages[9].input and not any(usage.fresh for usage in usages)
    body["input"][-1]["prompt_cache_breakpoint"] = {"mode": "explicit"}
    with pytest.raises(Refused, match="breakpoint"):
        rig.provider.send(RESPONSES, body)
