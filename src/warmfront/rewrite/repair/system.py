"""The system prompt as a list of lines, and what a layout makes of it.

A *slot* is a stretch of the prompt that differs from request to request, and a *layout* is a
prompt's slots. A slot's lines are *per-call* if they change within a conversation, as a clock
does, and otherwise *per-user*.
"""

from bisect import bisect_right
from functools import cached_property
from itertools import accumulate

from msgspec import Struct

from warmfront.rewrite.records import fingerprint
from warmfront.wire.blocks import lines_of
from warmfront.wire.edits import BlockPlace, LinePlace
from warmfront.wire.lines import TextLines, Trait, joined
from warmfront.wire.outline import Block

BLANK = 0  # stands for the fingerprint of every blank line


class Anchor(Struct, frozen=True, array_like=True, gc=False):
    """A line that every request has, by which a slot is found."""

    fingerprint: int
    equal_before: int  # how many equal lines come before it


class Slot(Struct, frozen=True, array_like=True):
    """The lines between two anchors. None stands for the prompt's start or end."""

    before: Anchor | None
    after: Anchor | None
    per_call: bool = False  # all of its lines are
    labels: tuple[bytes, ...] = ()  # otherwise, only the lines with these labels are
    spaced: bool = False  # a blank line stays in its place


Layout = tuple[Slot, ...]


def has_per_call_lines(layout: Layout) -> bool:
    return any(slot.per_call or slot.labels for slot in layout)


class Arrangement(Struct, frozen=True):
    """The numbers of a prompt's lines, by what becomes of them."""

    shared: list[int]  # the same in every request
    per_user: list[int]  # must move behind the shared lines
    tail: list[int]  # per-user, and behind the shared lines already
    per_call: list[int]
    spaced: list[int]  # shared lines that get a blank line after them, in place of a slot

    @property
    def variable(self) -> list[int]:
        return [*self.per_user, *self.tail, *self.per_call]


class SystemText:
    """All the system and developer texts that open a request. Lines are numbered through them all."""

    def __init__(self, blocks: dict[BlockPlace, Block]) -> None:
        self.blocks = blocks
        self.digest = fingerprint([(place.segment, block.digest) for place, block in blocks.items()])
        # Of the blocks that hold nothing but a text, which alone can be taken apart.
        self._texts = {place: block for place, block in blocks.items() if block.text or block.likeness}
        self.size = sum([block.size for block in self._texts.values()])
        self._arranged: dict[Layout, Arrangement | None] = {}

    @cached_property
    def lines(self) -> TextLines:
        return joined(map(lines_of, self._texts.values()))

    @cached_property
    def prints(self) -> list[int]:
        prints, blank = memoryview(self.lines.prints).cast("Q"), Trait.BLANK.value
        return [
            BLANK if traits & blank else found
            for found, traits in zip(prints, self.lines.traits, strict=True)
        ]

    @cached_property
    def _first_lines(self) -> list[int]:
        return list(accumulate([len(lines_of(block)) for block in self._texts.values()], initial=0))

    def place(self, line: int) -> LinePlace:
        number = bisect_right(self._first_lines, line) - 1
        segment, block = list(self._texts)[number]
        return LinePlace(segment, block, line - self._first_lines[number])

    def block_of(self, line: int) -> BlockPlace:
        return BlockPlace(*self.place(line)[:2])

    def lines_in(self, place: BlockPlace) -> range | None:
        """None for a block that is no plain text."""
        if place not in self._texts:
            return None
        number = list(self._texts).index(place)
        return range(self._first_lines[number], self._first_lines[number + 1])

    def size_of(self, lines: list[int] | range) -> int:
        sizes = self.lines.sizes
        return sum([sizes[line] + 1 for line in lines])

    def digest_of(self, lines: list[int]) -> bytes:
        prints = self.prints
        return fingerprint([prints[line] for line in lines if prints[line] != BLANK])

    def is_worded(self, line: int) -> bool:
        return self.prints[line] != BLANK

    def without_blanks(self, lines: list[int] | range) -> list[int]:
        prints = self.prints
        return [line for line in lines if prints[line] != BLANK]

    def spans(self, layout: Layout) -> list[range] | None:
        """Each slot's lines, or None if this prompt does not have the layout's anchors in order."""
        found: list[range] = []
        for slot in layout:
            before = self._find(slot.before) if slot.before else -1
            after = self._find(slot.after) if slot.after else len(self.prints)
            if before is None or after is None or after <= before or (found and before < found[-1].stop):
                return None
            found.append(range(before + 1, after))
        return found

    def arrange(self, layout: Layout) -> Arrangement | None:
        """None where the layout does not fit this prompt."""
        if layout not in self._arranged:
            self._arranged[layout] = self._arrange(layout)
        return self._arranged[layout]

    def _arrange(self, layout: Layout) -> Arrangement | None:
        if (spans := self.spans(layout)) is None:
            return None
        found, start = Arrangement([], [], [], [], []), 0
        for slot, span in zip(layout, spans, strict=True):
            found.shared.extend(range(start, span.start))
            per_user = found.per_user if slot.after else found.tail
            for line in span:
                (found.per_call if self._is_per_call(slot, line) else per_user).append(line)
            if slot.spaced:
                found.spaced.append(span.start - 1)
            start = span.stop
        found.shared.extend(range(start, len(self.prints)))
        return found

    def _is_per_call(self, slot: Slot, line: int) -> bool:
        return slot.per_call or (self.prints[line] != BLANK and self.lines.label_of(line) in slot.labels)

    def _find(self, anchor: Anchor) -> int | None:
        line = -1
        try:
            for _ in range(anchor.equal_before + 1):
                line = self.prints.index(anchor.fingerprint, line + 1)
        except ValueError:
            return None
        return line
