"""Where a provider looks for entries, and where it writes them."""

from collections.abc import Iterator
from itertools import islice

from warmfront.cache.prefix import Placement, Prefix

_FIRST_BREAKPOINTS, _LAST_BREAKPOINTS, _EARLIER_MESSAGES = 2, 50, 20
_RUNS = ("tool_use", "tool_result")


def write_marks(prefix: Prefix, placement: Placement) -> list[tuple[int, int]]:
    """(position, lifetime) of each entry that the request asks for, in prompt order."""
    limit = prefix.rules.max_markers
    if not placement.implicit:
        return list(placement.marks[-limit:])
    marks = dict(placement.marks[1 - limit :])
    for position in islice(prefix.implicit_ends(), 1):
        marks.setdefault(position, prefix.seconds())
    return sorted(marks.items())


def lookups(prefix: Prefix, placement: Placement) -> Iterator[int]:
    """The positions at which an entry would be found, longest first."""
    positions = [position for position, _ in placement.marks]
    if prefix.rules.style == "breakpoints":
        found = {*positions[:_FIRST_BREAKPOINTS], *positions[-_LAST_BREAKPOINTS:]}
        if placement.implicit:
            found.update(islice(prefix.implicit_ends(), _EARLIER_MESSAGES + 1))
            if prefix.outline.head > 2:
                found.add(prefix.segment_end(prefix.outline.head - 1))
        yield from sorted(found, reverse=True)
        return
    lowest = prefix.end + 1
    for mark in reversed(positions):
        for position in window(prefix, mark, placement.cuts):
            if position < lowest:
                lowest = position
                yield position


def window(prefix: Prefix, mark: int, cuts: tuple[int, ...] = ()) -> Iterator[int]:
    """The block ends within one marker's lookback, its own included."""
    left, later_kind = prefix.rules.lookback, ""
    merged = _RUNS if prefix.rules.merges_tool_runs else ()
    for position, kind in _ends_back(prefix, mark, cuts):
        if kind != later_kind or kind not in merged:
            if not left:
                return
            left -= 1
        later_kind = kind
        yield position


def _ends_back(prefix: Prefix, mark: int, cuts: tuple[int, ...]) -> Iterator[tuple[int, str]]:
    waiting = [cut for cut in cuts if cut <= mark]
    for end, _, block in prefix.blocks_back(mark):
        while waiting and waiting[-1] > end:
            yield waiting.pop(), "text"
        yield end, block.kind
    for cut in reversed(waiting):
        yield cut, "text"
