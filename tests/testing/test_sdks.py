"""The real SDKs against the fake provider, with their strict validation of every reply."""

import anthropic
import openai
import pytest

from warmfront.testing import Failure, FakeProvider, Reply, ToolCall

CLAUDE, GPT = "claude-sonnet-5-5", "gpt-6.1-sol"
MANUAL = "".join(f"Rule {number}: answer questions about orders with care.\n" for number in range(200))
SYSTEM = [{"type": "text", "text": MANUAL, "cache_control": {"type": "ephemeral"}}]
QUESTION = [{"role": "user", "content": "Where is my order?"}]
CHAT = [{"role": "developer", "content": MANUAL}, *QUESTION]
FULL = Reply("Let me look that up.", [ToolCall("find", {"order": 7}), ToolCall("track")], "They want a date.")
STRICT = {"_strict_response_validation": True}


@pytest.fixture
def provider():
    return FakeProvider(now=1_800_000_000)


def ask(client, **options):
    return client.messages.create(model=CLAUDE, max_tokens=50, system=SYSTEM, messages=QUESTION, **options)


def test_messages_write_then_read(provider):
    client = provider.anthropic(**STRICT)
    first, second = ask(client), ask(client)
    assert first.content[0].text == "OK."
    assert first.usage.cache_read_input_tokens == second.usage.cache_creation_input_tokens == 0
    assert second.usage.cache_read_input_tokens == first.usage.cache_creation.ephemeral_5m_input_tokens
    assert second.usage.cache_read_input_tokens == pytest.approx(len(MANUAL) / 4, abs=1)


def test_a_messages_stream_adds_up_to_the_whole_reply(provider):
    provider.script(FULL)
    client = provider.anthropic(**STRICT)
    with client.messages.stream(model=CLAUDE, max_tokens=50, system=SYSTEM, messages=QUESTION) as stream:
        assert list(stream.text_stream) == ["Let ", "me ", "look ", "that ", "up."]
        message = stream.get_final_message()
    whole = provider.calls[0].response
    assert [block.model_dump(exclude_none=True) for block in message.content] == whole["content"]
    assert [block.type for block in message.content] == ["thinking", "text", "tool_use", "tool_use"]
    assert message.usage.model_dump(exclude_none=True) == whole["usage"]
    assert message.stop_reason == "tool_use"


def test_counting_tokens_leaves_the_cache_alone(provider):
    client = provider.anthropic(**STRICT)
    count = client.messages.count_tokens(model=CLAUDE, system=SYSTEM, messages=QUESTION).input_tokens
    ask(client)
    [call] = provider.calls
    assert (call.usage.input, call.usage.read) == (count, 0)


def test_chat_reads_at_the_implicit_breakpoint(provider):
    client = provider.openai(**STRICT)
    first, second = (client.chat.completions.create(model=GPT, messages=CHAT).usage for _ in range(2))
    assert second.prompt_tokens_details.cached_tokens == first.prompt_tokens_details.cache_write_tokens > 2000
    assert second.prompt_tokens == first.prompt_tokens


def test_earlier_models_read_any_shared_prefix_in_steps(provider):
    client = provider.openai(**STRICT)
    for question in ("One?", "Two?"):
        messages = [CHAT[0], {"role": "user", "content": question}]
        usage = client.chat.completions.create(model="gpt-4.1", messages=messages).usage
    assert usage.prompt_tokens_details.cached_tokens == len(MANUAL) // 4 // 128 * 128


def test_a_chat_stream_has_usage_only_when_asked(provider):
    client = provider.openai(**STRICT)
    assert not any(c.usage for c in client.chat.completions.create(model=GPT, messages=CHAT, stream=True))
    provider.script(FULL)
    with client.chat.completions.stream(
        model=GPT, messages=CHAT, stream_options={"include_usage": True}
    ) as s:
        completion = s.get_final_completion()
    message = completion.choices[0].message
    assert message.content == FULL.text
    assert [call.function.arguments for call in message.tool_calls] == ['{"order":7}', "{}"]
    assert completion.usage.prompt_tokens_details.cached_tokens > 2000


def test_a_responses_stream_adds_up_to_the_whole_reply(provider):
    provider.script(FULL)
    with provider.openai(**STRICT).responses.stream(model=GPT, input=CHAT) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        response = stream.get_final_response()
    assert "".join(deltas) == response.output_text == FULL.text
    assert [item.type for item in response.output] == ["reasoning", "message", *["function_call"] * 2]
    assert response.usage.input_tokens_details.cache_write_tokens_details.ttl_30m_tokens > 2000


def test_a_previous_response_is_part_of_the_prompt_for_its_own_key_only(provider):
    client = provider.openai(**STRICT)
    first = client.responses.create(model=GPT, input=CHAT)
    second = client.responses.create(model=GPT, input="And then?", previous_response_id=first.id)
    assert second.usage.input_tokens_details.cached_tokens == first.usage.input_tokens
    with pytest.raises(openai.BadRequestError, match="not found"):
        provider.openai(api_key="other").responses.create(model=GPT, input="?", previous_response_id=first.id)


async def test_async_clients(provider):
    await ask(provider.async_anthropic())
    events = [event async for event in await ask(provider.async_anthropic(), stream=True)]
    assert events[0].message.usage.cache_read_input_tokens > 2000
    assert (await provider.async_openai().responses.create(model=GPT, input="Hi")).output_text == "OK."


def test_failures_become_the_sdks_own_errors(provider):
    provider.script(Failure(429, "Slow down.", {"retry-after": "7"}), Failure(500), "Back again.")
    with pytest.raises(anthropic.RateLimitError, match="Slow down") as caught:
        ask(provider.anthropic())
    assert caught.value.response.headers["retry-after"] == "7"
    with pytest.raises(openai.InternalServerError):
        provider.openai().chat.completions.create(model=GPT, messages=CHAT)
    reply = ask(provider.anthropic())
    assert (reply.content[0].text, reply.usage.cache_read_input_tokens) == ("Back again.", 0)
    assert ([call.status for call in provider.calls], provider.bill().requests) == ([429, 500, 200], 1)


def test_the_server_shares_its_cache_with_the_transport(provider):
    ask(provider.anthropic(api_key="key"))
    with provider.serve() as url:
        with anthropic.Anthropic(base_url=url, api_key="key") as client:
            assert ask(client).usage.cache_read_input_tokens > 2000
            assert [event.type for event in ask(client, stream=True)][-1] == "message_stop"
        with openai.OpenAI(base_url=f"{url}/v1", api_key="key") as client:
            assert (
                client.chat.completions.create(model=GPT, messages=CHAT).choices[0].message.content == "OK."
            )


def test_the_transport_also_fits_httpx_which_older_sdks_use(fake_provider):
    httpx = pytest.importorskip("httpx")
    body = {"model": "claude-opus-5", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    with httpx.Client(transport=fake_provider.transport("httpx")) as client:
        assert client.post("http://127.0.0.1:9/v1/messages", json=body).json()["content"][0]["text"] == "OK."
