from functools import partial
from random import Random

import pytest

from benchmarks.deployments import fleet_bill, usual_bill
from tests.engine.support import APIS, CHAT, MESSAGES, START, Rig, claude, gpt, part, text
from warmfront import Engine
from warmfront.cache import Placement, Prefix
from warmfront.engine.pings import up_to_last_mark
from warmfront.planner.ping_extent import uncached_ping_tokens
from warmfront.planner.tuning import TUNING
from warmfront.rules import Rulebook
from warmfront.wire import FORMATS, SegmentMemo

SYSTEM = text(6_000, "system")


def converse(rig, gaps, request_of=claude, model="claude-sonnet-5-5", options=None, **more):
    history, usages = ["Hello"], []
    for turn, gap in enumerate(gaps):
        usages.append(
            rig.send(request_of(SYSTEM, *history, model=model, **more), after=gap, **(options or {}))
        )
        history += [text(400, turn), text(100, (turn, "question"))]
    return usages


def test_nothing_is_ever_due_by_default():
    rig = Rig()
    converse(rig, [400] * 5)
    assert rig.engine.next_due() is None and rig.engine.due(now=rig.now + 290) == []


@pytest.mark.parametrize(
    ("api", "model", "gap"),
    [(APIS[0], "claude-sonnet-5-5", 400), (APIS[1], "gpt-6.1-sol", 2_400), (APIS[2], "gpt-6.1-sol", 2_400)],
    ids=["messages", "chat", "responses"],
)
def test_pings_bridge_a_pause_and_lower_the_bill(api, model, gap):
    pinged, plain = Rig(api[0], keep_alive=True), Rig(api[0])
    usages = converse(pinged, [gap] * 12, api[1], model)
    converse(plain, [gap] * 12, api[1], model)
    assert pinged.pings and all(ping.read and not ping.write for ping in pinged.pings)
    assert usages[-1].read == usages[-2].input
    assert pinged.provider.bill().input_usd < plain.provider.bill().input_usd


def test_a_conversation_that_moves_on_in_time_gets_no_ping():
    rig = Rig(keep_alive=True)
    converse(rig, [200] * 10)
    assert rig.pings == []


def test_pings_end_by_themselves():
    rig = Rig(keep_alive=True)
    converse(rig, [400] * 10)
    before = len(rig.pings)
    rig.wait(10**6)
    assert 0 < len(rig.pings) - before <= TUNING.most_pings and rig.engine.next_due() is None


def test_it_learns_that_conversations_never_return():
    rig = Rig(keep_alive=True)
    for number in range(30):
        before = len(rig.pings)
        rig.send(claude(text(3_000, number), "Hi", model="claude-sonnet-5-5"), after=1, route="once")
        rig.wait(4_000)
    assert len(rig.pings) == before


def test_a_late_ping_is_not_sent():
    rig = Rig(keep_alive=True)
    converse(rig, [10])
    assert rig.engine.next_due() == rig.now + 285
    assert rig.engine.due(now=rig.now + 299.5) == []


@pytest.mark.parametrize("fails", [True, False], ids=["rate-limited", "writes"])
def test_pinging_stops_at_the_first_that_goes_wrong(fails):
    rig = Rig(keep_alive=True)
    converse(rig, [700] * 4)
    [ping] = rig.engine.due(now=rig.engine.next_due())
    if fails:
        assert rig.engine.failed(ping, 429) is None
    else:
        rig.engine.observe(ping, {"usage": {"input_tokens": 1, "cache_creation_input_tokens": 7_000}})
    assert rig.engine.next_due() is None


@pytest.mark.parametrize(
    "settings",
    [{"options": {"subscription": True}}, {"thinking": {"type": "enabled", "budget_tokens": 1024}}],
    ids=["subscription", "thinking budget"],
)
def test_no_ping_where_one_is_forbidden_or_would_be_refused(settings):
    rig = Rig(keep_alive=True)
    body = claude(SYSTEM, "Hi", max_tokens=2_000, **{k: v for k, v in settings.items() if k != "options"})
    rig.send(body, **settings.get("options", {}))
    assert rig.engine.next_due() is None


