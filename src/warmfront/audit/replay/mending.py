"""What a request would have been without some of its faults, on fingerprints alone.

A part of the prompt that changed only through a mended fault is taken from the earlier request.
Text that a fix moves to the end is billed beside it.
"""

from collections.abc import Collection
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from warmfront.audit.diagnosis.blame import site_of
from warmfront.audit.diagnosis.call import Call
from warmfront.audit.diagnosis.changes import Change
from warmfront.audit.diagnosis.examiner import Assessment
from warmfront.audit.diagnosis.ledger import Names
from warmfront.audit.report import Cause
from warmfront.cache import Placement, Prefix
from warmfront.rewrite.repair.layouts import VALUES_NEEDED
from warmfront.rules import Rules
from warmfront.wire.outline import FIRST_MESSAGE, SYSTEM, TOOLS, Outline, segment

_GROWTH = 4  # times the logged prompt: a history that is never cut is compacted at that size
_MOVED = ("timestamp", "personalization", "documents-in-system", "system-changed")


class Mended(NamedTuple):
    outline: Outline
    rules: Rules
    moved: float = 0  # size of the text that a fix puts behind the last marker
    history: bool = False  # its messages are not the logged ones


class Mender:
    def __init__(self, faults: Collection[tuple[str, Cause]], names: Names, learns: bool) -> None:
        """`learns`: as a repair does, it mends a system prompt only after seeing it change."""
        self._faults, self._names = faults, names
        self._unlearned = dict.fromkeys([route for route, _ in faults], (VALUES_NEEDED - 1) * learns)
        self._earlier: WeakKeyDictionary[Call, Mended] = WeakKeyDictionary()

    def mend(self, outline: Outline, found: Assessment) -> Mended:
        call, kin = found.call, found.kin
        mended = Mended(outline, call.rules)
        if call.route not in self._unlearned or kin is None:
            return mended
        if kin.relative and (base := self._earlier.get(kin.relative)):
            mended = self._like(base, outline, found, kin.relative, kin.follows)
            if kin.follows and kin.relative.turn:
                del self._earlier[kin.relative]
        self._earlier[call] = mended
        return mended

    def _like(
        self, base: Mended, outline: Outline, found: Assessment, relative: Call, follows: bool
    ) -> Mended:
        route, difference, head = found.call.route, found.difference, outline.head
        fixed: set[str] = set()
        broken: set[str] = set()
        moved = 0.0
        for change in difference.changes if difference else ():
            named = difference and self._names.named.get(site_of(route, change, difference, follows))
            if named and difference and (route, named.cause) in self._faults and not difference.compacted:
                fixed.add(_part(change, head))
                moved += change.size * (1 - named.alike) * (named.cause in _MOVED)
            else:
                broken.add(_part(change, head))
        if "system" in fixed and self._unlearned[route]:
            self._unlearned[route] -= 1
            broken.add("system")
            moved = 0
        old = base.outline
        messages, history = outline.segments[head:], False
        if "messages" not in broken and ("messages" in fixed or (follows and base.history)):
            added = outline.segments[difference.appended if difference else head + relative.messages :]
            kept = old.segments[old.head :] + (added if follows else [])
            if sum([each.size for each in kept]) <= _GROWTH * outline.size and (added or not follows):
                messages, history = kept, True

        def source(part: str) -> Outline:
            return outline if part in broken else old

        segments = [
            source("tools").segments[TOOLS],
            *source("system").segments[SYSTEM : source("system").head],
        ]
        images = [each for each in outline.settings if each.name == "images"]
        mended = replace(
            outline,
            segments=segments + messages,
            model=source("model-changed").model,
            cache_key=source("cache-key").cache_key,
            settings=(
                *[each for each in source("settings-changed").settings if each.name != "images"],
                *images,
            ),
        )
        return Mended(mended, found.call.rules if "model-changed" in broken else base.rules, moved, history)


def _part(change: Change, head: int) -> str:
    index = change.new.segment if change.new.segment >= 0 else change.old.segment
    return (
        change.cause if index < 0 else "tools" if index == TOOLS else "system" if index < head else "messages"
    )


def with_markable_instructions(outline: Outline) -> Outline:
    """Responses `instructions` as the developer message that a repair makes of them."""
    instructions = outline.segments[SYSTEM]
    if outline.format != "responses" or not instructions.blocks:
        return outline
    message = segment("developer", [replace(block, markable=True) for block in instructions.blocks])
    return replace(
        outline,
        segments=[outline.segments[TOOLS], segment("system", []), message, *outline.segments[FIRST_MESSAGE:]],
    )


def same_markers(logged: Prefix, placement: Placement, mended: Prefix) -> Placement:
    """The logged markers on a mended request: at the same distance from the end, and one on the head."""
    if not placement.marks and not placement.implicit:
        return placement
    head, shift = logged.outline.head, len(mended.segments) - len(logged.segments)
    marks = {
        own.position: mended.seconds(own.marker)
        for own in mended.own_markers()
        if own.segment < mended.outline.head
    }
    seconds = placement.marks[0][1] if placement.marks else mended.seconds()
    if not marks:
        marks[mended.markable_before(mended.segment_end(mended.outline.head - 1))] = seconds
    for position, seconds in placement.marks:
        index = logged.segment_at(position)
        if index >= head and index + shift >= mended.outline.head:
            end = mended.segment_end(index + shift)
            if logged.segments[index].atoms == mended.segments[index + shift].atoms:
                end -= logged.segment_end(index) - position
            marks[mended.markable_before(end)] = seconds
    marks.pop(0, None)
    return Placement(tuple(sorted(marks.items())), implicit=placement.implicit)
