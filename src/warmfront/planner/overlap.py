"""Finds what earlier requests shared with a new one.

Every key that is looked up follows from the request alone, so a shared state can fetch them all in one
round trip. Block ends are looked up directly. To find a fork anywhere else, even inside a text, the
request is divided into stretches, and each is compared with the last one that followed the same prefix.
"""

from array import array
from bisect import bisect_left
from itertools import islice, pairwise
from math import ceil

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


class StretchPlace(Struct, frozen=True, gc=False):
    """One stretch of a request."""

    key: int
    start: int
    end: int
    atoms: bytes  # shortened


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
    extends: bool  # it holds the whole of an earlier request, and parts from none after that


def lookups(prefix: Prefix, route: str) -> Lookups:
    last = len(prefix.segments) - 1
    earlier_end = previous_turn(prefix, last)
    seed = route_key(prefix, route)
    return Lookups(
        {position: prefix.key(position) for position in _block_ends(prefix, earlier_end)},
        _stretch_places(prefix),
        _turn_key(prefix, last, seed),
        _turn_key(prefix, prefix.segment_at(earlier_end), seed) if earlier_end else None,
    )


def _block_ends(prefix: Prefix, earlier_end: int) -> set[int]:
    """`earlier_end` is where the conversation's previous request ended."""
    count = len(prefix.segments)
    recent = range(max(prefix.head, count - TUNING.searched_messages), count)
    ends = {prefix.markable_before(prefix.segment_end(index)) for index in recent}
    ends.update([end for end, _, _ in islice(prefix.blocks_back(prefix.end), TUNING.searched_blocks)])
    ends.update(head_boundaries(prefix))
    if earlier_end:
        ends.add(prefix.markable_before(earlier_end))
    if prefix.head < count:
        ends.update(outer_block_ends(prefix, prefix.head))
    ends.discard(0)
    return ends


def _stretch_limits() -> list[int]:
    limits = [1]  # the first atom names the cache
    for _ in range(_MOST_STRETCHES):
        limits.append(limits[-1] + min(_LONGEST_STRETCH, max(_SHORTEST_STRETCH, limits[-1] // 3)))
    return limits


_STRETCH_LIMITS = _stretch_limits()


def _stretch_places(prefix: Prefix) -> list[StretchPlace]:
    last = min(prefix.end, _STRETCH_LIMITS[-1])
    limits = [*_STRETCH_LIMITS[: bisect_left(_STRETCH_LIMITS, last)], last]
    short = array("H", prefix.atoms[: last * ATOM])[:: ATOM // _KEPT_BYTES].tobytes()
    # A sighting may be kept under the prefix's own key, so a stretch takes another.
    return [
        StretchPlace(prefix.key(start) ^ 1, start, end, short[start * _KEPT_BYTES : end * _KEPT_BYTES])
        for start, end in pairwise(limits)
    ]


def _turn_key(prefix: Prefix, last: int, seed: int) -> int:
    """Names the request that ends with segment `last` by its latest finished exchange, or its opening.

    Its successor still holds that exchange, even if a clock or a sliding window changed all before it.
    """
    exchange_end = previous_turn(prefix, last)
    first = prefix.segment_at(exchange_end) if exchange_end else last
    named = prefix.segments[first : first + 2 if exchange_end else last + 1]
    return xxh3_64_intdigest(b"".join([segment.atoms for segment in named]), seed=seed)


def find_overlap(places: Lookups, knowledge: Knowledge) -> PrefixOverlap:
    sightings: dict[int, Sighting] = {}
    forks: list[Fork] = []
    shared = 0
    for place in places.stretches:
        stretch = knowledge.records.get(place.key)
        if not isinstance(stretch, Stretch):
            continue
        shared = place.end
        if stretch.atoms != place.atoms:
            shared = place.start + _common_atoms(place.atoms, stretch.atoms)
            earlier_end = place.start + len(stretch.atoms) // _KEPT_BYTES
            if shared < min(place.end, earlier_end):
                forks.append(Fork(shared, stretch.time, earlier_end))
        for sighting in stretch.sightings:
            if sighting.position <= shared:
                sightings[sighting.position] = sighting
    for position, key in places.block_ends.items():
        found = knowledge.records.get(key)
        if isinstance(found, Sighting) and found.time >= sightings.get(position, found).time:
            sightings[position] = found
    deepest = max(sightings, default=0)
    extends = deepest > 0 and sightings[deepest].kind == "tail"
    return PrefixOverlap(sightings, forks, max(shared, deepest), extends)


def _common_atoms(ours: bytes, theirs: bytes) -> int:
    length = min(len(ours), len(theirs))
    # Read as numbers, the two differ from their first unequal byte on.
    difference = int.from_bytes(ours[:length]) ^ int.from_bytes(theirs[:length])
    return (length - ceil(difference.bit_length() / 8)) // _KEPT_BYTES
