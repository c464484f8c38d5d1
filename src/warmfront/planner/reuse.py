"""Counts how long prefixes stay idle before they are used again.

Idle time is divided into bands, and the first band is the provider's shortest lifetime. For each band
the question is the same: of the prefixes that were still idle at its start, how many returned in it?
"""

from bisect import bisect_left
from functools import lru_cache

from msgspec import Struct, field

from warmfront.planner.tuning import TUNING

BANDS = len(TUNING.band_ends)


@lru_cache(maxsize=64)
def band_ends(lifetime: int) -> tuple[int, ...]:
    """In seconds, for a provider whose shortest lifetime this is."""
    return tuple(lifetime * multiple for multiple in TUNING.band_ends)


def band_of(idle_seconds: float, lifetime: int) -> int:
    """`BANDS` for a time past the last band."""
    return bisect_left(band_ends(lifetime), idle_seconds)


def _zeros() -> list[float]:
    return [0.0] * BANDS


class BandCounts(Struct, array_like=True):
    """For each band, the prefixes that reached it and those that returned in it. Old counts fade."""

    reached: list[float] = field(default_factory=_zeros)
    returned: list[float] = field(default_factory=_zeros)

    def add(self, band: int, reached: float, returned: float) -> None:
        kept = (1 - 1 / TUNING.remembered_prefixes) ** reached
        self.reached[band] = self.reached[band] * kept + reached
        self.returned[band] = self.returned[band] * kept + returned

    def without(self, part: "BandCounts") -> "BandCounts":
        """Less the counts of some of these prefixes, which may have faded at another pace."""
        rest = BandCounts()
        for band, whole in enumerate(self.reached):
            if whole > part.reached[band]:
                rest.reached[band] = reached = whole - part.reached[band]
                rest.returned[band] = min(reached, max(0.0, self.returned[band] - part.returned[band]))
        return rest

    def with_return_in(self, band: int) -> "BandCounts":
        """A copy that also counts one prefix which stayed idle until this band."""
        counts = BandCounts(list(self.reached), list(self.returned))
        for passed in range(min(band + 1, BANDS)):
            counts.add(passed, 1, passed == band)
        return counts


class Cohort(Struct, array_like=True):
    """Prefixes that were seen at about the same time, and have now been idle into the same band."""

    first_seen: float
    last_seen: float
    size: int = 0  # how many reached that band
    band: int = 0
    returns: list[int] = []  # by band, from that band on
    given_up: int = 0  # in that band; they are no part of `size`


class ReuseTable(Struct, array_like=True):
    """What became of the prefixes of one kind.

    A return shows at once, but its absence only when a band is over. So a cohort enters `counts` as a
    whole, at the end of each band. Until then its returns only show what the chance is at the least.
    """

    lifetime: int
    counts: BandCounts = field(default_factory=BandCounts)
    cohorts: list[Cohort] = []  # the oldest first
    started: int = 0

    def start(self, now: float) -> None:
        """A prefix of this kind was sent."""
        self.age(now)
        self.started += 1
        newest = self.cohorts[-1] if self.cohorts else None
        if newest is None or newest.band or now - newest.first_seen > self.lifetime * TUNING.cohort_span:
            newest = Cohort(now, now)
            self.cohorts.append(newest)
        newest.first_seen, newest.last_seen = min(newest.first_seen, now), max(newest.last_seen, now)
        newest.size += 1

    def count_return(self, seen_at: float, now: float) -> None:
        """The prefix that was sent at `seen_at` was used again."""
        band = band_of(now - seen_at, self.lifetime)
        cohort = self._cohort_with_waiting(seen_at)
        if cohort is not None:
            ahead = max(0, band - cohort.band)
            cohort.returns += [0] * (ahead + 1 - len(cohort.returns))
            cohort.returns[ahead] += 1
        elif band < BANDS:  # it had been given up
            self.counts.add(band, 1, 1)

    def give_up(self, seen_at: float) -> None:
        """The prefix that was sent at `seen_at` will not return: its conversation went on without it."""
        if cohort := self._cohort_with_waiting(seen_at):
            cohort.size, cohort.given_up = cohort.size - 1, cohort.given_up + 1
            for band in range(cohort.band, BANDS):
                self.counts.add(band, 1, 0)

    def age(self, now: float) -> None:
        """Count the cohorts whose band is over, and join neighbours that have grown alike."""
        ends = band_ends(self.lifetime)
        for cohort in self.cohorts:
            if now > cohort.last_seen + ends[cohort.band]:
                self._move_cohorts(now)
                return

    def _move_cohorts(self, now: float) -> None:
        ends = band_ends(self.lifetime)
        kept: list[Cohort] = []
        for cohort in self.cohorts:
            while cohort.size and cohort.band < BANDS and now > cohort.last_seen + ends[cohort.band]:
                returned = cohort.returns.pop(0) if cohort.returns else 0
                self.counts.add(cohort.band, cohort.size, returned)
                cohort.size, cohort.band, cohort.given_up = cohort.size - returned, cohort.band + 1, 0
            waits = cohort.band < BANDS and now <= cohort.last_seen + ends[cohort.band]
            if waits and (cohort.size or cohort.given_up) and not (kept and self._join(kept[-1], cohort)):
                kept.append(cohort)
        self.cohorts = kept

    def unsettled(self) -> BandCounts:
        """The prefixes whose band is not over yet, and those of them that have returned already."""
        counts = BandCounts()
        for cohort in self.cohorts:
            counts.reached[cohort.band] += cohort.size + cohort.given_up
            counts.returned[cohort.band] += cohort.returns[0] if cohort.returns else 0
        return counts

    def _cohort_with_waiting(self, seen_at: float) -> Cohort | None:
        for cohort in reversed(self.cohorts):
            if cohort.first_seen <= seen_at <= cohort.last_seen and cohort.size > sum(cohort.returns):
                return cohort
        return None

    def _join(self, older: Cohort, newer: Cohort) -> bool:
        longest_span = band_ends(self.lifetime)[older.band] * TUNING.cohort_span
        if older.band != newer.band or newer.last_seen - older.first_seen > longest_span:
            return False
        older.last_seen, older.size = max(older.last_seen, newer.last_seen), older.size + newer.size
        older.given_up += newer.given_up
        older.returns += [0] * (len(newer.returns) - len(older.returns))
        for ahead, count in enumerate(newer.returns):
            older.returns[ahead] += count
        return True
