"""Decides how far a prompt is worth writing, and how much of that for the long lifetime."""

from dataclasses import dataclass, field
from functools import lru_cache
from math import inf
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from warmfront.cache import Prefix
from warmfront.planner.boundaries import Hints
from warmfront.planner.forecast import ReuseForecast
from warmfront.planner.traffic import Boundary
from warmfront.planner.tuning import TUNING
from warmfront.rules.model import Lifetime

_KNOWN_TO_LAST = 0.1  # the least lead of the long lifetime, whatever the few counts of a new route say
_BARELY_WORTH_IT = 0.01  # the gain given to a stretch that is written whatever the forecast says


class Gains(NamedTuple):
    """What writing a stretch is expected to save, per unit of size."""

    short: float  # with the short lifetime
    advantage: float  # what the long one would save beyond that

    @property
    def pays(self) -> bool:
        return self.short + max(0.0, self.advantage) > 0


class Extent(Struct, frozen=True):
    end: Boundary | None = None  # where writing stops
    long_end: Boundary | None = None  # where the long lifetime stops
    pinged_size: int = 0  # of the last part, which pays only if pings keep it warm


@dataclass(slots=True)
class Pricing:
    """The terms on which one request's entries are weighed."""

    prefix: Prefix
    now: float
    short: Lifetime
    long: Lifetime  # the same as `short` where there is no choice
    hints: Hints
    pinged_size: float = 0  # how much the budget can write that pays only with pings
    kept_warm_size: int = 0  # by other conversations; a ping pays to read it, and saves none of it
    written_anyway: int = 0  # up to this position
    read_by_peers: int = 0  # up to this position, so that the pauses seen here are not the real ones
    sent_before: int = 0  # up to this position, by any request
    long_lived_size: float = inf  # the size of prefix up to which the budget can buy the long lifetime
    chances: dict[int, float] = field(default_factory=dict)  # of a return soon, by the positions weighed

    def gains(self, boundary: Boundary) -> Gains:
        """Of writing the stretch that ends at this boundary."""
        return self._gains(boundary, ping_price=None)

    def gains_with_pings(self, boundary: Boundary, without: Gains) -> Gains:
        # Rounded, so that requests of about the same size can share a forecast.
        read_per_saved = round(boundary.size / max(1, boundary.size - self.kept_warm_size), 1)
        pinged = self._gains(boundary, self.prefix.rules.read * TUNING.ping_markup * read_per_saved)
        if self.long == self.short:
            return pinged
        # A conversation that has started short-lived could not get the long lifetime without a miss.
        return Gains(without.short, pinged.short + pinged.advantage - without.short)

    def _gains(self, boundary: Boundary, ping_price: float | None) -> Gains:
        rules = self.prefix.rules
        next_use = boundary.next_use.forecast(rules, self.now, ping_price)
        later_uses = boundary.later_uses.forecast(rules, self.now, ping_price)
        self.chances[boundary.position] = next_use.soon

        short, advantage = _forecast_gains(next_use, later_uses, self.short, self.long)
        if boundary.position <= max(self.written_anyway, self.read_by_peers):
            short = max(short, _BARELY_WORTH_IT)
        if self.long == self.short or boundary.size > self.long_lived_size:
            return Gains(short, -inf)
        premium = self.long.write - self.short.write
        if self._is_untried_head(boundary):
            return Gains(short, -premium)
        # Other workers keep such a stretch warm, or a trim replaces it before the long lifetime has paid.
        if boundary.position <= self.read_by_peers or self.hints.awaits_trim(self.prefix, boundary.position):
            advantage = -premium
        if boundary.position <= self.hints.lasting:
            advantage = max(advantage, _KNOWN_TO_LAST)
        return Gains(short, advantage)

    def _is_untried_head(self, boundary: Boundary) -> bool:
        """Whether this is the head of an agent that will be trimmed, and no request has had it before.

        Trimming must not make a short conversation dearer, and the head is most of its bill. So the long
        lifetime waits for the head's first miss, which only a conversation that pauses has to pay for.
        """
        if self.hints.miss_share is None or boundary.position <= self.sent_before:
            return False
        return self.prefix.segment_at(boundary.position) < self.prefix.head


