"""Where a provider looks for entries, and where it writes them."""

from collections.abc import Iterator
from heapq import merge
from itertools import islice
from operator import attrgetter, itemgetter

from warmfront.cache.prefix import Placement, Prefix
from warmfront.wire.outline import FIRST_MESSAGE, Block

_FIRST_BREAKPOINTS, _LAST_BREAKPOINTS, _EARLIER_MESSAGES = 2, 50, 20
_RUNS = ("tool_use", "tool_result")
_blocks = attrgetter("blocks")
_PIECE = Block("text", b"", 0, markable=True)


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
            if prefix.head > FIRST_MESSAGE:
                found.add(prefix.segment_end(prefix.head - 1))
        yield from sorted(found, reverse=True)
        return
    lowest = prefix.end + 1
    merged = _RUNS if prefix.rules.merges_tool_runs else ()
    for mark in reversed(positions):
        left, later_kind = prefix.rules.lookback, ""
        splits = [split for split in placement.splits if split <= mark] if placement.splits else None
        for position, _, block in _with_splits(prefix, mark, splits) if splits else prefix.blocks_back(mark):
            if block.kind != later_kind or later_kind not in merged:
                if not left:
                    break
                left, later_kind = left - 1, block.kind
            if position < lowest:
                lowest = position
                yield position


def within_lookback(prefix: Prefix, entry: int, mark: int, implicit: bool) -> bool:
    """Whether a marker is sure to find an entry. The exact reach is disputed, so this stays well inside."""
    if prefix.rules.style == "breakpoints":
        # Only the provider's own breakpoint looks back, and only at the ends of messages.
        return implicit and entry in islice(prefix.implicit_ends(), _EARLIER_MESSAGES // 2)
    between = prefix.segments[prefix.segment_at(entry) : prefix.segment_at(mark) + 1]
    return sum(map(len, map(_blocks, between))) <= prefix.rules.lookback * 3 // 4


def _with_splits(prefix: Prefix, mark: int, splits: list[int]) -> Iterator[tuple[int, int, Block]]:
    """As `Prefix.blocks_back`, with the pieces that splits make."""
    pieces = [(split, 0, _PIECE) for split in reversed(splits)]
    return merge(prefix.blocks_back(mark), pieces, key=itemgetter(0), reverse=True)
