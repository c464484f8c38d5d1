"""Declared stable prefixes: a long scaffold and a short tail in one string."""

import copy
import json

import pytest

from tests.prompt.support import BINDING, START, Line, conversation, extends, marked, text
from warmfront import Conversation, Engine, Prompt, strip
from warmfront.prompt import serialize

SCAFFOLD = text(3_000, "scaffold") + "\nEvent: "
TAILS = ("ticket=42 time=10:00", "ticket=43 time=10:05")


def webhook(tail):
    return {"model": BINDING, "max_tokens": 100, "messages": [{"role": "user", "content": SCAFFOLD + tail}]}


def test_two_events_share_their_first_block_and_differ_only_in_their_tails():
    engine, line = Engine(stable=[SCAFFOLD]), Line()
    bodies = [webhook(tail) for tail in TAILS]
    untouched = copy.deepcopy(bodies)
    sent = []
    for minute, body in zip((0, 4), bodies, strict=True):
        plan = engine.plan("/v1/messages", body, now=START + 60 * minute)
        engine.observe(plan, line.send(plan.url, plan.body, now=plan.time))
        sent.append(plan.body)
    first, second = (body["messages"][0]["content"] for body in sent)
    assert json.dumps(first[0]) == json.dumps(second[0]) and first[0]["text"] == SCAFFOLD
    assert (first[1]["text"], second[1]["text"]) == TAILS
    assert line.calls[1].usage.read == len(SCAFFOLD) // 4
    assert [strip(body, stable=[SCAFFOLD]) for body in sent] == bodies == untouched


def test_undeclared_the_message_is_one_block():
    assert len(Engine().plan("/v1/messages", webhook(TAILS[0])).body["messages"][0]["content"]) == 1


@pytest.mark.parametrize("target", ["binding", "chat", "responses", "converse"])
def test_a_conversation_splits_only_its_outgoing_copy_and_the_same_on_later_turns(target):
    line = Line()
    for tail in TAILS:
        chat = conversation(target, Prompt())
        first = line.say(chat, SCAFFOLD + tail, stable=[SCAFFOLD[:500], SCAFFOLD, SCAFFOLD + "never"])
    assert marked(first)[0]["text"] == SCAFFOLD and first.usage.read == len(SCAFFOLD) // 4
    chat = Conversation.from_json(chat.to_json())
    assert extends(line.say(chat, "Go on"), first)
    assert serialize(SCAFFOLD + TAILS[1]) in serialize(chat.messages)
    assert not any(word in chat.to_json() for word in ("cache_control", "breakpoint", "cachePoint"))


@pytest.mark.parametrize(
    "message", [SCAFFOLD, SCAFFOLD + " \n", "Quoting: " + SCAFFOLD + "x", SCAFFOLD[1:] + "x"]
)
def test_there_is_no_split_without_an_exact_prefix_and_a_tail(message):
    chat = conversation(prompt=Prompt())
    chat.user(message, stable=SCAFFOLD)
    assert [part["text"] for part in chat.request()["messages"][0]["content"]] == [message]


def test_stripping_a_conversations_request_gives_the_string_back():
    chat = conversation(prompt=Prompt())
    chat.user(SCAFFOLD + SCAFFOLD + TAILS[0], stable=SCAFFOLD)
    assert len(chat.request()["messages"][0]["content"]) == 2
    assert strip(chat.request(), stable=[SCAFFOLD])["messages"] == chat.messages


def test_a_prefix_declared_later_never_splits_what_was_sent_before():
    line, chat = Line(), conversation("binding")
    first = line.say(chat, SCAFFOLD + TAILS[0])
    assert extends(line.say(chat, SCAFFOLD + TAILS[1], stable=SCAFFOLD), first)
