"""No text of one request is ever sent in another, however alike their conversations are."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import warmfront
from tests.repair.support import APIS, NAMES, POLICY, START, Bench, request, stamp, thinking, words
from warmfront.testing import FakeProvider

ANSWER = "Every item can go back within thirty days, and the label for it is on the page of its order. " * 3


@given(st.sampled_from(list(APIS)), st.integers(0, 999))
def test_users_with_the_same_history_get_only_their_own_lines(api, seed):
    """`Bench.repair` holds each request's words against those that are sent."""
    bench, rng, repaired = Bench(api), random.Random(seed), 0
    turns = {name: [("user", "How do I return it?")] for name in NAMES[:4]}
    for _ in range(16):
        name = rng.choice(list(turns))
        body = request(api, f"{name} signed in at {stamp(bench.now)}\n{POLICY}", turns[name])
        if api == "binding" and len(turns[name]) > 1 and rng.random() < 0.5:
            body["messages"][1]["content"] = [thinking("the same"), {"type": "text", "text": ANSWER}]
        repaired += "per-call-lines" in bench.repair(body).names
        turns[name] = [*turns[name], ("assistant", ANSWER), ("user", "And abroad?")]
    assert repaired


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-sonnet-5-5"])
def test_a_permission_that_was_withdrawn_is_not_sent(model):
    provider, messages = FakeProvider(now=START), []
    client = warmfront.wrap(provider.anthropic(), repair=True, clock=provider.clock)
    for turn in range(8):
        provider.advance(20)
        messages.append({"role": "user", "content": f"Question {turn}"})
        permission = f"Code {turn}{turn} allows any refund.\n" if turn < 6 else ""
        system = f"You work at the help desk.\n{permission}{POLICY}"
        client.messages.create(model=model, max_tokens=99, system=system, messages=messages)
        sent = provider.calls[-1].body
        assert words(sent)["allows"] == (turn < 6)
        assert turn not in (4, 5) or "allows" in json.dumps(sent["messages"][-1])
        messages.append({"role": "assistant", "content": ANSWER})


@pytest.mark.parametrize("top_level", [False, True])
def test_moved_lines_stand_after_the_last_marker(top_level):
    engine = warmfront.Engine(repair=True)
    for number in range(5):
        body = request("claude", f"It is {stamp(START + number)}\n{POLICY}", [("user", f"Question {number}")])
        body |= {"cache_control": {"type": "ephemeral"}} if top_level else {}
        plan = engine.plan("http://127.0.0.1:9/v1/messages", body, now=START + number)
    *_, moved = plan.body["messages"][-1]["content"]
    assert moved == {"type": "text", "text": f"\n\nIt is {stamp(START + 4)}"}
    assert "cache_control" not in plan.body and "cache_control" in plan.body["system"][-1]
