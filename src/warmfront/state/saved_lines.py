"""Recognises the prompt lines that version 0.1 kept in the state, so that they can be erased.

Its repairs wrote several kinds of record under one prefix. Only those of this shape hold text.
"""

from msgspec import DecodeError, Struct, msgpack

KEY_PREFIX = b"r1"


class _SavedLines(Struct, array_like=True, forbid_unknown_fields=True):
    id: bytes
    previous: bytes
    turns: int
    text: bytes


_decode = msgpack.Decoder(tuple[float, _SavedLines]).decode  # each record starts with when it was written


def holds_saved_lines(value: bytes) -> bool:
    try:
        _decode(value)
    except DecodeError:
        return False
    return True
