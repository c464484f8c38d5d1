"""Calls as compact bytes. A segment that many of them share is stored once, and is shared again.

A conversation's outline is stored as what it adds to the one before, so a page grows no faster than its log.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from msgspec import Struct, msgpack
from msgspec.structs import replace

from warmfront.accounts.record import CallRecord
from warmfront.compat import zstd
from warmfront.wire import Outline, Segment
from warmfront.wire.outline import FIRST_MESSAGE

_FASTEST = -1  # zstd's level
_UNSETTLED = 4  # the last messages of a request, which the next may mark differently


class _PackedOutline(Struct, array_like=True, gc=False):
    rest: Outline  # without its segments
    series: int  # the number of a series of outlines, each of which builds on the one before
    kept: int  # how many segments of that one it starts with
    added: list[int]  # the numbers of the others in the page's list


class _PackedCall(Struct, array_like=True, gc=False):
    time: float
    rest: CallRecord  # without its outlines
    outline: _PackedOutline | None
    sent: _PackedOutline | None  # None where it is `outline`


class _PackedPage(Struct, array_like=True):
    segments: list[Segment]
    calls: list[_PackedCall]


class _SeriesKey(NamedTuple):
    as_sent: bool
    opening: bytes  # the fingerprints of a message near the conversation's start


_decode = msgpack.Decoder(_PackedPage).decode


def write_page(times: list[float], calls: list[CallRecord]) -> bytes:
    # In both, what is new gets the next number.
    numbers: dict[Segment, int] = defaultdict(count().__next__)
    series_numbers: dict[_SeriesKey, int] = defaultdict(count().__next__)
    latest: dict[int, list[Segment]] = {}

    def packed(outline: Outline | None, as_sent: bool) -> _PackedOutline | None:
        if outline is None:
            return None
        segments = outline.segments
        opening = segments[min(FIRST_MESSAGE + _UNSETTLED, len(segments) - 1)]
        series = series_numbers[_SeriesKey(as_sent, opening.atoms)]
        settled = latest.get(series, [])[:-_UNSETTLED]
        kept = len(settled) if segments[: len(settled)] == settled else 0
        latest[series] = segments
        added = list(map(numbers.__getitem__, segments[kept:]))
        return _PackedOutline(replace(outline, segments=[]), series, kept, added)

    packed_calls = []
    for time, call in zip(times, calls, strict=True):
        rest = replace(call, outline=None, sent=None) if call.outline else call
        sent = call.sent if call.changed else None
        packed_calls.append(_PackedCall(time, rest, packed(call.outline, False), packed(sent, True)))
    return zstd.compress(msgpack.encode(_PackedPage(list(numbers), packed_calls)), _FASTEST)


def read_page(data: bytes) -> Iterator[tuple[float, CallRecord]]:
    """An outline is put together only when its call is taken, and the page does not hold on to it."""
    page = _decode(zstd.decompress(data))
    latest: dict[int, list[Segment]] = {}

    def unpacked(packed: _PackedOutline) -> Outline:
        segments = latest.get(packed.series, [])[: packed.kept]
        segments += map(page.segments.__getitem__, packed.added)
        packed.rest.segments = latest[packed.series] = segments
        return packed.rest

    page.calls.reverse()
    while page.calls:
        packed = page.calls.pop()
        call = packed.rest
        if packed.outline:
            call.outline = unpacked(packed.outline)
        call.sent = unpacked(packed.sent) if packed.sent else call.outline
        yield packed.time, call
