"""Meters a streamed reply from a copy of its bytes."""

import re
from collections.abc import Callable
from contextlib import suppress

from msgspec.json import Decoder

from warmfront.wire import eventstream
from warmfront.wire.format import Format
from warmfront.wire.outline import Json

MAX_EVENT_BYTES = 64 * 2**20
_decode, _decode_array = Decoder(Json).decode, Decoder(list[Json]).decode
_UNREADABLE = (ValueError, AttributeError, LookupError, TypeError, RecursionError)
_ends_or_counts = re.compile(rb'"usage|\[DONE]').search  # with Gemini's "usageMetadata"


class StreamMeter:
    """Takes chunks cut anywhere. Events that it cannot read are passed over.

    The first byte tells the three framings apart: server-sent events, Bedrock's binary frames,
    and the JSON array that Gemini streams without `alt=sse`.
    """

    def __init__(self, format: Format) -> None:
        self._format = format
        self._response: Json = {}
        self._unfinished = bytearray()
        self._feed: Callable[[StreamMeter, bytes], None] | None = None
        self.saw_output = False
        self.complete = False

    def feed(self, chunk: bytes) -> None:
        if chunk:
            self._feed = self._feed or _FRAMINGS.get(chunk[0], StreamMeter._feed_lines)
            self._feed(self, chunk)

    def response(self) -> Json:
        """The reply so far, as far as metering needs it."""
        if self._feed is StreamMeter._feed_lines:
            self._read_lines(bytes(self._unfinished))
        elif self._feed is StreamMeter._feed_array:
            with suppress(*_UNREADABLE):
                for event in _decode_array(self._unfinished):
                    self.add(event)
        return self._response

    def add(self, event: Json) -> None:
        """Take an event that is already decoded."""
        self.saw_output = self.saw_output or self._format.is_output(event)
        self.complete = self._format.merge_event(self._response, event) or self.complete

    def wants(self, data: bytes) -> bool:
        """Nearly all of a stream is text deltas, which metering need not decode."""
        return not self.saw_output or _ends_or_counts(data) is not None

    def _feed_lines(self, chunk: bytes) -> None:
        if not self._unfinished and chunk.endswith(b"\n"):
            self._read_lines(chunk)
            return
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if end:
            self._read_lines(bytes(self._unfinished) + chunk[:end])
            self._unfinished.clear()
        if len(self._unfinished) < MAX_EVENT_BYTES:
            self._unfinished += chunk[end:]

    def _read_lines(self, data: bytes) -> None:
        if not self.wants(data):
            return
        for line in data.splitlines():
            if line.startswith(b"data:"):
                if line[5:].strip() == b"[DONE]":
                    self.complete = True
                elif self.wants(line):
                    with suppress(*_UNREADABLE):
                        self.add(_decode(line[5:]))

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
