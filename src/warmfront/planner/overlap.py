"""Finds what earlier requests shared with a new one.

Every key that is looked up follows from the request alone, so a shared state can fetch them all in one
round trip. Block ends are looked up directly. To find a fork anywhere else, even inside a text, the
request is divided into stretches, and each is compared with the last one that followed the same prefix.
"""

from itertools import islice

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from warmfront.cache import Prefix
from warmfront.planner.boundaries import head_boundaries, outer_block_ends, previous_turn
from warmfront.planner.knowledge import Knowledge, Sighting, Stretch, route_key
from warmfront.planner.tuning import TUNING
from warmfront.wire.outline import ATOM

# Stretches are short at the front, where most requests part, and grow to a limit. In atoms.
_SHORTEST_STRETCH, _LONGEST_STRETCH, _MOST_STRETCHES = 16, 256, 96
_KEPT_BYTES = 2  # of each atom: one fork in 65,536 is then found a line too late


class StretchPlace(Struct, frozen=True):
    key: int
    start: int
    end: int


class Lookups(Struct, frozen=True):
    """The keys of all the records that could concern one request."""

    block_ends: dict[int, int]  # by position
    stretches: list[StretchPlace]
    turn: int  # where its conversation's next request will look for it
    previous_turn: int | None

    def all_keys(self) -> list[int]:
        turns = [] if self.previous_turn is None else [self.previous_turn]
        return [*self.block_ends.values(), *[place.key for place in self.stretches], self.turn, *turns]


class Fork(Struct, frozen=True):
    """A place where a request parts from an earlier one."""

    position: int
    earlier_time: float
    earlier_end: int  # where that one ended, or left the stretch


class PrefixOverlap(Struct, frozen=True):
    """What earlier requests have left on a new one's prefix."""

    sightings: dict[int, Sighting]  # by position
    forks: list[Fork]
    shared: int  # how far they cover it

    @property
    def extends(self) -> bool:
        """Whether it holds the whole of an earlier request, and parts from none after that."""
        deepest = self.sightings[max(self.sightings)] if self.sightings else None
        return deepest is not None and deepest.kind == "tail"


def lookups(prefix: Prefix, route: str) -> Lookups:
    last = len(prefix.segments) - 1
    earlier_end = previous_turn(prefix, last)
    seed = route_key(prefix, route)
    return Lookups(
        {position: prefix.key(position) for position in _block_ends(prefix)},
        _stretch_places(prefix),
        _turn_key(prefix, last, seed),
        _turn_key(prefix, prefix.segment_at(earlier_end), seed) if earlier_end else None,
    )


def _block_ends(prefix: Prefix) -> set[int]:
    count = len(prefix.segments)
    recent = range(max(prefix.head, count - TUNING.searched_messages), count)
    ends = {prefix.markable_before(prefix.segment_end(index)) for index in recent}
    ends.update(end for end, _, _ in islice(prefix.blocks_back(prefix.end), TUNING.searched_blocks))
    ends.update(head_boundaries(prefix))
    if prefix.head < count:
        ends.update(outer_block_ends(prefix, prefix.head))
    return ends - {0}


def _stretch_places(prefix: Prefix) -> list[StretchPlace]:
    places: list[StretchPlace] = []
    start = 1  # the first atom names the cache
    while start < prefix.end and len(places) < _MOST_STRETCHES:
        end = start + min(_LONGEST_STRETCH, max(_SHORTEST_STRETCH, start // 3))
        # A sighting may be kept under the prefix's own key, so a stretch takes another.
        places.append(StretchPlace(prefix.key(start) ^ 1, start, min(end, prefix.end)))
        start = end
    return places


def _turn_key(prefix: Prefix, last: int, seed: int) -> int:
    """Names the request that ends with segment `last` by its latest finished exchange, or its opening.

    Its successor still holds that exchange, even if a clock or a sliding window changed all before it.
    """
    exchange_end = previous_turn(prefix, last)
    first = prefix.segment_at(exchange_end) if exchange_end else last
    named = prefix.segments[first : first + 2 if exchange_end else last + 1]
    return xxh3_64_intdigest(b"".join(segment.atoms for segment in named), seed=seed)


def stretch_atoms(prefix: Prefix, place: StretchPlace) -> bytes:
    atoms = memoryview(prefix.atoms)[place.start * ATOM : place.end * ATOM]
    return atoms.cast("H")[:: ATOM // _KEPT_BYTES].tobytes()


def find_overlap(prefix: Prefix, places: Lookups, knowledge: Knowledge) -> PrefixOverlap:
    sightings: dict[int, Sighting] = {}
    forks: list[Fork] = []
    shared = 0
    for place in places.stretches:
        stretch = knowledge.records.get(place.key)
        if not isinstance(stretch, Stretch):
            continue
        shared = place.start + _common_atoms(stretch_atoms(prefix, place), stretch.atoms)
        sightings.update({found.position: found for found in stretch.sightings if found.position <= shared})
        earlier_end = place.start + len(stretch.atoms) // _KEPT_BYTES
        if shared < min(place.end, earlier_end):
            forks.append(Fork(shared, stretch.time, earlier_end))
    for position, key in places.block_ends.items():
        found = knowledge.records.get(key)
        if isinstance(found, Sighting) and found.time >= sightings.get(position, found).time:
            sightings[position] = found
    return PrefixOverlap(sightings, forks, max([shared, *sightings]))


def _common_atoms(ours: bytes, theirs: bytes) -> int:
    shorter = min(len(ours), len(theirs))
    if ours[:shorter] == theirs[:shorter]:
        return shorter // _KEPT_BYTES
    return next(offset for offset in range(shorter) if ours[offset] != theirs[offset]) // _KEPT_BYTES
