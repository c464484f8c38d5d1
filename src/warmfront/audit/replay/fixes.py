"""What a request would have been if its application had been fixed, on fingerprints alone.

A part of the prompt that changed only through a fixed fault is taken from the earlier request. Text that
the fix moves to the end is billed beside it. What warmfront's own switches do is not imitated here: the
replay runs them.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from warmfront.audit.diagnosis.call import LossSite
from warmfront.audit.replay.notes import Link, ReplayNotes
from warmfront.cache import Placement, Prefix
from warmfront.rules import Rules
from warmfront.wire.outline import SYSTEM, TOOLS, Block, Outline, Segment, segment

_GROWTH = 4  # times the logged prompt: a history that is only appended to is compacted at that size

# The sites that are fixed, each with the share of its changed text that the fix moves to the end.
FixedSites = Mapping[LossSite, float]


class FixedRequest(NamedTuple):
    """A request without the faults."""

    outline: Outline
    rules: Rules
    moved: float = 0  # size of the text that the fix puts behind the last marker
    own_history: bool = False  # its messages are not the logged ones


class ApplicationFixes:
    """Takes the calls of one part of a log in their order, and keeps each while others build on it."""

    def __init__(self, sites: FixedSites, notes: ReplayNotes) -> None:
        self._notes = notes
        # A fix also ends the like changes that happened to cost nothing, which no finding lists.
        # The sites come dearest first, and the dearest of a fault decides how much of the text moves.
        self._faults = {_fault(site): share for site, share in reversed(list(sites.items()))}
        self._earlier: dict[int, FixedRequest] = {}
        self._uses: Counter[int] = Counter()

    def apply(self, number: int, outline: Outline, rules: Rules) -> FixedRequest:
        route = self._notes.routes[number]
        if LossSite(route, "tools-changed") in self._faults:
            outline = _with_all_tools(outline, self._notes.tools.get(route, {}))
        fixed, link = FixedRequest(outline, rules), self._notes.links.get(number)
        if link and link.earlier in self._earlier:
            fixed = self._like(self._earlier[link.earlier], fixed, link)
            self._uses[link.earlier] += 1
            if self._uses[link.earlier] == self._notes.successors[link.earlier]:
                del self._earlier[link.earlier], self._uses[link.earlier]
        if number in self._notes.successors:
            self._earlier[number] = fixed
        return fixed

    def _like(self, earlier: FixedRequest, logged: FixedRequest, link: Link) -> FixedRequest:
        fixed = [
            change for change in link.changes if _fault(change.site) in self._faults and not link.compacted
        ]
        broken = {change.part for change in link.changes if change not in fixed}

        def source(part: str) -> Outline:
            return logged.outline if part in broken else earlier.outline

        history = None
        edited = any(change.part == "messages" for change in fixed) or (link.follows and earlier.own_history)
        if edited and "messages" not in broken:
            history = _appended(earlier.outline, logged.outline, link)
        head = [source("tools").segments[TOOLS], *source("system").segments[SYSTEM : source("system").head]]
        settings = [each for each in source("settings-changed").settings if each.name != "images"]
        outline = replace(
            logged.outline,
            segments=head + (history or logged.outline.segments[logged.outline.head :]),
            model=source("model-changed").model,
            cache_key=source("cache-key").cache_key,
            settings=(*settings, *[each for each in logged.outline.settings if each.name == "images"]),
        )
        moved = sum([change.size * self._faults[_fault(change.site)] for change in fixed])
        rules = logged.rules if "model-changed" in broken else earlier.rules
        return FixedRequest(outline, rules, moved, own_history=bool(history))


def _fault(site: LossSite) -> LossSite:
    """What is the same for the sites of one fault, be it seen within a conversation or between two."""
    if site.cause == "tools-changed" and site.detail != "edited":
        return LossSite(site.route, site.cause)  # a list that is picked anew gains, loses and swaps tools
    return site._replace(across=False)


def _with_all_tools(outline: Outline, tools: Mapping[bytes, Block]) -> Outline:
    """A constant list has every tool that some call needs. A marker stays at the list's end."""
    own = outline.segments[TOOLS]
    if not tools or not own.blocks:
        return outline
    *others, last = [replace(tool, marker=None) for tool in tools.values()]
    listed = segment(own.role, [*others, replace(last, marker=own.blocks[-1].marker)], own.header)
    return replace(outline, segments=[listed, *outline.segments[SYSTEM:]])


def _appended(earlier: Outline, logged: Outline, link: Link) -> list[Segment] | None:
    """The earlier history with the new messages after it, unless that would be too long."""
    added = logged.segments[logged.head + link.appended :] if link.follows else []
    history = earlier.segments[earlier.head :] + added
    fits = sum([message.size for message in history]) <= _GROWTH * logged.size
    return history if fits and (added or not link.follows) else None


def same_markers(logged: Prefix, placement: Placement, fixed: Prefix, marks_head: bool) -> Placement:
    """The logged markers on a fixed request, at the same distance from the end.

    The head gets one if it had one, or if `marks_head` says that this is part of the fix.
    """
    if not placement.marks and not placement.implicit:
        return placement
    marks = {
        own.position: fixed.seconds(own.marker) for own in fixed.own_markers() if own.segment < fixed.head
    }
    had_one = any(logged.segment_at(position) < logged.head for position, _ in placement.marks)
    if not marks and (had_one or marks_head):
        seconds = placement.marks[0][1] if placement.marks else fixed.seconds()
        marks[fixed.markable_before(fixed.segment_end(fixed.head - 1))] = seconds
    shift = len(fixed.segments) - len(logged.segments)
    for position, seconds in placement.marks:
        index = logged.segment_at(position)
        if index >= logged.head and index + shift >= fixed.head:
            end = fixed.segment_end(index + shift)
            if logged.segments[index].atoms == fixed.segments[index + shift].atoms:
                end -= logged.segment_end(index) - position
            marks[fixed.markable_before(end)] = seconds
    marks.pop(0, None)
    return Placement(tuple(sorted(marks.items())), implicit=placement.implicit)
