"""Calls as compact bytes. A segment that many of them share is stored once, and is shared again."""

import pickle
from collections.abc import Iterator
from itertools import chain, count

import zstandard
from msgspec import msgpack
from msgspec.structs import astuple

from warmfront.audit.exchange import Exchange
from warmfront.wire import Outline, Segment

_decode = msgpack.Decoder(tuple[list[Segment], list[Exchange]]).decode


def write_page(keyed: list[tuple[float, Exchange]]) -> bytes:
    """Strips the calls of their outlines."""
    keys, calls = zip(*keyed, strict=True)
    outlines = [outline for call in calls for outline in (call.outline, call.original)]
    segments = dict.fromkeys(chain.from_iterable([outline.segments for outline in outlines if outline]))
    number = dict(zip(segments, count())).__getitem__
    numbered = [
        outline and (outline.format, outline.model, list(map(number, outline.segments)), astuple(outline)[3:])
        for outline in outlines
    ]
    for call in calls:
        call.outline = call.original = None
    # MessagePack is several times faster than pickle for structs, and pickle for plain values.
    return zstandard.compress(pickle.dumps((keys, numbered, msgpack.encode((list(segments), calls)))), -1)


def read_page(page: bytes) -> Iterator[tuple[float, Exchange]]:
    keys, numbered, packed = pickle.loads(zstandard.decompress(page))
    segments, calls = _decode(packed)
    segment = segments.__getitem__
    outlines = (
        found and Outline(found[0], found[1], list(map(segment, found[2])), *found[3]) for found in numbered
    )
    for key, call in zip(keys, calls, strict=True):
        call.outline, call.original = next(outlines), next(outlines)
        yield key, call
