import codecs
import gzip
import io
import itertools
import json
import lzma
import os
import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from tests.readers import samples
from tests.readers.samples import START, conversation, counts, jsonl
from warmfront.audit.intake import UnreadableLog
from warmfront.audit.readers import open_logs, rows, scanner
from warmfront.audit.readers.times import parse_time

LAYOUTS = {
    "gzip": gzip.compress,
    "xz": lzma.compress,
    "zstd": zstandard.compress,
    "gzip members": lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:]),
    "zstd frames": lambda data: zstandard.compress(data[:99]) + zstandard.compress(data[99:]),
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "utf-16": lambda data: data.decode().encode("utf-16"),
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "blank lines": lambda data: b"\n \n" + data.replace(b"\n", b"\n\t\n\n"),
    "no final newline": bytes.rstrip,
    "lines with commas": lambda data: data.replace(b"\n", b",\n"),
    "array": lambda data: b"[" + b",".join(data.splitlines()) + b"]",
    "array of lines": lambda data: b"[\n" + b",\n".join(data.splitlines()) + b"\n]\n",
    "indented": lambda data: "\n".join(
        json.dumps(json.loads(x), indent=2) for x in data.splitlines()
    ).encode(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", [samples.exchange, samples.claude_code])
def test_how_a_log_is_stored_changes_nothing(read, calls, kind, layout):
    plain, log = read(kind(calls)), read(LAYOUTS[layout](jsonl(kind(calls))))
    assert (log.counts, log.skips) == (counts(calls), [])
    assert [repr(call.outline) for call in log.calls] == [repr(call.outline) for call in plain.calls]
    assert len(log.bodies) == len(plain.bodies)


def test_folders_globs_and_files_named_twice(read, calls, tmp_path):
    (tmp_path / "deep [1]").mkdir()
    for name, row in zip(
        ("a.jsonl", "deep [1]/b.JSON", "deep [1]/c.log.2"), samples.bodies(calls), strict=True
    ):
        (tmp_path / name).write_bytes(jsonl([row]))
    (tmp_path / "notes.txt").write_text("not a log")
    whole = read((tmp_path, tmp_path / "a.jsonl"))
    assert (whole.counts, whole.skips) == (counts(calls), [])
    assert read(f"{tmp_path}/**/*.JSON").counts == counts(calls[1:2])
    assert read(tmp_path / "deep [1]").counts == counts(calls[1:])


def test_standard_input_and_pipes(read, calls, monkeypatch):
    data = gzip.compress(jsonl(samples.exchange(calls)))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    log = read("-")
    assert (log.counts, str(log.calls[0].source), len(log.bodies)) == (counts(calls), "<stdin>:1", 3)
    receive, send = os.pipe()
    os.write(send, data)
    os.close(send)
    assert read(f"/dev/fd/{receive}").counts == counts(calls)
    os.close(receive)


def test_urls(read, calls):
    store = fsspec.filesystem("memory")
    store.pipe("/readers/day/a.jsonl", jsonl(samples.exchange(calls[:2])))
    store.pipe("/readers/day/b.jsonl.gz", gzip.compress(jsonl(samples.exchange(calls[2:]))))
    try:
        for url in ("memory://readers", "memory://readers/*/*.jsonl*"):
            log = read(url, chunk_bytes=500)
            assert (log.counts, len(log.bodies)) == (counts(calls), 3)
    finally:
        store.rm("/readers", recursive=True)
    with pytest.raises(UnreadableLog, match="no such file"):
        read("memory://readers/day/a.jsonl")


def test_bad_rows_are_placed_and_the_rest_is_used(read, calls):
    first, second, third = jsonl(samples.exchange(calls)).splitlines(keepends=True)
    absurd = second.replace(b'"input_tokens":3', b'"input_tokens":%d' % 10**30)
    wrong = b'{"request": {}, "status": "fine"}\n'
    log = read(first[40:] + first + b'{"pears": 4}\n' + second + b"7\n" + wrong + absurd + third + third[:50])
    assert log.counts == counts(calls)
    assert [(kind, reason[:24], places) for kind, reason, places in log.skips] == [
        ("bad", "not valid JSON", ["log.jsonl:1"]),
        ("unknown", "keys pears", ["log.jsonl:3"]),
        ("bad", "not a JSON object", ["log.jsonl:5"]),
        ("bad", "not a valid exchange row", ["log.jsonl:6"]),
        ("bad", "a token count is negativ", ["log.jsonl:7"]),
        ("bad", "cut off before its end", ["log.jsonl:9"]),
    ]


def test_half_an_emoji_or_a_nan_costs_no_call(read, calls):
    for kind in (samples.exchange, samples.claude_code):
        for old, new in ((b"leave?", b"\\ud83d"), (b"sails.", b"\xe9"), (b'"standard"', b"NaN")):
            log = read(jsonl(kind(calls)).replace(old, new))
            assert (log.counts, log.skips) == (counts(calls), [])
            assert len(log.bodies) == 3 * (kind is samples.exchange)


@pytest.mark.parametrize("layout", ["gzip", "xz", "zstd", "array"])
def test_a_cut_off_file_is_used_up_to_the_cut(read, layout):
    chance = random.Random(1)
    calls = list(conversation(12))
    noisy = [{**row, "noise": chance.randbytes(30_000).hex()} for row in samples.exchange(calls)]
    data = LAYOUTS[layout](jsonl(noisy))
    log = read(data[: len(data) * 3 // 4])
    assert 6 <= len(log.counts) < 12
    assert log.counts == counts(calls[: len(log.counts)])
    assert [reason for _, reason, _ in log.skips] == ["cut off before its end"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\n\n", "no calls"),
        (b"time,tokens\n1,2\n3,4\n", "no CSV columns"),
        (b"hello\n", "not a log"),
        (b"PK\x03\x04....", "zip archive"),
        (b"<!doctype html>", "HTML"),
        (b"\x7fELF\x02\x01\0\0\0", "binary"),
        (b'{\n "name": "x",\n "version": "1"\n}\n', "keys name, version"),
        (b"\x1f\x8b\x08\0 broken gzip data", "unreadable"),
        (b"[" * 100_000, "nested too deeply"),
        (
            b'{"url": "https://a.example/v1/embeddings", "request": {}}',
            "not audited: a.example/v1/embeddings",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_is_named_as_such(read, content, message):
    with pytest.raises(UnreadableLog, match=f"log.jsonl.*{message}"):
        read(content)


def test_missing_paths(read, tmp_path):
    for path, message in (("gone.jsonl", "no such file"), ("*.har", "no log files"), ("", "no log files")):
        with pytest.raises(UnreadableLog, match=message):
            read(f"{tmp_path}/{path}")


def test_limits(read, calls, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROW", 5_000)
    first, second, _ = samples.exchange(calls)
    log = read([first, {"request": "x" * 20_000}, second])
    assert log.counts == counts(calls[:2])
    assert [(reason[:14], places) for _, reason, places in log.skips] == [("over the limit", ["log.jsonl:2"])]
    monkeypatch.setattr(scanner, "PATIENCE", 10)
    with pytest.raises(UnreadableLog, match="not a log"):
        read(b"a,b\n" * 10 + jsonl([first]))


@given(st.randoms(use_true_random=False), st.integers(200, 9_000))
def test_neither_row_order_nor_chunking_changes_the_result(tmp_path_factory, chance, chunk_bytes):
    calls = [call for n in range(4) for call in conversation(4, f"s{n}", START + n)]
    lines = [*jsonl(samples.exchange(calls + calls[:3])).splitlines(keepends=True), b"\n", b"oops\n"]
    chance.shuffle(lines)
    path = tmp_path_factory.mktemp("shuffled") / "log.jsonl"
    path.write_bytes(b"".join(lines))
    with open_logs(path, chunk_bytes=chunk_bytes) as logs, ThreadPoolExecutor(2) as pool:
        logs.timeline(pool.map)
        found = list(logs.exchanges())
        bodies = logs.bodies([call.source for call in found])
        assert [c.source for c in pickle.loads(pickle.dumps(logs.timeline()))] == [c.source for c in found]
    assert len(logs.chunks) > 1
    assert [bodies[call.source] for call in found] == [c.request for c in sorted(calls, key=lambda c: c.time)]
    assert all(json.loads(lines[call.source.line - 1])["request"] == bodies[call.source] for call in found)
    assert logs.intake.repeats == 3
    assert logs.intake.skips[0].places == [f"{path}:{lines.index(b'oops' + bytes([10])) + 1}"]


def test_calls_without_a_time_keep_their_place(read, calls):
    first, second, third = samples.exchange(calls)
    del second["time"]
    assert read([third, first, second]).counts == counts(calls)


@pytest.mark.parametrize(
    "spelling",
    [
        START, START * 1000, START * 10**6, str(START * 10**9), f"{START}.0", "2026-09-21T14:13:20Z",
        "2026-09-21 14:13:20", "2026-09-21T19:43:20+05:30", "2026-09-21T10:13:20.000000000-0400",
        "2026/09/21 14:13:20", "21.09.2026 14:13:20", "09/21/2026 2:13:20 PM",
        "Mon, 21 Sep 2026 14:13:20 GMT", "2026-09-21 14:13:20 UTC", " 2026-09-21T14:13:20Z ",
    ],
)  # fmt: skip
def test_spellings_of_a_time(spelling):
    assert parse_time(spelling) == START


@pytest.mark.parametrize("spelling", ["01/02/2026 10:00", "10:00", "2026-09-21 10:00 CST", "soon", -5, "nan"])
def test_a_doubtful_time_is_not_guessed(read, calls, spelling):
    log = read([{"time": spelling, "request": calls[0].request}])
    assert log.calls[0].time is None
    assert str(spelling) in log.intake.caveats[0]


@pytest.mark.parametrize(("patience", "read_here"), [(0, 0), (2, 1), (3_600, 1_000)])
def test_reading_is_handed_over_once_the_rest_would_take_too_long(calls, patience, read_here, monkeypatch):
    monkeypatch.setattr("warmfront.audit.readers.logs.thread_time", itertools.count(step=10).__next__)
    handed_over = []

    def spread(work, chunks):
        handed_over.extend(chunks)
        return map(work, chunks)

    with open_logs(samples.exchange(calls), chunk_bytes=500) as logs:
        found = list(logs.timeline(spread, patience=patience))
    assert len(logs.chunks) > 2
    assert handed_over == logs.chunks[read_here:]
    assert [call.source.line for call in found] == [1, 2, 3]
