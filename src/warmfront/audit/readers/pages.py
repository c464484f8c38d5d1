"""Calls as compact bytes. A segment that many of them share is stored once, and is shared again."""

import pickle
from collections import defaultdict
from itertools import count

from msgspec import msgpack
from msgspec.structs import astuple

from warmfront.accounts.record import CallRecord
from warmfront.compat import zstd
from warmfront.wire import Outline, Segment

_decode = msgpack.Decoder(tuple[list[Segment], list[CallRecord]]).decode


def write_page(keys: list[float], calls: list[CallRecord]) -> bytes:
    """Strips the calls of their outlines."""
    outlines = [(index, "outline", call.outline) for index, call in enumerate(calls) if call.outline]
    outlines += [(index, "sent", call.sent) for index, call in enumerate(calls) if call.sent and call.changed]
    # Each segment gets its number when it is first asked for.
    numbers: dict[Segment, int] = defaultdict(count().__next__)
    number = numbers.__getitem__
    numbered = []
    for index, field, outline in outlines:
        format, model, segments, *rest = astuple(outline)
        numbered.append((index, field, format, model, list(map(number, segments)), rest))
        calls[index].outline = calls[index].sent = None
    # MessagePack is several times faster than pickle for structs, and pickle for plain values.
    return zstd.compress(pickle.dumps((keys, numbered, msgpack.encode((list(numbers), calls)))), -1)


def read_page(page: bytes) -> tuple[list[float], list[CallRecord]]:
    keys, numbered, packed = pickle.loads(zstd.decompress(page))
    segments, calls = _decode(packed)
    segment = segments.__getitem__
    for index, field, format, model, numbers, rest in numbered:
        calls[index].sent = Outline(format, model, list(map(segment, numbers)), *rest)
        setattr(calls[index], field, calls[index].sent)
    return keys, calls
