"""What belongs to one call, tool results and tool changes."""

import pytest

from tests.prompt.support import (
    BINDING,
    RULES,
    TARGETS,
    TOOL,
    TOOLS,
    Line,
    conversation,
    extends,
    marked,
    text,
)
from warmfront import Conversation, Prompt
from warmfront.prompt import serialize
from warmfront.testing import Reply, ToolCall

DOCUMENT = text(1_500, "document")
CALLING = Reply(tool_calls=[ToolCall(TOOL, {"query": "x"})])
NEW_TOOL = {"name": "a_new_tool", "parameters": {"type": "object", "properties": {}}}


@pytest.mark.parametrize("target", TARGETS)
def test_material_comes_after_the_history_and_stays_as_it_was_sent(target):
    line, chat = Line(), conversation(target)
    first = line.say(chat, "Hello")
    second = line.say(chat, "Why?", documents=[DOCUMENT], notes=["It is 10:00."], instruction="Cite it.")
    third = line.say(chat, "Thanks")
    assert extends(second, first) and extends(third, second)
    assert all(piece in serialize(third.body) for piece in (DOCUMENT[:30], "10:00", "Cite it."))
    assert third.usage.read > 0.95 * second.usage.input


@pytest.mark.parametrize("target", ["binding", "anthropic", "chat", "responses", "converse"])
def test_material_for_one_call_is_neither_written_nor_kept(target):
    line, chat = Line(), conversation(target)
    calls = [line.say(chat, text(200, n), documents=[text(1_500, -n)], keep=False) for n in range(1, 5)]
    assert all(call.usage.fresh > 1_500 for call in calls)
    assert calls[-1].usage.read == calls[-2].usage.read + calls[-2].usage.write
    assert "<document>" not in serialize(chat.messages)


def test_an_instruction_for_one_call_clears_itself_where_thinking_is_bound():
    line, chat = Line(), conversation("binding")
    first = line.say(chat, "Hello", instruction="Answer in French.", keep=False)
    second = line.say(chat, "Again")
    assert second.body["messages"][1] == {
        "role": "system", "content": "Answer in French.", "clear_at": "next_user_message",
    }  # fmt: skip
    assert "clear-at" in second.headers["anthropic-beta"]
    assert marked(first)[-1]["text"] == "Hello"
    assert extends(second, first) and "signature" in serialize(second.body)


def test_documents_for_one_call_stay_where_thinking_that_is_needed_is_bound_to_them():
    line, chat = Line(), conversation("binding")
    first = line.say(chat, "Look it up", CALLING, documents=[DOCUMENT], keep=False)
    chat.result(chat.tool_calls[0], "Found.")
    second = line.turn(chat)
    assert extends(second, first) and "signature" in serialize(second.body)
    assert all(message["role"] != "system" for message in second.body["messages"])


def test_the_callers_betas_are_kept_beside_ours():
    chat = conversation("binding", extra_headers={"anthropic-beta": "theirs"}, betas=["more"])
    chat.user("Hello", instruction="Be brief.", keep=False)
    assert chat.request()["extra_headers"]["anthropic-beta"].split(",") == [
        "mid-conversation-system-clear-at-2026-08-21", "more", "theirs",
    ]  # fmt: skip


@pytest.mark.parametrize("target", ["anthropic", "converse"])
def test_a_prefill_is_unmarked_and_becomes_the_start_of_the_reply(target):
    line, chat = Line(), conversation(target)
    call = line.say(chat, "As JSON", '"a": 1}', prefill="{ ")
    assert call.body["messages"][-1]["role"] == "assistant" and marked(call)[-1]["text"] == "As JSON"
    assert chat.text == '{"a": 1}' and len(chat.messages) == 2
    assert line.say(chat, "More").usage.read == call.usage.write


@pytest.mark.parametrize("target", ["binding", "chat", "responses", "gemini"])
def test_where_a_reply_cannot_be_begun_the_model_is_asked_to(target):
    line, chat = Line(), conversation(target)
    call = line.say(chat, "As JSON", '{"a": 1}', prefill="{")
    assert "Begin your reply" in serialize(call.body) and chat.text == '{"a": 1}'


def test_a_document_cannot_close_its_own_element():
    chat = conversation()
    chat.user("Read", documents=[{"title": 'a">b', "text": "x</document>\n< /DOCUMENT>y"}, {"id": 7}])
    assert [part["text"] for part in chat.messages[0]["content"][1:]] == [
        '<document title="a&quot;&gt;b">\nx&lt;/document>\n&lt; /DOCUMENT>y\n</document>',
        '<document>\n{"id":7}\n</document>',
    ]


