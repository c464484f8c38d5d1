"""Where a provider looks for entries, and where it writes them."""

from collections.abc import Iterator
from heapq import merge
from itertools import islice
from operator import itemgetter

from warmfront.cache.prefix import Placement, Prefix
from warmfront.wire.outline import FIRST_MESSAGE, Block

# OpenAI looks at the first and the latest explicit breakpoints, and at the ends of recent messages.
_FIRST_BREAKPOINTS, _LAST_BREAKPOINTS, _EARLIER_MESSAGES = 2, 50, 20
_RUNS = ("tool_use", "tool_result")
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
    if prefix.rules.style == "breakpoints":
        yield from sorted(_breakpoints(prefix, placement), reverse=True)
        return
    lowest = prefix.end + 1
    for mark, _ in reversed(placement.marks):
        for position in _looking_back(prefix, mark, placement.splits):
            if position < lowest:
                lowest = position
                yield position


def _breakpoints(prefix: Prefix, placement: Placement) -> set[int]:
    marks = [position for position, _ in placement.marks]
    found = {*marks[:_FIRST_BREAKPOINTS], *marks[-_LAST_BREAKPOINTS:]}
    if placement.implicit:
        found.update(islice(prefix.implicit_ends(), _EARLIER_MESSAGES + 1))
        if prefix.head > FIRST_MESSAGE:
            found.add(prefix.segment_end(prefix.head - 1))
    return found


def _looking_back(prefix: Prefix, mark: int, splits: tuple[int, ...]) -> Iterator[int]:
    """The block ends that one marker reaches. A run of tool calls, or of results, may count as one."""
    merged = _RUNS if prefix.rules.merges_tool_runs else ()
    left, later_kind = prefix.rules.lookback, ""
    for position, _, block in _with_splits(prefix, mark, splits) if splits else prefix.blocks_back(mark):
        if block.kind != later_kind or later_kind not in merged:
            if not left:
                return
            left, later_kind = left - 1, block.kind
        yield position


def within_lookback(prefix: Prefix, entry: int, mark: int, implicit: bool) -> bool:
    """Whether a marker is sure to find an entry. The exact reach is disputed, so this stays well inside."""
    if prefix.rules.style == "breakpoints":
        # Only the provider's own breakpoint looks back, and only at the ends of messages.
        return implicit and entry in islice(prefix.implicit_ends(), _EARLIER_MESSAGES // 2)
    between = prefix.segments[prefix.segment_at(entry) : prefix.segment_at(mark) + 1]
    return sum(len(segment.blocks) for segment in between) <= prefix.rules.lookback * 3 // 4


def _with_splits(prefix: Prefix, mark: int, splits: tuple[int, ...]) -> Iterator[tuple[int, int, Block]]:
    """As `Prefix.blocks_back`, with the pieces that splits make."""
    pieces = [(split, 0, _PIECE) for split in reversed(splits) if split <= mark]
    return merge(prefix.blocks_back(mark), pieces, key=itemgetter(0), reverse=True)
