"""Turns entries into the lines of one run, defining each piece of a prompt once."""

import secrets
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import compress
from operator import attrgetter, sub
from typing import Any, TypeVar

from msgspec import Raw
from msgspec.json import Encoder
from msgspec.structs import replace
from xxhash import xxh3_128_digest

from warmfront.accounts.record import CallRecord
from warmfront.journal import records
from warmfront.journal.credentials import without_credentials
from warmfront.journal.keys import Keying
from warmfront.journal.records import EMPTY_LIST, Facts, PlacedMarker, Record, Shape
from warmfront.wire import Block, Json, Outline, Segment
from warmfront.wire.outline import ATOM

_Item = TypeVar("_Item")
_encode = Encoder().encode
_atoms, _marked = attrgetter("atoms"), attrgetter("marked")
_facts = attrgetter(*Facts.__struct_fields__)

_WHOLE_VALUE_BYTES = 64  # a shorter value is not worth taking apart
_ANCHOR = 4 * ATOM  # texts that share this many lines at one end are compared in full
_NUMBER_BYTES, _LINE_BYTES = 300, 48  # about what a reader holds for each


class RunEncoder:
    """Not for several threads. After an error, or a line that was not stored, start another run."""

    def __init__(self, after: str = "") -> None:
        self.run = secrets.token_hex(6)
        self._after = after
        self._serial = 0
        self._last_number = EMPTY_LIST
        self._content_bytes = 0
        self._numbers: dict[Hashable, int] = {}
        self._longer: dict[tuple[int, Hashable], int] = {}  # (list, next item) -> list
        self._texts: dict[Hashable, tuple[int, bytes]] = {}  # anchor -> a block's number and lines
        self._define: list[records.AnyDefinition] = []

    @property
    def weight(self) -> int:
        """About how many bytes it takes to remember this run."""
        return self._last_number * _NUMBER_BYTES + self._content_bytes

    def encode(self, entry: CallRecord, keying: Keying, rotated: str = "") -> bytes:
        self._serial += 1
        self._define = []
        call = Facts(*_facts(entry))
        call.scope, call.time = keying.scope, entry.time or 0.0
        record = Record(warmfront=records.VERSION, run=self.run, serial=self._serial, call=call)
        record.rotated = rotated
        record.after, self._after = self._after, ""
        if entry.outline is not None:
            record.request = request = self._shape(entry.outline, keying)
            if entry.body is not None:
                request.body = self._body(entry.body, keying)
            if entry.sent is not None and entry.sent is not entry.outline:
                same_blocks = [*map(_atoms, entry.sent.segments)] == [*map(_atoms, entry.outline.segments)]
                record.sent = sent = self._shape(entry.sent, keying, request if same_blocks else None)
                if entry.sent_body is not None and not same_blocks:
                    sent.body = self._body(entry.sent_body, keying)
        record.define = self._define
        return _encode(record) + b"\n"

    def _number(self, key: Hashable) -> int:
        self._numbers[key] = self._last_number = self._last_number + 1
        return self._last_number

    def _shape(self, outline: Outline, keying: Keying, same_blocks: Shape | None = None) -> Shape:
        segments, space = outline.segments, keying.scope + outline.format
        if same_blocks:
            head, chain = same_blocks.head, same_blocks.messages
        else:
            head = [self._segment(part, space, keying) for part in segments[: outline.head]]
            rest = segments[len(head) :]
            chain = self._list(rest, map(_atoms, rest), space, lambda new: self._segment(new, space, keying))
        settings = self._settings(outline, space, keying)
        return Shape(settings, head, chain, _markers(segments), outline.tail_marker)

    def _settings(self, outline: Outline, space: str, keying: Keying) -> int:
        plain = (outline.partial, outline.may_think, outline.server_tools, outline.output_limit)
        key = (space, outline.model, outline.settings, outline.mode, outline.default_ttl, outline.cache_key)
        if known := self._numbers.get(key + plain):
            return known
        number = self._number(key + plain)
        settings = tuple([replace(setting, digest=keying(setting.digest)) for setting in outline.settings])
        self._define.append(
            records.SettingsDefinition(
                number, outline.model, settings, outline.mode, outline.default_ttl,
                keying(outline.cache_key), *plain,
            )
        )  # fmt: skip
        return number

    def _segment(self, segment: Segment, space: str, keying: Keying) -> int:
        key = (space, segment.role, segment.atoms, len(segment.blocks))
        if known := self._numbers.get(key):
            return known
        blocks = [self._block(block, space, keying) for block in segment.blocks]
        number = self._number(key)
        self._content_bytes += len(segment.atoms)
        self._define.append(records.SegmentDefinition(number, segment.role, keying(segment.header), blocks))
        return number

    def _block(self, block: Block, space: str, keying: Keying) -> int:
        key = (space, block.kind, block.digest, block.markable, block.likeness, len(block.lines))
        if known := self._numbers.get(key):
            return known
        number = self._number(key)
        lines, ends = block.lines, block.line_ends
        like = self._likest(number, lines, space) if len(lines) >= 2 * _ANCHOR else None
        start, stop = (like[1], len(ends) - like[2]) if like else (0, len(ends))
        new_ends = ends[start:stop]
        self._content_bytes += len(ends) * _LINE_BYTES
        self._define.append(
            records.BlockDefinition(
                number, block.kind, keying(block.digest), block.size, block.markable, keying(block.likeness),
                keying(lines[start * ATOM : stop * ATOM]),
                tuple(map(sub, new_ends, (ends[start - 1] if start else 0, *new_ends))),
                like, block.has_image,
            )
        )  # fmt: skip
        return number

    def _likest(self, number: int, lines: bytes, space: str) -> tuple[int, int, int] | None:
        """A long text in which one line changes would otherwise be stored whole on every call."""
        best = None
        for anchor in ((space, "start", lines[:_ANCHOR]), (space, "end", lines[-_ANCHOR:])):
            if earlier := self._texts.get(anchor):
                first, last = _shared_ends(lines, earlier[1])
                if best is None or first + last > best[1] + best[2]:
                    best = (earlier[0], first, last)
            self._texts[anchor] = (number, lines)
        return best

    def _list(
        self, items: Sequence[_Item], keys: Iterable[Hashable], space: str, put: Callable[[_Item], int]
    ) -> int:
        """Only what follows the longest known start is defined, so a growing conversation stays cheap."""
        longer, keys = self._longer, iter(keys)
        number, length = EMPTY_LIST, 0
        for key in keys:
            step = (number, key if length else (space, key))
            if (found := longer.get(step)) is None:
                break
            number, length = found, length + 1
        else:
            return number
        added = [put(item) for item in items[length:]]
        self._define.append(records.ListDefinition(self._last_number + 1, number, added))
        longer[step] = self._last_number = self._last_number + 1
        for key in keys:
            longer[self._last_number, key] = self._last_number + 1
            self._last_number += 1
        return self._last_number

    def _body(self, body: Json, keying: Keying) -> dict[str, int]:
        return {name: self._value(field) for name, field in without_credentials(body, keying.of_text).items()}

    def _value(self, value: Any) -> int:
        if isinstance(value, list | tuple) and value:
            items = list(map(self._value, value))
            return self._list(items, items, "", int)
        data = _encode(value)
        key = xxh3_128_digest(data)
        if known := self._numbers.get(key):
            return known
        if len(data) > _WHOLE_VALUE_BYTES and isinstance(value, dict):
            fields = {name: self._value(field) for name, field in value.items()}
            self._define.append(records.ObjectDefinition(number := self._number(key), fields))
        else:
            self._content_bytes += len(data)
            self._define.append(records.ValueDefinition(number := self._number(key), Raw(data)))
        return number


def _markers(segments: list[Segment]) -> list[PlacedMarker]:
    return [
        PlacedMarker(index, place, marker.field, marker.ttl, marker.nested)
        for index in compress(range(len(segments)), map(_marked, segments))
        for place, block in enumerate(segments[index].blocks)
        if (marker := block.marker)
    ]


def _shared_ends(one: bytes, other: bytes) -> tuple[int, int]:
    """How many atoms two strings share at their starts, and how many more at their ends."""
    size, bits = min(len(one), len(other)), 8 * ATOM
    starts = int.from_bytes(one[:size], "big") ^ int.from_bytes(other[:size], "big")
    ends = int.from_bytes(one[-size:], "little") ^ int.from_bytes(other[-size:], "little")
    first, last = ((8 * size - difference.bit_length()) // bits for difference in (starts, ends))
    return first, min(last, size // ATOM - first)
