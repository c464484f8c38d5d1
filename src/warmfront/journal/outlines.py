"""Stores outlines as numbered pieces, with their fingerprints keyed."""

from operator import attrgetter, is_
from typing import NamedTuple

from msgspec import msgpack
from msgspec.structs import replace

from warmfront.journal.keys import Keying
from warmfront.journal.pieces import KnownLists, Pieces
from warmfront.journal.records import (
    BlockDefinition,
    Likeness,
    PlacedMarker,
    SegmentDefinition,
    SettingsDefinition,
    StoredRequest,
    TextDefinition,
)
from warmfront.wire import Block, Outline, Segment
from warmfront.wire.lines import ATOM, TextLines

_ANCHOR_LINES = 4  # texts that share this many lines at one end are compared in full
_LINE_BYTES = 100  # about what a reader holds for each line of a text

_encode_key = msgpack.Encoder(enc_hook=str).encode
_atoms = attrgetter("atoms")
_settings = attrgetter(*SettingsDefinition.__struct_fields__[1:])


class _EarlierText(NamedTuple):
    number: int
    text: TextLines


class OutlineEncoder:
    """For the calls of one run that have one scope and one format."""

    def __init__(self, pieces: Pieces, keying: Keying) -> None:
        self._pieces = pieces
        self._keyed = keying
        self._settings: dict[bytes, int] = {}
        self._segments: dict[bytes, int] = {}
        self._blocks: dict[bytes, int] = {}
        self._conversations = KnownLists()
        self._texts_by_start: dict[bytes, _EarlierText] = {}
        self._texts_by_end: dict[bytes, _EarlierText] = {}

    def encode(self, outline: Outline) -> StoredRequest:
        head = [self._segment(segment) for segment in outline.segments[: outline.head]]
        messages = outline.segments[len(head) :]
        conversation = self._conversations.number_of(
            list(map(_atoms, messages)),
            lambda index: self._segment(messages[index]),
            self._pieces,
        )
        settings = self._settings_of(outline)
        return StoredRequest(settings, head, conversation, _markers(outline), outline.tail_marker)

    def encode_sent(self, sent: Outline, asked: Outline, stored: StoredRequest) -> StoredRequest:
        """`stored` is what `asked` was stored as. Most requests are sent with nothing else but markers."""
        if not _differs_only_in_markers(sent, asked):
            return self.encode(sent)
        return StoredRequest(stored.settings, stored.head, stored.messages, _markers(sent), sent.tail_marker)

    def _settings_of(self, outline: Outline) -> int:
        key = _encode_key(_settings(outline))
        if key not in self._settings:
            new = SettingsDefinition(0, *_settings(outline))
            new.settings = tuple(replace(one, digest=self._keyed(one.digest)) for one in outline.settings)
            new.cache_key = self._keyed(outline.cache_key)
            new.fields = {name: self._keyed(digest) for name, digest in outline.fields.items()}
            self._settings[key] = self._pieces.define(new)
        return self._settings[key]

    def _segment(self, segment: Segment) -> int:
        # A block that is no part of the prefix, such as a deferred tool, leaves no trace in `atoms`.
        unseen = (
            [block.likeness for block in segment.blocks if not block.digest] if segment.has_unseen else []
        )
        key = _encode_key([segment.role, segment.atoms, unseen])
        if key not in self._segments:
            blocks = [self._block(block) for block in segment.blocks]
            self._pieces.content_bytes += len(key)
            new = SegmentDefinition(0, segment.role, self._keyed(segment.header), blocks)
            self._segments[key] = self._pieces.define(new)
        return self._segments[key]

    def _block(self, block: Block) -> int:
        key = _encode_key([block.kind, block.digest, block.markable, block.likeness, block.text is None])
        if key not in self._blocks:
            self._blocks[key] = self._whole(block) if block.text is None else self._text(block, block.text)
        return self._blocks[key]

    def _whole(self, block: Block) -> int:
        new = BlockDefinition(0, block.kind, self._keyed(block.digest), block.size, block.markable)
        new.likeness, new.identity = self._keyed(block.likeness), self._keyed(block.identity)
        new.has_image, new.cites = block.has_image, block.cites
        return self._pieces.define(new)

    def _text(self, block: Block, text: TextLines) -> int:
        """A long text in which one line changes would otherwise be stored whole on every call."""
        start, end = text.prints[: _ANCHOR_LINES * ATOM], text.prints[-_ANCHOR_LINES * ATOM :]
        candidates = (self._texts_by_start.get(start), self._texts_by_end.get(end))
        likenesses = [_likeness(text, earlier) for earlier in candidates if earlier]
        like = max(likenesses, key=lambda found: found.first + found.last, default=None)
        own = text.between(like.first, len(text) - like.last) if like else text
        new = TextDefinition(0, self._keyed(own.prints), own.sizes, own.traits, self._keyed(own.labels))
        new.likeness, new.like = self._keyed(block.likeness), like
        new.kind, new.markable = block.kind, block.markable
        number = self._pieces.define(new)
        self._pieces.content_bytes += len(text) * _LINE_BYTES
        if len(text) >= 2 * _ANCHOR_LINES:
            self._texts_by_start[start] = self._texts_by_end[end] = _EarlierText(number, text)
        return number


def _differs_only_in_markers(sent: Outline, asked: Outline) -> bool:
    """Marking keeps a segment's very `atoms`, and every other edit makes them anew."""
    if len(sent.segments) != len(asked.segments) or _settings(sent) != _settings(asked):
        return False
    return all(map(is_, map(_atoms, sent.segments), map(_atoms, asked.segments)))


def _markers(outline: Outline) -> list[PlacedMarker]:
    return [
        PlacedMarker(index, place, marker.field, marker.ttl, marker.nested, marker.earlier)
        for index, segment in enumerate(outline.segments)
        if segment.marked
        for place, block in enumerate(segment.blocks)
        if (marker := block.marker)
    ]


def _likeness(text: TextLines, earlier: _EarlierText) -> Likeness:
    """How many lines two texts share at their starts, and how many more at their ends."""
    other = earlier.text
    if bool(text.labels) != bool(other.labels):  # only one is a system prompt
        return Likeness(earlier.number, 0, 0)
    first = min(_shared(text.prints, other.prints) // ATOM, _shared(text.traits, other.traits))
    last = min(
        _shared(text.prints[::-1], other.prints[::-1]) // ATOM,
        _shared(text.traits[::-1], other.traits[::-1]),
        min(len(text), len(other)) - first,
    )
    return Likeness(earlier.number, first, last)


def _shared(one: bytes, other: bytes) -> int:
    """The length of their common start. As numbers, their difference begins with that many zero bytes."""
    size = min(len(one), len(other))
    difference = int.from_bytes(one[:size]) ^ int.from_bytes(other[:size])
    return size - (difference.bit_length() + 7) // 8
