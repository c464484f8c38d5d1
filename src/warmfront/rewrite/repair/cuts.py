"""Finds where first messages part ways inside a text, as after a fixed scaffold.

The planner cuts such texts itself, and may change its mind. Where thinking is bound to the prefix,
a cut must hold for a whole conversation, so it is found here, from what the state remembers.
"""

from bisect import bisect_left

from msgspec import Struct

from warmfront.cache.index import shared_atoms
from warmfront.rewrite.repair.lessons import LEARNING_WINDOW
from warmfront.rewrite.repair.records import Records
from warmfront.rewrite.repair.request import Request
from warmfront.wire.outline import ATOM, BYTES_PER_TOKEN, Block

Cut = tuple[int, int]  # a block of the first user message, and an offset in its UTF-8 bytes
_STRIDE = 1024  # bytes that texts must share, beyond the last cut, to be compared
_MAX_CUTS = 2


class Scaffold(Struct, array_like=True):
    lines: bytes  # the fingerprints that all texts with this start had in common
    digest: bytes  # of the first such text


def learn_cuts(records: Records, request: Request, head: bytes) -> tuple[Cut, ...]:
    blocks = request.turns[request.opening].blocks
    size = sum([segment.size for segment in request.outline.segments[: request.head + request.opening]])
    needed = request.rules.minimum * BYTES_PER_TOKEN // 2  # dense text has fewer bytes to a token
    for number, block in enumerate(blocks):
        offsets = _shared_ends(records, head, block, followed=number < len(blocks) - 1)
        if offsets:
            return tuple([(number, offset) for offset in offsets if size + offset >= needed])
        head, size = head + block.digest, size + block.size
    return ()


def _shared_ends(records: Records, context: bytes, block: Block, followed: bool) -> list[int]:
    offsets: list[int] = []
    while len(offsets) < _MAX_CUTS:
        probe = bisect_left(block.line_ends, (offsets[-1] if offsets else 0) + _STRIDE) + 1
        if probe > len(block.line_ends):
            break
        key = records.key("scaffold", context, block.lines[: probe * ATOM])
        scaffold = records.get(key, Scaffold)
        if scaffold is None:
            records.put(key, Scaffold(block.lines, block.digest), LEARNING_WINDOW)
            break
        common = block.lines[: shared_atoms(block.lines, 0, scaffold.lines) * ATOM]
        if common == block.lines and (followed or block.digest == scaffold.digest):
            break  # the block's own end serves as well
        if common != scaffold.lines:
            records.put(key, Scaffold(common, scaffold.digest), LEARNING_WINDOW)
        offsets.append(block.line_ends[len(common) // ATOM - 1])
    return offsets
