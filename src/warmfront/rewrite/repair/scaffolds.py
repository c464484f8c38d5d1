"""Finds where first messages part ways inside a text, as they do after a fixed scaffold.

The planner splits such texts itself, and may change its mind. Where thinking is bound to the prefix,
a split must hold for a whole conversation, so it is found here, from what the state remembers.
"""

from bisect import bisect_left
from typing import NamedTuple

from msgspec import Struct

from warmfront.cache.index import shared_atoms
from warmfront.rewrite.records import Records
from warmfront.rewrite.repair.lessons import LEARNING_WINDOW
from warmfront.wire.outline import ATOM, Block, Segment

_STRIDE = 1024  # bytes that texts must share, beyond the last split, to be compared
_MAX_SPLITS = 2


class ScaffoldEnd(NamedTuple):
    block: int  # of the first user message
    offset: int  # in its UTF-8 bytes


class _Scaffold(Struct, array_like=True):
    lines: bytes  # the fingerprints that all texts with this start had in common
    digest: bytes  # of the first such text


def learn_scaffolds(records: Records, head: bytes, message: Segment, least: int) -> tuple[ScaffoldEnd, ...]:
    """`head` is a digest of what stands before the message. Ends within `least` bytes are left out."""
    for number, block in enumerate(message.blocks):
        if offsets := _shared_ends(records, head, block, followed=number < len(message.blocks) - 1):
            return tuple([ScaffoldEnd(number, offset) for offset in offsets if offset >= least])
        head, least = head + block.digest, least - block.size
    return ()


def _shared_ends(records: Records, context: bytes, block: Block, followed: bool) -> list[int]:
    offsets: list[int] = []
    while len(offsets) < _MAX_SPLITS:
        lines = bisect_left(block.line_ends, (offsets[-1] if offsets else 0) + _STRIDE) + 1
        if lines > len(block.line_ends):
            break
        key = records.key("scaffold", context, block.lines[: lines * ATOM])
        scaffold = records.get(key, _Scaffold)
        if scaffold is None:
            records.put(key, _Scaffold(block.lines, block.digest), LEARNING_WINDOW)
            break
        common = block.lines[: shared_atoms(block.lines, 0, scaffold.lines) * ATOM]
        if common == block.lines and (followed or block.digest == scaffold.digest):
            break  # the block's own end serves as well
        if common != scaffold.lines:
            records.put(key, _Scaffold(common, scaffold.digest), LEARNING_WINDOW)
        offsets.append(block.line_ends[len(common) // ATOM - 1])
    return offsets