def test_a_ping_is_made_from_the_request_as_it_was_sent():
    rig, body = Rig(keep_alive=True), claude(SYSTEM, "Hi", model="claude-sonnet-5-5", stream=True)
    rig.send(body)
    body["messages"][0]["content"] = "changed afterwards"
    [ping] = rig.engine.due(now=rig.engine.next_due())
    assert "stream" not in ping.body and ping.body["max_tokens"] == 0
    assert rig.provider.send(MESSAGES, ping.body, now=ping.time)["usage"]["cache_creation_input_tokens"] == 0


def test_a_request_that_needed_a_retry_is_pinged_too():
    rig, body = Rig(keep_alive=True), claude(SYSTEM, "Hi", model="claude-sonnet-5-5")
    rig.engine.failed(rig.engine.plan(MESSAGES, body, now=rig.now), 529)
    rig.send(body, after=2)
    assert rig.engine.next_due() == rig.now + 285


def test_a_small_part_behind_a_busy_head_is_not_written_in_the_hope_of_pings():
    def bill(keep_alive):
        rig, random = Rig(CHAT, keep_alive=keep_alive), Random(1)
        for number in range(300):
            system = f"{SYSTEM}\n{text(600, random.randrange(120))}"
            rig.send(gpt(system, text(40, number)), after=random.expovariate(1 / 30))
        return rig.provider.bill().input_usd

    assert bill(True) <= 1.02 * bill(False)


def slow_chats(seed, model, people, turns, pauses, head=2_000, spacing=2_000):
    random, calls = Random(seed), []
    for person in range(people):
        time, history = START + spacing * person, [text(200, person)]
        for turn in range(turns):
            calls.append((time, claude(text(head, "system"), *history, model=model)))
            history += [text(400, (person, turn)), text(200, (turn, person))]
            time += random.uniform(*pauses)
    return sorted(calls, key=lambda call: call[0])


def with_and_without_pings(calls):
    return fleet_bill(calls, partial(Engine, keep_alive=True), 1), fleet_bill(calls, Engine, 1)


@pytest.mark.parametrize("seed", range(4))
def test_pings_do_not_talk_a_slow_chat_out_of_the_hour(seed):
    calls = slow_chats(seed, "claude-sonnet-5-5", people=6, turns=8, pauses=(400, 1_500))
    pinged, plain = with_and_without_pings(calls)
    # The first pings are sent on trust, which weighs in a run as short as this.
    assert pinged <= 1.02 * plain + usual_bill(calls[:1]) / 2


@pytest.mark.parametrize("seed", range(3))
def test_writes_that_pay_only_with_pings_stop_once_they_have_lost_the_stake(seed):
    calls = slow_chats(seed, "claude-sonnet-4-6", people=30, turns=7, pauses=(3_000, 9_000), spacing=3_000)
    pinged, plain = with_and_without_pings(calls)
    assert pinged <= 1.02 * plain


def test_writes_that_pay_only_with_pings_go_on_while_they_win():
    calls = slow_chats(0, "claude-sonnet-5-5", 8, 14, pauses=(3_700, 6_000), head=600, spacing=25_000)
    pinged, plain = with_and_without_pings(calls)
    assert pinged <= 0.7 * plain


@pytest.mark.parametrize("image_in", [None, 0, 2])
def test_a_ping_sends_no_more_than_it_must_and_is_priced_as_it_is_sent(image_in):
    image = {"type": "image", "source": {"type": "url", "url": "https://example.com/plot.png"}}
    contents = ["Fix it."]
    for step in range(6):
        call = {"type": "tool_use", "id": f"call_{step}", "name": "read", "input": {}}
        found = [part(text(300, step)), *([image] if step == image_in else [])]
        contents += [[call], [{"type": "tool_result", "tool_use_id": call["id"], "content": found}]]
    body, format = claude(SYSTEM, *contents), FORMATS["anthropic"]
    rules = Rulebook().resolve(MESSAGES, format.name, body["model"], None)
    prefix = Prefix(format.outline(body, SegmentMemo()), rules)
    second_call = prefix.segment_end(prefix.head + 3)

    ping = up_to_last_mark(format, body, prefix, Placement(((second_call, 300),)))

    assert len(ping["messages"]) == (7 if image_in == 2 else 5)
    rest = format.outline(ping, SegmentMemo()).size - prefix.size_at(second_call)
    assert uncached_ping_tokens(prefix, second_call, density=1) == rest + TUNING.ping_overhead
