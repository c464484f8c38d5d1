"""Meters a stream of server-sent events from a copy of its bytes."""

from contextlib import suppress

from msgspec import DecodeError
from msgspec.json import Decoder

from warmfront.wire.format import Format
from warmfront.wire.outline import Json

MAX_EVENT_BYTES = 64 * 2**20
_decode = Decoder(Json).decode


class StreamMeter:
    """Takes chunks cut anywhere. Events that it cannot read are passed over."""

    def __init__(self, format: Format) -> None:
        self._format = format
        self._response: Json = {}
        self._unfinished = bytearray()
        self.saw_output = False
        self.complete = False

    def feed(self, chunk: bytes) -> None:
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if end:
            self._read(bytes(self._unfinished) + chunk[:end])
            self._unfinished.clear()
        if len(self._unfinished) < MAX_EVENT_BYTES:
            self._unfinished += chunk[end:]

    def response(self) -> Json:
        """The reply so far, as far as metering needs it."""
        self._read(bytes(self._unfinished))
        return self._response

    def _read(self, data: bytes) -> None:
        # Nearly all of a stream is text deltas, which need no decoding.
        if self.saw_output and b'"usage"' not in data and b"[DONE]" not in data:
            return
        for line in data.splitlines():
            if line.startswith(b"data:"):
                if line[5:].strip() == b"[DONE]":
                    self.complete = True
                elif not self.saw_output or b'"usage"' in line:
                    with suppress(DecodeError, AttributeError, TypeError, UnicodeDecodeError, RecursionError):
                        self.add(_decode(line[5:]))

    def add(self, event: Json) -> None:
        """Take an event that is already decoded."""
        self.saw_output = self.saw_output or self._format.is_output(event)
        self.complete = self._format.merge_event(self._response, event) or self.complete
