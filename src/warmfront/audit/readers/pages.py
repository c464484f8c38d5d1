"""Calls as compact bytes. A segment that many of them share is stored once, and is shared again."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import count

from msgspec import Struct, msgpack
from msgspec.structs import replace

from warmfront.accounts.record import CallRecord
from warmfront.compat import zstd
from warmfront.wire import Outline, Segment

_FASTEST = -1  # zstd's level
_NUMBERS = "I"  # array's code for 32 bits


class _PackedOutline(Struct, array_like=True, gc=False):
    rest: Outline  # without its segments
    numbers: bytes  # of its segments in the page's list


class _PackedCall(Struct, array_like=True, gc=False):
    time: float
    rest: CallRecord  # without its outlines
    outline: _PackedOutline | None
    sent: _PackedOutline | None  # None where it is `outline`


class _Page(Struct, array_like=True):
    segments: list[Segment]
    calls: list[_PackedCall]


_decode = msgpack.Decoder(_Page).decode


def write_page(times: list[float], calls: list[CallRecord]) -> bytes:
    numbers: dict[Segment, int] = defaultdict(count().__next__)  # a new segment gets the next number

    def packed(outline: Outline | None) -> _PackedOutline | None:
        if outline is None:
            return None
        listed = array(_NUMBERS, map(numbers.__getitem__, outline.segments))
        return _PackedOutline(replace(outline, segments=[]), listed.tobytes())

    packed_calls = []
    for time, call in zip(times, calls, strict=True):
        sent = call.sent if call.changed else None
        rest = replace(call, outline=None, sent=None) if call.outline else call
        packed_calls.append(_PackedCall(time, rest, packed(call.outline), packed(sent)))
    return zstd.compress(msgpack.encode(_Page(list(numbers), packed_calls)), _FASTEST)


def read_page(data: bytes) -> Iterator[tuple[float, CallRecord]]:
    """An outline is put together only when its call is taken, and the page does not hold on to it."""
    page = _decode(zstd.decompress(data))

    def unpacked(packed: _PackedOutline) -> Outline:
        packed.rest.segments = list(map(page.segments.__getitem__, array(_NUMBERS, packed.numbers)))
        return packed.rest

    page.calls.reverse()
    while page.calls:
        packed = page.calls.pop()
        call = packed.rest
        if packed.outline:
            call.outline = unpacked(packed.outline)
        call.sent = unpacked(packed.sent) if packed.sent else call.outline
        yield packed.time, call
