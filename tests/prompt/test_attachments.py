"""What tools return reaches the model as what it is, whoever's spelling it comes in."""

from base64 import b64encode

import pytest

from tests.prompt.support import TARGETS, TOOL, Line, conversation, outline
from warmfront import Conversation, Prompt, serialize
from warmfront.testing import Reply, ToolCall

PNG = b64encode(bytes(range(256)) * 500).decode()
MCP_IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png", "annotations": None}
MCP_TEXT = {"type": "text", "text": "The login page.", "annotations": {"priority": 1}}
SPELLINGS = {
    "mcp content": [MCP_TEXT, MCP_IMAGE],
    "mcp result": {"content": [MCP_TEXT, MCP_IMAGE], "isError": False},
    "mcp model_dump": {
        "meta": None,
        "content": [{**MCP_TEXT, "meta": None}, {"type": "image", "data": PNG, "mime_type": "image/png"}],
        "structured_content": None,
        "is_error": False,
    },
    "one part": MCP_IMAGE,
    "beside data": [{"rows": 3}, MCP_IMAGE],
    "responses": [
        {"type": "input_text", "text": "The login page."},
        {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"},
    ],
    "converse": [{"text": "The login page."}, {"image": {"format": "png", "source": {"bytes": PNG}}}],
    "gemini": [{"inline_data": {"mime_type": "image/png", "data": PNG}}],
    "mcp resource": [{"type": "resource", "resource": {"uri": "a:b", "mimeType": "image/png", "blob": PNG}}],
    "chat": [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}],
    "anthropic": [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}],
}


def answered(target, content):
    line, chat = Line(), conversation(target)
    line.say(chat, "Look.", Reply(tool_calls=[ToolCall(TOOL)]))
    chat.result(chat.tool_calls[0], content)
    return line.turn(chat)


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("target", TARGETS)
def test_an_image_in_a_result_is_sent_whole_and_as_an_image(target, spelling):
    call = answered(target, SPELLINGS[spelling])
    assert any(segment.has_image for segment in outline(call).segments)
    assert serialize(call.body).count(PNG) == 1


def test_an_mcp_error_is_an_error_and_sound_is_named_instead_of_sent():
    sound = {"type": "audio", "data": PNG, "mimeType": "audio/wav"}
    [result] = answered("anthropic", {"content": [sound], "isError": True}).body["messages"][-1]["content"]
    assert result["is_error"] and "audio/wav" in serialize(result) and PNG not in serialize(result)


def held(target, content):
    """The result as the conversation holds it."""
    chat = conversation(target)
    Line().say(chat, "Look.", Reply(tool_calls=[ToolCall(TOOL)]))
    [call] = chat.tool_calls
    chat.result(call, content)
    return chat.full_result(call)


@pytest.mark.parametrize(
    "row",
    [
        {"image_url": "https://shop.example/1.png"},
        {"file": "a.txt"},
        {"image": "a.png"},
        {"type": "document", "source": "wiki", "title": "Returns"},
        {"type": "image", "source": {"type": "url"}},
        {"type": "search_result", "source": "wiki", "content": "Returns are free."},
        {"type": "file", "file": {"file_data": 3}},
        {"type": "input_image", "image_url": {"id": 3}},
        {"image": {"source": {"bytes": "12"}}},
        {"inlineData": "yes"},
    ],
)
@pytest.mark.parametrize("target", ["anthropic", "chat", "responses", "converse", "gemini"])
def test_data_that_only_resembles_a_part_stays_data(target, row):
    assert held(target, [row]) == serialize([row])


def test_text_and_data_beside_an_image_are_sent_as_text():
    content = [{"type": "input_text", "text": "The login page."}, {"rows": 3}, MCP_IMAGE]
    assert held("anthropic", content) == ["The login page.", '{"rows":3}', *SPELLINGS["anthropic"]]


def test_an_mcp_result_without_text_keeps_its_data_and_its_error():
    assert held("anthropic", {"content": [], "structuredContent": {"rows": 3}}) == '{"rows":3}'
    pictured = {"content": [MCP_IMAGE], "structuredContent": {"rows": 3}}
    assert held("anthropic", pictured) == ['{"rows":3}', *SPELLINGS["anthropic"]]
    assert held("anthropic", {"content": [MCP_TEXT], "structuredContent": {"rows": 3}}) == MCP_TEXT["text"]
    [result] = answered("anthropic", {"content": [], "isError": True}).body["messages"][-1]["content"]
    assert result["is_error"]


@pytest.mark.parametrize("target", TARGETS)
def test_an_image_type_that_the_api_refuses_is_named_instead_of_sent(target):
    note = held(target, {**MCP_IMAGE, "mimeType": "image/svg+xml"})
    assert note == "[An attachment of type image/svg+xml was left out: this API does not take it.]"
    jpeg = held(target, {**MCP_IMAGE, "mimeType": "image/jpeg"})
    assert held(target, {**MCP_IMAGE, "mimeType": "image/JPG"}) == jpeg


@pytest.mark.parametrize(
    ("target", "part"),
    [
        ("converse", {"document": {"format": "csv", "name": "stock", "source": {"bytes": PNG}}}),
        ("gemini", {"inlineData": {"mimeType": "audio/wav", "data": PNG}}),
        ("gemini", {"fileData": {"mimeType": "video/mp4", "fileUri": "gs://shop/tour.mp4"}}),
    ],
)
def test_any_attachment_in_the_apis_own_spelling_is_sent_as_it_is(target, part):
    assert held(target, part) == [part]


@pytest.mark.parametrize("target", TARGETS)
def test_an_integer_beyond_64_bits_is_kept(target):
    line, chat, wei = Line(), conversation(target), 31 * 10**24 + 7
    line.say(chat, "Pay.", Reply(tool_calls=[ToolCall(TOOL, {"wei": wei})]))
    assert chat.tool_calls[0].input == {"wei": wei}
    chat.result(chat.tool_calls[0], {"paid": wei})
    assert serialize(line.turn(Conversation.from_json(chat.to_json())).body).count(str(wei)) == 2


def test_from_gpt_6_2_fixed_text_is_a_developer_message_and_nothing_changes_ahead_of_reasoning():
    chat = Conversation(Prompt(stable="Be brief."), "gpt-6.2-sol", format="responses")
    chat.user("In stock?", documents=["Oolong: 4 tins."], keep=False)
    first = chat.request()
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"}
    call = {"type": "function_call", "call_id": "c", "name": "count", "arguments": "{}"}
    chat.add({"object": "response", "status": "completed", "output": [reasoning, call]})
    chat.result("c", "4")
    assert "instructions" not in first and first["input"][0]["role"] == "developer"
    assert "Oolong" in serialize(chat.request()) and reasoning in chat.request()["input"]
