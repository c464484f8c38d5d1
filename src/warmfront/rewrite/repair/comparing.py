"""Compares a system prompt with earlier ones, and finds the gaps between their shared lines that vary."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise, takewhile

from msgspec import Struct

from warmfront.rewrite.repair.system import BLANK, Anchor, Layout, SystemText
from warmfront.wire.lines import Trait

VALUES_NEEDED = 3  # two values may be an edit to the prompt, or an A/B test; three are a variable
FREE_TEXT = b""  # in place of a label, for a line that is more than a name and a value
_LONGEST_LABELLED_LINE = 200


class SeenPrompt(Struct, array_like=True):
    """A system prompt that was seen, without its text."""

    digest: bytes
    time: float
    size: int
    prints: list[int]
    changed: dict[int, bytes]  # fingerprint -> label, for the lines that changed in mid-conversation


class Gap(Struct):
    """What lies between two neighbouring shared lines. In this prompt it may be nothing."""

    before: int  # the number of the shared line ahead; -1 at the start
    after: int
    varies: bool = False
    per_call_labels: set[bytes] = set()


def label_of_change(text: SystemText, line: int) -> bytes:
    return text.lines.label_of(line) if text.lines.sizes[line] <= _LONGEST_LABELLED_LINE else FREE_TEXT


def anchors_of(prints: list[int]) -> list[Anchor]:
    seen: dict[int, int] = {}
    anchors = []
    for found in prints:
        equal_before = seen.get(found, 0)
        anchors.append(Anchor(found, equal_before))
        seen[found] = equal_before + 1
    return anchors


def find_gaps(text: SystemText, seen: list[SeenPrompt], since: float, known: list[Layout]) -> list[Gap]:
    """`seen` ends with this prompt. Those from before `since` cannot show that a gap varies.

    What a `known` layout says of a line still holds, since a repaired line breaks nothing any more.
    """
    anchors, shared = anchors_of(text.prints), _shared_lines(seen)
    fillings = [_fillings(prompt.prints, shared) for prompt in seen]
    filled = set().union(*fillings)
    inherited = _known_variable_lines(text, known)
    fixed = [line for line, anchor in enumerate(anchors) if anchor in shared]
    gaps = [Gap(before, after) for before, after in pairwise([-1, *fixed, len(anchors)])]
    for gap in gaps:
        if (anchor := anchors[gap.before] if gap.before >= 0 else None) in filled:
            _judge(
                gap,
                text,
                [(prompt, found.get(anchor, ())) for prompt, found in zip(seen, fillings, strict=True)],
                since,
                inherited,
            )
    return gaps


def _judge(
    gap: Gap,
    text: SystemText,
    fillings: list[tuple[SeenPrompt, tuple[int, ...]]],
    since: float,
    inherited: dict[int, set[bytes]],
) -> None:
    """Decide whether a gap varies, and which of its lines do so within a conversation."""
    inside = range(gap.before + 1, gap.after)
    values = {filling for prompt, filling in fillings if prompt.time >= since}
    gap.varies = len(values) >= VALUES_NEEDED or not inherited.keys().isdisjoint(inside)
    if not gap.varies:
        return
    for prompt, filling in fillings:
        gap.per_call_labels |= {prompt.changed[found] for found in filling if found in prompt.changed}
    for line in inside:
        gap.per_call_labels |= inherited.get(line, set())
        if _shows_a_new_time(text, line, [prompt for prompt, _ in fillings]):
            gap.per_call_labels.add(label_of_change(text, line))


def _shared_lines(seen: list[SeenPrompt]) -> set[Anchor]:
    """Lines that every prompt has equally often. Of a stretch whose order varies, none is shared."""
    first, *others = [set(Counter(prompt.prints).items()) for prompt in seen]
    steady = {found for found, _ in first.intersection(*others)} - {BLANK}
    orders = [[found for found in prompt.prints if found in steady] for prompt in seen]
    anchors = anchors_of(orders[0])
    if all(order == orders[0] for order in orders):
        return set(anchors)
    front, back = _common_length(orders), _common_length(map(reversed, orders))
    return {*anchors[:front], *anchors[len(anchors) - back :]}


def _common_length(orders: Iterable[Iterable[int]]) -> int:
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*orders, strict=True))))


def _fillings(prints: list[int], shared: set[Anchor]) -> dict[Anchor | None, tuple[int, ...]]:
    """What one prompt has in each gap, by the shared line ahead of the gap."""
    fillings: dict[Anchor | None, list[int]] = {}
    before = None
    for anchor in anchors_of(prints):
        if anchor in shared:
            before = anchor
        elif anchor.fingerprint != BLANK:
            fillings.setdefault(before, []).append(anchor.fingerprint)
    return {anchor: tuple(lines) for anchor, lines in fillings.items()}


def _known_variable_lines(text: SystemText, known: list[Layout]) -> dict[int, set[bytes]]:
    """The lines in the slots of the first layout that fits, each with its slot's per-call labels."""
    for layout in known:
        if (spans := text.spans(layout)) is not None:
            return {
                line: {FREE_TEXT} if slot.per_call else set(slot.labels)
                for slot, span in zip(layout, spans, strict=True)
                for line in text.without_blanks(span)
            }
    return {}


def _shows_a_new_time(text: SystemText, line: int, seen: list[SeenPrompt]) -> bool:
    """Single questions never show that a line changes within a conversation, but a clock surely would."""
    return (
        text.lines.has(line, Trait.CLOCK)
        and sum(text.prints[line] not in prompt.prints for prompt in seen) >= VALUES_NEEDED - 1
        and any(len(prompt.prints) == len(text.prints) for prompt in seen[:-1])
    )
