import base64
import json
import random
import tempfile
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import to_builtins
from msgspec.structs import replace

from tests.journal.helpers import SECRET, SYSTEM, entry, outline_of, read, request
from warmfront.journal import BadRecord, Decoder, Journal
from warmfront.journal.keys import Keying
from warmfront.wire.blocks import lined_block
from warmfront.wire.outline import segment

MARK = {"cache_control": {"type": "ephemeral"}}


def keyed(outline, keying):
    """What the decoder should give, worked out without the log."""

    def block(old):
        likeness = keying(old.likeness)
        if old.text is None:
            return replace(old, digest=keying(old.digest), likeness=likeness, identity=keying(old.identity))
        text = replace(old.text, prints=keying(old.text.prints), labels=keying(old.text.labels))
        return replace(lined_block(text, old.markable, old.marker, likeness), kind=old.kind)

    return replace(
        outline,
        segments=[segment(s.role, [*map(block, s.blocks)], keying(s.header)) for s in outline.segments],
        settings=tuple(replace(s, digest=keying(s.digest)) for s in outline.settings),
        cache_key=keying(outline.cache_key),
        fields={name: keying(digest) for name, digest in outline.fields.items()},
    )


def assert_survives(entries, path, **options):
    journal = Journal(path, **options)
    for written in entries:
        journal.write(written, SECRET)
    for written, found in zip(entries, read(path), strict=True):
        keying = Keying(SECRET, written.scope)
        assert to_builtins(found.outline) == to_builtins(keyed(written.outline, keying))
        assert to_builtins(found.sent) == to_builtins(keyed(written.sent, keying))
        assert json.dumps(found.body) == json.dumps(written.body)
        assert (found.usage, found.time, found.status) == (written.usage, written.time, written.status)


lines = st.lists(st.sampled_from(["a\n", "bb\n", "주문\n", "\n", "dddd\r\n"]), max_size=24).map("".join)
marks = st.sampled_from([{}, {}, MARK, {"cache_control": {"type": "ephemeral", "ttl": "1h"}}])
parts = st.one_of(
    st.builds(lambda text, mark: {"type": "text", "text": text, **mark}, lines, marks),
    st.builds(
        lambda text, mark: {"type": "tool_result", "content": [{"type": "text", "text": text, **mark}]},
        lines,
        marks,
    ),
    st.just({"type": "thinking", "thinking": "hm", "signature": "s"}),
    st.just({"type": "image", "source": {"type": "base64", "data": "AAAA"}}),
)
contents = lines | st.lists(parts, max_size=3)
tools = st.fixed_dictionaries({"name": st.sampled_from("xy")}, optional={"defer_loading": st.just(True)})
bodies = st.fixed_dictionaries(
    {
        "model": st.sampled_from(["claude-a", "claude-b"]),
        "messages": st.lists(
            st.fixed_dictionaries({"role": st.sampled_from(["user", "assistant"]), "content": contents}),
            max_size=4,
        ),
    },
    optional={
        "system": lines.map(lambda text: "1\n2\n3\n4\n" + text + "5\n6\n7\n8\n9"),
        "tools": st.lists(tools, max_size=3),
        "tool_choice": st.just({"type": "none"}),
        "max_tokens": st.integers(1, 3),
        "cache_control": st.just({"type": "ephemeral"}),
    },
)


@given(st.lists(st.tuples(bodies, st.none() | bodies, st.sampled_from("st")), max_size=6), st.booleans())
def test_any_series_of_requests_comes_back_as_written(calls, record):
    entries = [entry(body, sent, record, scope=scope) for body, sent, scope in calls]
    with tempfile.TemporaryDirectory() as folder:
        assert_survives(entries * 2, Path(folder, "log.jsonl"))


def test_interleaved_and_branching_conversations_survive_a_small_memory(tmp_path):
    rng = random.Random(1)
    entries = [entry(request(rng.randint(1, 9), topic=rng.choice("abc")), record=True) for _ in range(60)]
    assert_survives(entries, tmp_path / "log.jsonl", memory=45_000)
    assert (tmp_path / "log.jsonl").read_bytes().count(b'"after":') > 1


def test_openai_cache_settings_survive(tmp_path):
    body = {
        "model": "gpt-5.6",
        "messages": [{"role": "developer", "content": SYSTEM}, {"role": "user", "content": "Hi"}],
    }
    sent = {**body, "prompt_cache_key": "customer-7", "prompt_cache_options": {"mode": "explicit"}}
    assert_survives([entry(body, sent, format="chat")], tmp_path / "log.jsonl")
    assert b"customer-7" not in (tmp_path / "log.jsonl").read_bytes()


def line_sizes(path, entries):
    journal = Journal(path)
    for written in entries:
        journal.write(written, SECRET)
    return [len(line) for line in path.read_bytes().splitlines()]


@pytest.mark.parametrize("record", [False, True])
def test_a_line_stays_small_as_a_conversation_grows(tmp_path, record):
    sizes = line_sizes(tmp_path / "log.jsonl", [entry(request(n), record=record) for n in range(1, 150)])
    assert sizes[-1] < 1.15 * sizes[1] < 1500


