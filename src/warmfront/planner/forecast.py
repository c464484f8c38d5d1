"""Turns counts of returns into chances, and chances into what an entry is worth.

Prices are per token, as multiples of the ordinary input price.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import zip_longest
from math import inf, log
from typing import NamedTuple

from msgspec import Struct

from warmfront.planner.reuse import BANDS, NO_COUNTS, BandCounts, ReuseTable, TableSummary, band_ends, band_of
from warmfront.planner.tuning import TUNING, Prior
from warmfront.rules.model import Lifetime, Rules


class ReuseEvidence(Struct, frozen=True):
    """All that says when one boundary will be used again."""

    prior: Prior
    tables: tuple[ReuseTable, ...] = ()  # from the broadest kind of prefix to the narrowest
    own_gaps: BandCounts | None = None  # between the uses of this very prefix, if conversations share it

    @property
    def knows_pauses(self) -> bool:
        """Whether any such prefix has been seen to outwait the shortest lifetime."""
        return any(table.counts.reached[1] for table in self.tables)

    def forecast(self, rules: Rules, now: float, ping_price: float | None = None) -> "ReuseForecast":
        """Without a `ping_price`, there are no pings."""
        summaries = tuple([table.summary(now) for table in self.tables])
        return _forecast(self.prior, summaries, self.own_gaps, rules, ping_price)


@lru_cache(maxsize=256)  # the requests of a busy route ask for the same few forecasts
def _forecast(
    prior: Prior,
    tables: tuple[TableSummary, ...],
    own_gaps: BandCounts | None,
    rules: Rules,
    ping_price: float | None,
) -> "ReuseForecast":
    chances = _chances(prior, tables)
    if own_gaps:
        chances = _corrected(chances, TableSummary(own_gaps), NO_COUNTS)
    if max(chances) > TUNING.highest_chance:
        chances = [min(chance, TUNING.highest_chance) for chance in chances]
    return ReuseForecast(chances, rules, ping_price)


def _chances(prior: Prior, tables: tuple[TableSummary, ...]) -> Sequence[float]:
    """For each band: the chance of a return in it, for a prefix that is still idle at its start.

    Each table corrects the estimate from the broader ones, as far as its counts go.
    """
    assumed = _assumed_chances(prior)
    chances, broader = assumed, NO_COUNTS
    for table, narrower in zip_longest(tables, tables[1:]):
        # A burst of a new kind is not staked on what other kinds did.
        others_waiting = table.unsettled.reached[0] - table.unsettled.returned[0] - 1
        if others_waiting > 0 and chances is not assumed:
            trust = TUNING.borrowed_for / (TUNING.borrowed_for + others_waiting)
            chances = [usual + (it - usual) * trust for usual, it in zip(assumed, chances, strict=True)]
        # What a narrower table holds is left out, so that no prefix is counted twice.
        counts = table.settled.without(narrower.settled) if narrower else table.settled
        chances = _corrected(chances, TableSummary(counts, table.unsettled), broader)
        broader = counts if sum(counts.reached) > sum(broader.reached) else broader
    return chances


@cache
def _assumed_chances(prior: Prior) -> Sequence[float]:
    return (prior.soon, *[prior.late * chance for chance in TUNING.late_chances])


def _corrected(guesses: Sequence[float], table: TableSummary, broader: BandCounts) -> list[float]:
    """The guesses, moved towards the counts. `broader` are the counts that the guesses came from."""
    chances, counts, unsettled = [], table.settled, table.unsettled
    # Where earlier late bands saw more or fewer returns than was guessed, so will the next.
    seen = expected = 1.0
    for band, guess in enumerate(guesses):
        chance = guess * seen / expected
        if chance > 1:
            chance = 1.0
        reached, returned = counts.reached[band], counts.returned[band]
        if reached or unsettled.returned[band]:  # most late bands have nothing to add to the guess
            weight = _weight(band, broader)
            # Returns that have come already are certain, whatever becomes of the prefixes that still wait.
            certain = unsettled.returned[band] / (unsettled.reached[band] + weight)
            chance = max(certain, (returned + weight * chance) / (reached + weight))
            if band:
                seen, expected = seen + returned, expected + reached * guess
        chances.append(chance)
    return chances


def _weight(band: int, broader: BandCounts) -> float:
    """How many prefixes a guess counts for. A late one gains weight from its evidence."""
    if band == 0:
        return TUNING.prior_weight_soon
    return TUNING.prior_weight_late + min(TUNING.borrowed_for, broader.reached[band])


@lru_cache(maxsize=1024)  # lifetimes and the times of pings are asked for again and again
def _place_in_bands(seconds: float, shortest_lifetime: int) -> tuple[int, float]:
    """The band of an idle time, and the share of that band's returns which come before it."""
    band = band_of(seconds, shortest_lifetime)
    if band == BANDS:
        return band, 0.0
    ends = band_ends(shortest_lifetime)
    start = ends[band - 1] if band else 1
    # Within a band, short pauses are commoner than long ones.
    return band, log(max(seconds, 1) / start) / log(ends[band] / start)


