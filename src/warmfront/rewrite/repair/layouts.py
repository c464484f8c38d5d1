"""Works out a layout: compares a system prompt with earlier ones, and finds the lines that vary."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import takewhile

from msgspec import Struct

from warmfront.rewrite.repair.system import BLANK, Anchor, Layout, Slot, SystemText, label

# Two values may be an edit to the prompt, or an A/B test. Three are a variable.
VALUES_NEEDED = 3
WORTH_MOVING = 256  # bytes of shared text that must gain from a move
FREE_TEXT = 0  # in place of a label, for a line that is more than a name and a value
_MAX_LABELS, _MAX_LABELLED_BYTES = 4, 200

_CLOCK = re.compile(rb"\d:[0-5]\d")
_OPENING = re.compile(rb"<([\w:.-]+)(?:\s[^<>]*)?>|(```)\w*")
_HEADING = re.compile(rb"#{1,6} .{1,80}|.{1,80}(?::|\xef\xbc\x9a)")  # also a full-width colon


class Sample(Struct, array_like=True):
    """A system prompt that was seen, without its text."""

    digest: bytes
    time: float
    prints: list[int]
    changed: dict[int, int]  # fingerprint -> label, for lines that changed in mid-conversation


def label_of_change(line: bytes) -> int:
    return label(line) if len(line) <= _MAX_LABELLED_BYTES else FREE_TEXT


def shared_size(text: SystemText, sample: Sample) -> int:
    theirs = set(sample.prints) - {BLANK}
    return sum([len(line) for line, found in zip(text.lines, text.prints, strict=True) if found in theirs])


def is_similar(text: SystemText, sample: Sample) -> bool:
    return shared_size(text, sample) > min(WORTH_MOVING, text.size / 8)


def derive(text: SystemText, samples: list[Sample], since: float, known: list[Layout]) -> Layout:
    """`samples` ends with the prompt's own. Those before `since` cannot make a new slot.

    What a `known` layout says of a line still holds, since a repaired line breaks nothing any more.
    """
    anchors = _numbered(text.prints)
    shared = _shared_lines(samples)
    gaps = [_gaps(sample.prints, shared) for sample in samples]
    inherited = _inherited(text, known)

    # A gap is named by the shared line ahead of it. It may be empty in this prompt.
    fixed = [index for index, anchor in enumerate(anchors) if anchor in shared]
    varying: dict[int, set[int]] = {}  # index of the line ahead -> labels of its per-call lines
    for before, after in zip([-1, *fixed], [*fixed, len(anchors)], strict=True):
        name = anchors[before] if before >= 0 else None
        if not any(name in found for found in gaps):
            continue
        seen = [(sample, found.get(name, ())) for sample, found in zip(samples, gaps, strict=True)]
        inside = range(before + 1, after)
        values = {value for sample, value in seen if sample.time >= since}
        if len(values) >= VALUES_NEEDED or any(index in inherited for index in inside):
            labels = {s.changed[found] for s, value in seen for found in value if found in s.changed}
            for index in inside:
                labels |= inherited.get(index, set())
                if _shows_a_new_time(text, index, samples):
                    labels.add(label_of_change(text.lines[index]))
            varying[before] = labels
    return _slots(text, anchors, fixed, varying) if fixed else ()


def _numbered(prints: list[int]) -> list[Anchor]:
    counts: dict[int, int] = {}
    anchors = []
    for found in prints:
        counts[found] = count = counts.get(found, -1) + 1
        anchors.append((found, count))
    return anchors


def _shared_lines(samples: list[Sample]) -> set[Anchor]:
    """Lines that every sample has equally often. Of a stretch whose order varies, none is shared."""
    first, *others = [set(Counter(sample.prints).items()) for sample in samples]
    steady = {found for found, _ in first.intersection(*others)} - {BLANK}
    orders = [[found for found in sample.prints if found in steady] for sample in samples]
    anchors = _numbered(orders[0])
    if all(order == orders[0] for order in orders):
        return set(anchors)
    front, back = _common_length(orders), _common_length(map(reversed, orders))
    return {*anchors[:front], *anchors[len(anchors) - back :]}


def _common_length(orders: Iterable[Iterable[int]]) -> int:
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*orders, strict=True))))


def _gaps(prints: list[int], shared: set[Anchor]) -> dict[Anchor | None, tuple[int, ...]]:
    gaps: dict[Anchor | None, list[int]] = {}
    before = None
    for anchor in _numbered(prints):
        if anchor in shared:
            before = anchor
        elif anchor[0] != BLANK:
            gaps.setdefault(before, []).append(anchor[0])
    return {name: tuple(lines) for name, lines in gaps.items()}


def _inherited(text: SystemText, known: list[Layout]) -> dict[int, set[int]]:
    """The lines that the newest layout with this prompt's anchors takes as variable, with their labels."""
    for layout in known:
        if (ranges := text.ranges(layout)) is not None:
            return {
                index: {FREE_TEXT} if slot.per_call else set(slot.labels)
                for slot, span in zip(layout, ranges, strict=True)
                for index in span
                if text.prints[index] != BLANK
            }
    return {}


