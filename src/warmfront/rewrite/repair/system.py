"""The system prompt as lines, and its rearrangement by a layout. A very long line counts as its sentences."""

import re
from functools import cached_property
from itertools import accumulate, chain, pairwise

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from warmfront.rewrite.repair.records import fingerprint

BLANK = xxh3_64_intdigest(b"")
_LABEL = re.compile(rb"[^:]{0,40}:|\S*")
_LONG_LINE = 1024  # bytes from which a paragraph is taken sentence by sentence
# Not after an initial or a title, and not inside a date such as "Jan. 4".
_SENTENCE_END = re.compile(
    rb"[.!?](?<![\s.]\w\.)(?<![MD]r\.)(?<!Ms\.)(?<!Mrs\.) +(?=[^\s\d])|\xe3\x80\x82(?=[^\s\xe3])"
)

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
        per_block = list(map(_lines, texts))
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
        moved: dict[int, bool] = {}  # index -> whether the line is per-call
        for slot, span in zip(layout, ranges, strict=True):
            if slot.after is None:
                tail_start = span.start
            for index in span:
                line = kept[index]
                per_call = slot.per_call or (slot.labels and line.strip() and label(line) in slot.labels)
                if per_call or slot.after is not None:
                    moved[index] = bool(per_call)
                    kept[index] = b""
            if span.start and self._loses_line_end(span, kept):
                kept[span.start - 1] += b"\n"
            if slot.spaced:
                kept[span.start - 1] += b"\n"
        return Arrangement(
            [b"".join(kept[start : min(stop, tail_start)]) for start, stop in self._spans],
            self._joined([index for index, per_call in moved.items() if not per_call]),
            [b"".join(kept[max(start, tail_start) : stop]) for start, stop in self._spans],
            self._joined([index for index, per_call in moved.items() if per_call]),
            list(chain.from_iterable(ranges)),
        )

    def _loses_line_end(self, span: range, kept: list[bytes]) -> bool:
        """A paragraph's last sentence has gone, and the next line must not take its place."""
        return (
            self._is_continued(span.start - 1)
            and not any(kept[index] for index in span)
            and any(self.lines[index].endswith(b"\n") for index in span)
        )

    def _is_continued(self, index: int) -> bool:
        return not self.lines[index].endswith(b"\n") and all(index + 1 != stop for _, stop in self._spans)

    def _joined(self, indexes: list[int]) -> bytes:
        """Each stretch on a line of its own. Sentences that stood together stay so."""
        pieces = []
        for index, following in pairwise([*indexes, -1]):
            line = self.lines[index]
            whole = line.endswith(b"\n") or (following == index + 1 and self._is_continued(index))
            pieces.append(line if whole else line + b"\n")
        text = b"".join(pieces)
        return text.lstrip(b"\r\n").rstrip() if text.decode().strip() else b""

    def _find(self, anchor: Anchor) -> int:
        index = -1
        for _ in range(anchor[1] + 1):
            index = self.prints.index(anchor[0], index + 1)
        return index


def _lines(text: bytes) -> list[bytes]:
    lines = text.splitlines(keepends=True)
    if max(map(len, lines), default=0) < _LONG_LINE:
        return lines
    return [piece for line in lines for piece in (_sentences(line) if len(line) >= _LONG_LINE else [line])]


def _sentences(line: bytes) -> list[bytes]:
    ends = [found.end() for found in _SENTENCE_END.finditer(line)]
    return [line[start:stop] for start, stop in pairwise([0, *ends, len(line)])]
