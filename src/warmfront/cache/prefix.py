"""A request as one string of fingerprints, as a given provider would cache it.

An atom is the fingerprint of a line, a block, a message's header or a group of settings. A
position is a count of atoms from the front, so equal prefixes have equal positions and keys.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from warmfront.rules.model import Rules
from warmfront.wire.outline import (
    ATOM,
    FIRST_MESSAGE,
    HEAD_ROLES,
    SYSTEM,
    TOOLS,
    Block,
    Marker,
    Outline,
    Segment,
    Setting,
    pack_offsets,
    segment,
)

_SECTIONS = {"tools": TOOLS, "system": SYSTEM, "messages": FIRST_MESSAGE}
_NO_SYSTEM = segment("system", [])
_NO_MESSAGE = segment("user", [])


class Placement(Struct, frozen=True, gc=False):
    """Where a request asks for entries."""

    marks: tuple[tuple[int, int], ...] = ()  # (position, lifetime in seconds), in prompt order
    splits: tuple[int, ...] = ()  # positions inside a text where it is sent as two blocks
    implicit: bool = False  # the provider adds a breakpoint of its own at the last message
    doubled: int = 0  # slots taken by a second marker at one place, as a top-level or nested one can be


class OwnMarker(Struct, frozen=True, gc=False):
    """A marker that the request came with."""

    position: int
    segment: int
    block: int
    marker: Marker
    top_level: bool = False


class Prefix:
    """Finds the keys, sizes and blocks at a request's positions."""

    def __init__(self, outline: Outline, rules: Rules, scope: str = "") -> None:
        self.outline, self.rules, self.head = outline, rules, outline.head
        self.segments = segments = _as_cached(outline, rules)
        pieces, counts = [each.atoms for each in segments], [each.atom_count for each in segments]
        self.root, leads = _openings(scope, rules.provider, rules.model, outline.cache_key, outline.settings)
        for index, lead in enumerate(leads):
            pieces[index] = lead + pieces[index]
            counts[index] += 1
        self.atoms = b"".join(pieces)
        self._view = memoryview(self.atoms)
        # Arrays take a fifth of the memory of lists, and many prefixes of one conversation may be held.
        self._ends = array("Q", pack_offsets(accumulate(counts)))
        self._sizes = array("Q", pack_offsets(accumulate([each.size for each in segments], initial=0)))
        self.end = self._ends[-1]
        # Instructions that the model reads last are billed, but stand behind every boundary.
        self.uncached_size = outline.segments[SYSTEM].size if rules.instructions_last else 0
        self.size = self._sizes[-1] + self.uncached_size
        self._own_markers: list[OwnMarker] | None = None
        self._placement: Placement | None = None

    def key(self, position: int, splits: tuple[int, ...] = ()) -> int:
        """A text split in two differs from the whole, so earlier splits are part of the key."""
        key = xxh3_64_intdigest(self._view[: position * ATOM])
        if not splits:
            return key
        earlier = [at for at in splits if at < position]
        return xxh3_64_intdigest(repr(earlier).encode(), seed=key) if earlier else key

    def segment_at(self, position: int) -> int:
        """The segment that holds the atom just before `position`."""
        return bisect_left(self._ends, position)

    def segment_end(self, index: int) -> int:
        return self._ends[index]

    def block_end(self, index: int, block: int) -> int:
        found = self.segments[index]
        return self._ends[index] - found.atom_count + found.atom_ends[block]

    def locate(self, position: int) -> tuple[int, int, int]:
        """(segment, block, lines) that end at `position`.

        `lines` is 0 at a block's end, and otherwise counts the block's lines ahead of the position.
        `block` is -1 where no block of the segment has begun.
        """
        index = bisect_left(self._ends, position)
        found = self.segments[index]
        local = position - self._ends[index] + found.atom_count
        if local <= len(found.header) // ATOM:
            return index, -1, 0
        block = bisect_left(found.atom_ends, local)
        short = found.atom_ends[block] - local
        return index, block, len(found.blocks[block].lines) // ATOM + 1 - short if short else 0

    def size_at(self, position: int) -> int:
        index = bisect_left(self._ends, position)
        if self._ends[index] == position:
            return self._sizes[index + 1]
        index, block, lines = self.locate(position)
        size, found = self._sizes[index], self.segments[index]
        if block >= 0:
            size += found.size_ends[block]
            if lines:
                size += found.blocks[block].line_ends[lines - 1] - found.blocks[block].size
        return size

    def blocks_back(self, position: int) -> Iterator[tuple[int, int, Block]]:
        """(end, segment, block) for each block that ends at or before `position`, the latest first."""
        for index in range(bisect_left(self._ends, position), -1, -1):
            found = self.segments[index]
            start = self._ends[index] - found.atom_count
            for number in range(len(found.blocks) - 1, -1, -1):
                end = start + found.atom_ends[number]
                if end <= position and found.blocks[number].digest:
                    yield end, index, found.blocks[number]

    def takes_marker(self, index: int, block: Block) -> bool:
        role, refused = self.segments[index].role, self.rules.unmarkable
        if role == "tools" and self.rules.style == "breakpoints":
            return False
        return block.markable and not (
            refused and (block.kind in refused or (role != "tool" and role in refused))
        )

    def markable_before(self, position: int) -> int:
        """The last block end at or before `position` that can take a marker, or 0."""
        index = bisect_left(self._ends, position)
        blocks = self.segments[index].blocks
        if blocks and self._ends[index] == position and self.takes_marker(index, blocks[-1]):
            return position
        for end, index, block in self.blocks_back(position):
            if self.takes_marker(index, block):
                return end
        return 0

    def implicit_ends(self) -> Iterator[int]:
        """Where OpenAI's own breakpoints can stand, the latest first; the opening instructions come last."""
        later = ""
        head = self.head
        for index in range(len(self.segments) - 1, head - 1, -1):
            role = self.segments[index].role
            if role == "user" or (role in ("tool", *HEAD_ROLES) and role != later):
                yield self._ends[index]
            later = role
        if head > FIRST_MESSAGE:
            yield self._ends[head - 1]

    @property
    def marked(self) -> bool:
        return bool(self.own_markers())

    def own_markers(self) -> list[OwnMarker]:
        """Markers inside a block each take a slot, and are taken to stand at that block's end."""
        if self._own_markers is None:
            self._own_markers = self._find_markers()
        return self._own_markers

    def _find_markers(self) -> list[OwnMarker]:
        found = []
        for index in [index for index, each in enumerate(self.segments) if each.marked]:
            for number, block in enumerate(self.segments[index].blocks):
                if marker := block.marker:
                    end = self.block_end(index, number)
                    for ttl in marker.earlier:
                        found.append(OwnMarker(end, index, number, Marker(marker.field, ttl, nested=True)))
                    found.append(OwnMarker(end, index, number, marker))
        if self.outline.tail_marker:
            position = self.markable_before(self.end)
            index, number, _ = self.locate(position)
            found.append(OwnMarker(position, index, number, self.outline.tail_marker, top_level=True))
        return found

    def seconds(self, marker: Marker | None = None) -> int:
        """The lifetime that a marker gets; without one, what the provider's own boundaries get."""
        rules = self.rules
        return (
            rules.lifetime((marker and marker.ttl) or self.outline.default_ttl) or rules.lifetimes[0]
        ).seconds

    def placement(self) -> Placement:
        """What the request asks for as it stands."""
        if self._placement is None:
            self._placement = self._find_placement()
        return self._placement

    def _find_placement(self) -> Placement:
        implicit = self.rules.style == "breakpoints" and self.outline.mode != "explicit"
        if not (markers := self.own_markers()):
            return Placement(implicit=implicit)
        asked = {(own.position, self.seconds(own.marker)) for own in markers if own.position}
        marks = dict(sorted(asked))  # the longest lifetime at each place
        taken = len(markers)
        # With two lifetimes in one block, no added marker could be sure to keep them in order.
        if len(asked) > len(marks):
            taken = max(taken, self.rules.max_markers)
        return Placement(tuple(marks.items()), implicit=implicit, doubled=taken - len(marks))


