"""The samples are frozen: logs that users already have must stay readable."""

from pathlib import Path

from msgspec import to_builtins
from msgspec.structs import fields

from tests.journal.helpers import SECRET, read
from warmfront.journal import is_record, records
from warmfront.journal.keys import Keying
from warmfront.wire import Block, Marker, Outline, Usage
from warmfront.wire.lines import TextLines, Trait

SAMPLE = Path(__file__).with_name("version-1.jsonl")


def markers(outline):
    return {
        (index, number): block.marker
        for index, segment in enumerate(outline.segments)
        for number, block in enumerate(segment.blocks)
        if block.marker
    }


def test_the_facts_of_a_version_1_log():
    first, second, ping, lost = read(SAMPLE)
    assert (first.time, first.model, first.route) == (1_800_000_000, "claude-sonnet-5-5", "support")
    assert first.usage == Usage(0, 1200, 3, 9, {"5m": 1200})
    assert (second.ttft, second.duration, second.waited, second.partial) == (0.25, 0.5, 0.75, True)
    assert second.repairs == ("an example",)
    assert (ping.ping, ping.status, ping.usage) == (True, 429, None)
    assert (lost.status, lost.outline, lost.incomplete) == (0, None, False)


def test_the_prompts_of_a_version_1_log():
    first, second, ping, _ = read(SAMPLE)
    callers = {(0, 0): Marker("cache_control", "1h")}
    assert markers(first.outline) == callers
    assert markers(first.sent) == callers | {(2, 0): Marker("cache_control")}
    assert [setting.name for setting in first.outline.settings] == ["tool_choice"]

    was, now = (found.outline.segments[1].blocks[0] for found in (first, second))
    assert (was.lines, tuple(was.line_ends)) == (now.lines, tuple(range(8, 81, 8)))
    assert was.digest != now.digest
    assert [block.size for block in second.sent.segments[1].blocks] == [80, 12]

    assert first.body is None
    assert second.body["messages"][2] == {"role": "user", "content": "주문 42"}
    assert second.sent_body["system"][1]["text"] == "It is 10:01."
    assert ping.sent is ping.outline
    assert to_builtins(ping.outline) == to_builtins(second.outline)


def test_a_version_2_log():
    first, second = read(SAMPLE.with_name("version-2.jsonl"))
    assert (first.tags, first.figures, first.clues) == (
        {"tenant": "acme"},
        {"trimmed": 3},
        {"written_by": "wrap"},
    )
    assert (first.outline.tail_marker, first.sent.tail_marker) == (None, Marker("cache_control"))
    was, now = (found.outline.segments[1].blocks[0].text for found in (first, second))
    assert [line for line in range(len(now)) if was.print_of(line) != now.print_of(line)] == [9]
    assert now.has(9, Trait.CLOCK) and was.label_of(9) == now.label_of(9)
    assert first.outline.fields["temperature"] != second.outline.fields["temperature"]
    assert first.outline.segments[0].blocks[0].identity


def test_keys_are_derived_as_in_version_1():
    assert Keying(SECRET, "s").scope == read(SAMPLE)[0].scope


def test_a_copy_saved_on_windows_reads_the_same(tmp_path):
    copy = tmp_path / "copy.jsonl"
    copy.write_bytes(b"\xef\xbb\xbf" + SAMPLE.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert to_builtins(read(copy)) == to_builtins(read(SAMPLE))


def test_a_line_is_recognised_by_its_first_bytes():
    line = SAMPLE.read_bytes()[:20]
    assert is_record(line)
    assert is_record(b"\xef\xbb\xbf" + line)
    assert not is_record(b'{"request": {"warmfront": 1}}')


def test_the_log_stores_every_field_of_the_block_model():
    def names(kind):
        return {field.name for field in fields(kind)}

    assert names(Block) - names(records.BlockDefinition) == {"marker", "packed_ends", "text"}
    assert names(TextLines) <= names(records.TextDefinition)
    assert names(Outline) - names(records.SettingsDefinition) == {"format", "segments", "tail_marker"}
    assert names(Marker) <= names(records.PlacedMarker)
