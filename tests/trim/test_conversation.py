"""`Conversation(trim=True)`."""

import pytest

from tests.prompt.support import TARGETS, TOOL, Line, conversation
from tests.trim.support import COLD, holds, notes_in, text
from tests.trim.test_what_goes import shell_call
from warmfront import Conversation, serialize
from warmfront.testing import Reply, ToolCall


def work(line, chat, pages):
    chat.user("Read these.")
    calls = []
    for page in pages:
        line.turn(chat, Reply(tool_calls=[ToolCall(TOOL, {"page": page})]))
        calls += chat.tool_calls
        chat.result(calls[-1], text(page))
    line.turn(chat)
    return calls


@pytest.mark.parametrize("target", TARGETS)
def test_old_results_go_at_a_cold_cache_and_the_conversation_still_has_them(target):
    line, chat = Line(), conversation(target, trim=True)
    calls = work(line, chat, range(14))
    before = chat.tokens
    sent = line.say(chat, "Go on.", after=COLD).body
    assert notes_in(sent) == 4 and not holds(sent, text(3)) and holds(sent, text(4))
    assert chat.tokens < 0.85 * before and chat.full_result(calls[0]) == text(0)
    assert notes_in(line.say(chat, "And then?").body) == 4


@pytest.mark.parametrize("target", TARGETS)
def test_a_saved_conversation_trims_as_the_original_does(target):
    line, chat = Line(), conversation(target, trim=True, trim_keep_calls=3)
    for start in range(0, 24, 6):
        work(line, chat, range(start, start + 6))
        chat.user("Go on.")
        now = line.clock() + (COLD if start == 12 else 5)
        assert Conversation.from_json(chat.to_json()).request(now=now) == chat.request(now=now)
        line.turn(chat, after=now - line.clock())
    assert notes_in(chat.messages) >= 15


@pytest.mark.parametrize("target", ["anthropic", "binding"])
def test_trimming_comes_before_compaction(target):
    chats = [conversation(target, budget=17_000, trim=trim) for trim in (True, False)]
    for chat in chats:
        line = Line()
        work(line, chat, range(26))
        assert max(call.usage.input for call in line.calls) <= 17_000
    assert [bool(chat.compactions) for chat in chats] == [False, True]


@pytest.mark.parametrize("target", TARGETS)
def test_an_old_results_image_goes_with_it_but_the_users_own_stays(target):
    def image(name):
        return {"type": "image", "mimeType": "image/png", "data": f"iVBORw0K{name}" * 9}

    line, chat, calls = Line(), conversation(target, trim=True), []
    chat.user("Look.")
    for page in range(14):
        line.turn(chat, Reply(tool_calls=[ToolCall(TOOL, {"page": page})]))
        calls += chat.tool_calls
        chat.result(calls[-1], [{"type": "text", "text": "Taken."}, image(f"Pg{page:02}")])
        if page == 0:
            chat.user(["Like this.", image("User")])
    line.turn(chat)
    sent = serialize(line.say(chat, "Go on.", after=COLD).body)
    assert [f"Pg{page:02}" in sent for page in range(14)] == [False] * 4 + [True] * 10
    assert sent.count("1 image and") == 4 and "iVBORw0KUser" in sent
    assert "Pg00" in serialize(chat.full_result(calls[0]))


def test_a_shells_output_is_trimmed_once_and_can_be_had_whole():
    line, chat = Line(), conversation("responses", trim=True)
    chat.user("Run these.")
    for page in range(14):
        for item in shell_call(page, text(page)):
            chat.add(item)
    line.turn(chat)
    sent = line.say(chat, "Go on.", after=COLD).body
    assert notes_in(sent) == 4 and not holds(sent, text(0)) and holds(chat.full_result("c0"), text(0))
    assert notes_in(line.say(chat, "And then?").body) == 4
