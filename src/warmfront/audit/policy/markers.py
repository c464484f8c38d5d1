"""Finds each route's cheapest fixed markers, by billing the log under all that a policy can say."""

from collections import defaultdict
from itertools import combinations

from warmfront.audit.policy.calls import RouteAndModel
from warmfront.cache import CacheModel, Placement, Prefix
from warmfront.planner.boundaries import previous_ends
from warmfront.planner.policy import MARKED_PLACES, MarkedPlace, MarkerRule, place_positions
from warmfront.rules import Rules

_CACHE_MEMORY = 16_000_000
_CLEAR_SAVING = 0.01  # a choice must beat the simpler ones by this share, or it only fits this log's chance


class _Trial:
    """One choice of markers, billed on a cache of its own. Costs are in tokens at the input price."""

    def __init__(self, long: MarkedPlace | None, short: MarkedPlace | None) -> None:
        self.long, self.short = long, short  # how far each lifetime reaches
        self.costs: dict[RouteAndModel, float] = defaultdict(float)
        self._cache = CacheModel(_CACHE_MEMORY)

    def send(
        self,
        group: RouteAndModel,
        prefix: Prefix,
        places: dict[MarkedPlace, int],
        ends: list[int],
        now: float,
    ) -> None:
        short, long = prefix.rules.lifetimes[0].seconds, prefix.rules.lifetimes[-1].seconds
        long_end = places[self.long] if self.long else 0
        end = max(long_end, places[self.short] if self.short else 0)
        marks = tuple((at, long if at <= long_end else short) for at in ends if at <= end)
        # The planner would use its few markers well, so keep the head's, the split's and the last ones.
        most = prefix.rules.max_markers
        marks = marks if len(marks) <= most else _most_useful(marks, {long_end, end}, places, most)
        self.costs[group] += self._cache.serve(prefix, Placement(marks), now).cost

    def rules(self, model: Rules) -> tuple[MarkerRule, ...]:
        pairs = ((self.long, model.lifetimes[-1]), (self.short, model.lifetimes[0]))
        return tuple(MarkerRule(place, lifetime.name) for place, lifetime in pairs if place)


def _most_useful(
    marks: tuple[tuple[int, int], ...], needed: set[int], places: dict[MarkedPlace, int], most: int
) -> tuple[tuple[int, int], ...]:
    """Those that end a lifetime, then those that conversations share, then those that earlier turns left."""

    def rank(mark: tuple[int, int]) -> tuple[bool, bool, bool, int]:
        at = mark[0]
        return at in needed, at in (places["system"], places["split"]), at not in places.values(), at

    return tuple(sorted(sorted(marks, key=rank)[-most:]))


class MarkerSearch:
    """Give it every call in order, with its texts split, then ask for each route's markers."""

    def __init__(self) -> None:
        # The simplest first, starting with the usual markers. A split can come before the system's end.
        pairs: list[tuple[MarkedPlace, MarkedPlace]] = [*combinations(MARKED_PLACES, 2), ("split", "system")]
        self._trials = [
            _Trial(None, "end"),
            _Trial(None, None),
            *[_Trial(None, place) for place in MARKED_PLACES[:-1]],
            *[_Trial(place, None) for place in MARKED_PLACES],
            *[_Trial(long, short) for long, short in pairs],
        ]
        self._models: dict[RouteAndModel, Rules] = {}

    def add(self, group: RouteAndModel, prefix: Prefix, declared: tuple[int, ...], now: float) -> None:
        self._models[group] = prefix.rules
        places = place_positions(prefix, declared)
        ends = sorted({*places.values(), *declared, *previous_ends(prefix, len(prefix.segments) - 1)} - {0})
        for trial in self._trials:
            trial.send(group, prefix, places, ends, now)

    def usual(self, group: RouteAndModel) -> tuple[MarkerRule, ...]:
        return self._trials[0].rules(self._models[group])

    def cheapest(self, group: RouteAndModel) -> tuple[MarkerRule, ...]:
        lowest = min(trial.costs[group] for trial in self._trials)
        simplest = next(it for it in self._trials if it.costs[group] <= lowest * (1 + _CLEAR_SAVING))
        return simplest.rules(self._models[group])
