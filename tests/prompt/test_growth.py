"""A turn does work for what is new, and a long conversation holds no more than it must."""

import pytest

from tests.prompt.support import TARGETS, TOOL, Line, conversation, text
from warmfront import Conversation
from warmfront.prompt import rendering
from warmfront.testing import Reply, ToolCall


@pytest.mark.parametrize("target", TARGETS)
def test_a_turn_renders_only_what_is_new_and_measures_as_a_fresh_load_does(target, monkeypatch):
    line, chat, rendered = Line(), conversation(target), []
    render_turn = rendering.render_turn
    monkeypatch.setattr(rendering, "render_turn", lambda *given: rendered.append(1) or render_turn(*given))
    counts = []
    for number in range(20):
        rendered.clear()
        line.say(chat, f"주문 {text(20, number)}")
        counts.append(len(rendered))
    assert counts[-1] == counts[2]
    assert chat.tokens == Conversation.from_json(chat.to_json()).tokens


@pytest.mark.parametrize("cleared", [False, True])
def test_the_whole_of_a_capped_result_is_held_until_what_was_cut_is_cleared(cleared):
    line, chat, calls = Line(), conversation(budget=6_000, result_limit=500), []
    chat.user("Read them all.")
    for step in range(30):
        line.turn(chat, Reply(tool_calls=[ToolCall(TOOL)]))
        calls += chat.tool_calls
        chat.result(calls[-1], text(2_000, step))
        if cleared:
            chat.cut.clear()
    assert chat.full_result(calls[-1]) == text(2_000, 29)
    assert (text(2_000, 0)[4_000:4_100].encode("unicode_escape").decode() in chat.to_json()) is not cleared
    assert (len(chat.to_json()) < 150_000) is cleared
