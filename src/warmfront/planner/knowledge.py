"""The planner's memory: records under keys that are equal in every process. None holds text."""

from msgspec import Struct, field
from xxhash import xxh3_64_intdigest

from warmfront.bounded import BoundedMap
from warmfront.cache import Prefix
from warmfront.planner.boundaries import Kind
from warmfront.planner.experience import Event, Experience, ReuseClass
from warmfront.planner.reuse import BandCounts

# What one of each takes in memory, in bytes.
_RECORD_BYTES, _EXPERIENCE_BYTES = 900, 25_000
_FEWEST_EXPERIENCES = 16


class TableAddress(Struct, frozen=True, array_like=True):
    experience: int  # its key
    reuse_class: ReuseClass


class PendingReuse(Struct, frozen=True, array_like=True):
    """A boundary that is counted as waiting to be used again."""

    position: int
    tables: tuple[TableAddress, ...]


class EntryNote(Struct, frozen=True, array_like=True):
    """Enough about an entry to find it in the cache model, or to put it in another process's."""

    lifetime: int
    expires: float
    splits: tuple[int, ...]


class Sighting(Struct, frozen=True, array_like=True, tag="sighting"):
    """The last use of one boundary. It is kept under the key of its prefix."""

    position: int
    kind: Kind
    time: float
    pending: PendingReuse | None = None
    entry: EntryNote | None = None
    gaps: BandCounts | None = None  # between its uses, for a prefix that many conversations share
    forks: int = 0  # how many requests have parted from an earlier one here
    forked_at: float = 0.0
    fork_gap: float = 0.0  # the usual time between two of those


class Stretch(Struct, frozen=True, array_like=True, tag="stretch"):
    """How the last request that had some prefix went on from there. It shows where the next one parts."""

    time: float
    atoms: bytes  # shortened
    # At places that only a comparison can find, so that their keys cannot be asked for beforehand.
    sightings: tuple[Sighting, ...] = ()


class Turn(Struct, frozen=True, array_like=True, tag="turn"):
    """What a request left waiting, under a key that its conversation's next request can work out."""

    time: float
    pending: tuple[PendingReuse, ...]  # empty once the conversation has moved on without them


Record = Sighting | Stretch | Turn


class Lessons(Struct):
    """All that one request changed, for a shared state to take over."""

    records: dict[int, Record] = field(default_factory=dict)
    events: dict[int, list[Event]] = field(default_factory=dict)  # by the key of their experience


class Knowledge:
    """Holds the records and experiences, and forgets the oldest beyond `memory` bytes."""

    def __init__(self, memory: int) -> None:
        self.records: BoundedMap[int, Record] = BoundedMap(memory * 3 // 4 // _RECORD_BYTES)
        self.experiences: BoundedMap[int, Experience] = BoundedMap(
            max(_FEWEST_EXPERIENCES, memory // 4 // _EXPERIENCE_BYTES)
        )

    def experience(self, key: int, prefix: Prefix) -> Experience:
        found = self.experiences.get(key) or Experience(prefix.rules.lifetimes[0].seconds)
        self.experiences[key] = found
        return found

    def forgets_within(self, seconds: float, now: float) -> bool:
        """Whether there is so much traffic that a prefix could return in time and not be recognised."""
        records = self.records
        return len(records) == records.capacity and now - next(iter(records.values())).time < seconds

    def keep(self, key: int, record: Record, lessons: Lessons) -> None:
        self.records[key] = lessons.records[key] = record

    def learn(self, key: int, event: Event, lessons: Lessons) -> None:
        if experience := self.experiences.get(key):
            experience.learn(event)
        lessons.events.setdefault(key, []).append(event)


def route_key(prefix: Prefix, route: str) -> int:
    """The key of a route's experience. That of the whole cache's is `prefix.root`."""
    return xxh3_64_intdigest(route.encode(errors="replace"), seed=prefix.root)
