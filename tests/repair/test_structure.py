"""Tool order, key order, learned cuts and Responses instructions."""

import json

import pytest

from tests.repair.support import APIS, NAMES, POLICY, Bench, histories, prose, request, tools
from warmfront import Engine

TOOLS = tools(4)
MARKER = {"cache_control": {"type": "ephemeral"}}


def backwards(value):
    return {key: backwards(value[key]) for key in reversed(value)} if isinstance(value, dict) else value


@pytest.mark.parametrize("api", APIS)
def test_tools_and_keys_keep_the_order_first_seen(api):
    bench, (first, second) = Bench(api), histories("a", 2)
    earlier = bench.send(POLICY, first, TOOLS)
    bench.restart()
    later = bench.send(POLICY, second, [backwards(tool) for tool in reversed(TOOLS)])
    assert later.names[:2] == ("tool-order", "key-order")
    assert json.dumps(bench.format.tools(later.body)) == json.dumps(bench.format.tools(earlier.body))


def test_markers_and_deferred_tools_keep_their_places():
    bench, deferred = Bench(), TOOLS[0] | {"name": "late", "defer_loading": True}
    bench.send(POLICY, declared=TOOLS)
    sent = bench.send(POLICY, declared=[TOOLS[3], deferred, TOOLS[2], TOOLS[1], TOOLS[0] | MARKER]).body
    assert sent["tools"] == [TOOLS[0], deferred, TOOLS[1], TOOLS[2], TOOLS[3] | MARKER]


def test_another_set_of_tools_is_sent_as_it_came():
    bench = Bench()
    bench.send(POLICY, declared=TOOLS)
    assert not bench.send(POLICY, declared=TOOLS[:0:-1]).names


def test_a_scaffold_is_cut_where_thinking_binds_and_the_cut_stays():
    bench, scaffold = Bench("binding"), f"{POLICY}\n"
    sent = [bench.send("Triage.", [("user", f"{scaffold}Ticket {n}\nHelp")]) for n in range(3)]
    assert [repaired.names for repaired in sent] == [(), ("cut",), ("cut",)]
    assert sent[2].body["messages"][0]["content"][0]["text"] == scaffold
    assert tuple(sent[2].shared_ends) == ((2, 0),)
    bench.restart()
    for number, earlier in enumerate(sent):
        turns = [("user", f"{scaffold}Ticket {number}\nHelp"), ("assistant", "Done"), ("user", "Thanks")]
        assert bench.extends(earlier, bench.send("Triage.", turns))


def test_scaffolds_with_a_common_start_get_a_second_cut():
    bench, kinds = Bench("binding"), [prose(30, 1), prose(30, 2)]
    *_, last = [bench.send("Triage.", [("user", f"{POLICY}\n{kinds[n % 2]}\nTicket {n}")]) for n in range(6)]
    pieces = [part["text"] for part in last.body["messages"][0]["content"]]
    assert pieces == [f"{POLICY}\n", f"{kinds[1]}\n", "Ticket 5"]


@pytest.mark.parametrize(("api", "repairs"), [("binding", ("cut",)), ("claude", ())])
def test_a_tenants_tail_is_cut_only_where_the_planner_may_not(api, repairs):
    bench = Bench(api)
    *_, last = [bench.send(f"{POLICY}\n\nTenant {name}\nBe brief.") for name in NAMES[:4]]
    assert last.names == repairs
    assert "".join(part["text"] for part in bench.format.parts(last.body, 1)).endswith(
        ".\n\nTenant Dev\nBe brief."
    )


def test_instructions_become_a_developer_message():
    repaired = Bench("responses").repair({"model": "gpt-6.1-sol", "instructions": POLICY, "input": "Hi"})
    developer = {"role": "developer", "content": [{"type": "input_text", "text": POLICY}]}
    assert repaired.body == {"model": "gpt-6.1-sol", "input": [developer, {"role": "user", "content": "Hi"}]}
    assert not Bench("responses").repair({"model": "gpt-5.5", "instructions": POLICY, "input": "Hi"}).names


def test_instructions_stay_in_an_application_that_chains_responses():
    bench = Bench("responses")
    chained = request("responses", POLICY, [("user", "More")]) | {"previous_response_id": "resp_1"}
    assert bench.repair(chained).body is chained
    assert not bench.send(POLICY).names
    assert bench.repair(request("responses", POLICY, [("user", "Once")]) | {"store": False}).names


def parallel_calls(api, order):
    """A request that ends with the results of three calls, in this order."""
    calls = request(api, POLICY, [("user", "Go"), *[("call", name) for name in "abc"]])
    results = request(api, POLICY, [("result", name) for name in order])
    format = Bench(api).format
    *earlier, one, two, three = format.messages(calls)
    asked, answered = [one, two, three], format.messages(results)[-3:]
    if api in ("claude", "converse"):
        asked, answered = (
            [each[0] | {"content": [m["content"][0] for m in each]}] for each in (asked, answered)
        )
    elif api == "chat":
        asked = [one | {"tool_calls": [message["tool_calls"][0] for message in asked]}]
    return format.with_messages(calls, [*earlier, *asked, *answered])


@pytest.mark.parametrize("api", ["claude", "converse", "chat", "local-responses"])
def test_parallel_results_take_the_order_of_their_calls(api):
    bench = Bench(api)
    bench.send(POLICY, [("user", "Go")])
    repaired = bench.repair(parallel_calls(api, "cab"))
    assert (repaired.body, repaired.names) == (parallel_calls(api, "abc"), ("result-order",))
    assert not bench.repair(parallel_calls(api, "abc")).names


@pytest.mark.parametrize(("instructions", "lifted"), [(POLICY, True), ("Be terse today.", False)])
def test_instructions_that_are_read_last_move_to_the_front_only_if_they_are_long(instructions, lifted):
    body = {"model": "gpt-6.2-sol", "instructions": instructions, "input": "Hi"}
    assert ("instructions" not in Bench("responses").repair(body).body) == lifted


def test_long_instructions_that_change_every_turn_stay_last():
    bench = Bench("responses")
    for number, turns in enumerate(histories("a", 4)):
        repaired = bench.repair(request("responses", prose(150, number), turns) | {"model": "gpt-6.2-sol"})
    assert not repaired.names


def test_no_line_of_the_instructions_enters_a_history_that_the_provider_keeps():
    bench, opening = Bench("responses"), [("user", "Hi")]
    assert bench.send(POLICY, opening).names == ("instructions",)
    bench.repair(request("responses", POLICY, [("user", "More")]) | {"previous_response_id": "resp_1"})
    assert not bench.send(POLICY, opening).names
    for minute in range(6):
        asked = request("responses", f"At 10:0{minute} refunds are allowed.\n{POLICY}", opening)
        assert bench.repair(asked).body is asked


def test_a_scaffold_is_split_although_lines_move_behind_it():
    engine, scaffold = Engine(repair=True), f"{prose(60, 3)}\n"
    for minute in range(6):
        clock, ticket = f"10:0{minute} 환불 환불", f"Ticket {minute}"
        asked = {"model": "claude-sonnet-9", "system": f"{clock}\n{POLICY}"}
        asked["messages"] = [{"role": "user", "content": scaffold + ticket}]
        sent = engine.plan("/v1/messages", asked, minute).body
    assert [part["text"].strip() for part in sent["messages"][0]["content"]] == [
        scaffold.strip(),
        ticket,
        clock,
    ]
