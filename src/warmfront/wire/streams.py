"""Meters a streamed reply from a copy of its bytes."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from msgspec.json import Decoder

from warmfront.wire import eventstream
from warmfront.wire.format import Format
from warmfront.wire.metering import UsageReader
from warmfront.wire.outline import Json

MAX_EVENT_BYTES = 64 * 2**20
_DONE = b"[DONE]"
_decode, _decode_array = Decoder(Json).decode, Decoder(list[Json]).decode
_UNREADABLE = (ValueError, AttributeError, LookupError, TypeError, RecursionError)


class StreamMeter:
    """Takes a stream in chunks that may end anywhere. Events that it cannot read are passed over.

    The first byte tells the three framings apart: server-sent events, Bedrock's binary frames,
    and the JSON array that Gemini streams without `alt=sse`.
    """

    def __init__(self, format: Format) -> None:
        self._reader = format.usage_reader
        self._find_wanted_word = _wanted_words(self._reader).search
        self._response: Json = {}
        self._unfinished = bytearray()
        self._feed: Callable[[StreamMeter, bytes], None] | None = None
        self._after_return = False  # the last chunk ended in CR, which may be half of a CRLF
        self.saw_output = False
        self.complete = False
        self.error: object = None  # that an event has reported
        self.has_broken_off = False  # with one of Bedrock's exceptions, after which no event can come

    def feed(self, chunk: bytes) -> None:
        if chunk:
            self._feed = self._feed or _FRAMINGS.get(chunk[0], StreamMeter._feed_events)
            self._feed(self, chunk)

    def response(self) -> Json:
        """The reply so far, as far as metering needs it."""
        if self._feed is StreamMeter._feed_events:
            self._read_events(bytes(self._unfinished))
        elif self._feed is StreamMeter._feed_array:
            with suppress(*_UNREADABLE):
                for event in _decode_array(self._unfinished):
                    self.add(event)
        return self._response

    def add(self, event: Json) -> None:
        """Take an event that is already decoded."""
        self.has_broken_off = len(event) == 1 and next(iter(event)).endswith("Exception")
        self.error = event if self.has_broken_off else self._reader.error_in(event) or self.error
        self.saw_output = self.saw_output or self._reader.is_output(event)
        self.complete = self._reader.merge_event(self._response, event) or self.complete

    def wants(self, data: bytes) -> bool:
        """Nearly all of a stream is text deltas, which metering need not decode."""
        return not self.saw_output or self._find_wanted_word(data) is not None

    def can_skip(self, chunk: bytes) -> bool:
        """Whether a chunk is whole events that `feed` would pass over, as nearly all are."""
        is_whole = chunk.endswith(b"\n\n") and not (self._unfinished or self._after_return)
        is_midway = self.saw_output and not self.complete and self._feed is StreamMeter._feed_events
        return is_whole and is_midway and self._find_wanted_word(chunk) is None

    def _feed_events(self, chunk: bytes) -> None:
        """A blank line ends an event."""
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        searched = max(0, len(self._unfinished) - 1)
        self._unfinished += chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = self._unfinished.rfind(b"\n\n", searched)
        if end < 0 and len(self._unfinished) > MAX_EVENT_BYTES:
            end = len(self._unfinished)
        if end >= 0:
            events = bytes(self._unfinished[:end])
            del self._unfinished[: end + 2]
            self._read_events(events)

    def _read_events(self, events: bytes) -> None:
        if not self.wants(events):
            return
        for text in filter(self.wants, events.split(b"\n\n")):
            lines = text.removeprefix(BOM_UTF8).split(b"\n")
            data = [line.removeprefix(b"data:").strip() for line in lines if line.startswith(b"data:")]
            for event in _events_in(data):
                with suppress(*_UNREADABLE):
                    self.add(event)
            self.complete = self.complete or _DONE in data

    def _feed_frames(self, chunk: bytes) -> None:
        self._unfinished += chunk
        try:
            for frame in eventstream.take_frames(self._unfinished):
                with suppress(*_UNREADABLE):
                    self.add(eventstream.read_frame(frame))
        except eventstream.BrokenStream:
            self._unfinished.clear()

    def _feed_array(self, chunk: bytes) -> None:
        self.saw_output = self.saw_output or b'"parts"' in chunk
        if len(self._unfinished) < MAX_EVENT_BYTES:
            self._unfinished += chunk


_FRAMINGS = {0: StreamMeter._feed_frames, ord("["): StreamMeter._feed_array}


@cache
def _wanted_words(reader: UsageReader) -> re.Pattern[bytes]:
    return re.compile(b"|".join(map(re.escape, (_DONE, *reader.keywords))))


def _events_in(data: list[bytes]) -> Iterator[Json]:
    """An event's data lines are one JSON text. Logs that drop blank lines leave one on each line."""
    try:
        yield _decode(b"\n".join(data))
    except _UNREADABLE:
        for line in data:
            with suppress(*_UNREADABLE):
                yield _decode(line)
