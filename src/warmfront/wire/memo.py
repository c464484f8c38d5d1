"""Remembers how messages were read, so that a growing conversation costs only its new turns."""

from collections.abc import Callable, Sequence
from itertools import compress, count, repeat
from operator import not_
from typing import Any, cast

from msgspec import Raw
from msgspec.json import Decoder, encode
from xxhash import xxh3_64_intdigest

from warmfront.wire.outline import Segment

_SEGMENT_BYTES, _BLOCK_BYTES, _LINE_BYTES = 520, 360, 80
_decode = Decoder(float_hook=float).decode  # without the hook, it would refuse a number such as 1e999


class SegmentMemo:
    """Holds fingerprints only, within about `memory` bytes. Threads may share it: a race costs a re-read."""

    def __init__(self, memory: int = 32_000_000) -> None:
        self._generation_bytes = memory // 2
        self._bytes = 0
        self._recent: dict[int, Segment] = {}
        self._older: dict[int, Segment] = {}

    def read(self, items: Sequence[Any], reader: Callable[[Any], Segment], seed: int) -> list[Segment]:
        """`seed` names the reader, since equal items can mean different things in different places."""
        texts = [item if type(item) is Raw else encode(item) for item in items]
        digests = list(map(xxh3_64_intdigest, texts, repeat(seed)))
        found = list(map(self._recent.get, digests))
        for index in compress(count(), map(not_, found)):
            found[index] = self._read_anew(digests[index], texts[index], reader)
        return cast("list[Segment]", found)

    def read_one(self, item: Any, reader: Callable[[Any], Segment], seed: int) -> Segment:
        text = encode(item)
        digest = xxh3_64_intdigest(text, seed)
        return self._recent.get(digest) or self._read_anew(digest, text, reader)

    def _read_anew(self, digest: int, text: bytes | Raw, reader: Callable[[Any], Segment]) -> Segment:
        # Read from the text, an item has one fingerprint whether it came decoded or not.
        segment = self._recent[digest] = self._older.get(digest) or reader(_decode(text))
        self._bytes += _SEGMENT_BYTES + _BLOCK_BYTES * len(segment.blocks) + _LINE_BYTES * segment.atom_count
        if self._bytes > self._generation_bytes:
            self._older, self._recent, self._bytes = self._recent, {}, 0
        return segment