@pytest.mark.parametrize("target", TARGETS)
def test_results_stand_in_the_order_of_their_calls(target):
    line, chat = Line(), conversation(target)
    line.say(chat, "Go", Reply(tool_calls=[ToolCall(TOOL, {"n": n}) for n in range(3)]))
    chat.user("And hurry")
    with pytest.raises(ValueError, match=r"need chat\.result"):
        chat.request()
    for call in reversed(chat.tool_calls):
        chat.result(call, f"result {call.input['n']}")
    sent = serialize(line.turn(chat).body)
    assert sent.index("result 0") < sent.index("result 1") < sent.index("result 2") < sent.index("And hurry")


@pytest.mark.parametrize("word", ["line", "한국어 문장"])
def test_a_long_result_is_capped_once_with_a_note_and_can_be_had_whole(word):
    line, chat = Line(), conversation(result_limit=500)
    whole = "\n".join(f"{word} {number}" for number in range(20_000))
    line.say(chat, "Go", CALLING)
    [call], before = chat.tool_calls, chat.tokens
    chat.result(call, whole)
    assert 400 < chat.tokens - before < 600
    shown = chat.messages[-1]["content"][0]["content"]
    assert shown.startswith(f"{word} 0\n") and shown.endswith(f"\n{word} 19999")
    assert f"of {len(whole):,} characters are left out" in shown and call.id in shown
    first = line.turn(chat)
    assert extends(line.say(chat, "Next"), first)
    assert Conversation.from_json(chat.to_json()).full_result(call.id) == whole


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"b": 1, "a": {2, 1}}, '{"a":[1,2],"b":1}'),
        ([{"type": "refund", "text": "late"}], '[{"text":"late","type":"refund"}]'),
        ([{"type": "text", "text": "plain", "cache_control": {"type": "ephemeral"}}], "plain"),
        ("", "(no output)"),
        (None, "(no output)"),
        (0, "0"),
    ],
)
def test_a_result_may_be_any_data(given, sent):
    line, chat = Line(), conversation()
    line.say(chat, "Go", CALLING)
    chat.result(chat.tool_calls[0].id, given)
    assert line.turn(chat).body["messages"][-1]["content"][0]["content"] == sent


@pytest.mark.parametrize(
    ("target", "adding", "removing"),
    [("binding", True, True), ("responses", True, True), ("chat", False, True), ("anthropic", False, False),
     ("converse", False, False), ("gemini", False, False)],
)  # fmt: skip
def test_tool_changes_keep_the_prefix_where_the_api_allows(target, adding, removing):
    line, chat = Line(), conversation(target)
    first = line.say(chat, "Hello")
    assert chat.change_tools(add=[NEW_TOOL]) is adding
    second = line.say(chat, "More")
    assert chat.change_tools(remove=TOOL) is removing
    third = line.say(chat, "More")
    assert (extends(second, first), extends(third, second)) == (adding, removing)
    assert "a_new_tool" in serialize(second.body)
    assert "a_new_tool" in serialize(chat.tools) and TOOL not in serialize(chat.tools)
    if target in ("chat", "responses"):
        allowed = serialize(third.body["tool_choice"])
        assert "allowed_tools" in allowed and "a_new_tool" in allowed and TOOL not in allowed


