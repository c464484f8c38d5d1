"""How soon a kind of prefix comes back, and what that makes an entry worth.

A tally is a life table. For each band of idle time it counts the prefixes that left the band, and
those that left it by being used again. A prefix that is still idle therefore counts for the bands
that it has outlasted and for no others, so young traffic is not mistaken for traffic that never
returns.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from math import log

from warmfront.rules.model import Lifetime, Rules

BAND_ENDS = (10, 60, 300, 600, 1_200, 1_800, 3_600, 10_800, 43_200)
_QUICK_BANDS = 3
# Before any evidence: most prefixes return within minutes, and few of the rest within the hour.
# That makes the usual policy, a short-lived marker at the end, the cheapest.
USUAL = (0.25, 0.5, 0.5, 0.13, 0.08, 0.04, 0.04, 0.04, 0.03)
LIKELY = (0.4, 0.7, 0.7, *USUAL[_QUICK_BANDS:])
# A conversation that has come back once gets the whole five minutes to come back again.
PATIENT = (0.005, 0.01, 0.85, *USUAL[_QUICK_BANDS:])
DOUBTFUL = (0.03, 0.05, 0.05, 0.02, 0.01, 0.01, 0.01, 0.01, 0.01)
# Per band: how many prefixes the prior stands for, and how fast the evidence fades.
_PRIOR_WEIGHT = (2.0,) * _QUICK_BANDS + (1.0,) * 6
_INHERITED_WEIGHT = (3.0,) * _QUICK_BANDS + (2.0,) * 6
_KEEP = (1 - 1 / 24,) * _QUICK_BANDS + (1 - 1 / 48,) * 6
_FIRST_PATIENCE, _MAX_PATIENCE = 3, 12
_CROWD = _YOUNG = 6
_POOLED = 4  # prefixes per band that one tally gives to its pool, so that no busy route drowns the others
STEADY_CHANCE = 0.75

PING_LEAD = 15  # seconds ahead of expiry
MAX_PINGS = 20
MAX_PINGED_SECONDS = 4 * 3_600


@lru_cache(maxsize=1_024)
def _in_band(seconds: float) -> tuple[int, float]:
    """The band that an idle time has reached, and how much of it has passed."""
    band = bisect_left(BAND_ENDS, seconds)
    if band == len(BAND_ENDS) or BAND_ENDS[band] == seconds:
        return min(band + 1, len(BAND_ENDS)), 0.0
    start = BAND_ENDS[band - 1] if band else 1
    return band, log(max(seconds, 1) / start) / log(BAND_ENDS[band] / start)


class Outlook:
    """A tally's chances at one moment, priced for one model."""

    __slots__ = ("_costs", "_idle", "_read", "chances", "hazards", "ping_costs")

    def __init__(self, hazards: list[float], rules: Rules, pinging: bool) -> None:
        self.hazards = hazards
        self._idle = idle = [1.0]
        for hazard in hazards:
            idle.append(idle[-1] * (1 - hazard))
        # Per lifetime: the chance that an entry is read, and what the pings to that end cost.
        self.chances: list[float] = []
        self.ping_costs: list[float] = []
        self._costs: list[float] = []  # per token and use, if that lifetime is always chosen
        self._read = read = rules.read
        for lifetime in rules.lifetimes:
            chance, pings = 1 - self.idle(lifetime.seconds), 0.0
            if pinging:
                chance, pings = self._best_pings(lifetime, read)
            self.chances.append(chance)
            self.ping_costs.append(pings)
            self._costs.append(chance * read + (1 - chance) * lifetime.write + pings)

    def worth(self, lifetime: int, other: int) -> float:
        """What it is worth, per token, to find such a prefix warm under one of the rules' lifetimes.

        That is the miss avoided now, and all those avoided for as long as hits go on renewing the
        entry. A miss would be met with the cheapest of this lifetime, the `other` one, and no write.
        """
        cheapest = min(1.0, self._costs[lifetime], self._costs[other])
        return max(0.0, cheapest - self._read - self.ping_costs[lifetime]) / (1 - self.chances[lifetime])

    def idle(self, seconds: float) -> float:
        """The chance that a prefix is still unused after this long."""
        band, share = _in_band(seconds)
        return float(self._idle[band] * (1 - self.hazards[band]) ** share) if share else self._idle[band]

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

    __slots__ = (
        "_inherited", "_left", "_news", "_outlook", "_parent", "_patience", "_pool",
        "_prior", "_returned", "_waiting", "chance", "young",
    )  # fmt: skip

    def __init__(
        self, parent: "Tally | None" = None, prior: tuple[float, ...] = USUAL, pool: "Tally | None" = None
    ) -> None:
        """The parent learns all that this one does. The pool learns only how it began."""
        self._parent, self._prior, self._pool = parent, prior, pool
        self._left = [0.0] * len(BAND_ENDS)
        self._returned = [0.0] * len(BAND_ENDS)
        self._waiting = 0  # prefixes that are still in the first band
        self._outlook: Outlook | None = None
        self._inherited: Outlook | None = None
        # The outlook is worked out again once there is this much news, which grows with the evidence.
        self._news, self._patience = 0, _FIRST_PATIENCE
        self.chance = 0.0  # of a return within the shortest lifetime, as last worked out
        self.young = True

    def expect(self) -> None:
        """A prefix of this kind was seen for the first time."""
        if self.young:
            self._waiting += 1
            self._news += self._waiting > _CROWD
        if self._pool:
            if self.young and self._left[0] + self._waiting <= _POOLED:
                self._pool.expect()
        elif self._parent:
            self._parent.expect()

    def record(self, band: int, returned: bool) -> None:
        """One prefix left this band: by being used again, or by staying idle past its end."""
        keep = _KEEP[band]
        self._left[band] = self._left[band] * keep + 1
        self._returned[band] = self._returned[band] * keep + returned
        if band >= _QUICK_BANDS:
            self._news += _MAX_PATIENCE if returned else 2
        elif returned and self.chance > STEADY_CHANCE:
            # A quick return is no news where one is expected, and takes back the doubts of its wait.
            self._news = self._news - band if self._news > band else 0
        else:
            self._news += 1
        if not band and self.young:
            self._waiting, self.young = max(0, self._waiting - 1), self._left[0] < _YOUNG
        if self._pool:
            if self._left[band] <= _POOLED:
                self._pool.record(band, returned)
        elif self._parent:
            self._parent.record(band, returned)

    def outlook(self, rules: Rules, pinging: bool) -> Outlook:
        inherited = self._parent.outlook(rules, pinging) if self._parent else None
        outlook = self._outlook
        if outlook is None or self._news >= self._patience or inherited is not self._inherited:
            prior, weights = (
                (inherited.hazards, _INHERITED_WEIGHT) if inherited else (self._prior, _PRIOR_WEIGHT)
            )
            outlook = self._outlook = Outlook(self._hazards(prior, weights), rules, pinging)
            self._inherited, self._news, self.chance = inherited, 0, outlook.chances[0]
            self._patience = min(_MAX_PATIENCE, _FIRST_PATIENCE + int(self._left[0]) // 2)
        return outlook

    def _hazards(self, prior: Sequence[float], weights: tuple[float, ...]) -> list[float]:
        # Where earlier bands saw fewer or more returns than the prior expects, so will later ones.
        hazards, seen, expected, quick_scale = [], 1.0, 1.0, 1.0
        if self._parent is None and self.young:
            # A fast batch of one-offs should not have to wait for the clock to show what it is.
            expected += max(0, self._waiting - _CROWD) * 2 * prior[0]
        for band, (left, returned) in enumerate(zip(self._left, self._returned, strict=True)):
            if band == _QUICK_BANDS:
                quick_scale, seen, expected = min(1.0, seen / expected), 1.0, 1.0
            scale = min(1.0, seen / expected) if band < _QUICK_BANDS else quick_scale * seen / expected
            guess = min(0.99, prior[band] * scale)
            hazards.append(min(0.99, (returned + weights[band] * guess) / (left + weights[band])))
            seen, expected = seen + returned, expected + left * prior[band]
        return hazards
