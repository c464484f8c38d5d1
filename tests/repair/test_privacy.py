"""Per-call lines return to their own conversation, and to no other that looks like it."""

import random
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import warmfront
from tests.providers.support import bedrock, gemini
from tests.repair.support import APIS, NAMES, POLICY, START, Bench, prose, request, thinking
from tests.repair.test_lines import taught
from warmfront.testing import FakeProvider, Reply, ToolCall

GREETING, ESSAY = "Hello! How can I help you today?", prose(4, 1)


def balance(name, now):
    return f"Balance: {name}-{int(now)}\n{POLICY}"


def owners(repaired):
    return {name for name in ("Yan", "Zoe") if name in str(repaired.body)}


def after(reply):
    return [("user", "hi"), reply, ("result", reply[1]) if reply[0] == "call" else ("user", "Go on")]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("seen", "canned"),
    [
        (("assistant", ESSAY), ("assistant", prose(4, 2))),
        (("assistant", GREETING), ("assistant", GREETING)),
        (("call", "call_0"), ("call", "call_0")),
        (None, ("assistant", ESSAY)),
    ],
    ids=["another reply", "a common reply", "a numbered call", "no reply yet"],
)
def test_a_history_that_began_elsewhere_gets_no_lines_of_another(api, seen, canned):
    bench = taught(balance, api)
    assert bench.send(balance("Zoe", 1), [("user", "hi")], reply=seen).repairs
    assert owners(bench.send(balance("Yan", 2), after(canned))) == {"Yan"}


def test_a_conversation_from_before_the_lesson_gets_no_lines_from_its_twin():
    bench, reply = Bench(), ("assistant", GREETING)
    bench.send(balance("Yan", 1), [("user", "hi")], reply=reply)
    bench.teach(balance)
    assert bench.send(balance("Zoe", 2), [("user", "hi")], reply=reply).repairs
    assert owners(bench.send(balance("Yan", 3), after(reply))) == {"Yan"}


def test_the_same_words_under_another_signature_are_another_reply():
    bench = taught(balance, "binding")
    first = bench.send(balance("Zoe", 1), [("user", "hi")])
    bench.repairer.observe(first, {"content": [thinking("hers"), {"type": "text", "text": ESSAY}]}, bench.now)
    for name, signature in [("Yan", "his"), ("Zoe", "hers")]:
        body = request("binding", balance(name, 2), after(("assistant", ESSAY)))
        body["messages"][1]["content"] = [thinking(signature), {"type": "text", "text": ESSAY}]
        assert owners(repaired := bench.repair(body)) == {name}
    assert bench.extends(first, repaired)


def test_an_edited_reply_loses_only_its_own_turns_lines():
    bench, turns = taught(balance), after(("assistant", ESSAY))
    bench.send(balance("Zoe", 1), turns[:1], reply=turns[1])
    bench.send(balance("Zoe", 2), turns, reply=("assistant", "As it came"))
    sent = str(bench.send(balance("Zoe", 3), [*turns, ("assistant", "Edited"), ("user", "More")]).body)
    assert [f"Zoe-{number}" in sent for number in (1, 2, 3)] == [True, False, True]


@given(st.integers(0, 9999))
def test_interleaved_conversations_with_few_words_never_mix(seed):
    bench, rng = taught(balance, length=2), random.Random(seed)
    users = {"Yan": [("user", "hi")], "Zoe": [("user", "hi")]}
    for name in rng.sample([*users] * 4, 8):
        reply = ("assistant", rng.choice([GREETING, ESSAY, f"{ESSAY} {rng.random()}"]))
        assert owners(bench.send(balance(name, bench.now), users[name], reply=reply)) == {name}
        users[name] = [*users[name], reply, ("user", "Go on")]


# Each sends one request through an SDK, and gives the reply as that SDK's users put it into a history.


def with_anthropic(client, system, history, stream):
    arguments = {"model": "claude-sonnet-4-6", "max_tokens": 500, "system": system, "messages": history}
    if not stream:
        return [{"role": "assistant", "content": client.messages.create(**arguments).content}]
    with client.messages.stream(**arguments) as events:
        return [{"role": "assistant", "content": events.get_final_message().content}]


def with_chat(client, system, history, stream):
    arguments = {"model": "gpt-6.1-sol", "messages": [{"role": "system", "content": system}, *history]}
    if not stream:
        return [client.chat.completions.create(**arguments).choices[0].message]
    with client.chat.completions.stream(**arguments) as events:
        return [events.get_final_completion().choices[0].message.to_dict(exclude_none=True)]


def with_responses(client, system, history, stream):
    arguments = {"model": "gpt-6.1-sol", "instructions": system, "input": history}
    if not stream:
        return client.responses.create(**arguments).output
    return list(client.responses.create(**arguments, stream=True))[-1].response.output


def with_converse(client, system, history, stream):
    arguments = {
        "modelId": "us.anthropic.claude-sonnet-4-6",
        "system": [{"text": system}],
        "messages": history,
    }
    if not stream:
        return [client.converse(**arguments)["output"]["message"]]
    deltas = [event.get("contentBlockDelta") for event in client.converse_stream(**arguments)["stream"]]
    return [{"role": "assistant", "content": [{"text": "".join(d["delta"]["text"] for d in deltas if d)}]}]


def with_gemini(client, system, history, stream):
    config = {"system_instruction": system, "automatic_function_calling": {"disable": True}}
    arguments = {"model": "gemini-3.5-flash", "contents": history, "config": config}
    models = client.models
    chunks = models.generate_content_stream(**arguments) if stream else [models.generate_content(**arguments)]
    return [chunk.candidates[0].content for chunk in chunks]


SDKS = {
    "claude": (with_anthropic, lambda provider, url: provider.anthropic()),
    "chat": (with_chat, lambda provider, url: provider.openai()),
    "responses": (with_responses, lambda provider, url: provider.openai()),
    "converse": (with_converse, lambda provider, url: bedrock(url)),
    "gemini": (with_gemini, lambda provider, url: gemini(url)),
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", SDKS)
def test_every_sdks_reply_is_known_again_in_the_next_request(api, stream):
    provider, (send, connect), format = FakeProvider(now=START), SDKS[api], Bench(api).format

    def user(words):
        return format.messages(request(api, "", [("user", words)]))[-1]

    with provider.serve() as url, closing(connect(provider, url)) as plain:
        client = warmfront.wrap(plain, repair=True, clock=provider.clock)
        history = [user("Teach")]
        for number in range(4):
            history += [*send(client, balance(NAMES[0], number), history, False), user("Go on")]
        provider.script(prose(4, 1), prose(4, 2))
        replies = {name: send(client, balance(name, 1), [user("hi")], stream) for name in ("Yan", "Zoe")}
        for name, reply in replies.items():
            send(client, balance(name, 2), [user("hi"), *reply, user("Go on")], stream)
            assert owners(provider.calls[-1]) == {name}
            assert f"{name}-1" in str(provider.calls[-1].body)


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_call_is_known_by_its_id(stream):
    provider = FakeProvider(now=START, reply=Reply(tool_calls=[ToolCall("look")]))
    client, history = warmfront.wrap(provider.anthropic(), repair=True), [{"role": "user", "content": "hi"}]
    for number in range(6):
        (reply,) = with_anthropic(client, balance("Zoe", number), history, stream)
        result = {"type": "tool_result", "tool_use_id": reply["content"][0].id, "content": "done"}
        history += [reply, {"role": "user", "content": [result]}]
    assert "Zoe-4" in str(provider.calls[-1].body)
