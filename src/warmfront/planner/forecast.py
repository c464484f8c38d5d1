"""Turns counts of returns into chances, and chances into what an entry is worth.

Prices are per token, as multiples of the ordinary input price.
"""

from math import log
from typing import NamedTuple

from msgspec import Struct

from warmfront.planner.reuse import BANDS, BandCounts, ReuseTable, band_ends, band_of
from warmfront.planner.tuning import TUNING, Prior
from warmfront.rules.model import Lifetime, Rules

_NO_COUNTS = BandCounts()


class Evidence(Struct, frozen=True):
    """All that says when one boundary will be used again."""

    prior: Prior
    tables: tuple[ReuseTable, ...] = ()  # from the broadest kind of prefix to the narrowest
    own_gaps: BandCounts | None = None  # between the uses of this very prefix, if conversations share it

    def ceiling(self) -> float:
        """The highest chance that so few prefixes can vouch for, however many bands it is summed over."""
        if self.own_gaps:  # unlike a conversation, a prefix that many share has no end in sight
            return 1.0
        counted = max([table.counts.reached[0] for table in self.tables], default=0)
        return 1 - 1 / (TUNING.assumed_uses + counted)

    def chances(self, now: float) -> list[float]:
        """For each band: the chance of a return in it, for a prefix that is still idle at its start.

        Each table corrects the estimate from the broader ones, as far as its counts go.
        """
        assumed = [self.prior.soon, *[self.prior.late * chance for chance in TUNING.late_chances]]
        for table in self.tables:
            table.age(now)
        chances, broader = assumed, _NO_COUNTS
        for number, table in enumerate(self.tables, 1):
            unsettled = table.unsettled()
            # A burst of a new kind is not staked on what other kinds did.
            others_waiting = max(0.0, unsettled.reached[0] - 1)
            trust = TUNING.borrowed_for / (TUNING.borrowed_for + others_waiting)
            guesses = [usual + (it - usual) * trust for usual, it in zip(assumed, chances, strict=True)]
            # What a narrower table holds is left out, so that no prefix is counted twice.
            counts = (
                table.counts.without(self.tables[number].counts)
                if number < len(self.tables)
                else table.counts
            )
            weights = _weights(broader)
            chances = _at_least(_corrected(guesses, weights, counts), weights, unsettled)
            broader = counts if sum(counts.reached) > sum(broader.reached) else broader
        if self.own_gaps:
            chances = _corrected(chances, _weights(_NO_COUNTS), self.own_gaps)
        return [min(chance, TUNING.highest_chance) for chance in chances]


def _weights(broader: BandCounts) -> list[float]:
    """For each band, how many prefixes a guess counts for. A late one gains weight from its evidence."""
    late = [TUNING.prior_weight_late + min(TUNING.borrowed_for, reached) for reached in broader.reached[1:]]
    return [TUNING.prior_weight_soon, *late]


def _corrected(guesses: list[float], weights: list[float], counts: BandCounts) -> list[float]:
    chances = []
    # Where earlier late bands saw more or fewer returns than was guessed, so will the next.
    seen = expected = 1.0
    for band, (guess, weight) in enumerate(zip(guesses, weights, strict=True)):
        reached, returned = counts.reached[band], counts.returned[band]
        chances.append((returned + weight * min(1.0, guess * seen / expected)) / (reached + weight))
        if band:
            seen, expected = seen + returned, expected + reached * guess
    return chances


def _at_least(chances: list[float], weights: list[float], unsettled: BandCounts) -> list[float]:
    """Returns that have come already are certain, whatever becomes of the prefixes that still wait."""
    return [
        max(chance, unsettled.returned[band] / (unsettled.reached[band] + weights[band]))
        for band, chance in enumerate(chances)
    ]


class Keeping(NamedTuple):
    """What comes of keeping a prefix for one lifetime, with as many pings as pay."""

    chance: float  # that the entry is read
    ping_cost: float


class ReuseForecast:
    """When a prefix will be used again, and what keeping it is worth at one model's prices."""

    def __init__(self, evidence: Evidence, rules: Rules, now: float, ping_price: float | None = None) -> None:
        """Without a `ping_price`, there are no pings."""
        self._rules, self._shortest = rules, rules.lifetimes[0].seconds
        self._chances = evidence.chances(now)
        self._ceiling = max(self.soon, evidence.ceiling())
        self._idle_at_band_start = [1.0]
        for chance in self._chances:
            self._idle_at_band_start.append(self._idle_at_band_start[-1] * (1 - chance))
        self.keeping = {lifetime: self._best_keeping(lifetime, ping_price) for lifetime in rules.lifetimes}

    @property
    def soon(self) -> float:
        """The chance of a return within the shortest lifetime."""
        return self._chances[0]

    def still_idle(self, seconds: float) -> float:
        """The chance that the prefix has not been used again after this long."""
        band = band_of(seconds, self._shortest)
        if band == BANDS:
            return self._idle_at_band_start[BANDS]
        ends = band_ends(self._shortest)
        start = ends[band - 1] if band else 1
        # Within a band, short pauses are commoner than long ones.
        passed = log(max(seconds, 1) / start) / log(ends[band] / start)
        return float(self._idle_at_band_start[band] * (1 - self._chances[band]) ** passed)

    def worth(self, lifetime: Lifetime, alternative: Lifetime) -> float:
        """What it is worth to find such a prefix warm under `lifetime`.

        That is the miss avoided now, and all those avoided for as long as hits go on renewing the
        entry. A miss would be met with the cheapest of this lifetime, the alternative, and no write.
        """
        keeping = self.keeping[lifetime]
        cheapest = min(1.0, self._cost_per_use(lifetime), self._cost_per_use(alternative))
        return max(0.0, cheapest - self._rules.read - keeping.ping_cost) / (1 - keeping.chance)

    def _cost_per_use(self, lifetime: Lifetime) -> float:
        chance, ping_cost = self.keeping[lifetime]
        return chance * self._rules.read + (1 - chance) * lifetime.write + ping_cost

    def _best_keeping(self, lifetime: Lifetime, ping_price: float | None) -> Keeping:
        options = [Keeping(self._chance_within(lifetime.seconds), 0.0)]
        if ping_price is None:
            return options[0]
        interval = lifetime.seconds - TUNING.ping_lead
        for count in range(1, min(TUNING.most_pings, TUNING.longest_pinged_pause // interval) + 1):
            cost = options[-1].ping_cost + ping_price * self.still_idle(count * interval)
            options.append(Keeping(self._chance_within(count * interval + lifetime.seconds), cost))
        saved = lifetime.write - self._rules.read
        return max(options, key=lambda option: option.chance * saved - option.ping_cost)

    def _chance_within(self, seconds: float) -> float:
        return min(self._ceiling, 1 - self.still_idle(seconds))
