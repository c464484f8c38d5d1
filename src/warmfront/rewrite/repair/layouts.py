"""Turns the gaps that vary into a layout's slots."""

from msgspec.structs import replace

from warmfront.rewrite.repair.comparing import Gap, anchors_of
from warmfront.rewrite.repair.system import BLANK, Layout, Slot, SystemText
from warmfront.wire.lines import Trait

WORTH_MOVING = 256  # bytes of shared text that must gain from a move
_MAX_LABELS = 4  # a slot in which more kinds of line change is free text, and moves whole


def layout_of(text: SystemText, gaps: list[Gap]) -> Layout:
    """Empty where nothing varies, or nothing is shared."""
    frames: set[int] = set()
    gaps = _widened(text, gaps, frames)
    slots: list[Slot] = []
    next_slot = len(text.prints)
    for gap in reversed([gap for gap in gaps if gap.varies]):
        ends_prompt = not slots or (len(slots) == 1 and _is_per_user_tail(slots[0]))
        shared_behind = text.size_of(range(gap.after, next_slot))
        if ends_prompt and not gap.per_call_labels and shared_behind < WORTH_MOVING:
            # So little is shared behind these lines that they may as well stay where they are.
            slots, gap = [], replace(gap, after=len(text.prints))
        slots.insert(0, _slot(text, gap, frames))
        next_slot = gap.before + 1
    return tuple(slots) if all(slot.before or slot.after for slot in slots) else ()


def _slot(text: SystemText, gap: Gap, frames: set[int]) -> Slot:
    anchors = anchors_of(text.prints)
    before = anchors[gap.before] if gap.before >= 0 else None
    after = anchors[gap.after] if gap.after < len(anchors) else None
    spaced = bool(before and after) and BLANK in (text.prints[gap.before + 1], text.prints[gap.after - 1])
    if _moves_whole(text, gap, frames):
        return Slot(before, after, per_call=True, spaced=spaced)
    return Slot(before, after, labels=tuple(sorted(gap.per_call_labels)), spaced=spaced)


def _moves_whole(text: SystemText, gap: Gap, frames: set[int]) -> bool:
    """Whether all of a gap is per-call, and not only the lines with certain labels."""
    labels, inside = gap.per_call_labels, text.without_blanks(range(gap.before + 1, gap.after))
    present = {text.lines.label_of(line) for line in inside if line not in frames}
    framed = not frames.isdisjoint(inside)
    return bool(labels) and (
        len(labels) > _MAX_LABELS or not labels <= present or (labels == present and framed)
    )


def _is_per_user_tail(slot: Slot) -> bool:
    return slot.after is None and not slot.per_call and not slot.labels


def _widened(text: SystemText, gaps: list[Gap], frames: set[int]) -> list[Gap]:
    """The gaps, with each that varies grown over its *frames*, which are added to `frames`.

    A frame is a shared line that would mean nothing alone: a tag around the gap, or the heading over it.
    """
    widened: list[Gap] = []
    waiting = gaps[::-1]
    while waiting:
        gap, has_heading = waiting.pop(), False
        while gap.varies and gap.before >= 0:
            if _is_enclosed(text, gap):
                frames |= {gap.before, gap.after}
                gap, has_heading = _merged(widened.pop(), gap, waiting.pop()), False
            elif not has_heading and _has_heading(text, gap):
                frames.add(gap.before)
                gap, has_heading = _merged(widened.pop(), gap), True
            else:
                break
        widened.append(gap)
    return widened


def _merged(*gaps: Gap) -> Gap:
    labels = {label for gap in gaps for label in gap.per_call_labels}
    return Gap(gaps[0].before, gaps[-1].after, varies=True, per_call_labels=labels)


def _is_enclosed(text: SystemText, gap: Gap) -> bool:
    lines = text.lines
    return (
        gap.after < len(lines)
        and lines.has(gap.before, Trait.OPENS)
        and lines.has(gap.after, Trait.CLOSES)
        and lines.label_of(gap.before) == lines.label_of(gap.after)
    )


def _has_heading(text: SystemText, gap: Gap) -> bool:
    """A Markdown heading belongs to the gap only if its section ends with the gap."""
    lines = text.lines
    if not lines.has(gap.before, Trait.HEADING):
        return lines.has(gap.before, Trait.LEAD_IN)
    return (
        gap.after == len(lines)
        or lines.has(gap.after - 1, Trait.BLANK)
        or lines.has(gap.after, Trait.HEADING | Trait.CLOSES)
    )
