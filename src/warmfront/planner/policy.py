"""A policy: for each route, where to mark, for how long, and where to split a text. It holds no text."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct
from xxhash import xxh3_64_hexdigest

from warmfront.cache import Prefix
from warmfront.planner.boundaries import lines_before_closing, outer_block_ends
from warmfront.wire.blocks import lines_of
from warmfront.wire.outline import ATOM, TOOLS, Block

VERSION = 1
ANY_ROUTE = "*"
# Where a route's splits covered this share of its calls, a call that has none is no longer the same kind.
_SPLITS_DEFINE_ROUTE = 0.9

MarkedPlace = Literal["tools", "system", "split", "history", "first_block", "last_but_one_block", "end"]
MARKED_PLACES: tuple[MarkedPlace, ...] = get_args(MarkedPlace)

_Count = Annotated[int, Meta(ge=0)]
_Positive = Annotated[int, Meta(gt=0)]
_Digest = Annotated[str, Meta(pattern="^[0-9a-f]{16}$")]


class MarkerRule(Struct, frozen=True, forbid_unknown_fields=True):
    """Write the prompt up to a place, for a lifetime."""

    at: MarkedPlace
    lifetime: Annotated[str, Meta(pattern="^[1-9][0-9]*[mh]$")]


class SplitRule(Struct, frozen=True, forbid_unknown_fields=True):
    """Split a text after the lines that many texts begin with."""

    lines: _Positive
    bytes: _Positive
    layout: _Digest  # of the lines' lengths, which every log shows
    fingerprint: _Digest | None = None  # of their text, where the log had it
    calls: _Count = 0

    def matches(self, block: Block) -> bool:
        """Whether the block begins with these lines. It may be just them, if it has been split before."""
        ends = block.line_ends
        if block.size != self.bytes and (len(ends) < self.lines or ends[self.lines - 1] != self.bytes):
            return False
        found = split_rule(block, self.lines)
        return found.layout == self.layout and self.fingerprint in (None, found.fingerprint)


class RouteRule(Struct, frozen=True, forbid_unknown_fields=True):
    """What to do with the requests of one route to one model."""

    name: str
    model: str
    markers: tuple[MarkerRule, ...]
    calls: _Count = 0
    closing_lines: _Count = 0  # split the first message ahead of so many last lines
    heading_bytes: _Count = 0  # the length of the line before them, such as "Question:", with its end
    split: tuple[SplitRule, ...] = ()

    @property
    def needs_split(self) -> bool:
        return bool(self.split) and sum(it.calls for it in self.split) >= _SPLITS_DEFINE_ROUTE * self.calls


class Expectation(Struct, frozen=True, forbid_unknown_fields=True):
    """The replay's input bills for the log, with a new process for every call. None without prices."""

    calls: _Count = 0
    usd_without_policy: float | None = None
    usd_with_policy: float | None = None
    saving: str = ""


class Policy(Struct, frozen=True, forbid_unknown_fields=True):
    """A policy file's content. Its fields are named as the file's tables are."""

    version: int
    expected: Expectation = Expectation()
    route: tuple[RouteRule, ...] = ()


def split_rule(block: Block, lines: int) -> SplitRule:
    """The rule for the texts that begin with so many of this one's lines."""
    text = lines_of(block).whole_lines()
    sizes = text.sizes[:lines]
    layout = xxh3_64_hexdigest(",".join(map(str, sizes)).encode())
    return SplitRule(lines, sum(sizes) + lines, layout, xxh3_64_hexdigest(text.prints[: lines * ATOM]))


def line_size(block: Block, number: int) -> int:
    """Of the line with this number, from 1, with its line end."""
    ends = block.line_ends
    return ends[number - 1] - (ends[number - 2] if number > 1 else 0)


def lines_before_question(block: Block, closing_lines: int, heading_bytes: int) -> int:
    """Where a route's `closing_lines` split a text, or 0.

    Questions differ in length, so a count from the end would split one document in many places. The line
    that leads up to them stays in place. The search goes twice as far, for longer questions.
    """
    last = len(block.line_ends)
    near_the_end = range(last, max(0, last - 2 * closing_lines), -1)
    heading = next((number for number in near_the_end if line_size(block, number) == heading_bytes), 0)
    return heading or lines_before_closing(block, closing_lines)


def place_positions(prefix: Prefix, declared: tuple[int, ...]) -> dict[MarkedPlace, int]:
    """Where each place is in a request. One that the request lacks stands for the nearest before it."""
    last = len(prefix.segments) - 1
    system = prefix.markable_before(prefix.segment_end(prefix.head - 1))
    history = prefix.markable_before(prefix.segment_end(last - 1)) if last > prefix.head else system
    block_ends = outer_block_ends(prefix, last) or [history]
    in_opening = [position for position in declared if prefix.segment_at(position) <= prefix.head]
    return {
        "tools": prefix.markable_before(prefix.segment_end(TOOLS)),
        "system": system,
        "split": max(in_opening, default=system),
        "history": history,
        "first_block": block_ends[0],
        "last_but_one_block": block_ends[-1],
        "end": prefix.markable_before(prefix.end),
    }


def wanted_marks(
    markers: tuple[MarkerRule, ...], prefix: Prefix, declared: tuple[int, ...]
) -> tuple[tuple[int, int], ...]:
    """(position, lifetime in seconds) for each marker. A lifetime that the model lacks is its shortest."""
    rules, positions = prefix.rules, place_positions(prefix, declared)
    return tuple(
        (positions[it.at], (rules.lifetime(it.lifetime) or rules.lifetimes[0]).seconds) for it in markers
    )
