"""Applies edits to a request's outline, and to its body where that is at hand.

Both go through the same code, so that a replay of fingerprints changes a request as a live call would.
One thing cannot follow from fingerprints: the fingerprint of a text that is parted or joined in the
middle of a line, or inside a tool's result. There an outline gets a stand-in of the right size.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, pairwise

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_digest

from warmfront.wire import blocks
from warmfront.wire.edits import (
    BlockPlace,
    Destination,
    DropThinking,
    Edit,
    LiftSystem,
    LinePlace,
    Mark,
    MoveLines,
    ReplaceMessage,
    Split,
    SwapBlocks,
    ToolOrder,
)
from warmfront.wire.excerpt import BLANK_LINE, Excerpt, join, runs
from warmfront.wire.format import Format
from warmfront.wire.key_order import with_key_ranks
from warmfront.wire.lines import Trait
from warmfront.wire.outline import (
    FIRST_MESSAGE,
    SYSTEM,
    TOOLS,
    Block,
    Json,
    Marker,
    Outline,
    Segment,
    segment,
)
from warmfront.wire.undecoded import Undecoded


def edit_outline(format: Format, outline: Outline, edits: Sequence[Edit]) -> Outline:
    if not edits:
        return outline
    if marks := _if_only_marks(edits):
        return _marked_outline(outline, marks)
    return _Editor(format, outline, None, edits).outline()


def edit_body(format: Format, body: Json, outline: Outline, edits: Sequence[Edit]) -> Json:
    """A copy that shares what it leaves untouched, or `body` itself. `outline` must be that of `body`."""
    if not edits:
        return body
    if marks := _if_only_marks(edits):
        return _marked_body(format, body, outline, marks)
    return _Editor(format, outline, body, edits).body(body)


def _if_only_marks(edits: Sequence[Edit]) -> list[Mark]:
    """Most requests get nothing but markers. Those move no block and change no fingerprint."""
    marks = [edit for edit in edits if isinstance(edit, Mark)]
    return marks if len(marks) == len(edits) else []


def _marked_outline(outline: Outline, marks: list[Mark]) -> Outline:
    segments = list(outline.segments)
    for mark in marks:
        found = list(segments[mark.segment].blocks)
        found[mark.block] = replace(found[mark.block], marker=mark.marker)
        is_marked = mark.marker is not None or any(block.marker for block in found)
        segments[mark.segment] = replace(segments[mark.segment], blocks=tuple(found), marked=is_marked)
    return replace(outline, segments=segments)


def _marked_body(format: Format, body: Json, outline: Outline, marks: list[Mark]) -> Json:
    edited: dict[int, list[Json]] = {}
    for mark in marks:
        if mark.segment not in edited:
            edited[mark.segment] = _parts_to_mark(format, body, mark.segment)
        parts = edited[mark.segment]
        if len(parts) != len(outline.segments[mark.segment].blocks):
            raise ValueError("the outline is not that of this body")
        parts[mark.block] = format.with_marker(parts[mark.block], mark.marker)
    for index, parts in edited.items():
        body = format.with_parts(body, index, parts)
    return body


def _parts_to_mark(format: Format, body: Json, index: int) -> list[Json]:
    """Of many tools only one is marked, and the others stay undecoded."""
    if index == TOOLS and isinstance(tools := format.tools(body), Undecoded):
        return Undecoded(tools.copy())
    return format.parts(body, index)


class _Item(Struct, frozen=True):
    """A block, and the part of the body behind it."""

    block: Block
    part: Json  # empty where only an outline is edited


class _AddedMessage(Struct, frozen=True):
    role: str
    items: list[_Item]
    as_string: bool = False


class _Editor:
    """Works out what stands in each place once the edits are made. Untouched segments are never opened."""

    def __init__(self, format: Format, outline: Outline, body: Json | None, edits: Sequence[Edit]) -> None:
        self._format, self._outline, self._body = format, outline, body
        self._originals: dict[int, list[_Item]] = {}
        self._places: dict[int, list[list[_Item]]] = {}  # per segment and block: what stands there now
        self._added: defaultdict[int, list[_AddedMessage]] = defaultdict(list)  # after each segment
        self._replaced: dict[int, ReplaceMessage] = {}
        self._lifts_system = False
        for edit in edits:
            self._apply(edit)

    def outline(self) -> Outline:
        segments: list[Segment] = []
        for index, original in enumerate(self._outline.segments):
            if (edited := self._edited_segment(index, original)) is not None:
                segments.append(edited)
            for added in self._added_after(index):
                segments.append(segment(added.role, [item.block for item in added.items]))
        return replace(self._outline, segments=segments)

    def body(self, body: Json) -> Json:
        format = self._format
        for index in self._places.keys() & {TOOLS, SYSTEM}:
            body = format.with_parts(body, index, [item.part for item in self._items(index)])
        if self._lifts_system or (SYSTEM in self._places and not self._items(SYSTEM)):
            body = format.without_system(body)
        if not (self._added or self._replaced or self._lifts_system or self._places.keys() - {TOOLS, SYSTEM}):
            return body
        messages = list(map(self._new_message, self._added_after(SYSTEM)))
        for index, original in enumerate(format.held_messages(body), FIRST_MESSAGE):
            if (edited := self._edited_message(index, original)) is not None:
                messages.append(edited)
            messages += map(self._new_message, self._added_after(index))
        return format.with_messages(body, messages)

    def _edited_segment(self, index: int, original: Segment) -> Segment | None:
        if index in self._replaced:
            return self._replaced[index].outline
        if index == SYSTEM and self._lifts_system:
            return segment(original.role, [])
        if index not in self._places:
            return original
        kept = [item.block for item in self._items(index)]
        if kept:
            return segment(original.role, kept, original.header)
        return segment(original.role, []) if index < FIRST_MESSAGE else None

    def _edited_message(self, index: int, original: Json) -> Json | None:
        if index in self._replaced:
            return self._replaced[index].message
        if index not in self._places:
            return original
        parts = [item.part for item in self._items(index)]
        return self._format.edited_message(original, parts) if parts else None

    def _new_message(self, added: _AddedMessage) -> Json:
        return self._format.new_message(added.role, [item.part for item in added.items], added.as_string)

    def _added_after(self, index: int) -> Sequence[_AddedMessage]:
        if index == SYSTEM and self._lifts_system and (items := self._items(SYSTEM)):
            markable = [_Item(replace(item.block, markable=True), item.part) for item in items]
            return [_AddedMessage(self._format.instruction_role, markable)]
        return self._added.get(index, ())

    def _items(self, index: int) -> list[_Item]:
        return [item for place in self._open(index) for item in place]

    def _open(self, index: int) -> list[list[_Item]]:
        if index not in self._places:
            found = self._outline.segments[index].blocks
            parts = [{}] * len(found) if self._body is None else self._format.parts(self._body, index)
            self._originals[index] = [_Item(block, part) for block, part in zip(found, parts, strict=True)]
            self._places[index] = [[item] for item in self._originals[index]]
        return self._places[index]

    def _original(self, index: int, number: int) -> _Item:
        self._open(index)
        return self._originals[index][number]

    def _apply(self, edit: Edit) -> None:
        match edit:
            case Mark():
                place = self._open(edit.segment)[edit.block]
                place[-1] = self._with_marker(place[-1], edit.marker)
            case Split():
                self._split(edit)
            case MoveLines():
                self._move_lines(edit)
            case LiftSystem():
                self._lifts_system = True
            case ToolOrder():
                self._order_tool(edit)
            case SwapBlocks():
                self._put(edit.place, self._original(*edit.source))
            case ReplaceMessage():
                self._replaced[edit.segment] = edit
            case DropThinking():
                self._drop_thinking(edit)

    def _with_marker(self, item: _Item, marker: Marker | None) -> _Item:
        if marker == item.block.marker:
            return item
        part = item.part and self._format.with_marker(item.part, marker)
        return _Item(replace(item.block, marker=marker), part)

    def _put(self, place: BlockPlace, item: _Item) -> None:
        marker = self._original(*place).block.marker
        self._places[place.segment][place.block] = [self._with_marker(item, marker)]

    def _order_tool(self, edit: ToolOrder) -> None:
        item = self._with_marker(self._original(TOOLS, edit.source), None)
        part = item.part
        if part and edit.key_ranks:
            part = with_key_ranks(part, iter(edit.key_ranks))
        self._put(BlockPlace(TOOLS, edit.place), _Item(replace(item.block, digest=edit.digest), part))

    def _drop_thinking(self, edit: DropThinking) -> None:
        for index, found in enumerate(self._outline.segments[edit.start : edit.stop], edit.start):
            if found.has_thinking:
                for place in self._open(index):
                    place[:] = [item for item in place if item.block.kind != "thinking"]

    def _split(self, edit: Split) -> None:
        place = self._open(edit.segment)[edit.block]
        *earlier, item = place
        offset = edit.offset - sum([piece.block.size for piece in earlier])
        first, rest = self._excerpt(item).split(offset)
        if not (first.lines.is_blank or rest.lines.is_blank):
            place[-1:] = [
                self._with_marker(self._text_item(first, item.block), edit.marker),
                self._reworded(item, rest),
            ]

    def _excerpt(self, item: _Item) -> Excerpt:
        return Excerpt(blocks.lines_of(item.block), item.part["text"].encode() if item.part else b"")

    def _text_item(self, text: Excerpt, like: Block) -> _Item:
        """A new block without a marker."""
        part = {} if self._body is None else self._format.text_part(text.data.decode())
        return _Item(blocks.lined_block(text.lines, like.markable, None, like.likeness), part)

    def _reworded(self, item: _Item, text: Excerpt) -> _Item:
        """The same block, with its marker, around another text."""
        block = blocks.lined_block(text.lines, item.block.markable, item.block.marker, item.block.likeness)
        return _Item(block, item.part and {**item.part, "text": text.data.decode()})

    def _move_lines(self, edit: MoveLines) -> None:
        taken: defaultdict[BlockPlace, set[int]] = defaultdict(set)
        for lines in (*edit.moves.values(), edit.dropped_blanks):
            for line in lines:
                taken[BlockPlace(line.segment, line.block)].add(line.line)
        touched = {*taken, *[BlockPlace(line.segment, line.block) for line in edit.blanks_after]}
        orphans = [self._take_out(place, taken[place], edit.blanks_after) for place in sorted(touched)]
        for place, marker in zip(sorted(touched), orphans, strict=True):
            if marker:
                self._pass_marker_on(place, marker)
        for destination, lines in edit.moves.items():
            self._deliver(destination, lines)

    def _take_out(
        self, place: BlockPlace, taken: set[int], blanks_after: frozenset[LinePlace]
    ) -> Marker | None:
        """Gives the block's marker if nothing of the block is left."""
        item = self._original(*place)
        text = self._excerpt(item)
        spaced = {line.line for line in blanks_after if BlockPlace(line.segment, line.block) == place}
        kept = _remaining(text, taken, spaced)
        if kept is None or kept.lines.is_blank:
            self._places[place.segment][place.block] = []
            return item.block.marker
        self._places[place.segment][place.block] = [self._reworded(item, kept)]
        return None

    def _pass_marker_on(self, gone: BlockPlace, marker: Marker) -> None:
        head = [
            BlockPlace(index, number)
            for index in range(SYSTEM, self._outline.head)
            for number, place in enumerate(self._open(index))
            if place
        ]
        nearest = [place for place in head if place < gone][-1:] or head[:1]
        for index, number in nearest:
            place = self._places[index][number]
            place[-1] = self._with_marker(place[-1], place[-1].block.marker or marker)

    def _deliver(self, to: Destination, lines: list[LinePlace]) -> None:
        excerpts = [BLANK_LINE] * (to.gap - (to.into == "text"))
        for source, group in groupby(lines, key=lambda line: BlockPlace(line.segment, line.block)):
            item = self._original(*source)
            excerpts += [run.ended() for run in self._excerpt(item).take(runs([line.line for line in group]))]
        moved = self._text_item(join(excerpts), item.block)
        if to.into == "message":
            self._added[to.segment].append(_AddedMessage(to.role, [moved], to.as_string))
            return
        place = self._open(to.segment)[to.block]
        if to.into == "block":
            place.append(moved)
        elif to.into == "text":
            place[-1] = self._reworded(place[-1], join([self._excerpt(place[-1]), *excerpts]))
        else:
            place[-1] = self._with_text_inside(place[-1], moved)

    def _with_text_inside(self, result: _Item, text: _Item) -> _Item:
        digest = xxh3_64_digest(result.block.digest + text.block.digest)
        block = replace(result.block, digest=digest, size=result.block.size + text.block.size)
        return _Item(block, result.part and self._format.result_with_text(result.part, text.part["text"]))


def _remaining(text: Excerpt, taken: set[int], spaced: set[int]) -> Excerpt | None:
    """The text without the `taken` lines, and with an empty line after each of the `spaced` ones."""
    edges = pairwise([-1, *sorted(taken), len(text.lines)])
    spans = [range(before + 1, after) for before, after in edges if after > before + 1]
    for line in sorted(spaced):
        spans = [part for span in spans for part in _parted_after(span, line)]
    excerpts: list[Excerpt] = []
    for number, (span, excerpt) in enumerate(zip(spans, text.take(spans), strict=True)):
        following = spans[number + 1].start if number + 1 < len(spans) else span.stop
        # Where a paragraph's last sentence has gone, the next line must not take its place.
        line_ended = not all(text.lines.has(line, Trait.CONTINUED) for line in range(span[-1], following))
        excerpts.append(excerpt.ended() if line_ended else excerpt)
        if span[-1] in spaced:
            excerpts[-1:] = [excerpt.ended(), BLANK_LINE]
    return join(excerpts) if excerpts else None


def _parted_after(span: range, line: int) -> list[range]:
    if line in span[:-1]:
        return [range(span.start, line + 1), range(line + 1, span.stop)]
    return [span]
