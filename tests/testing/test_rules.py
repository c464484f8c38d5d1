"""The fake provider's cache, clock, ledger and refusals."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.testing.test_sdks import CHAT, CLAUDE, GPT, MANUAL, QUESTION, SYSTEM, ask
from warmfront.testing import Bill, FakeProvider, Refused, Reply, ToolCall

MESSAGES, COMPLETIONS, RESPONSES = "/v1/messages", "/v1/chat/completions", "/v1/responses"
SHORT, LONG = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
TOOL = {"name": "find", "input_schema": {"type": "object"}}


@pytest.fixture
def provider():
    return FakeProvider(now=1_800_000_000)


def request(**changes):
    return {"model": CLAUDE, "max_tokens": 50, "system": SYSTEM, "messages": QUESTION} | changes


def text(words, marker=None):
    return {"type": "text", "text": words} | ({"cache_control": marker} if marker else {})


def turn(role, *content):
    return {"role": role, "content": list(content)}


def reads(provider):
    return [call.usage.read > 0 for call in provider.calls]


@pytest.mark.parametrize(("marker", "lifetime"), [(SHORT, 300), (LONG, 3600)])
def test_an_entry_lives_for_its_lifetime_after_each_use(provider, marker, lifetime):
    for gap in (0, lifetime - 1, lifetime - 1, lifetime + 1):
        provider.advance(gap)
        provider.send(MESSAGES, request(system=[text(MANUAL, marker)]))
    assert reads(provider) == [False, True, True, False]


def test_a_running_clock_can_be_advanced_too():
    provider = FakeProvider()
    for gap in (0, 0, 400):
        provider.advance(gap)
        provider.send(MESSAGES, request())
    assert reads(provider) == [False, True, False]
    with pytest.raises(ValueError, match="only moves forward"):
        provider.advance(-1)


def test_an_entry_is_readable_only_once_its_response_has_started():
    provider = FakeProvider(now=0, latency=2)
    for now in (0, 1.9, 2):
        provider.send(MESSAGES, request(), now=now)
    assert reads(provider) == [False, False, True]


@pytest.mark.parametrize("now", [None, 1_800_000_000.1])
def test_a_client_that_waited_for_the_reply_reads_its_entry(now):
    provider = FakeProvider(now=now, latency=0.01, duration=0.01)
    client = provider.anthropic()
    with ask(client, stream=True):
        ask(client)
    assert reads(provider) == [False, True]


def test_each_credential_has_its_own_cache(provider):
    for headers in ({"X-Api-Key": "a"}, {"X-Api-Key": "b"}, {"Authorization": "Bearer a"}):
        provider.send(MESSAGES, request(), headers)
    assert reads(provider) == [False, False, True]


def test_the_bill_follows_the_price_list(provider):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: provider.send(MESSAGES, request()), range(20)))
    bill = provider.bill()
    assert (bill.requests, bill.read) == (20, 19 * bill.write)
    assert bill.input_usd == pytest.approx((0.05 * bill.read + 1.25 * bill.write + bill.fresh) * 2e-6)
    assert bill.share == pytest.approx(bill.input_usd / ((bill.read + bill.write + bill.fresh) * 2e-6))
    assert Bill.of(provider.calls) == bill


def test_an_unknown_price_is_not_zero(provider):
    provider.send(MESSAGES, request(model="house-model"))
    assert provider.bill().input_usd is None
    with pytest.raises(ValueError, match="no known price"):
        _ = provider.bill().share


def test_the_ledger_keeps_a_copy_and_can_be_bounded():
    provider, body = FakeProvider(history=2), request(messages=list(QUESTION))
    for _ in range(3):
        provider.send(MESSAGES, body)
    body["messages"].clear()
    assert ([call.body["messages"] for call in provider.calls], provider.bill().requests) == (
        [QUESTION] * 2,
        3,
    )


def test_a_reply_can_depend_on_the_request_and_a_warming_call_takes_none():
    provider = FakeProvider(reply=lambda body: body["messages"][-1]["content"].upper())
    provider.script("First.")
    warmed = provider.send(MESSAGES, request(max_tokens=0))
    assert (warmed["content"], warmed["stop_reason"], warmed["usage"]["output_tokens"]) == (
        [],
        "max_tokens",
        0,
    )
    said = [provider.send(MESSAGES, request())["content"][0]["text"] for _ in range(2)]
    assert (said, reads(provider)) == (["First.", "WHERE IS MY ORDER?"], [False, True, True])


CALL = {"type": "tool_use", "id": "t1", "name": "find", "input": {"cachePoint": "the user's own data"}}
RESULT = {"type": "tool_result", "tool_use_id": "t1", "content": "Found."}
NOTE = {"role": "system", "content": "It is noon."}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "made elsewhere"}
ANSWER = turn("assistant", text("Soon."))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"system": [text("A", SHORT)] * 5}, "A maximum of 4 blocks with cache_control .* Found 5"),
        ({"system": [text("A", SHORT)] * 4, "cache_control": SHORT}, "Found 5"),
        ({"messages": [turn("user", text("Hi", LONG))]}, "ttl='1h' .* must not come after"),
        ({"system": [text("A", {"type": "ephemeral", "ttl": "2h"})]}, "cache_control: .*'2h'"),
        ({"messages": [turn("user", text("Hi"), text("", SHORT))]}, r"messages.0.content.1: .* non-empty"),
        ({"system": [text(" \n")]}, "system.0: .* non-whitespace"),
        ({"messages": [turn("user")]}, "non-empty content"),
        ({"tools": [TOOL | {"defer_loading": True, "cache_control": SHORT}]}, "deferred tool"),
        ({"messages": [*QUESTION, turn("assistant", THOUGHT | {"cache_control": SHORT})]}, "thinking block"),
        ({"prompt_cache_key": "k"}, "prompt_cache_key: Extra inputs"),
        (
            {"system": [text("A") | {"prompt_cache_breakpoint": {}}]},
            "system.0.prompt_cache_breakpoint: Extra",
        ),
        ({"max_tokens": None}, "max_tokens: Field required"),
        ({"max_tokens": 0, "stream": True}, "`stream`"),
        ({"max_tokens": 0, "thinking": {"type": "enabled", "budget_tokens": 1024}}, "budget_tokens"),
        ({"max_tokens": 0, "tools": [TOOL], "tool_choice": {"type": "any"}}, "`tool_choice`"),
        ({"max_tokens": 0, "output_config": {"format": {"type": "json_schema"}}}, "output_config.format"),
        ({"messages": [NOTE, *QUESTION]}, "must follow a user turn"),
        ({"messages": [*QUESTION, ANSWER, NOTE]}, "must follow a user turn"),
        ({"messages": [*QUESTION, NOTE, *QUESTION]}, "must be last or precede an assistant"),
        ({"messages": [*QUESTION, NOTE], "model": "claude-sonnet-4-5"}, 'Unexpected role "system"'),
        ({"messages": [turn("user", RESULT)]}, "unexpected `tool_use_id`"),
        (
            {"messages": [*QUESTION, turn("assistant", CALL), turn("user", text("Hi"), RESULT)]},
            "without `tool_r",
        ),
        ({"messages": []}, "at least one message"),
        ({"messages": "Hi"}, "expected shape"),
        ({"model": ""}, "model: Field required"),
    ],
)
def test_anthropic_refuses(provider, changes, message):
    with pytest.raises(Refused, match=message) as caught:
        provider.send(MESSAGES, request(**changes))
    assert (caught.value.status, provider.bill()) == (400, Bill())


@pytest.mark.parametrize(
    "changes",
    [
        {"system": [text("A", LONG), *[text("B", SHORT)] * 3]},
        {"messages": [*QUESTION, NOTE, ANSWER, *QUESTION, NOTE]},
        {"messages": [*QUESTION, turn("assistant", THOUGHT, CALL), turn("user", RESULT, text("Go on."))]},
        {"max_tokens": 0, "thinking": {"type": "adaptive"}},
    ],
)
def test_anthropic_accepts(provider, changes):
    assert provider.handle(MESSAGES, request(**changes)).status == 200


BREAKPOINT = turn("user", text("Hi") | {"prompt_cache_breakpoint": {"mode": "explicit"}})
OPENAI = "https://api.openai.com"  # only names the rules: `send` opens no connection


@pytest.mark.parametrize(
    ("url", "body", "message"),
    [
        (COMPLETIONS, {"messages": CHAT, "prompt_cache_key": "k" * 65}, "maximum length 64"),
        (
            COMPLETIONS,
            {"messages": [BREAKPOINT], "model": "gpt-4.1"},
            "Unknown parameter: 'messages.0.content.0",
        ),
        (COMPLETIONS, {"messages": CHAT, "cache_control": SHORT}, "Unknown parameter: 'cache_control'"),
        (COMPLETIONS, {"messages": CHAT, "prompt_cache_options": {"ttl": "12h"}}, "'12h'"),
        (COMPLETIONS, {"messages": CHAT, "stream_options": {"include_usage": True}}, "only allowed when"),
        (COMPLETIONS, {"messages": CHAT, "stream": True, "stream_options": [1]}, "expected an object"),
        (COMPLETIONS, {"messages": CHAT, "max_completion_tokens": 0}, "below minimum"),
        (COMPLETIONS, {"messages": [{"role": "tool", "tool_call_id": "x", "content": "?"}]}, "preceding"),
        (RESPONSES, {"input": "Hi", "max_output_tokens": 1}, ">= 16"),
        (RESPONSES, {"input": "Hi", "model": "gpt-4.1", "prompt_cache_options": {}}, "Unknown parameter"),
        (RESPONSES, {"input": [{"type": "function_call", "call_id": "x"}]}, "No tool output"),
    ],
)
def test_openai_refuses(provider, url, body, message):
    with pytest.raises(Refused, match=message):
        provider.send(OPENAI + url, {"model": GPT} | body)


JSON = st.recursive(
    st.none()
    | st.integers(-2, 2)
    | st.sampled_from(["", "text", "user", "assistant", "thinking", "tool_use"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "role", "content", "text", "ttl", "format"]), inner)
    ),
    max_leaves=6,
)
FIELDS = (
    "model messages input system tools thinking tool_choice max_tokens stream stream_options cache_control "
    "prompt_cache_key prompt_cache_options previous_response_id output_config"
)


@pytest.mark.parametrize("url", [MESSAGES, COMPLETIONS, RESPONSES])
@given(changes=st.dictionaries(st.sampled_from(FIELDS.split()), JSON, min_size=1, max_size=2))
def test_a_misshapen_request_is_answered_and_never_crashes(url, changes):
    assert FakeProvider().handle(url, request(input="Hi") | changes).status in (200, 400)


def test_bodies_that_are_not_objects_and_unknown_paths(provider):
    assert [provider.handle(MESSAGES, body).status for body in (b"", b"[]", b"\xff", b"{")] == [400] * 4
    assert provider.handle("/v1/embeddings", {}).status == 404


class TestBoundThinking:
    @pytest.fixture
    def conversation(self, provider):
        """Three turns, each with signed thinking."""
        body = request(messages=list(QUESTION), thinking={"type": "adaptive"}, tools=[TOOL])
        for number in range(3):
            provider.script(Reply(tool_calls=[ToolCall("find")], thinking=f"Step {number}."))
            content = provider.send(MESSAGES, body)["content"]
            body["messages"] += [
                turn("assistant", *content),
                turn("user", RESULT | {"tool_use_id": content[-1]["id"]}),
            ]
        return copy.deepcopy(body)

    def without_thinking(self, body, *turns):
        for number in turns:
            del body["messages"][1 + 2 * number]["content"][0]
        return body

    def test_markers_spelling_and_settings_are_no_change(self, provider, conversation):
        conversation["messages"][0] = turn("user", text(QUESTION[0]["content"], SHORT))
        tools = [dict(reversed(TOOL.items())), TOOL | {"name": "other", "defer_loading": True}]
        changed = conversation | {"system": MANUAL, "tools": tools, "max_tokens": 9}
        assert provider.handle(MESSAGES, changed).status == 200

    @pytest.mark.parametrize(
        "changes",
        [{"system": MANUAL + "Be brief."}, {"system": [text(MANUAL[:49]), text(MANUAL[49:])]}, {"tools": []}],
    )
    def test_a_changed_prompt_is_refused_where_thinking_is_bound(self, provider, conversation, changes):
        assert "bound to a different conversation" in provider.handle(MESSAGES, conversation | changes).error
        assert provider.handle(MESSAGES, conversation | changes | {"model": "claude-opus-4-8"}).status == 200

    @pytest.mark.parametrize(("turns", "status"), [((0,), 200), ((2,), 200), ((0, 1, 2), 200), ((1,), 400)])
    def test_thinking_must_form_an_unbroken_run(self, provider, conversation, turns, status):
        assert provider.handle(MESSAGES, self.without_thinking(conversation, *turns)).status == status

    def test_altered_thinking_is_refused_by_every_model(self, provider, conversation):
        conversation["messages"][1]["content"][0]["thinking"] = "Something else."
        assert (
            "Invalid `signature`"
            in provider.handle(MESSAGES, conversation | {"model": "claude-opus-4-8"}).error
        )
