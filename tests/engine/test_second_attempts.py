"""What is sent after a provider has declined or failed a request."""

import pytest

import warmfront
from tests.repair.support import NAMES, POLICY, START, request, thinking

URL = "http://127.0.0.1:9/v1/messages"
USAGE = {"usage": {"input_tokens": 3000, "output_tokens": 0}}
DECLINED = USAGE | {"stop_reason": "refusal", "stop_details": {"fallback_credit_token": "token"}}


def ticket(number, clock=False):
    system = f"It is 10:{number:02}\n{POLICY}" if clock else "Be brief."
    return request("claude", system, [("user", f"{POLICY}\nTicket {number}")])


@pytest.mark.parametrize("token", ["token", {"token": "token", "mode": "strict"}])
@pytest.mark.parametrize("options", [{}, {"repair": True}, {"stable": [POLICY]}, {"override": True}])
@pytest.mark.parametrize("continues", [False, True])
def test_a_fallback_retry_has_the_blocks_and_markers_of_the_declined_request(token, options, continues):
    engine = warmfront.Engine(**options)
    for number in range(5):
        body = ticket(number, clock="repair" in options) | {"cache_control": {"type": "ephemeral"}}
        declined = engine.plan(URL, body, now=START + number)
        engine.observe(declined, DECLINED if number == 4 else USAGE)
    begun = [{"role": "assistant", "content": "I began"}] * continues
    again = {"model": "claude-opus-4-8", "fallback_credit_token": token}
    retry = engine.plan(URL, body | again | {"messages": body["messages"] + begun}, now=START + 9)
    assert declined.changed
    assert retry.body == declined.body | again | {"messages": declined.body["messages"] + begun}


def test_a_fallback_retry_of_an_unknown_request_goes_as_it_came():
    body = ticket(1) | {"fallback_credit_token": "token"}
    assert warmfront.Engine().plan(URL, body).body is body


@pytest.mark.parametrize("status", [400, 500])
def test_a_second_attempt_keeps_the_repair_that_its_thinking_is_bound_to(status):
    engine = warmfront.Engine(repair=True)
    for name in NAMES[:4]:
        body = request("binding", f"For {name}.\n{POLICY}", [("user", f"I am {name}.")])
        first = engine.plan(URL, body, now=START)
    reply = {"role": "assistant", "content": [thinking("s"), {"type": "text", "text": "Yes"}]}
    body = body | {"messages": [*body["messages"], reply, {"role": "user", "content": "Go on."}]}
    retry = engine.failed(engine.plan(URL, body, now=START + 5), status, "something went wrong")
    assert "cache_control" not in str(retry.body)
    assert retry.body["system"] == warmfront.strip(first.body)["system"] != body["system"]


@pytest.mark.parametrize(("own", "keyed"), [({}, True), ({"user": "ana"}, False)])
def test_a_callers_user_field_is_not_replaced_by_a_cache_key(own, keyed):
    body = request("chat", POLICY, [("user", "Hi")]) | {"model": "gpt-5.4", **own}
    plan = warmfront.Engine(provider="openai").plan("http://127.0.0.1:9/v1/chat/completions", body)
    assert ("prompt_cache_key" in plan.body) == keyed