class Keeping(NamedTuple):
    """What comes of keeping a prefix for one lifetime, with as many pings as pay."""

    chance: float  # that the entry is read
    ping_cost: float


class ReuseForecast:
    """When a prefix will be used again, and what keeping it is worth at one model's prices."""

    def __init__(self, chances: Sequence[float], rules: Rules, ping_price: float | None) -> None:
        self._rules, self._shortest = rules, rules.lifetimes[0].seconds
        self._chances = chances
        self.soon = chances[0]  # the chance of a return within the shortest lifetime
        self._idle_at_band_start = [1.0]
        for chance in self._chances:
            self._idle_at_band_start.append(self._idle_at_band_start[-1] * (1 - chance))
        self.keeping = {lifetime: self._best_keeping(lifetime, ping_price) for lifetime in rules.lifetimes}

    def still_idle(self, seconds: float) -> float:
        """The chance that the prefix has not been used again after this long."""
        band, passed = _place_in_bands(seconds, self._shortest)
        if band == BANDS:
            return self._idle_at_band_start[BANDS]
        return float(self._idle_at_band_start[band] * (1 - self._chances[band]) ** passed)

    def worth(self, lifetime: Lifetime, alternative: Lifetime) -> float:
        """What it is worth to find such a prefix warm under `lifetime`.

        That is the miss avoided now, and all those avoided for as long as hits go on renewing the
        entry. A miss would be met with the cheapest of this lifetime, the alternative, and no write.
        """
        keeping = self.keeping[lifetime]
        cheapest = min(1.0, self.cost_per_use(lifetime), self.cost_per_use(alternative))
        return max(0.0, cheapest - self._rules.read - keeping.ping_cost) / (1 - keeping.chance)

    def cost_per_use(self, lifetime: Lifetime) -> float:
        chance, ping_cost = self.keeping[lifetime]
        return chance * self._rules.read + (1 - chance) * lifetime.write + ping_cost

    def _best_keeping(self, lifetime: Lifetime, ping_price: float | None) -> Keeping:
        best = Keeping(self._chance_within(lifetime.seconds), 0.0)
        if ping_price is None:
            return best
        interval, saved = lifetime.seconds - TUNING.ping_lead, lifetime.write - self._rules.read
        cost, best_gain, most_saved = 0.0, best.chance * saved, self._chance_within(inf) * saved
        for count in range(1, min(TUNING.most_pings, TUNING.longest_pinged_pause // interval) + 1):
            cost += ping_price * self.still_idle(count * interval)
            if most_saved - cost <= best_gain:  # no longer run can do better
                break
            chance = self._chance_within(count * interval + lifetime.seconds)
            if chance * saved - cost > best_gain:
                best, best_gain = Keeping(chance, cost), chance * saved - cost
        return best

    def _chance_within(self, seconds: float) -> float:
        return 1 - self.still_idle(seconds)
