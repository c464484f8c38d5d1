"""The prefix index: for any prefix, which request used it last.

Each stretch of atoms belongs to the latest request that passed it. A new request takes over the
stretches that it shares, usually from two owners: whoever used the head last, and its own previous
turn. So a visit costs the same however long the conversation, and shared atoms are stored once.
"""

from collections import OrderedDict
from typing import Generic, TypeVar

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from warmfront.cache.prefix import Prefix
from warmfront.wire.outline import ATOM

Value = TypeVar("Value")


class Match(Struct, Generic[Value], frozen=True):
    """A stretch of the new request's prefix, and the earlier request that used it last."""

    value: Value  # what the earlier request stored
    time: float
    start: int  # it was the last to use the positions after `start`, up to `end`
    end: int
    whole: bool  # the new request holds all of the earlier one


class _Stretch(Generic[Value]):
    __slots__ = ("atoms", "key", "time", "value")

    def __init__(self, key: int, atoms: bytes, time: float, value: Value) -> None:
        self.key, self.atoms, self.time, self.value = key, atoms, time, value


class PrefixIndex(Generic[Value]):
    """Forgets the least recently used stretches: past `horizon` seconds, or to stay within `memory` bytes."""

    def __init__(self, memory: int = 64_000_000, horizon: float = 86_400, value_bytes: int = 200) -> None:
        self._memory, self._horizon = memory, horizon
        self._overhead = value_bytes + 350
        self._bytes = 0
        self._last_fork = 0  # the position at which a request last left a stretch, as most do after the head
        self._by_opening: dict[int, _Stretch[Value]] = {}  # keyed on the prefix through its first atom
        self._by_age: OrderedDict[_Stretch[Value], None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._by_age)

    def find(self, prefix: Prefix) -> list[Match[Value]]:
        """The owners of this prefix, front first. Later ones are older. Nothing is changed."""
        return [match for match, _ in self._walk(prefix)]

    def visit(self, prefix: Prefix, now: float, value: Value) -> list[Match[Value]]:
        """As `find`, and the request becomes the owner of its whole prefix."""
        atoms, walked = prefix.atoms, self._walk(prefix)
        for match, stretch in walked:
            shared = (match.end - match.start) * ATOM
            del self._by_opening[stretch.key]
            self._bytes -= shared
            if match.whole:
                del self._by_age[stretch]
                self._bytes -= self._overhead
            else:
                stretch.atoms = stretch.atoms[shared:]
                stretch.key = xxh3_64_intdigest(atoms[: match.end * ATOM] + stretch.atoms[:ATOM])
                self._by_opening[stretch.key] = stretch
        stretch = _Stretch(prefix.key(1), atoms, now, value)
        self._by_opening[stretch.key] = stretch
        self._by_age[stretch] = None
        self._bytes += len(atoms) + self._overhead
        self._forget(now)
        return [match for match, _ in walked]

    def _walk(self, prefix: Prefix) -> list[tuple[Match[Value], _Stretch[Value]]]:
        walked, position = [], 0
        while position < prefix.end and (stretch := self._by_opening.get(prefix.key(position + 1))):
            whole = prefix.atoms.startswith(stretch.atoms, position * ATOM)
            if whole:
                shared = len(stretch.atoms) // ATOM
            else:
                shared = shared_atoms(prefix.atoms, position, stretch.atoms, self._last_fork - position)
                self._last_fork = position + shared
            if not shared:
                break
            walked.append((Match(stretch.value, stretch.time, position, position + shared, whole), stretch))
            position += shared
        return walked

    def _forget(self, now: float) -> None:
        while len(self._by_age) > 1:
            oldest = next(iter(self._by_age))
            if self._bytes <= self._memory and oldest.time >= now - self._horizon:
                return
            del self._by_age[oldest]
            self._by_opening.pop(oldest.key, None)
            self._bytes -= len(oldest.atoms) + self._overhead


def shared_atoms(atoms: bytes, position: int, other: bytes, guess: int = 0) -> int:
    """How many atoms `other` has in common with `atoms` from `position` on. A right `guess` is quick."""
    view, start = memoryview(other), position * ATOM
    low, high = 0, len(other) // ATOM
    if 0 <= guess < high and atoms.startswith(view[: guess * ATOM], start):
        if not atoms.startswith(view[: (guess + 1) * ATOM], start):
            return guess
        low = guess + 1
    while low < high:
        middle = (low + high + 1) // 2
        if atoms.startswith(view[: middle * ATOM], start):
            low = middle
        else:
            high = middle - 1
    return low