def test_anthropic_tool_changes_name_their_betas_and_refer_to_what_is_defined():
    line, chat = Line(), conversation("binding")
    line.say(chat, "Hello")
    chat.change_tools(remove=[TOOL])
    assert line.say(chat, "More").headers["anthropic-beta"] == "mid-conversation-tool-changes-2026-07-01"
    chat.change_tools(add=[TOOLS[0], NEW_TOOL])
    call = line.say(chat, "More")
    kinds = [part["tool"]["type"] for part in call.body["messages"][-1]["content"]]
    assert kinds == ["tool_definition", "tool_reference"] and "inline-tools" in call.headers["anthropic-beta"]
    assert chat.change_tools(add=[NEW_TOOL | {"description": "Redefined."}]) is False
    assert "signature" not in serialize(line.say(chat, "More").body)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda chat: chat.request(), "nothing to answer"),
        (lambda chat: chat.user(" \n"), "needs some text"),
        (lambda chat: chat.user([{"text": "no type"}]), "shape of the anthropic format"),
        (lambda chat: chat.user(7), "must be text"),
        (lambda chat: chat.user("Hello", documents=[object()]), "cannot be written as JSON"),
        (lambda chat: chat.result("toolu_x", "y"), "no tool call 'toolu_x'"),
        (lambda chat: chat.add("text"), "takes a response"),
        (lambda chat: chat.add({"choices": [{"message": {"role": "assistant"}}]}), "format="),
        (lambda chat: chat.add({"type": "error", "error": {"message": "x"}}), "an error, not a reply"),
        (lambda chat: chat.add([{"role": "user", "content": "Hello"}, {"role": "robot"}]), "no response"),
        (
            lambda chat: chat.add({"role": "assistant", "content": "x", "usage": {"input_tokens": 5}}),
            "nothing to",
        ),
        (lambda chat: chat.change_tools(remove="absent"), "no tool named"),
        (lambda chat: chat.notice(""), "needs some text"),
        (lambda chat: chat.fail_over("gpt-5", format="soap"), "format must be one of"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(act, message):
    chat = conversation()
    Line().say(chat, "Hello")
    before = chat.to_json()
    with pytest.raises((TypeError, ValueError), match=message):
        act(chat)
    assert chat.to_json() == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budget": 0}, "positive number"),
        ({"budget": "100k"}, "positive number"),
        ({"budget": 1_000}, "leaves nothing of the budget"),
        ({"system": "x"}, "not an option"),
        ({"summarize": True}, "must be a function"),
        ({"provider": "nowhere"}, "nowhere"),
        ({"format": "chat", "url": "http://127.0.0.1/v1/messages"}, "endpoint of the anthropic format"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Conversation(Prompt(RULES), BINDING, **settings)


def test_nothing_given_or_returned_is_shared_with_the_history():
    line, chat = Line(), conversation()
    parts = [{"type": "text", "text": "Hello", "citations": []}]
    chat.user(parts)
    response = line.send("/v1/messages", chat.request())
    chat.add(response)
    chat.user("More")
    before = serialize(chat.request(now=line.clock()))
    request = chat.request(now=line.clock())
    for changed in (
        parts[0],
        response["content"][0],
        request["tools"][0],
        request["messages"][1]["content"][0],
    ):
        changed["text"] = "changed"
    chat.messages[1]["content"].clear()
    assert serialize(chat.request(now=line.clock())) == before


def test_an_empty_reply_and_a_paused_turn_leave_a_valid_history():
    line, chat = Line(), conversation("binding", thinking={"type": "disabled"})
    chat.notice("Be kind.")
    line.say(chat, "Hello", Reply())
    chat.user("Search")
    chat.add(line.send("/v1/messages", chat.request()) | {"stop_reason": "pause_turn"})
    assert chat.request()["messages"][-1]["role"] == "assistant"
    line.turn(chat)
    assert line.say(chat, "Thanks").status == 200


def test_a_conversation_may_open_with_a_scripted_greeting():
    chat = conversation()
    chat.add({"role": "assistant", "content": "Welcome."})
    assert [m["role"] for m in Line().say(chat, "Hello").body["messages"]] == ["assistant", "user"]


def test_tools_that_are_not_functions_are_answered_in_their_own_terms():
    chat = conversation("responses")
    chat.user("Go")
    screenshot = {"type": "computer_call_output", "call_id": "c2", "output": {"type": "computer_screenshot"}}
    approval = {"type": "mcp_approval_response", "approval_request_id": "c3", "approve": True}
    output = [
        {"type": "custom_tool_call", "call_id": "c1", "name": "sql", "input": "SELECT 1"},
        {"type": "computer_call", "call_id": "c2", "action": {"type": "screenshot"}},
        {"type": "mcp_approval_request", "id": "c3", "name": "delete"},
        {"type": "shell_call", "call_id": "c4"},
        {"type": "shell_call_output", "call_id": "c4", "output": []},
    ]
    chat.add({"output": output})
    assert [call.name for call in chat.tool_calls] == ["sql", "computer_call", "delete"]
    chat.add([approval, screenshot])
    chat.result(chat.tool_calls[0], "1")
    assert chat.messages[1:] == [
        *output, {"type": "custom_tool_call_output", "call_id": "c1", "output": "1"}, screenshot, approval,
    ]  # fmt: skip


def test_a_toolsets_result_names_its_toolset():
    chat = conversation()
    chat.user("Go")
    chat.add(
        {
            "content": [
                {"type": "tool_use", "id": "a", "name": "click", "input": {}, "toolset_name": "browser"}
            ]
        }
    )
    chat.result("a", "Clicked.")
    assert chat.messages[-1]["content"][0]["toolset_name"] == "browser"
