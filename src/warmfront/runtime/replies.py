"""Reads a reply's usage from a copy of its bytes, as they pass on their way to the caller."""

import msgspec

from warmfront.runtime.attempt import HostAnswer
from warmfront.runtime.budget import Reservation
from warmfront.runtime.compression import DECODING_ERRORS, Unpacker
from warmfront.wire import Format, Json, StreamMeter

UNDECODABLE = (ValueError, msgspec.MsgspecError, RecursionError)
MAX_REPLY_BYTES = 32 * 2**20  # a larger reply is passed on, and its usage is unknown
_FREE_REPLY_BYTES = 2**18  # nearly every reply is smaller, and is metered however full the budget is
_decode = msgspec.json.Decoder(Json).decode


def json_object(content: bytes | bytearray) -> Json:
    """Empty for anything else, such as a sign-in page."""
    try:
        return _decode(content)
    except UNDECODABLE:
        return {}


class ReplyReader:
    """Meters a stream event by event, and collects any other reply until it is whole."""

    def __init__(self, format: Format, answer: HostAnswer, memory: Reservation) -> None:
        self.stream = StreamMeter(format) if answer.is_stream else None
        self._format, self._memory = format, memory
        self._unpacker = Unpacker(answer.encoding) if answer.encoding else None
        self._collected = bytearray()
        self._gave_up = False

    def can_skip(self, chunk: bytes) -> bool:
        return self.stream is not None and self._unpacker is None and self.stream.can_skip(chunk)

    def feed(self, chunk: bytes) -> None:
        if self._gave_up:
            return
        if self._unpacker is None:
            self._take(chunk)
            return
        unpacked = 0
        try:
            for piece in self._unpacker.pieces(chunk):
                self._take(piece)
                unpacked += len(piece)
                if self._gave_up or unpacked > MAX_REPLY_BYTES:
                    self._gave_up = True
                    return
        except DECODING_ERRORS:
            self._gave_up = True

    def has_ended(self, latest: bytes) -> bool:
        """Some APIs send the usage after the event that ends the answer, and some send none."""
        if self.stream is None:
            return False
        if not self.stream.complete:
            return self.stream.has_broken_off
        return b"[DONE]" in latest[-16:] or self._format.usage(self.stream.response()) is not None

    def response(self) -> Json:
        """The reply so far, as far as metering needs it."""
        return self.stream.response() if self.stream else json_object(self._collected)

    def _take(self, piece: bytes) -> None:
        if self.stream:
            self.stream.feed(piece)
            return
        size = len(self._collected) + len(piece)
        if size <= _FREE_REPLY_BYTES or (size <= MAX_REPLY_BYTES and self._memory.grow(len(piece))):
            self._collected += piece
        else:
            self._collected.clear()
            self._gave_up = True
