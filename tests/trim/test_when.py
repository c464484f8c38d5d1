"""When a history is trimmed, and that it then stays as it is."""

from itertools import pairwise
from random import Random

import pytest

from tests.trim.support import COLD, START, SYSTEM, TARGETS, Agent, holds, notes_in, text
from warmfront import Engine, Rulebook, serialize
from warmfront.journal.state import open_state
from warmfront.state.store import MemoryStore


@pytest.mark.parametrize("target", TARGETS)
def test_a_long_run_is_trimmed_seldom_and_costs_less(target):
    trimmed, whole = Agent(target), Agent(target, Engine())
    for agent in (trimmed, whole):
        for start in range(0, 70, 7):
            agent.read(range(start, start + 7))
            agent.come_back(after=5)
    breaks = sum(not trimmed.extends(later, earlier) for earlier, later in pairwise(trimmed.plans))
    assert 1 <= breaks == trimmed.trims() <= 6 and not trimmed.refusals
    bills = [agent.provider.bill().input_usd for agent in (trimmed, whole)]
    assert bills[0] < 0.9 * bills[1]
    claimed = sum(plan.figures.get("trim_saved_usd", 0) for plan in trimmed.plans)
    assert claimed == pytest.approx(bills[1] - bills[0], rel=0.25)


def test_a_short_warm_run_is_left_alone():
    assert not any(notes_in(plan.body) for plan in Agent().read(range(18)))


def test_a_prefix_that_the_client_broke_is_trimmed_at_once():
    agent = Agent()
    agent.read(range(14))
    agent.system = f"It is Tuesday.\n{agent.system}"
    assert notes_in(agent.ask().body) == 4


def test_the_next_trim_reads_the_cache_up_to_where_the_last_one_ended():
    agent = Agent()
    plans = agent.read(range(90))
    reads = [
        call.usage.read
        for plan, call in zip(plans, agent.provider.calls, strict=True)
        if "trims" in plan.figures
    ]
    assert len(reads) >= 2 and reads == sorted(set(reads))


@pytest.mark.parametrize("target", ["anthropic", "binding", "responses"])
def test_a_new_process_for_every_call_sends_what_one_process_would(target, tmp_path):
    agent = Agent(target)
    for page in range(45):
        store = open_state(tmp_path / "state")
        agent.engine = Engine(trim=True, state=store)
        agent.read([page], thinking="Let me see.")
        if page % 5 == 0:
            agent.come_back(after=COLD if page == 20 else 5)
        store.close()
    breaks = sum(not agent.extends(later, earlier) for earlier, later in pairwise(agent.plans))
    assert 1 <= breaks == agent.trims() <= 3 and not agent.refusals


def test_the_state_holds_no_text():
    store = MemoryStore()
    agent = Agent(state=store)
    agent.call("read_secrets", {}, f"hunter2_password {text('secret')}")
    agent.read(range(13))
    assert "hunter2_password" in serialize(agent.come_back().body)
    held = repr(store._items)
    assert "trims" in held and "hunter2" not in held and "read_secrets" not in held


def test_a_trim_of_one_credential_is_not_applied_to_another():
    agent = Agent()
    agent.read(range(13))
    body = agent.body()
    engine = Engine(trim=True, trim_keep_calls=10)
    for length in range(1, len(body["messages"]) + 1, 2):
        warm = engine.plan(agent.url, body | {"messages": body["messages"][:length]}, START, scope="warm")
    assert notes_in(engine.plan(agent.url, body, START, scope="cold").body) == 3
    assert not notes_in(warm.body) and not notes_in(engine.plan(agent.url, body, START, scope="warm").body)


def test_a_process_that_outlives_its_state_goes_on_and_restores_it():
    store = MemoryStore()
    agent = Agent(state=store)
    agent.read(range(14))
    trimmed = agent.come_back()
    store._items.clear()
    assert agent.extends(agent.read([20])[0], trimmed)
    agent.engine = Engine(trim=True, state=store)
    assert agent.extends(agent.read([21])[0], trimmed)


@pytest.mark.parametrize("target", ["anthropic", "binding"])
def test_with_the_state_lost_the_conversation_goes_on_for_one_miss(target):
    agent = Agent(target)
    agent.read(range(16), thinking="Hm.")
    agent.come_back()
    agent.read(range(20, 23), thinking="Hm.")
    agent.engine = Engine(trim=True)
    plans = agent.read(range(30, 35), thinking="Hm.")
    assert agent.refusals == (target == "binding") and notes_in(plans[0].body) == 9
    assert all(agent.extends(later, earlier) for earlier, later in pairwise(plans))


def test_with_the_state_lost_in_mid_thought_the_request_still_fits_the_window(monkeypatch):
    monkeypatch.setattr(Rulebook, "context_window", lambda *_: 20_000)
    agent = Agent("binding")
    agent.read(range(40), thinking="Hm.")
    agent.engine = Engine(trim=True)
    agent.read([50], thinking="Hm.")
    assert max(call.usage.input for call in agent.provider.calls) < 21_000 and not agent.refusals


