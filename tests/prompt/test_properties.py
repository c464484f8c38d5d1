"""Any sequence of the public calls gives requests that are valid, and that only grow between cuts."""

import json
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.prompt.support import RULES, TARGETS, TOOL, TOOLS, Line, all_parts, blocks, conversation, text
from warmfront import Conversation, Prompt
from warmfront.testing import Reply, ToolCall

BUDGET = 7_000
EVENTS = (
    "plain",
    "documents",
    "once",
    "reminder",
    "prefill",
    "notice",
    "date",
    "tools",
    "declared",
    "interrupt",
)
STEP = st.tuples(
    st.sets(st.sampled_from(EVENTS), max_size=3),
    st.sampled_from([0, 0, 1, 2, 25]),  # tool calls in the reply
    st.sampled_from([1, 30, 30, 900, 20_000]),  # seconds before the call
    st.booleans(),  # save and load
    st.text(max_size=12),
)
SDK_ONLY = ("extra_headers", "modelId", "config")
SCAFFOLD = text(300, "scaffold")


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=15)
@given(steps=st.lists(STEP, min_size=6, max_size=22), summarized=st.booleans())
def test_every_request_is_valid_and_extends_the_one_before(target, steps, summarized):
    line, day, rng = Line(), [0], Random(0)
    prompt = Prompt([RULES], volatile=[lambda: f"Day {day[0]}."], tools=TOOLS)

    def summarize(request):
        line.script("The gist.")
        fields = {name: value for name, value in request.items() if name not in SDK_ONLY}
        return line.send(url, fields | request.get("config", {}), request.get("extra_headers"))

    summarizer = summarize if summarized else None
    chat = conversation(target, prompt, budget=BUDGET, summarize=summarizer)
    earlier, compactions = [], 0
    for number, (events, calls, pause, reload, words) in enumerate(steps):
        take_turn(chat, events, number, words, rng)
        day[0] += "date" in events
        if "tools" in events:
            offered = '"extra"' in json.dumps(chat.tools)
            if not chat.change_tools(add=[] if offered else [{"name": "extra"}], remove=["extra"] * offered):
                earlier = []
        attach_for_one_call(chat, events, number)

        line.advance(pause)
        loaded = Conversation.from_json(chat.to_json(), prompt, summarizer and (lambda request: "The gist."))
        url, headers, body = chat.http_request(now=line.clock())
        assert json.dumps(loaded.http_request(now=line.clock())) == json.dumps((url, headers, body))
        chat = Conversation.from_json(chat.to_json(), prompt, summarizer) if reload else chat
        line.script(Reply(text(200, number), [ToolCall(TOOL, {"query": words})] * calls))
        chat.add(line.send(url, body, headers))  # raises for a request that the provider would refuse

        sent = blocks(line.calls[-1])
        if chat.compactions == compactions:
            assert sent[: len(earlier)] == earlier
        compactions = chat.compactions
        earlier = sent[: first_for_one_call(line.calls[-1], events, number)]


def take_turn(chat, events, number, words, rng):
    waiting = chat.tool_calls
    for call in rng.sample(waiting, len(waiting)):
        chat.result(call, words * 40 if len(waiting) < 5 else words, error=not words)
    if not waiting or "interrupt" in events:
        chat.user(f"{SCAFFOLD}{number}{words}", stable=[SCAFFOLD] if "declared" in events else [])
    if "documents" in events:
        chat.attach([text(400, number)], notes=words, instruction="Cite it.")
    if "notice" in events:
        chat.notice(f"Notice {number}.", standing=number % 2 == 0)


def attach_for_one_call(chat, events, number):
    chat.attach(
        [text(300, -number)] if "once" in events else None,
        instruction="Be brief." if "reminder" in events else None,
        prefill="Well," if "prefill" in events else None,
        keep=False,
    )


def first_for_one_call(call, events, number):
    """The index of the first block that later requests need not repeat, or None."""
    signs = {"once": text(300, -number)[:40], "reminder": "Be brief.", "prefill": "Well,"}
    wanted = [sign for event, sign in signs.items() if event in events]
    parts = [str(part) for part in all_parts(call)]
    replied = max(
        (index for index, (role, _) in enumerate(blocks(call)[:-1]) if role == "assistant"), default=0
    )
    return next((i for i in range(replied + 1, len(parts)) if any(sign in parts[i] for sign in wanted)), None)
