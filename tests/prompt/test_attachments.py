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
    "one part": MCP_IMAGE,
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


@pytest.mark.parametrize("target", TARGETS)
def test_data_that_only_resembles_a_part_stays_data(target):
    for row in ({"image_url": "https://shop.example/1.png"}, {"file": "a.txt"}, {"image": "a.png"}):
        call = answered(target, [row])
        assert not any(segment.has_image for segment in outline(call).segments)
        assert next(iter(row.values())) in serialize(call.body)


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
