"""Conversations through the vendors' real SDKs, plain and wrapped."""

from base64 import b64encode
from itertools import pairwise

import boto3
import pytest
from google import genai

import warmfront
from tests.prompt.support import BINDING, RULES, TOOL, Line, conversation, extends, marked, text
from warmfront.prompt import serialize
from warmfront.testing import Reply, ToolCall
from warmfront.wire.content import Media
from warmfront.wire.dialects import DIALECTS

IMAGE = b64encode(b"\x89PNG\xfb\xff\xfe").decode()
FORMATS = {"binding": "anthropic", "early chat": "chat"}


@pytest.fixture(params=["binding", "anthropic", "chat", "early chat", "responses", "converse", "gemini"])
def sdk(request):
    """The target's name, a provider, a client of it, and how that client sends a request."""
    target, line = request.param, Line()
    if target == "converse":
        with line.serve() as url:
            client = boto3.client(
                "bedrock-runtime", "us-east-1", endpoint_url=url,
                aws_access_key_id="dummy", aws_secret_access_key="dummy",
            )  # fmt: skip
            yield target, line, client
            client.close()
    elif target == "gemini":
        with line.serve() as url, genai.Client(api_key="dummy", http_options={"base_url": url}) as client:
            yield target, line, client
    else:
        with line.anthropic() if target in ("binding", "anthropic") else line.openai() as client:
            yield target, line, client


def test_the_lines_that_the_documentation_opens_with():
    line = Line(reply="It left on Monday.")
    client = line.anthropic()
    prompt = warmfront.Prompt(stable=[RULES], context=["A shop."], volatile=["Monday."], tools=[])
    chat = warmfront.Conversation(prompt, model="claude-sonnet-5-5", budget=100_000, summarize=None)
    chat.user("Where is my order?", documents=["Order 7 has shipped."])
    chat.add(client.messages.create(**chat.request()))
    assert warmfront.Conversation.from_json(chat.to_json()).text == "It left on Monday."


@pytest.mark.parametrize("wrapped", [False, True])
def test_an_agent_runs_past_a_summary(sdk, wrapped):
    target, line, client = sdk
    send = warmfront.summarizer(warmfront.wrap(client, clock=line.clock) if wrapped else client)
    chat = conversation(target, budget=9_000, summarize=send, max_tokens=900)
    chat.user(["Fix it.", DIALECTS[FORMATS.get(target, target)].media(Media("image/png", IMAGE))])
    line.reply = lambda body: (
        "The gist."
        if "reply with the summary" in serialize(body)
        else Reply("On it.", [ToolCall(TOOL, {"b": 1, "a": 2})])
    )
    for step in range(12):
        line.advance(10)
        chat.add(send(chat.request(now=line.clock())))
        assert (chat.text, chat.tool_calls[0].input) == ("On it.", {"b": 1, "a": 2})
        chat.result(chat.tool_calls[0], text(600, step))
    calls = line.calls
    assert chat.compactions >= 1 and len(calls) == 12 + chat.compactions
    assert sum(not extends(later, earlier) for earlier, later in pairwise(calls)) == chat.compactions
    assert "The gist." in serialize(calls[-1].body) and line.bill().hit_rate > 0.75
    assert IMAGE in serialize(calls[-1].body).replace("-", "+").replace("_", "/")


@pytest.mark.parametrize("target", ["binding", "anthropic", "chat", "responses"])
def test_a_wrapped_client_does_not_write_what_is_for_one_call(target):
    bills = []
    for wrapped in (False, True):
        line = Line(reply=text(200))
        client = line.openai() if target in ("chat", "responses") else line.anthropic()
        send = warmfront.summarizer(warmfront.wrap(client, clock=line.clock) if wrapped else client)
        for visitor in range(3):
            chat = conversation(target)
            for turn in range(4):
                line.advance(30)
                chat.user(text(40, f"{visitor} {turn}"), text(2_000, f"{turn} {visitor}"), keep=False)
                chat.add(send(chat.request(now=line.clock())))
        bills.append(line.bill().input_usd)
    assert bills[1] <= 1.01 * bills[0]


@pytest.mark.parametrize("target", ["binding", "chat", "responses"])
async def test_async_clients_summarize(target):
    line = Line(reply=text(500))
    async with line.async_anthropic() if target == "binding" else line.async_openai() as client:
        send = warmfront.summarizer(client)
        chat = conversation(target, budget=9_000, summarize=send)
        while not chat.compactions:
            chat.user("Go on.")
            chat.add(await send(await chat.arequest(now=line.clock())))
    assert line.calls[-2].usage.hit_rate > 0.9 and "<earlier-conversation>" in str(chat.messages[0])


def test_the_final_objects_of_streams_can_be_added():
    line = Line(reply=Reply("Looking.", [ToolCall(TOOL, {"query": "x"})]))
    streams = {
        "binding": (line.anthropic().messages.stream, "get_final_message"),
        "chat": (line.openai().chat.completions.stream, "get_final_completion"),
        "responses": (line.openai().responses.stream, "get_final_response"),
    }
    for target, (stream, final) in streams.items():
        chat = conversation(target)
        chat.user("Go")
        with stream(**chat.request()) as events:
            chat.add(getattr(events, final)())
        chat.result(chat.tool_calls[0], "Found.")
        sent = serialize(line.turn(chat).body)
        assert "Looking." in sent and "parsed" not in sent and "null" not in sent


def test_people_who_pause_get_the_long_lifetime_also_when_loaded_for_every_turn():
    line, saved = Line(), conversation().to_json()
    for turn in range(8):
        chat = warmfront.Conversation.from_json(saved)
        call = line.say(chat, text(300, turn), after=1_000)
        saved = chat.to_json()
    assert marked(call)[-1]["cache_control"]["ttl"] == "1h" and call.usage.hit_rate > 0.9


def test_a_shared_engine_learns_that_one_turn_conversations_never_return():
    line, engine = Line(), warmfront.Engine()
    for number in range(30):
        chat = warmfront.Conversation(warmfront.Prompt(RULES), BINDING, engine=engine)
        call = line.say(chat, text(1_000, number), after=60)
    assert call.usage.write == 0 and call.usage.read > 2_000


def test_what_is_no_client_is_refused():
    with pytest.raises(TypeError, match="not str"):
        warmfront.summarizer("claude")
