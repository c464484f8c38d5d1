"""Trimming together with repairs, and on hosts that refuse markers."""

import json

import pytest

from tests.trim.support import START, SYSTEM, Agent, notes_in, text
from warmfront import Engine

GATEWAY = "https://openrouter.ai/api/v1/chat/completions"


def thinking_call(number):
    function = {"name": "read_page", "arguments": json.dumps({"page": number})}
    reasoning = {"type": "reasoning.text", "text": "Next page.", "signature": f"signed-{number}"}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    return [
        {"role": "assistant", "content": None, "reasoning_details": [reasoning], "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": text(number)},
    ]


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-5.5", "anthropic/claude-sonnet-9"])
def test_a_moved_line_of_the_system_prompt_is_never_trimmed_away(model):
    engine = Engine(repair=True, trim=True, trim_keep_calls=2)
    history = [{"role": "user", "content": "Tidy the shop."}]
    for number in range(20):
        if number == 18:
            history += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Go on."}]
        system = {"role": "system", "content": f"At 10:0{min(number, 6)} no refunds are made.\n{SYSTEM}"}
        body = {"model": model, "reasoning": {"effort": "high"}, "messages": [system, *history]}
        plan = engine.plan(GATEWAY, body, START + 5 * number + (9_000 if number >= 18 else 0))
        assert json.dumps(plan.body).count("no refunds are made") == 1
        history += thinking_call(number)
    assert plan.repairs == ("per-call-lines", "trim")


@pytest.mark.parametrize("status", [400, 500])
def test_a_host_that_refuses_markers_still_gets_the_trimmed_history_and_is_remembered(status):
    agent = Agent(trim_keep_calls=2)
    agent.read(range(8))
    agent.come_back()
    engine, now = agent.engine, agent.provider.clock()
    marked = engine.plan(agent.url, agent.body(), now)
    retry = engine.failed(marked, status, "unknown field cache_control")
    engine.observe(retry, {"usage": {"input_tokens": 4000}})
    later = engine.plan(agent.url, agent.body(), now + 5)
    for plan in (retry, later):
        assert notes_in(plan.body) == notes_in(marked.body) > 0
        assert "cache_control" not in json.dumps(plan.body)
