"""An edit does the same to an outline as to the body, in every API format."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.repair.support import APIS, LOCAL, prose, request, thinking, tools, words
from warmfront.wire import Marker, SegmentMemo, detect_format
from warmfront.wire.editor import edit_body, edit_outline
from warmfront.wire.edits import (
    BlockPlace,
    Destination,
    DropThinking,
    LiftSystem,
    LinePlace,
    Mark,
    MoveLines,
    ReplaceMessage,
    Split,
    SwapBlocks,
    ToolOrder,
)
from warmfront.wire.key_order import key_ranks
from warmfront.wire.lines import Trait
from warmfront.wire.outline import FIRST_MESSAGE, SYSTEM, TOOLS

LINES = ["", " ", "\u3000", "# Title", "<a>", "It is 10:15.", "환불 규정\r", prose(1, 1), prose(2, 2)]
TEXTS = st.lists(st.sampled_from(LINES), max_size=8).map(lambda lines: "\n".join(["Start.", *lines]))
TURNS = [("call", "id_1"), ("result", "id_1"), ("assistant", "Done."), ("user", "Thanks.")]
MARKER_FIELDS = {"anthropic": "cache_control", "converse": "cachePoint"}


class Sample:
    def __init__(self, api, system, question):
        self.url = LOCAL + APIS[api][0]
        self.format = detect_format(self.url)
        self.body = request(api, system, [("user", question), *TURNS], tools(3))
        self.marker = Marker(MARKER_FIELDS.get(self.format.name, "prompt_cache_breakpoint"))
        self.outline = self.read(self.body)
        self.system = self.outline.head - 1
        self.question = self.outline.head

    def read(self, body):
        return self.format.outline(body, SegmentMemo(), self.url)

    def edited(self, edits):
        """The body after the edits, once it is checked against the edited outline."""
        before = json.dumps(self.body)
        body = edit_body(self.format, self.body, self.outline, edits)
        assert json.dumps(self.body) == before
        assert as_cached(self.read(body)) == as_cached(edit_outline(self.format, self.outline, edits))
        return body


def as_cached(outline):
    return [
        (each.role, each.atoms, [(block.size, block.line_ends, block.marker) for block in each.blocks])
        for each in outline.segments
    ]


@given(st.sampled_from(list(APIS)), TEXTS, TEXTS, st.integers(0, 999))
def test_markers_and_splits(api, system, question, seed):
    sample, rng, edits = Sample(api, system, question), random.Random(seed), []
    for index, segment in enumerate(sample.outline.segments):
        for number, block in enumerate(segment.blocks):
            if block.markable:
                offsets = sorted(rng.sample(block.line_ends, min(2, len(block.line_ends))))
                edits += [Split(index, number, at, rng.choice([None, sample.marker])) for at in offsets]
                edits += [Mark(index, number, sample.marker)] * rng.randrange(2)
    assert words(sample.format.unmark(sample.edited(edits))) == words(sample.body)


@given(st.sampled_from(list(APIS)), TEXTS, st.sampled_from(["block", "text", "message"]), st.integers(0, 999))
def test_moved_lines(api, system, into, seed):
    sample, rng = Sample(api, system, "Why?"), random.Random(seed)
    text = sample.outline.segments[sample.system].blocks[0].text
    places = [LinePlace(sample.system, 0, line) for line in range(len(text))]
    moved = [place for place in places if not place.line or rng.random() < 0.4]
    left = [place for place in places if place not in moved]
    blanks = frozenset(place for place in left if text.has(place.line, Trait.BLANK) and rng.random() < 0.5)
    spaced = frozenset(place for place in left if place not in blanks and rng.random() < 0.3)
    gap = 0 if into == "message" else 2
    destination = Destination(into, sample.question, 0, gap, "user", as_string=rng.random() < 0.5)
    assert words(sample.edited([MoveLines({destination: moved}, blanks, spaced)])) == words(sample.body)


@pytest.mark.parametrize("api", APIS)
def test_tools_and_their_keys_in_another_order(api):
    wanted, sample = Sample(api, "Hi.", "Why?"), Sample(api, "Hi.", "Why?")
    parts = [dict(reversed(tool.items())) for tool in reversed(sample.format.tools(sample.body))]
    sample.body = sample.format.with_parts(sample.body, TOOLS, parts)
    sample.outline = sample.read(sample.body)
    tools_wanted = zip(wanted.outline.segments[TOOLS].blocks, wanted.format.tools(wanted.body), strict=True)
    edits = [
        ToolOrder(place, 2 - place, block.digest, tuple(key_ranks(tool)))
        for place, (block, tool) in enumerate(tools_wanted)
    ]
    assert json.dumps(sample.edited(edits)) == json.dumps(wanted.body)


@pytest.mark.parametrize("api", APIS)
def test_messages_replaced_and_removed(api):
    sample, other = Sample(api, "Hi.", "Why?"), Sample(api, "Hi.", "How?")
    message = other.format.messages(other.body)[other.question - FIRST_MESSAGE]
    last = len(sample.outline.segments) - 1
    replaced = ReplaceMessage(sample.question, message, other.outline.segments[other.question])
    body = sample.edited([replaced, ReplaceMessage(last, None, None)])
    assert sample.format.messages(body) == other.format.messages(other.body)[:-1]


def test_instructions_become_a_first_message():
    body = Sample("responses", "Be brief.", "Why?").edited([LiftSystem()])
    assert "instructions" not in body
    assert body["input"][0] == {"role": "developer", "content": [{"type": "input_text", "text": "Be brief."}]}


def test_swapped_blocks_leave_the_marker_in_its_place():
    sample = Sample("claude", "Hi.", "Why?")
    one, two = ({"type": "tool_result", "tool_use_id": name, "content": name} for name in "ab")
    marker = {"cache_control": {"type": "ephemeral"}}
    sample.body["messages"][2]["content"] = [two, one | marker]
    sample.outline = sample.read(sample.body)
    first, second = BlockPlace(FIRST_MESSAGE + 2, 0), BlockPlace(FIRST_MESSAGE + 2, 1)
    body = sample.edited([SwapBlocks(first, second), SwapBlocks(second, first)])
    assert body["messages"][2]["content"] == [one, two | marker]


SAID = {"role": "assistant", "content": [{"type": "text", "text": "Yes"}]}


@pytest.mark.parametrize(
    ("api", "reply", "left"),
    [
        ("claude", SAID | {"content": [thinking("s"), *SAID["content"]]}, [SAID]),
        ("claude", SAID | {"content": [{"type": "redacted_thinking", "data": "x"}]}, []),
        ("chat", SAID | {"reasoning": "Hm", "reasoning_details": [{"signature": "s"}]}, [SAID]),
        ("responses", {"type": "reasoning", "encrypted_content": "x"}, []),
        (
            "converse",
            SAID | {"content": [{"reasoningContent": {"signature": "s"}}, {"text": "Yes"}]},
            [SAID | {"content": [{"text": "Yes"}]}],
        ),
    ],
)
def test_thinking_is_left_out_in_each_form(api, reply, left):
    sample = Sample(api, "Hi.", "Why?")
    messages = sample.format.messages(sample.body)
    sample.body = sample.format.with_messages(sample.body, [*messages, reply])
    sample.outline = sample.read(sample.body)
    body = sample.edited([DropThinking(SYSTEM, len(sample.outline.segments))])
    assert sample.format.messages(body) == messages + left


@pytest.mark.parametrize("api", ["claude", "converse", "chat"])
def test_lines_inside_a_result_have_their_size_in_the_outline(api):
    sample = Sample(api, "It is 10:15.\nBe brief.", "Why?")
    destination = Destination("result", sample.question + 2, 0, gap=2)
    edits = [MoveLines({destination: [LinePlace(sample.system, 0, 0)]})]
    body = edit_body(sample.format, sample.body, sample.outline, edits)
    assert "10:15" in str(sample.format.messages(body)[sample.question + 2 - FIRST_MESSAGE])
    sizes = [segment.size for segment in edit_outline(sample.format, sample.outline, edits).segments]
    assert [segment.size for segment in sample.read(body).segments] == sizes
