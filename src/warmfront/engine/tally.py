"""How soon a kind of prefix comes back, and what that makes an entry worth.

A tally is a life table. For each band of idle time it counts the prefixes that left the band, and
those that left it by being used again. A prefix that is still idle therefore counts for the bands
that it has outlasted and for no others, so young traffic is not mistaken for traffic that never
returns.
"""

from bisect import bisect_left
from math import log

from warmfront.rules.model import Lifetime, Rules

BAND_ENDS = (10, 60, 300, 600, 1_200, 1_800, 3_600, 10_800, 43_200)
_QUICK_BANDS = 3
# Before any evidence: most prefixes return within minutes, and few of the rest within the hour.
# That makes the usual policy, a short-lived marker at the end, the cheapest.
USUAL = (0.25, 0.5, 0.5, 0.13, 0.08, 0.04, 0.04, 0.04, 0.03)
LIKELY = (0.4, 0.7, 0.7, *USUAL[_QUICK_BANDS:])
DOUBTFUL = (0.03, 0.05, 0.05, 0.02, 0.01, 0.01, 0.01, 0.01, 0.01)
# Per band: how many prefixes the prior stands for, how many are remembered, and how far a
# chance may move before the outlook is worked out again.
_PRIOR_WEIGHT = (2.0,) * _QUICK_BANDS + (1.0,) * 6
_INHERITED_WEIGHT = (3.0,) * _QUICK_BANDS + (2.0,) * 6
_KEEP = (1 - 1 / 24,) * _QUICK_BANDS + (1 - 1 / 48,) * 6
_TOLERANCE = (0.06,) * _QUICK_BANDS + (0.02,) * 6

PING_LEAD = 15  # seconds ahead of expiry
MAX_PINGS = 20
MAX_PINGED_SECONDS = 4 * 3_600


class Outlook:
    """A tally's chances at one moment, priced for one model."""

    __slots__ = ("_idle", "chances", "hazards", "ping_costs", "worths")

    def __init__(self, hazards: list[float], rules: Rules, pinging: bool) -> None:
        self.hazards = hazards
        self._idle = idle = [1.0]
        for hazard in hazards:
            idle.append(idle[-1] * (1 - hazard))
        # Per lifetime: the chance that an entry is read, and what the pings to that end cost.
        self.chances: list[float] = []
        self.ping_costs: list[float] = []
        read, cheapest = rules.read, 1.0
        for lifetime in rules.lifetimes:
            chance, pings = (
                self._best_pings(lifetime, read) if pinging else (1 - self.idle(lifetime.seconds), 0.0)
            )
            self.chances.append(chance)
            self.ping_costs.append(pings)
            cheapest = min(cheapest, chance * read + (1 - chance) * lifetime.write + pings)
        # Per lifetime: what it is worth, per token, to find such a prefix warm. That is the miss
        # avoided now, and all those avoided for as long as hits go on renewing the entry.
        self.worths = [
            max(0.0, cheapest - read - pings) / (1 - chance)
            for chance, pings in zip(self.chances, self.ping_costs, strict=True)
        ]

    def idle(self, seconds: float) -> float:
        """The chance that a prefix is still unused after this long."""
        band = bisect_left(BAND_ENDS, seconds)
        if band == len(BAND_ENDS) or BAND_ENDS[band] == seconds:
            return self._idle[min(band + 1, len(BAND_ENDS))]
        start = BAND_ENDS[band - 1] if band else 1
        share = log(max(seconds, 1) / start) / log(BAND_ENDS[band] / start)
        return float(self._idle[band] * (1 - self.hazards[band]) ** share)

    def _best_pings(self, lifetime: Lifetime, read: float) -> tuple[float, float]:
        interval, saved = lifetime.seconds - PING_LEAD, lifetime.write - read
        best = (1 - self.idle(lifetime.seconds), 0.0)
        spent = 0.0
        for count in range(1, min(MAX_PINGS, MAX_PINGED_SECONDS // interval) + 1):
            spent += read * self.idle(count * interval)
            chance = 1 - self.idle(count * interval + lifetime.seconds)
            if chance * saved - spent > best[0] * saved - best[1]:
                best = (chance, spent)
        return best


class Tally:
    """Starts from its parent's chances, or from `prior`, and follows its own recent evidence."""

    __slots__ = ("_drift", "_inherited", "_left", "_outlook", "_parent", "_prior", "_returned", "_stale")

    def __init__(self, parent: "Tally | None" = None, prior: tuple[float, ...] = USUAL) -> None:
        self._parent, self._prior = parent, prior
        self._left = [0.0] * len(BAND_ENDS)
        self._returned = [0.0] * len(BAND_ENDS)
        self._drift = [0.0] * len(BAND_ENDS)
        self._outlook: Outlook | None = None
        self._inherited: Outlook | None = None
        self._stale = True

    @property
    def young(self) -> bool:
        return self._left[0] < 6

    def record(self, band: int, returned: bool) -> None:
        """One prefix left this band: by being used again, or by staying idle past its end."""
        keep = _KEEP[band]
        left = self._left[band] = self._left[band] * keep + 1
        self._returned[band] = self._returned[band] * keep + returned
        if self._outlook:
            self._drift[band] += (returned - self._outlook.hazards[band]) / (left + 1)
            self._stale = self._stale or abs(self._drift[band]) > _TOLERANCE[band]
        if self._parent:
            self._parent.record(band, returned)

    def outlook(self, rules: Rules, pinging: bool) -> Outlook:
        inherited = self._parent.outlook(rules, pinging) if self._parent else None
        if self._stale or inherited is not self._inherited or not self._outlook:
            prior, weights = (
                (inherited.hazards, _INHERITED_WEIGHT) if inherited else (self._prior, _PRIOR_WEIGHT)
            )
            self._outlook = Outlook(self._hazards(list(prior), weights), rules, pinging)
            self._inherited, self._stale, self._drift = inherited, False, [0.0] * len(BAND_ENDS)
        return self._outlook

    def _hazards(self, prior: list[float], weights: tuple[float, ...]) -> list[float]:
        # Where earlier bands saw fewer or more returns than the prior expects, so will later ones.
        hazards, seen, expected, quick_scale = [], 1.0, 1.0, 1.0
        for band, (left, returned) in enumerate(zip(self._left, self._returned, strict=True)):
            if band == _QUICK_BANDS:
                quick_scale, seen, expected = min(1.0, seen / expected), 1.0, 1.0
            scale = min(1.0, seen / expected) if band < _QUICK_BANDS else quick_scale * seen / expected
            guess = min(0.99, prior[band] * scale)
            hazards.append(min(0.99, (returned + weights[band] * guess) / (left + weights[band])))
            seen, expected = seen + returned, expected + left * prior[band]
        return hazards
