import os
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import StrEnum

import pydantic
import pytest

from tests.prompt.support import (
    BINDING,
    PLAIN,
    RULES,
    TARGETS,
    TOOLS,
    Line,
    conversation,
    extends,
    marked,
    text,
)
from warmfront import Conversation, Prompt
from warmfront.prompt import serialize
from warmfront.prompt.layers import describe_change

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "Today's.", "parameters": SCHEMA}


def test_layers_are_blocks_in_order_and_empty_sections_are_left_out():
    prompt = Prompt(stable=["a", "", lambda: "b"], context=[None, lambda: None], volatile=lambda: "c")
    chat = Conversation(prompt, model=BINDING)
    chat.user("Hello")
    assert [block["text"] for block in chat.request()["system"]] == ["a\n\nb", "c"]


@pytest.mark.parametrize("target", ["binding", "anthropic", "chat", "responses", "converse"])
def test_another_user_reads_the_stable_layer_on_the_first_call(target):
    line = Line()
    for user in ("Ana", "Bo"):
        chat = conversation(target, Prompt([RULES], [text(300, user)], [f"The user is {user}."]))
        call = line.say(chat, "Hello")
    assert call.usage.read == pytest.approx(len(RULES) / 4, rel=0.02)
    assert marked(call)[0]["text"] == RULES


@pytest.mark.parametrize("target", TARGETS)
def test_a_changed_fact_is_appended_once_and_the_prefix_stays(target):
    line, today = Line(), ["Monday"]
    chat = conversation(target, Prompt([RULES], volatile=["The user is Ana.", lambda: f"It is {today[0]}."]))
    first = line.say(chat, "Hello")
    today[0] = "Tuesday"
    second, third = line.say(chat, "What day is it?"), line.say(chat, "Sure?")
    assert extends(second, first) and extends(third, second)
    notice = serialize(chat.messages)
    assert notice.count(r"No longer true:\nIt is Monday.\nNow true:\nIt is Tuesday.") == 1
    assert "Ana" not in notice


@pytest.mark.parametrize(
    ("model", "role"), [(BINDING, "system"), ("gpt-5", "system"), (PLAIN, "user"), ("llama-3", "user")]
)
def test_a_notice_is_a_system_message_only_where_one_is_known_to_work(model, role):
    chat = Conversation(Prompt("Be brief."), model)
    chat.notice("The shop has closed.")
    chat.user("Hello")
    last = chat.request()["messages"][-1]
    assert last["role"] == role and "The shop has closed." in str(last["content"])


def test_refresh_folds_updates_in_and_drops_thinking_that_was_bound_to_the_old_prompt():
    line, today = Line(), ["Monday"]
    chat = conversation("binding", Prompt([RULES], volatile=[lambda: f"It is {today[0]}."]))
    line.say(chat, "Hello")
    chat.refresh()
    assert "signature" in serialize(chat.messages)
    today[0] = "Tuesday"
    line.say(chat, "And now?")
    chat.refresh()
    call = line.say(chat, "Thanks")
    assert call.body["system"][-1]["text"] == "It is Tuesday."
    assert "Monday" not in serialize(call.body) and "signature" not in serialize(call.body)
    assert call.usage.read > 2_000


def test_a_section_that_raises_loses_nothing():
    answers = iter(["fine", OSError("disk"), "fine"])

    def section():
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    line, chat = Line(), conversation(prompt=Prompt([RULES, section]))
    first = line.say(chat, "Hello")
    with pytest.raises(OSError, match="disk"):
        line.say(chat, "Again")
    assert extends(line.turn(chat), first)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"stable": {"a", "b"}}, "in order, not a set"),
        ({"context": [{"a": 1}]}, "serialize"),
        ({"tools": WEATHER}, "list of definitions"),
        ({"tools": ["weather"]}, "must be a definition"),
        ({"tools": [WEATHER, WEATHER | {"description": "Other."}]}, "two different tools"),
    ],
)
def test_a_prompt_that_could_not_be_stable_is_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Prompt(**arguments)


@pytest.mark.parametrize("target", TARGETS)
def test_every_spelling_of_a_tool_gives_the_same_tool(target):
    spellings = [
        WEATHER,
        {
            "name": "weather",
            "description": "Today's.",
            "input_schema": SCHEMA,
            "cache_control": {"type": "ephemeral"},
        },
        {"type": "function", "function": WEATHER},
        {"type": "function", "strict": False, **WEATHER},
        {"toolSpec": {"name": "weather", "description": "Today's.", "inputSchema": {"json": SCHEMA}}},
        {"functionDeclarations": [WEATHER | {"parameters": SCHEMA | {"type": "OBJECT"}}]},
    ]
    found = {serialize(conversation(target, Prompt(tools=[tool])).tools) for tool in spellings}
    assert len({text.replace(',"strict":false', "") for text in found}) == 1


def test_tools_are_sorted_and_the_callers_objects_stay_as_they_were():
    before = serialize(TOOLS)
    assert Prompt(tools=TOOLS).tools == Prompt(tools=TOOLS[::-1]).tools
    assert [tool["name"] for tool in Prompt(tools=TOOLS).tools] == sorted(tool["name"] for tool in TOOLS)
    assert serialize(TOOLS) == before


def test_the_bytes_are_the_same_under_any_hash_seed():
    program = """
import json, warmfront
names = {"alpha", "beta", "gamma", "delta", "epsilon"}
schema = {"properties": {n: {"enum": names} for n in names}, "required": list(names), "type": "object"}
prompt = warmfront.Prompt(["Rules. " * 900], tools=[{"name": n, "input_schema": schema} for n in names])
for model in ("claude-sonnet-5-5", "gpt-5"):
    chat = warmfront.Conversation(prompt, model, budget=50_000)
    chat.user("Hello", documents=names)
    print(json.dumps(chat.request()))
"""
    printed = {
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "123"
    }
    assert len(printed) == 1


def test_serialize_takes_the_usual_types_and_keeps_scripts_readable():
    class TextSize(StrEnum):
        LARGE = "L"

    @dataclass
    class Item:
        size: TextSize
        price: Decimal

    class Order(pydantic.BaseModel):
        tags: set[str]
        day: date

    value = {
        "z": Item(TextSize.LARGE, Decimal("1.50")),
        2: Order(tags={"b", "a"}, day=date(2027, 1, 4)),
        "이름": (1, None),
    }
    assert serialize(value) == (
        '{"2":{"day":"2027-01-04","tags":["a","b"]},"z":{"price":"1.50","size":"L"},"이름":[1,null]}'
    )
    assert serialize("bad \udc80 byte") == '"bad \ufffd byte"'
    with pytest.raises(TypeError, match="object cannot be written as JSON"):
        serialize(object())


def test_a_notice_holds_only_what_changed_and_places_a_line_that_repeats():
    def tickets(states):
        return ["", "", "\n".join(f"ticket {n}\nstatus: {state}" for n, state in enumerate(states))]

    states = ["open", "closed"] * 10_000
    notice = describe_change(tickets(states), tickets([*states[:6], "closed", *states[7:]]))
    assert notice.splitlines()[1:] == [
        "Below the line: ticket 6", "No longer true:", "status: open", "Now true:", "status: closed",
    ]  # fmt: skip
    assert "ticket 19999\nstatus: open" in describe_change(tickets(states), tickets(states[::-1]))
