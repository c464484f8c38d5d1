"""AWS's binary event stream, in which Bedrock sends streamed replies.

A frame is two lengths and their checksum, the headers, the payload, and a checksum of all that.
"""

import struct
from base64 import b64decode
from collections.abc import Iterator
from zlib import crc32

from msgspec.json import Decoder

from warmfront.wire.outline import Json

CONTENT_TYPE = "application/vnd.amazon.eventstream"
_PRELUDE, _CHECKSUM = struct.Struct(">III"), struct.Struct(">I")
_STRING = 7
_VALUE_SIZES = (0, 0, 1, 2, 4, 8, None, None, 8, 16)  # by header type; None where a length comes first
_MAX_FRAME = 25 * 2**20
_decode = Decoder(Json).decode


class BrokenStream(ValueError):
    """Frames cannot be told apart from here on."""


def take_frames(buffer: bytearray) -> Iterator[bytes]:
    """Remove and yield each whole frame at the front of `buffer`."""
    while len(buffer) >= _PRELUDE.size:
        length, _, checksum = _PRELUDE.unpack_from(buffer)
        if checksum != crc32(buffer[:8]) or not _PRELUDE.size < length <= _MAX_FRAME:
            raise BrokenStream("a frame's length is corrupt")
        if len(buffer) < length:
            return
        frame = bytes(buffer[:length])
        del buffer[:length]
        yield frame


def read_frame(frame: bytes) -> Json:
    """The event as the API defines it: `{type: payload}`, or the model's own event inside a chunk."""
    start = _PRELUDE.size + _PRELUDE.unpack_from(frame)[1]
    headers = dict(_headers(frame[_PRELUDE.size : start]))
    kind = headers.get(b":event-type") or headers.get(b":exception-type") or b""
    payload = _decode(frame[start : -_CHECKSUM.size])
    return _decode(b64decode(payload["bytes"])) if kind == b"chunk" else {kind.decode(): payload}


def write_frame(kind: str, payload: bytes) -> bytes:
    values = {
        b":event-type": kind.encode(),
        b":content-type": b"application/json",
        b":message-type": b"event",
    }
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", _STRING, len(value)) + value
        for name, value in values.items()
    )
    lengths = struct.pack(">II", _PRELUDE.size + len(headers) + len(payload) + _CHECKSUM.size, len(headers))
    frame = lengths + _CHECKSUM.pack(crc32(lengths)) + headers + payload
    return frame + _CHECKSUM.pack(crc32(frame))


def _headers(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    while at < len(data):
        name = data[at + 1 : at + 1 + data[at]]
        at += len(name) + 2
        size = _VALUE_SIZES[data[at - 1]]
        if size is None:
            size, at = int.from_bytes(data[at : at + 2]), at + 2
        yield name, data[at : at + size]
        at += size