def test_a_changing_line_does_not_store_its_whole_text_again(tmp_path):
    entries = [entry(request(20, system=f"It is 10:{minute:02}.\n{SYSTEM}")) for minute in range(5)]
    first, *later = line_sizes(tmp_path / "log.jsonl", entries)
    assert max(later) < 700 < first / 10


def test_recording_stores_each_text_once_while_markers_move(tmp_path):
    entries = []
    for turns in range(1, 6):
        body = request(turns)
        for message in body["messages"]:
            message["content"] = [{"type": "text", "text": message["content"]}]
        body["messages"][-1]["content"][0] |= MARK
        entries.append(entry(body, record=True))
    assert_survives(entries, tmp_path / "log.jsonl")
    text = (tmp_path / "log.jsonl").read_text()
    assert text.count("Rule 7:") == text.count("Message 2 about orders. " * 4) == 1


def test_recording_leaves_out_the_credentials_of_tool_servers(tmp_path):
    body = request() | {
        "mcp_servers": [{"name": "shop", "authorization_token": "token-1"}],
        "tools": [{"type": "mcp", "name": "t", "headers": {"X-Key": "token-2"}, "authorization": "token-3"}],
    }
    Journal(tmp_path / "log.jsonl").write(entry(body, record=True), SECRET)
    assert "token-" not in (tmp_path / "log.jsonl").read_text()
    assert read(tmp_path / "log.jsonl")[0].body["mcp_servers"][0]["name"] == "shop"
    assert body["mcp_servers"][0]["authorization_token"] == "token-1"


def test_a_guess_at_a_short_text_cannot_be_checked_against_the_log(tmp_path):
    body = {"model": "claude-a", "messages": [{"role": "user", "content": "yes"}]}
    digests = []
    for name, secret in [("a", SECRET), ("b", SECRET), ("c", b"another")]:
        Journal(tmp_path / name).write(entry(body), secret)
        digests.append(read(tmp_path / name)[0].outline.segments[2].blocks[0].digest)
    guess = outline_of(body).segments[2].blocks[0].digest
    assert digests[0] == digests[1] != digests[2]
    assert guess not in digests
    assert base64.b64encode(guess) not in (tmp_path / "a").read_bytes()


def test_without_a_secret_one_is_kept_for_the_machine(tmp_path, scratch_home, monkeypatch):
    def digest(name):
        Journal(tmp_path / name).write(entry(request()))
        return read(tmp_path / name)[0].outline.segments[1].atoms

    first = digest("a")
    (key_file,) = scratch_home.rglob("log-key*")
    assert key_file.stat().st_mode & 0o777 == 0o600
    assert digest("b") == first
    monkeypatch.setenv("WARMFRONT_LOG_KEY", "shared by a fleet")
    assert digest("c") == digest("d") != first


def test_a_lost_line_costs_only_the_prompts_that_build_on_it(tmp_path):
    path = tmp_path / "log.jsonl"
    line_sizes(path, [entry(request(n, topic=t)) for n, t in [(1, "a"), (2, "a"), (3, "a"), (1, "b")]])
    first, _, *rest = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([first, *rest]))
    found = read(path)
    assert [(one.incomplete, one.outline is None) for one in found] == [(0, 0), (1, 1), (0, 0)]
    assert found[1].usage.input == 6


def test_a_newer_version_is_named():
    with pytest.raises(BadRecord, match="log version 3"):
        Decoder().decode(b'{"warmfront": 3, "anything": []}')


@pytest.mark.parametrize("length", [-1, 2**70])
def test_an_impossible_line_length_is_damage(tmp_path, length):
    line_sizes(path := tmp_path / "log.jsonl", [entry(request(1))])
    record = json.loads(path.read_bytes())
    next(found for found in record["define"] if found[0] == "text")[3][0] = length
    with pytest.raises(BadRecord, match="damaged"):
        Decoder().decode(json.dumps(record).encode())


def test_damage_anywhere_gives_an_entry_or_a_bad_record(tmp_path):
    marked = request(2) | {"system": [{"type": "text", "text": "1\n" + SYSTEM[:400], **MARK}]}
    line_sizes(tmp_path / "log.jsonl", [entry(request(1, SYSTEM[:400]), marked, record=True)])
    good = (tmp_path / "log.jsonl").read_bytes()
    rng, refused = random.Random(0), 0

    def damage(value):
        if isinstance(value, dict | list) and value and rng.random() < 0.9:
            key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
            value[key] = damage(value[key])
            return value
        return rng.choice([-1, 0, 1, 2, 3, 5, 8, 10**12, "", "AA==", [], [1], {}, None])

    for _ in range(1500):
        try:
            Decoder().decode(msgspec.json.encode(damage(json.loads(good))))
        except BadRecord:
            refused += 1
    assert 500 < refused < 1500
    with pytest.raises(BadRecord, match="damaged"):
        Decoder().decode(good[:-40])
