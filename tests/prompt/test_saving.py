import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.prompt.support import RULES, TARGETS, TOOL, Line, conversation, extends, text
from warmfront import Conversation, Prompt
from warmfront.prompt import serialize
from warmfront.testing import Reply, ToolCall

# Written by version 1, with every kind of entry. These two files must never change.
SAVED = (Path(__file__).parent / "saved" / "version-1.json").read_text(encoding="utf-8")
REQUEST = json.loads((Path(__file__).parent / "saved" / "version-1.request.json").read_bytes())


def test_version_1_still_gives_the_request_that_it_gave():
    chat = Conversation.from_json(SAVED)
    assert json.dumps(chat.request()) == json.dumps(REQUEST)
    assert Line().turn(chat).status == 200  # its thinking is still bound to the same prefix
    assert chat.compactions == 1 and chat.cut[0]["content"] == "I ordered green tea."


@pytest.mark.parametrize("saved", ["\ufeff" + SAVED, SAVED.replace("\n", "\r\n").encode("utf-8-sig")])
def test_an_editors_marks_change_nothing(saved):
    assert Conversation.from_json(saved).request() == REQUEST


def test_a_new_process_gives_the_same_bytes():
    saved, expected = [], []
    for target in TARGETS:
        line, chat = Line(), conversation(target, budget=8_000)
        for turn in range(14):
            line.say(
                chat,
                f"주문 {text(200, turn)}",
                Reply(tool_calls=[ToolCall(TOOL, {"z": 1.5, "a": 2})]),
                after=700,
            )
            chat.result(chat.tool_calls[0], text(200, -turn))
        saved.append([chat.to_json(), line.clock()])
        expected.append(chat.request(now=line.clock()))
    program = """
import json, sys, warmfront
load = warmfront.Conversation.from_json
print(json.dumps([load(text).request(now=now) for text, now in json.load(sys.stdin)]))
"""
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], input=json.dumps(saved), text=True, env=environment
    )
    assert printed.strip() == json.dumps(expected)


def test_a_prompt_that_was_edited_since_arrives_as_a_notice():
    line, chat = Line(), conversation("binding", Prompt([RULES, "Refunds take a week."]))
    first = line.say(chat, "Hello")
    chat = Conversation.from_json(chat.to_json(), Prompt([RULES, "Refunds take a day."]))
    second = line.say(chat, "How long?")
    assert extends(second, first) and "Refunds take a day." in serialize(second.body["messages"][-1])


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("", "not a saved conversation"),
        ("[]", "not a saved conversation"),
        ('{"messages": []}', "missing required field `version`"),
        (SAVED[:500], "not a saved conversation"),
        (SAVED.replace('"is": "summary"', '"is": "other"'), r"entries\[0\]"),
        (SAVED.replace('"version": 1', '"version": 2'), "saved in version 2; this warmfront reads 1"),
        (SAVED.replace('"format": "anthropic"', '"format": "soap"'), "format must be one of"),
    ],
    ids=range(7),
)
def test_what_cannot_be_loaded_is_named(saved, message):
    with pytest.raises(ValueError, match=message):
        Conversation.from_json(saved)