@lru_cache(maxsize=256)  # as the forecasts are
def _forecast_gains(
    next_use: ReuseForecast, later_uses: ReuseForecast, short: Lifetime, long: Lifetime
) -> Gains:
    # The two are compared as if each miss were met with the better of them.
    advantage = _gain(next_use, later_uses, long, short) - _gain(next_use, later_uses, short, long)
    return Gains(_gain(next_use, later_uses, short, short), advantage)


def _gain(next_use: ReuseForecast, later_uses: ReuseForecast, lifetime: Lifetime, other: Lifetime) -> float:
    chance, ping_cost = next_use.keeping[lifetime]
    return chance * later_uses.worth(lifetime, other) - ping_cost - (lifetime.write - 1)


def _gains_along(own_gains: list[Gains]) -> list[Gains]:
    """Whoever reads an entry reads all that it holds, so no stretch gains less than one that follows it."""
    found = list(own_gains)
    for number in reversed(range(len(found) - 1)):
        own, later = found[number], found[number + 1]
        found[number] = Gains(max(own.short, later.short), max(own.advantage, later.advantage))
    return found


def best_extent(cold: list[Boundary], warm_size: int, splits: tuple[int, ...], pricing: Pricing) -> Extent:
    """`cold` are the boundaries past what is warm."""
    gains = [pricing.gains(boundary) for boundary in cold]
    # Pings may stop early, so they change no choice that pays without them.
    paying_size = max([it.size for it, gain in zip(cold, gains, strict=True) if gain.pays], default=warm_size)
    for number, boundary in enumerate(cold):
        if 0 < boundary.size - paying_size <= pricing.pinged_size:
            gains[number] = pricing.gains_with_pings(boundary, gains[number])
    best = _most_gainful(cold, _gains_along(gains), warm_size, splits)
    return replace(best, pinged_size=max(0, best.end.size - paying_size)) if best.end else best


def _most_gainful(
    cold: list[Boundary], along: list[Gains], warm_size: int, splits: tuple[int, ...]
) -> Extent:
    """Long-lived stretches must come before short-lived ones."""
    best, best_gain = Extent(), 0.0
    all_long = 0.0  # the gain if everything so far is long-lived
    mixed = 0.0  # the gain if it is long-lived up to `long_end`, and short-lived from there
    long_end: Boundary | None = None
    size = warm_size
    for boundary, gains in zip(cold, along, strict=True):
        span, size = max(1, boundary.size - size), boundary.size
        toll = TUNING.split_cost if boundary.inside and boundary.position not in splits else 0
        mixed += span * gains.short
        all_long += span * (gains.short + gains.advantage)
        if mixed - toll > best_gain:
            best, best_gain = Extent(boundary, long_end), mixed - toll
        if all_long - toll > mixed:
            mixed, long_end = all_long - toll, boundary
            if mixed > best_gain:
                best, best_gain = Extent(boundary, boundary), mixed
    return best


def long_lifetime_pays(
    boundaries: list[Boundary], warm_size: int, warm_seconds: int, pricing: Pricing
) -> bool:
    """For a cache that stores the whole prompt, and renews what it reads, for one lifetime or the other."""
    # What is long-lived already stays so at no extra price, but only if this request asks for it again.
    paid_size = warm_size if warm_seconds == pricing.long.seconds else 0
    advantage, size = paid_size * (pricing.long.write - pricing.short.write), warm_size - paid_size
    for boundary in boundaries:
        if boundary.size > size:
            advantage += (boundary.size - size) * pricing.gains(boundary).advantage
            size = boundary.size
    return advantage > 0
