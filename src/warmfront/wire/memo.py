"""Remembers how messages were read, so that a growing conversation costs only its new turns."""

from collections.abc import Callable, Sequence
from itertools import compress, count, repeat
from operator import not_
from typing import Any, cast

from msgspec.json import encode
from xxhash import xxh3_64_intdigest

from warmfront.wire.outline import ATOM, Segment

_SEGMENT_BYTES, _BLOCK_BYTES, _LINE_BYTES = 520, 360, 80


class SegmentMemo:
    """Holds fingerprints only, within about `memory` bytes. Threads may share it: a race costs a re-read."""

    def __init__(self, memory: int = 32_000_000) -> None:
        self._generation_bytes = memory // 2
        self._bytes = 0
        self._recent: dict[int, Segment] = {}
        self._older: dict[int, Segment] = {}

    def read(self, items: Sequence[Any], reader: Callable[[Any], Segment], seed: int) -> list[Segment]:
        """`seed` names the reader, since equal items can mean different things in different places."""
        digests = list(map(xxh3_64_intdigest, map(encode, items), repeat(seed)))
        found = list(map(self._recent.get, digests))
        for index in compress(count(), map(not_, found)):
            digest = digests[index]
            found[index] = segment = self._older.get(digest) or reader(items[index])
            self._keep(digest, segment)
        return cast(list[Segment], found)

    def _keep(self, digest: int, segment: Segment) -> None:
        self._recent[digest] = segment
        self._bytes += (
            _SEGMENT_BYTES + _BLOCK_BYTES * len(segment.blocks) + _LINE_BYTES * len(segment.atoms) // ATOM
        )
        if self._bytes > self._generation_bytes:
            self._older, self._recent, self._bytes = self._recent, {}, 0