@lru_cache(maxsize=256)
def _openings(
    scope: str, provider: str, model: str, key: bytes, settings: tuple[Setting, ...]
) -> tuple[int, list[bytes]]:
    """A prefix's `root`, and each section's first atom, which stands for the settings that start there."""
    root = xxh3_64_intdigest(f"{scope}\0{provider}\0{model}".encode())
    leads = [f"{scope}\0{provider}\0{model}\0".encode() + key, b"", b""]
    for setting in settings:
        leads[_SECTIONS[setting.section]] += setting.name.encode() + setting.digest
    return root, list(map(xxh3_64_digest, leads))


def _as_cached(outline: Outline, rules: Rules) -> list[Segment]:
    """The outline's segments, less what this provider takes out before it caches."""
    segments = outline.segments
    if len(segments) == FIRST_MESSAGE:
        segments = [*segments, _NO_MESSAGE]
    system = segments[SYSTEM]
    if rules.instructions_last:
        segments = [segments[TOOLS], _NO_SYSTEM, *segments[FIRST_MESSAGE:]]
    if rules.ignores_attribution and system.blocks and system.blocks[0].kind == "attribution":
        segments = [segments[TOOLS], _without(system, "attribution"), *segments[FIRST_MESSAGE:]]
    if rules.drops_old_thinking and any(map(attrgetter("has_thinking"), segments)):
        turn = max((index for index, found in enumerate(segments) if _is_plain_user(found)), default=0)
        earlier = [_without(found, "thinking") if found.has_thinking else found for found in segments[:turn]]
        segments = earlier + segments[turn:]
    return segments


def _is_plain_user(found: Segment) -> bool:
    return found.role == "user" and not (found.blocks and found.blocks[-1].kind == "tool_result")


def _without(found: Segment, kind: str) -> Segment:
    blocks = [replace(block, digest=b"", size=0) if block.kind == kind else block for block in found.blocks]
    return segment(found.role, blocks, found.header)
