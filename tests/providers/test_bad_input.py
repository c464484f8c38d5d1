"""Streams cut anywhere or damaged, and requests of the wrong shape."""

import itertools
import struct
from zlib import crc32

import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import given
from hypothesis import strategies as st

from warmfront.testing import FakeProvider, Reply
from warmfront.wire import (
    FORMATS,
    SegmentMemo,
    StreamMeter,
    UnreadableRequest,
    detect_format,
    eventstream,
    guess_format,
)

CONVERSE = {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
INVOKE = {"anthropic_version": "v", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
GEMINI = {"contents": [{"parts": [{"text": "Hi"}]}]}
STREAMS = [
    ("http://h/model/anthropic.claude-opus-5/converse-stream", CONVERSE),
    ("http://h/model/amazon.nova-pro-v1%3A0/invoke-with-response-stream", CONVERSE),
    ("http://h/model/anthropic.claude-opus-5/invoke-with-response-stream", INVOKE),
    ("http://h/v1/models/gemini-4-neon:streamGenerateContent", GEMINI),
    ("http://h/v1/models/gemini-4-neon:streamGenerateContent?alt=sse", GEMINI),
    ("http://h/v1beta/interactions", {"model": "gemini-4-neon", "input": "Hi", "stream": True}),
]
json_values = st.recursive(
    st.none() | st.integers(-1, 9) | st.sampled_from(["", "user", "text"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(
                ["role", "content", "parts", "text", "type", "cachePoint", "toolResult", "inlineData"]
            ),
            inner,
            max_size=3,
        )
    ),
    max_leaves=6,
)


def stream_of(url, body):
    provider = FakeProvider(reply=Reply("Zwölf kurze Wörter.", thinking="Hm."))
    return b"".join(provider.handle(url, body).chunks), provider.calls[0].usage


def meter_of(url, *chunks):
    meter = StreamMeter(detect_format(url))
    for chunk in chunks:
        meter.feed(chunk)
    return meter, detect_format(url).usage(meter.response())


@given(st.sampled_from(STREAMS), st.lists(st.integers(0, 2500), max_size=6))
def test_chunks_may_be_cut_anywhere(stream, cuts):
    data, billed = stream_of(*stream)
    edges = [0, *sorted(cuts), None]
    meter, usage = meter_of(stream[0], *(data[start:end] for start, end in itertools.pairwise(edges)))
    assert (usage.input, usage.output, meter.complete, meter.saw_output) == (
        billed.input,
        billed.output,
        True,
        True,
    )


@given(st.sampled_from(STREAMS), st.integers(0, 2500), st.binary(max_size=20))
def test_a_damaged_stream_raises_nothing_and_invents_no_counts(stream, place, junk):
    data, billed = stream_of(*stream)
    _, usage = meter_of(stream[0], data[:place], junk)
    assert usage is None or usage.input == billed.input


def test_botocore_reads_our_frames_and_we_read_every_header_type():
    frames = EventStreamBuffer()
    frames.add_data(eventstream.write_frame("metadata", b"{}"))
    assert [(frame.headers[":event-type"], frame.payload) for frame in frames] == [("metadata", b"{}")]

    values = [b"", b"", b"1", b"12", b"1234", b"12345678", b"\0\1x", b"\0\1x", b"12345678", b"u" * 16]
    headers = b"".join(bytes([1, ord("a") + kind, kind]) + value for kind, value in enumerate(values))
    headers += b"\x0b:event-type\x07\0\x01e"
    frame = struct.pack(">II", len(headers) + 18, len(headers))
    frame += struct.pack(">I", crc32(frame)) + headers + b"{}"
    frame += struct.pack(">I", crc32(frame))
    frames.add_data(frame)
    assert len(next(frames).headers) == 11 and eventstream.read_frame(frame) == {"e": {}}


@given(st.sampled_from(["converse", "gemini", "interactions"]), json_values, json_values)
def test_any_shape_is_read_or_called_unreadable(name, messages, other):
    format = FORMATS[name]
    body = {format.messages_field: messages, format.system_field: other, "tools": other}
    try:
        assert format.outline(body, SegmentMemo()).format == name
    except UnreadableRequest as error:
        assert name in str(error)
    assert format.usage({"usage": other, "usageMetadata": other}) is None


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [{"role": [[]], "content": "Hi"}]},
        {"messages": [{"role": "user", "content": [{"type": 3}]}]},
        {
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "a", "cache_control": {"ttl": 5}}]}
            ]
        },
        {"messages": [], "cache_control": {"ttl": [1]}},
        {"messages": [], "tools": 3},
    ],
)
def test_a_name_that_is_no_string_makes_a_request_unreadable(body):
    for format in {FORMATS["anthropic"], guess_format(body)}:
        with pytest.raises(UnreadableRequest):
            format.outline(body, SegmentMemo())


def test_counts_may_be_digit_strings():
    assert FORMATS["anthropic"].usage({"usage": {"input_tokens": "3"}}).fresh == 3
    assert FORMATS["anthropic"].usage({"usage": {"input_tokens": "three"}}) is None
