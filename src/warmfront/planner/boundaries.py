"""The places in a request where an entry could usefully end."""

from typing import Literal

from msgspec import Struct

from warmfront.cache import Entry, Prefix
from warmfront.planner.tally import Tally
from warmfront.wire.outline import TOOLS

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
# Once a prefix has been seen, its future depends on what it is part of more than on where it ended.
FAMILIES: dict[Kind, str] = {
    "tools": "tools", "system": "system", "declared": "declared",
    "fork": "shared", "block": "shared", "lines": "shared",
    "last turn": "history", "message": "history", "tail": "history",
}  # fmt: skip
HUB_FORKS = 2
_MIN_SPLIT_LINES = 8
_MIN_PIECE = 8  # bytes; a shorter opening is as likely as not blank, and a blank block is refused


class Hints(Struct, frozen=True, gc=False):
    """What the planner is told about a request, beyond its fingerprints."""

    declared: tuple[int, ...] = ()  # positions at which a stable prefix is known to end
    limit: int = 0  # if set, what follows this position is for this call only
    may_split: bool = True
    splits: tuple[int, ...] | None = None  # if set, the conversation has these splits and no others
    follows: str = ""  # the id of the reply that a partial request continues
    recurs: bool = False  # the caller knows that this prompt will be sent again
    override: bool = False  # the caller's markers are dropped, and its opt-out from caching with them
    # The share of the conversation that a cold cache would really rewrite, since it is trimmed first.
    rewrite_share: float = 1.0


NO_HINTS = Hints()


class Point:
    """A boundary on one prefix. It passes from request to request for as long as they share it."""

    __slots__ = ("entry", "fork_gap", "forked_at", "forks", "inside", "kind", "position", "size", "tally")

    def __init__(self, position: int, size: int, kind: Kind, inside: bool = False) -> None:
        self.position, self.size, self.kind = position, size, kind
        self.inside = inside  # a marker here needs the text split in two
        self.entry: Entry | None = None
        self.tally: Tally | None = None  # its own, once it is a hub
        self.forks = 0
        self.forked_at = 0.0
        self.fork_gap = float("inf")  # the usual time between two requests that part ways here

    @property
    def hub(self) -> bool:
        return self.forks >= HUB_FORKS

    def fork(self, now: float) -> None:
        if self.forks:
            gap = now - self.forked_at
            self.fork_gap = gap if self.forks == 1 else self.fork_gap + (gap - self.fork_gap) / 8
        self.forks, self.forked_at = self.forks + 1, now


def snap(prefix: Prefix, position: int, may_split: bool) -> tuple[int, bool]:
    """The nearest place at or before `position` that can take a marker, and whether it is inside a text."""
    index, block, lines = prefix.locate(position)
    if lines and may_split:
        text = prefix.segments[index].blocks[block]
        if text.line_ends[lines - 1] >= _MIN_PIECE and prefix.takes_marker(index, text):
            return position, True
    return prefix.markable_before(position), False


def usual_boundaries(prefix: Prefix, hints: Hints, shared: int) -> dict[int, Kind]:
    """Block ends that any request offers. `shared` is how far earlier requests have covered it."""
    segments, head = prefix.segments, prefix.head
    tail = prefix.markable_before(hints.limit or prefix.end)
    last = prefix.segment_at(tail)
    found: dict[int, Kind] = {}
    if last > head and shared < prefix.segment_end(last - 1):
        found[prefix.markable_before(prefix.segment_end(last - 1))] = "message"
        turn = previous_turn(prefix, last)
        if turn > shared:
            found[prefix.markable_before(turn)] = "last turn"
    blocks = segments[last].blocks
    if last >= head and len(blocks) > 1:
        for number in {0, len(blocks) - 2}:
            if blocks[number].kind != "tool_result" or blocks[number + 1].kind != "tool_result":
                found[prefix.markable_before(prefix.block_end(last, number))] = "block"
    found[tail] = "tail"
    if segments[TOOLS].blocks:
        found[prefix.markable_before(prefix.segment_end(TOOLS))] = "tools"
    if (system := prefix.markable_before(prefix.segment_end(head - 1))) > prefix.segment_end(TOOLS):
        found[system] = "system"
    for position in hints.declared:
        found[prefix.markable_before(position)] = "declared"
    return {position: kind for position, kind in found.items() if 0 < position <= tail}


def ends_with_result(prefix: Prefix) -> bool:
    """A tool's result and a person's words are followed by different things."""
    blocks = prefix.segments[-1].blocks
    return bool(blocks) and blocks[-1].kind == "tool_result"


def previous_turn(prefix: Prefix, last: int) -> int:
    """Where the request before this one will have ended: ahead of the latest reply. 0 if there is none."""
    segments, replied = prefix.segments, False
    for index in range(last, prefix.head - 1, -1):
        if segments[index].role == "assistant":
            replied = True
        elif replied:
            return prefix.segment_end(index)
    return 0


def opening_end(prefix: Prefix) -> int:
    """The end of what a conversation's first request holds."""
    for index in range(prefix.head, len(prefix.segments)):
        if prefix.segments[index].role == "assistant":
            return prefix.segment_end(index - 1)
    return prefix.end


def before_closing_lines(prefix: Prefix, count: int) -> int:
    """The line end that leaves `count` lines of the prompt's last text, or 0."""
    index, block, _ = prefix.locate(prefix.end)
    if block < 0 or not prefix.takes_marker(index, found := prefix.segments[index].blocks[block]):
        return 0
    return prefix.end - count if len(found.line_ends) >= count + _MIN_SPLIT_LINES else 0