def _shows_a_new_time(text: SystemText, index: int, samples: list[Sample]) -> bool:
    """Single questions never show that a line changes within a conversation, but a clock surely would."""
    line = text.lines[index]
    return (
        len(line) <= _MAX_LABELLED_BYTES
        and _CLOCK.search(line) is not None
        and sum(text.prints[index] not in sample.prints for sample in samples) >= VALUES_NEEDED - 1
        and any(len(sample.prints) == len(text.prints) for sample in samples[:-1])
    )


def _slots(text: SystemText, anchors: list[Anchor], fixed: list[int], varying: dict[int, set[int]]) -> Layout:
    lines, end = text.lines, len(text.lines)
    edges = [-1, *fixed, end]
    moves = [before in varying for before in edges[:-1]]  # gap n lies between edges n and n + 1
    frames = _frames(lines, edges, moves)

    slots: list[Slot] = []
    behind = end
    for first, last in reversed(_runs(moves, edges, frames)):
        before, after = edges[first], edges[last + 1]
        labels = set().union(*[varying.get(edge, ()) for edge in edges[first : last + 1]])
        inside = [index for index in range(before + 1, after) if text.prints[index] != BLANK]
        present = {label(lines[index]) for index in inside if index not in frames}
        per_call = bool(labels) and (
            len(labels) > _MAX_LABELS
            or not labels <= present
            or (labels == present and not frames.isdisjoint(inside))
        )
        at_end = not slots or (len(slots) == 1 and _is_plain_tail(slots[0]))
        if not labels and at_end and sum(map(len, lines[after:behind])) < WORTH_MOVING:
            slots, after = [], end
        spaced = before >= 0 and after < end and BLANK in (text.prints[before + 1], text.prints[after - 1])
        slots.append(
            Slot(
                anchors[before] if before >= 0 else None,
                anchors[after] if after < end else None,
                per_call,
                () if per_call else tuple(sorted(labels)),
                spaced,
            )
        )
        behind = before + 1
    return tuple(reversed(slots)) if all(slot.before or slot.after for slot in slots) else ()


def _is_plain_tail(slot: Slot) -> bool:
    return slot.after is None and not slot.per_call and not slot.labels


def _runs(moves: list[bool], edges: list[int], frames: set[int]) -> list[tuple[int, int]]:
    """The first and last gap of each slot. Gaps join where the line between them is a frame."""
    runs: list[tuple[int, int]] = []
    for number, moved in enumerate(moves):
        if moved and runs and runs[-1][1] == number - 1 and edges[number] in frames:
            runs[-1] = (runs[-1][0], number)
        elif moved:
            runs.append((number, number))
    return runs


def _frames(lines: list[bytes], edges: list[int], moves: list[bool]) -> set[int]:
    """Shared lines that would mean nothing on their own: tags around a slot, or the heading over it.

    The gaps on their far sides are added to `moves`.
    """
    frames: set[int] = set()
    headed: set[int] = set()
    while True:
        count = len(frames)
        for first, last in _runs(moves, edges, frames):
            before, after = edges[first], edges[last + 1]
            if before < 0:
                continue
            above, below = lines[before].strip(), lines[after].strip() if after < len(lines) else b""
            opening = _OPENING.fullmatch(above)
            ends_section = not below or below.startswith((b"#", b"</")) or not lines[after - 1].strip()
            if opening and below == (opening[2] or b"</%b>" % opening[1]):
                frames |= {before, after}
                moves[first - 1] = moves[last + 1] = True
            elif _HEADING.fullmatch(above) and after not in headed and (ends_section or above[0] != ord("#")):
                frames.add(before)
                headed.add(after)
                moves[first - 1] = True
        if len(frames) == count:
            return frames