def test_bound_thinking_is_trimmed_between_turns_only():
    agent = Agent("binding")
    agent.read(range(14), thinking="First I read.")
    assert not notes_in(agent.read([14], thinking="First I read.", after=COLD)[0].body)
    sent = agent.come_back().body
    assert notes_in(sent) == 5 and not holds(sent, "First I read.")
    assert holds(agent.read([20, 21], thinking="Now I check.")[1].body, "Now I check.")
    assert not agent.refusals


def test_unbound_thinking_goes_only_when_it_is_old():
    agent = Agent()
    agent.fields = {"thinking": {"type": "adaptive"}}
    for page in range(14):
        agent.read([page], thinking=f"Thought {page}.")
    sent = agent.come_back().body
    assert [holds(sent, f"Thought {page}.") for page in range(14)] == [False] * 4 + [True] * 10


def test_a_responses_call_loses_its_id_together_with_its_reasoning():
    items = [{"role": "user", "content": "Read."}]
    for page in range(12):
        call = {
            "type": "function_call",
            "id": f"fc_{page}",
            "call_id": f"c{page}",
            "name": "read",
            "arguments": "{}",
        }
        items += [
            {"type": "reasoning", "id": f"rs_{page}", "summary": [], "encrypted_content": "x" * 99},
            call,
            {"type": "function_call_output", "call_id": call["call_id"], "output": text(page)},
        ]
    sent = Engine(trim=True).plan("/v1/responses", {"model": "gpt-6.1-sol", "input": items}, START).body
    assert [item["id"] for item in sent["input"] if "id" in item][:2] == ["rs_2", "fc_2"]


@pytest.mark.parametrize("seed", range(6))
def test_no_mix_of_workers_pauses_and_rewinds_invalidates_thinking(seed):
    rng, store = Random(seed), MemoryStore()
    workers = [Engine(trim=True, trim_keep_calls=3, state=store) for _ in range(3)]
    agent, turns = Agent("binding"), []
    for page in range(45):
        agent.engine = rng.choice(workers)
        if rng.random() < 0.2:
            agent.come_back(after=rng.choice([5, 400, COLD]))
            turns.append(len(agent.history))
        if turns and rng.random() < 0.1:
            del turns[rng.randrange(len(turns)) + 1 :]
            del agent.history[turns[-1] :]
        agent.read([page], thinking=rng.choice(["", f"About {page}."]))
    assert agent.trims() and not agent.refusals


@pytest.mark.parametrize("pause", [5, 900])
def test_the_hour_is_bought_for_the_trimmed_part_only_where_conversations_pause(pause):
    agent = Agent()
    for start in range(0, 60, 15):
        agent.read(range(start, start + 15))
        agent.come_back(after=pause)
    first = next(number for number, plan in enumerate(agent.plans) if "trims" in plan.figures)
    later = list(zip(agent.plans, agent.provider.calls, strict=True))[first:]
    bought = [plan for plan, call in later if call.usage.write_by_ttl.get("1h")]
    assert bool(bought) is (pause > 300) and all("trims" in plan.figures for plan in bought)


def test_a_large_result_beside_a_trimmed_one_is_not_held_in_memory():
    def reply(*pages):
        return [{"type": "tool_use", "id": f"c{p}", "name": tool, "input": {}} for p, tool in pages]

    agent = Agent(trim_keep_tools=["get_contract"])
    results = [
        {"type": "tool_result", "tool_use_id": f"c{page}", "content": text(page, 2_000)} for page in "ab"
    ]
    agent.history += [
        {"role": "assistant", "content": reply(("a", "read_page"), ("b", "get_contract"))},
        {"role": "user", "content": results},
    ]
    first, second = (plan.body["messages"] for plan in agent.read(range(14), after=COLD)[-2:])
    assert second[2] == first[2] and second[2] is not first[2] and holds(second, text("b", 2_000))
    assert second[4]["content"][0]["content"] is first[4]["content"][0]["content"]


def test_pings_keep_the_newest_calls_of_a_trimmed_conversation_warm():
    agent = Agent("chat", keep_alive=True)  # its only lifetime is half an hour
    for start in range(0, 80, 4):
        agent.read(range(start, start + 4))
        pings = agent.engine.due(agent.provider.clock() + 1_786)
        for ping in pings:
            agent.engine.observe(ping, agent.provider.send(agent.url, ping.body, now=ping.time))
        agent.provider.advance(2_000)
    assert any(notes_in(ping.body) and holds(ping.body, text(78)) for ping in pings)


def test_a_miss_costs_less_as_the_next_trim_comes_nearer():
    agent = Agent()
    agent.read(range(14))
    agent.come_back()
    shares = [plan.decision.hints.miss_share for plan in agent.read(range(20, 30))]
    assert shares == sorted(set(shares), reverse=True) and shares[0] == 1 and shares[-1] < 0.6


def test_the_hour_is_not_bought_for_a_head_that_changes_on_every_call():
    agent = Agent()
    for page in range(30):
        agent.system = f"This is call {page}.\n{SYSTEM}"
        agent.read([page], after=900 if page % 5 == 0 else 5)
    assert agent.trims() and not any(call.usage.write_by_ttl.get("1h") for call in agent.provider.calls)
