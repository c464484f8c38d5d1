"""The system prompt as lines, and its rearrangement by a layout."""

import re
from functools import cached_property
from itertools import accumulate, chain, pairwise

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from warmfront.engine.repair.records import fingerprint

BLANK = xxh3_64_intdigest(b"")
_LABEL = re.compile(rb"[^:]{0,40}:|\S*")

Anchor = tuple[int, int]  # a line's fingerprint, and how many equal lines come before it


class Slot(Struct, frozen=True, array_like=True):
    """The lines between two that every prompt has. None stands for the prompt's start or end.

    They differ by user, apart from those that `per_call` or `labels` name.
    """

    before: Anchor | None
    after: Anchor | None
    per_call: bool = False
    labels: tuple[int, ...] = ()
    spaced: bool = False  # a blank line stays in their place


Layout = tuple[Slot, ...]


def moves_to_turn(layout: Layout) -> bool:
    return any(slot.per_call or slot.labels for slot in layout)


def label(line: bytes) -> int:
    """Names a line by its start, as in "Current time:", whatever value follows."""
    found = _LABEL.match(line.strip().translate(None, b"0123456789"))
    return xxh3_64_intdigest(found[0] if found else b"")


class Arrangement(Struct, frozen=True):
    """Every line is in exactly one of these texts, blank lines aside."""

    shared: list[bytes]  # per block
    own: bytes  # per-user lines that move behind the shared text
    tail: list[bytes]  # per block: per-user lines that were there already
    note: bytes  # per-call lines
    variable: list[int]  # the indexes of all lines that are not shared

    @property
    def shared_digest(self) -> bytes:
        return fingerprint([text.rstrip() for text in self.shared if text.strip()])

    @property
    def shared_size(self) -> int:
        return sum(map(len, self.shared))


class SystemText:
    def __init__(self, places: list[tuple[int, int]], texts: list[bytes], others: bytes) -> None:
        self.places = places  # (segment, block) of each text
        self.size = sum(map(len, texts))
        self._others = others
        per_block = [text.splitlines(keepends=True) for text in texts]
        self.lines = list(chain.from_iterable(per_block))
        self._spans = list(pairwise(accumulate(map(len, per_block), initial=0)))
        self._arranged: dict[Layout, Arrangement | None] = {}

    @cached_property
    def prints(self) -> list[int]:
        return list(map(xxh3_64_intdigest, map(bytes.strip, self.lines)))

    def ranges(self, layout: Layout) -> list[range] | None:
        """Each slot's lines, or None if this prompt does not have the layout's anchors in order."""
        found: list[range] = []
        try:
            for slot in layout:
                start = self._find(slot.before) + 1 if slot.before else 0
                stop = self._find(slot.after) if slot.after else len(self.lines)
                if stop < start or (found and start <= found[-1].stop):
                    return None
                found.append(range(start, stop))
        except ValueError:
            return None
        return found

    def arrange(self, layout: Layout) -> Arrangement | None:
        if layout not in self._arranged:
            ranges = self.ranges(layout)
            self._arranged[layout] = None if ranges is None else self._arrange(layout, ranges)
        return self._arranged[layout]

    def lasting_digest(self, layout: Layout) -> bytes | None:
        """A digest of all that stays in the system prompt, which is the same throughout a conversation."""
        found = self.arrange(layout)
        if found is None:
            return None
        return fingerprint([text for text in (*found.shared, found.own, *found.tail) if text], self._others)

    def _arrange(self, layout: Layout, ranges: list[range]) -> Arrangement:
        kept, tail_start = list(self.lines), len(self.lines)
        own: list[bytes] = []
        note: list[bytes] = []
        for slot, span in zip(layout, ranges, strict=True):
            if slot.after is None:
                tail_start = span.start
            for index in span:
                line = kept[index]
                per_call = slot.per_call or (slot.labels and line.strip() and label(line) in slot.labels)
                if per_call or slot.after is not None:
                    (note if per_call else own).append(line if line.endswith(b"\n") else line + b"\n")
                    kept[index] = b""
            if slot.spaced:
                kept[span.start - 1] += b"\n"
        return Arrangement(
            [b"".join(kept[start : min(stop, tail_start)]) for start, stop in self._spans],
            _trimmed(own),
            [b"".join(kept[max(start, tail_start) : stop]) for start, stop in self._spans],
            _trimmed(note),
            list(chain.from_iterable(ranges)),
        )

    def _find(self, anchor: Anchor) -> int:
        index = -1
        for _ in range(anchor[1] + 1):
            index = self.prints.index(anchor[0], index + 1)
        return index


def _trimmed(lines: list[bytes]) -> bytes:
    text = b"".join(lines)
    return text.lstrip(b"\r\n").rstrip() if text.decode().strip() else b""
