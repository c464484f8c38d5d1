import json
import lzma
from itertools import cycle, islice, permutations

import pytest

from tests.prompt.support import BINDING, RULES, TARGETS, TOOL, TOOLS, Line, conversation, marked, text
from warmfront import Conversation, Engine, Prompt, Rulebook, strip
from warmfront.prompt import serialize
from warmfront.testing import Reply, ToolCall
from warmfront.wire import detect_format
from warmfront.wire.content import Media
from warmfront.wire.dialects import DIALECTS

FORMATS = {
    "binding": "anthropic",
    "chat": "chat",
    "responses": "responses",
    "converse": "converse",
    "gemini": "gemini",
}
MARKERS = {
    "binding": "cache_control",
    "chat": "prompt_cache_breakpoint",
    "responses": "prompt_cache_breakpoint",
    "converse": "cachePoint",
}
PIXELS = "iVBORw0KGgo+/AAA"
SCAFFOLD = text(1_500, "scaffold")


def busy(target, line):
    chat = conversation(target, max_tokens=700)
    image = DIALECTS[FORMATS[target]].media(Media("image/png", PIXELS))
    calling = Reply("Looking.", [ToolCall(TOOL, {"query": "parcel"}), ToolCall(TOOL, {"query": "refund"})])
    line.say(chat, [SCAFFOLD + " ticket=42", image], calling, stable=SCAFFOLD, documents="The policy.")
    chat.result(chat.tool_calls[0], "It left on Monday.")
    chat.result(chat.tool_calls[0], "No such refund.", error=True)
    return chat


@pytest.mark.parametrize(("source", "target"), list(permutations(FORMATS, 2)))
def test_a_conversation_goes_on_in_any_other_format_by_that_ones_rules(source, target):
    line = Line()
    chat = busy(source, line)
    lost = chat.fail_over(**TARGETS[target])
    assert lost == (["the option thinking", "thinking"] if source == "binding" else [])
    call = line.turn(chat, "It is on its way.")
    sent = serialize(call.body)
    words = (
        "ticket=42",
        "The policy.",
        "Looking.",
        "parcel",
        "It left on Monday.",
        "No such refund.",
        PIXELS,
        ":700",
    )
    assert [word for word in words if word not in sent] == []
    assert {marker for marker in MARKERS.values() if marker in sent} == {MARKERS.get(target)} - {None}
    assert all(tool["description"][:40] in sent for tool in TOOLS)
    if target in MARKERS:
        assert SCAFFOLD in [part.get("text") for part in marked(call)]
    assert chat.text == "It is on its way." and line.say(chat, "Thanks").usage.read > 3_000


def test_within_one_format_only_the_thinking_is_lost():
    line = Line()
    chat = busy("binding", line)
    chat.notice("The shop has closed.")
    chat.change_tools(add=[{"name": "late"}])
    assert chat.fail_over("claude-haiku-4-5") == ["thinking"]
    call = line.turn(chat)
    assert call.body["thinking"] == {"type": "adaptive"} and "anthropic-beta" not in call.headers
    assert "late" in [tool["name"] for tool in call.body["tools"]] and "has closed" in serialize(call.body)


def test_what_cannot_be_carried_over_is_reported():
    tools = [{"type": "web_search_20250305", "name": "web_search"}, TOOLS[0] | {"defer_loading": True}]
    chat = Conversation(Prompt(RULES, tools=tools), BINDING, summarize=str, metadata={"user_id": "7"})
    chat.user(["See", {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}])
    found = [
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
        {"type": "text", "text": "Cited.", "citations": [{"type": "web_search_result_location"}]},
    ]
    chat.add({"role": "assistant", "content": found})
    assert sorted(chat.fail_over("gemini-2.5-flash")) == [
        "a part of type server_tool_use", "a part of type web_search_tool_result", "an image given by URL",
        "citations", "the option metadata", "the provider's own tool web_search",
        "the summarizer, which was for the other API", "the tool field defer_loading",
    ]  # fmt: skip
    assert "left out" in serialize(Line().say(chat, "And?").body) and "Cited." in serialize(chat.messages)


def test_ids_that_repeat_or_that_another_api_refuses_are_replaced():
    chat = conversation("chat")
    chat.user("Go")
    for arguments in ("{}", "not json"):
        call = {"id": "functions.x:0", "type": "function", "function": {"name": TOOL, "arguments": arguments}}
        chat.add({"role": "assistant", "tool_calls": [call]})
        chat.add({"role": "tool", "tool_call_id": "functions.x:0", "content": "Done."})
    chat.fail_over(BINDING)
    messages = Line().turn(chat).body["messages"]
    assert [message["content"][0]["id"] for message in messages[1::2]] == ["call_0", "call_1"]


@pytest.mark.parametrize("source", FORMATS)
def test_a_planned_request_can_be_taken_over_and_then_failed_over(source):
    line = Line()
    chat = busy(source, line)
    url, _, body = chat.http_request(now=line.clock())
    taken = Conversation.from_request(body, stable=[SCAFFOLD], url=url)
    assert taken.tools == chat.tools
    if source != "binding":
        assert taken.messages == chat.messages
    line.turn(taken)
    taken.fail_over("gpt-5")
    assert serialize(SCAFFOLD + " ticket=42") in serialize(line.say(taken, "Thanks").body)


def test_an_engines_plan_fails_over_without_its_markers():
    body = {
        "model": BINDING,
        "max_tokens": 50,
        "messages": [{"role": "user", "content": SCAFFOLD + "ticket=42"}],
    }
    plan = Engine(stable=[SCAFFOLD]).plan("/v1/messages", body)
    chat = Conversation.from_request(plan.body, stable=[SCAFFOLD])
    assert chat.fail_over("gpt-6.1-sol") == []
    request = chat.request()
    assert "prompt_cache_breakpoint" in request["messages"][0]["content"][0]
    assert (
        strip(request, [SCAFFOLD])["messages"] == body["messages"] and request["max_completion_tokens"] == 50
    )


def test_a_request_whose_history_the_provider_holds_is_refused():
    with pytest.raises(ValueError, match="holds part"):
        Conversation.from_request({"model": "gpt-5", "input": "Hi", "previous_response_id": "resp_1"})


def test_recorded_conversations_are_valid_after_failing_over(shared):
    book, targets, moved, refused = Rulebook(), cycle(FORMATS), 0, 0
    line = Line(rules=book, history=1)
    with lzma.open(shared / "recorded" / "shapes.jsonl.xz") as lines:
        rows = [json.loads(row) for row in islice(lines, 0, None, 4)]
    for row in rows:
        if row.get("status", 200) != 200 or "response" not in row or not detect_format(row["url"]):
            continue
        try:
            chat = Conversation.from_request(row["request"], url=row["url"], rules=book, budget=10**6)
            chat.add(row["response"])
        except ValueError:
            refused += 1
            continue
        for call in chat.tool_calls:
            chat.result(call, "Done.")
        chat.fail_over(TARGETS[target := next(targets)]["model"], format=FORMATS[target])
        moved += line.say(chat, "Go on.").status == 200
    assert moved > 150 and refused < moved / 10
