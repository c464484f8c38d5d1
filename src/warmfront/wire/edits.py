"""The changes that warmfront can make to a request, as small values. `wire.editor` applies them.

The edits of one list all name places in the request as it was before any of them. Apart from
`ReplaceMessage`, an edit holds places and no text, so it cannot bring words in from another request.
"""

from typing import Literal, NamedTuple

from msgspec import Struct

from warmfront.wire.outline import Json, Marker, Segment


class BlockPlace(NamedTuple):
    segment: int
    block: int


class LinePlace(NamedTuple):
    segment: int
    block: int
    line: int


class Mark(Struct, frozen=True, gc=False):
    """Put a marker at the end of a block."""

    segment: int
    block: int
    marker: Marker


class Split(Struct, frozen=True, gc=False):
    """Send a text as two blocks, unless one would be blank. Splits of one text come in rising order."""

    segment: int
    block: int
    offset: int  # UTF-8 bytes from the start of the text
    marker: Marker | None = None  # for the first of the two


class Destination(Struct, frozen=True, gc=False):
    """Where moved lines go.

    block: a new block after this one. text: onto the end of this text. result: inside this tool
    result. message: a new message of `role`, after this block's message.
    """

    into: Literal["block", "text", "result", "message"]
    segment: int
    block: int
    gap: int = 0  # newlines ahead of the lines
    role: str = ""
    as_string: bool = False  # a new message's content is a string, since some hosts take no list


class MoveLines(Struct, frozen=True, gc=False):
    """Take lines out of the system prompt, and put them elsewhere.

    A block or a message that is left blank goes, and its marker passes to the nearest text.
    """

    moves: dict[Destination, list[LinePlace]]
    dropped_blanks: frozenset[LinePlace] = frozenset()
    blanks_after: frozenset[LinePlace] = frozenset()  # an empty line is put after each of these


class LiftSystem(Struct, frozen=True, gc=False):
    """Send the top-level system prompt as the first message, where it can take a marker."""


class ToolOrder(Struct, frozen=True, gc=False):
    """Put one tool in the place of another. A marker stays with the place."""

    place: int
    source: int
    digest: bytes  # of the tool with its keys in the order asked for
    key_ranks: tuple[int, ...] = ()  # see `wire.key_order`; empty leaves the keys as they are


class SwapBlocks(Struct, frozen=True, gc=False):
    """Put another block in this place, such as a tool result that came out of order. A marker stays."""

    place: BlockPlace
    source: BlockPlace


class ReplaceMessage(Struct, frozen=True, gc=False):
    """Send another message in place of this one, or none. No other edit of the list may touch it."""

    segment: int
    message: Json | None  # may be None with an outline, where only outlines are edited
    outline: Segment | None  # of the new message; None removes the message


class DropThinking(Struct, frozen=True, gc=False):
    """Leave out the thinking of these segments, and a message that holds nothing else."""

    start: int
    stop: int


Edit = Mark | Split | MoveLines | LiftSystem | ToolOrder | SwapBlocks | ReplaceMessage | DropThinking
