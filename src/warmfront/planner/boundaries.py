"""The places in a request where an entry could usefully end."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from warmfront.cache import Prefix
from warmfront.planner.tuning import TUNING
from warmfront.wire.outline import TOOLS, Block, Segment

Kind = Literal["tools", "system", "declared", "fork", "last turn", "message", "block", "lines", "tail"]

DESCRIPTIONS: dict[Kind, str] = {
    "tools": "the end of the tools",
    "system": "the end of the system prompt",
    "declared": "the end of a declared prefix",
    "fork": "where earlier requests parted ways",
    "last turn": "where the previous turn ended",
    "message": "the end of the message before the last",
    "block": "a block's end within the last message",
    "lines": "ahead of the closing lines, which tend to change",
    "tail": "the end of the prompt",
}
HEAD_KINDS: tuple[Kind, ...] = ("tools", "system", "declared")
HISTORY_KINDS: tuple[Kind, ...] = ("last turn", "message", "tail")


def family(kind: Kind) -> str:
    """Once a prefix has returned, its future depends on what it is part of more than on where it ended."""
    if kind in HEAD_KINDS:
        return kind
    return "history" if kind in HISTORY_KINDS else "shared"


class Hints(Struct, frozen=True, gc=False):
    """What the planner is told about a request, beyond its fingerprints."""

    declared: tuple[int, ...] = ()  # positions at which a stable prefix is known to end
    limit: int = 0  # if set, what follows this position is for this call only
    may_split: bool = True
    recurs: bool = False  # the caller knows that this prompt will be sent again
    override: bool = False  # the caller's markers are dropped, and its opt-out from caching with them
    # Up to this position, the prompt is known to meet pauses and to outlast them unchanged.
    lasting: int = 0
    # Set where a trim will soon rewrite the conversation after that. A cold cache brings the trim forward,
    # so a miss adds only this share of the price of writing that part.
    miss_share: float | None = None
    # What a policy would mark, as (position, lifetime in seconds). The planner starts from there.
    policy: tuple[tuple[int, int], ...] | None = None

    def awaits_trim(self, prefix: Prefix, position: int) -> bool:
        """Whether the next trim will rewrite the stretch that ends here."""
        if self.miss_share is None:
            return False
        return position > self.lasting and prefix.segment_at(position) >= prefix.head


NO_HINTS = Hints()


def markable_at_or_before(prefix: Prefix, position: int, may_split: bool) -> int:
    """The nearest place that can take a marker: a block's end, or a line's if texts may be split."""
    index, block, lines = prefix.locate(position)
    if lines and may_split:
        text = prefix.segments[index].blocks[block]
        if text.line_ends[lines - 1] >= TUNING.shortest_piece and prefix.takes_marker(index, text):
            return position
    return prefix.markable_before(position)


def is_inside_text(prefix: Prefix, position: int) -> bool:
    _, _, lines = prefix.locate(position)
    return lines > 0


def head_boundaries(prefix: Prefix) -> dict[int, Kind]:
    found: dict[int, Kind] = {prefix.markable_before(prefix.segment_end(prefix.head - 1)): "system"}
    found[prefix.markable_before(prefix.segment_end(TOOLS))] = "tools"
    found.pop(0, None)
    return found


def usual_boundaries(prefix: Prefix, hints: Hints, shared: int, extends: bool) -> dict[int, Kind]:
    """Block ends that any request offers.

    `shared` is how far earlier requests have covered it, and `extends` whether it holds the whole of one.
    """
    tail = prefix.markable_before(hints.limit or prefix.end)
    last = prefix.segment_at(tail)
    found: dict[int, Kind] = {}
    if last > prefix.head and shared < prefix.segment_end(last - 1):
        # A person may edit the last message. An agent that has only appended will not edit a result.
        if not (extends and ends_with_result(prefix)):
            found[prefix.markable_before(prefix.segment_end(last - 1))] = "message"
        unseen = [position for position in previous_ends(prefix, last) if position > shared]
        found.update(dict.fromkeys(unseen, "last turn"))
    if last >= prefix.head:
        found.update(dict.fromkeys(outer_block_ends(prefix, last), "block"))
    found[tail] = "tail"
    found.update(head_boundaries(prefix))
    found.update(dict.fromkeys(map(prefix.markable_before, hints.declared), "declared"))
    return {position: kind for position, kind in found.items() if 0 < position <= tail}


def outer_block_ends(prefix: Prefix, index: int) -> list[int]:
    """After a message's first block and before its last, where a document ends or a question begins."""
    blocks = prefix.segments[index].blocks
    if len(blocks) < 2:
        return []
    return [
        prefix.markable_before(prefix.block_end(index, number))
        for number in sorted({0, len(blocks) - 2})
        if not blocks[number].kind == blocks[number + 1].kind == "tool_result"  # these stay together
    ]


def ends_with_result(prefix: Prefix) -> bool:
    blocks = prefix.segments[-1].blocks
    return bool(blocks) and blocks[-1].kind == "tool_result"


def count_before_last_reply(segments: Sequence[Segment], last: int) -> int:
    """How many segments stand before the model's last reply up to segment `last`. 0 if it has none.

    A reply can be several segments long.
    """
    count = last + 1
    while count and segments[count - 1].role != "assistant":
        count -= 1
    while count and segments[count - 1].role == "assistant":
        count -= 1
    return count


def previous_turn(prefix: Prefix, last: int) -> int:
    """Where the request before the one that ends with segment `last` ended. 0 if there was none."""
    count = count_before_last_reply(prefix.segments, last)
    return prefix.segment_end(count - 1) if count > prefix.head else 0


def previous_ends(prefix: Prefix, last: int) -> list[int]:
    """Where another process may have marked the request before this one, if it needs a marker to be found."""
    turn = previous_turn(prefix, last)
    ends = [turn] if turn else []
    index = prefix.segment_at(turn)
    if prefix.rules.style == "breakpoints" and index > prefix.head:  # these markers do not look back
        ends.append(prefix.segment_end(index - 1))
    return [prefix.markable_before(end) for end in ends]


def lines_before_closing(text: Block, count: int) -> int:
    """How many lines of a text come before its closing ones, of which there are `count` at most. Or 0."""
    ends = text.line_ends
    if len(ends) < count + TUNING.fewest_lines_to_split:
        return 0
    # Questions differ in length, but a blank line between the document and the question stays in place.
    for lines in range(len(ends), len(ends) - count, -1):
        if ends[lines - 1] - ends[lines - 2] <= len("\r\n"):
            return lines
    return len(ends) + 1 - count


def before_closing_lines(prefix: Prefix, count: int) -> int:
    """The position ahead of the closing lines of the prompt's last text, or 0."""
    index, block, _ = prefix.locate(prefix.end)
    if block < 0:
        return 0
    text = prefix.segments[index].blocks[block]
    lines = lines_before_closing(text, count) if prefix.takes_marker(index, text) else 0
    return prefix.end - (len(text.line_ends) + 1 - lines) if lines else 0
