"""Counts how long prefixes stay idle before they are used again.

Idle time is divided into bands, and the first band is the provider's shortest lifetime. For each band
the question is the same: of the prefixes that were still idle at its start, how many returned in it?
"""

from bisect import bisect_left
from functools import lru_cache
from math import inf

from msgspec import Struct

from warmfront.planner.tuning import TUNING

BANDS = len(TUNING.band_ends)


@lru_cache(maxsize=64)
def band_ends(lifetime: int) -> tuple[int, ...]:
    """In seconds, for a provider whose shortest lifetime this is."""
    return tuple(lifetime * multiple for multiple in TUNING.band_ends)


def band_of(idle_seconds: float, lifetime: int) -> int:
    """`BANDS` for a time past the last band."""
    return bisect_left(band_ends(lifetime), idle_seconds)


class BandCounts(Struct, frozen=True, array_like=True, cache_hash=True, gc=False):
    """For each band, the prefixes that reached it and those that returned in it. Old counts fade."""

    reached: tuple[float, ...] = (0.0,) * BANDS
    returned: tuple[float, ...] = (0.0,) * BANDS

    def plus(self, first: int, last: int, count: int, returns: int) -> "BandCounts":
        """With `count` more prefixes that were idle from band `first` to `last`, where some returned."""
        kept = (1 - 1 / TUNING.remembered_prefixes) ** count
        reached, returned = list(self.reached), list(self.returned)
        for band in range(first, min(last + 1, BANDS)):
            reached[band] = reached[band] * kept + count
            returned[band] = returned[band] * kept + (returns if band == last else 0)
        return BandCounts(tuple(reached), tuple(returned))

    def without(self, part: "BandCounts") -> "BandCounts":
        """Less the counts of some of these prefixes, which may have faded at another pace."""
        reached, returned = [0.0] * BANDS, [0.0] * BANDS
        for band, whole in enumerate(self.reached):
            if whole > part.reached[band]:
                reached[band] = whole - part.reached[band]
                returned[band] = min(reached[band], max(0.0, self.returned[band] - part.returned[band]))
        return BandCounts(tuple(reached), tuple(returned))


NO_COUNTS = BandCounts()


class TableSummary(Struct, frozen=True, array_like=True, cache_hash=True, gc=False):
    """What a table showed at one moment. Forecasts are made from these."""

    settled: BandCounts = NO_COUNTS
    unsettled: BandCounts = NO_COUNTS  # the prefixes whose band is not over, and their returns so far


class Cohort(Struct, array_like=True, gc=False):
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
    counts: BandCounts = NO_COUNTS
    cohorts: list[Cohort] = []  # the oldest first
    started: int = 0
    next_move: float = inf  # no cohort's band is over before this time
    last_summary: TableSummary = TableSummary()
    changes: int = 0  # how many prefixes have come, returned or moved on since that summary

    def summary(self, now: float) -> TableSummary:
        """One more prefix hardly moves a busy table, so a summary serves until enough has changed."""
        self.age(now)
        if self.changes > self.last_summary.unsettled.reached[0] * TUNING.summary_slack:
            self.last_summary, self.changes = TableSummary(self.counts, self._unsettled()), 0
        return self.last_summary

    def start(self, now: float) -> None:
        """A prefix of this kind was sent."""
        self.age(now)
        self.started += 1
        self.changes += 1
        newest = self.cohorts[-1] if self.cohorts else None
        if newest is None or newest.band or now - newest.first_seen > self.lifetime * TUNING.cohort_span:
            newest = Cohort(now, now)
            self.cohorts.append(newest)
            self.next_move = min(self.next_move, now + self.lifetime)
        elif now > newest.last_seen:
            newest.last_seen = now
        elif now < newest.first_seen:
            newest.first_seen = now
        newest.size += 1

    def count_return(self, seen_at: float, now: float) -> None:
        """The prefix that was sent at `seen_at` was used again."""
        self.changes += 1
        band = band_of(now - seen_at, self.lifetime)
        cohort = self._cohort_with_waiting(seen_at)
        if cohort is not None:
            ahead = max(0, band - cohort.band)
            cohort.returns += [0] * (ahead + 1 - len(cohort.returns))
            cohort.returns[ahead] += 1
        else:  # it had been given up
            self.counts = self.counts.plus(band, band, count=1, returns=1)

    def give_up(self, seen_at: float) -> None:
        """The prefix that was sent at `seen_at` will not return: its conversation went on without it."""
        if cohort := self._cohort_with_waiting(seen_at):
            cohort.size, cohort.given_up = cohort.size - 1, cohort.given_up + 1
            self.counts = self.counts.plus(cohort.band, BANDS, count=1, returns=0)
            self.changes += 1

    def age(self, now: float) -> None:
        """Count the cohorts whose band is over, and join neighbours that have grown alike."""
        if now <= self.next_move:
            return
        ends = band_ends(self.lifetime)
        kept: list[Cohort] = []
        for cohort in self.cohorts:
            if now > cohort.last_seen + ends[cohort.band]:
                still_waits = self._move_on(cohort, now)
                if not still_waits or (kept and self._join(kept[-1], cohort)):
                    continue
            kept.append(cohort)
        self.cohorts = kept
        self.next_move = min([cohort.last_seen + ends[cohort.band] for cohort in kept], default=inf)

    def _move_on(self, cohort: Cohort, now: float) -> bool:
        """Count each band of a cohort that is over. False if none of its prefixes is left waiting."""
        ends = band_ends(self.lifetime)
        while cohort.band < BANDS and now > cohort.last_seen + ends[cohort.band]:
            returned = cohort.returns.pop(0) if cohort.returns else 0
            self.counts = self.counts.plus(cohort.band, cohort.band, cohort.size, returned)
            self.changes += cohort.size + cohort.given_up
            cohort.size, cohort.band, cohort.given_up = cohort.size - returned, cohort.band + 1, 0
            if not cohort.size:
                return False
        return cohort.band < BANDS

    def _unsettled(self) -> BandCounts:
        reached, returned = [0.0] * BANDS, [0.0] * BANDS
        for cohort in self.cohorts:
            reached[cohort.band] += cohort.size + cohort.given_up
            returned[cohort.band] += cohort.returns[0] if cohort.returns else 0
        return BandCounts(tuple(reached), tuple(returned))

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
