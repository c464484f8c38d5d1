"""The engine's memory of traffic: which prefixes were used when, and which came back."""

from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from math import ceil, inf
from operator import attrgetter

from msgspec import Struct

from warmfront.cache import Entry, Prefix, PrefixIndex
from warmfront.cache.recent import remember
from warmfront.planner.boundaries import (
    FAMILIES,
    HUB_FORKS,
    Hints,
    Kind,
    Point,
    before_closing_lines,
    ends_with_result,
    snap,
    usual_boundaries,
)
from warmfront.planner.tally import BAND_ENDS, DOUBTFUL, LIKELY, PATIENT, STEADY_CHANCE, USUAL, Tally
from warmfront.planner.visit import Approach, Visit, Watch
from warmfront.wire.outline import TOOLS

_HEAD_KINDS = ("tools", "system", "declared")
_MAX_HUBS, _MAX_OTHER_POINTS = 4, 5
_WARY_SECONDS = 7_200  # after an edited turn, a route's conversations get fallbacks for this long
_VISIT_BYTES, _TALLY_BYTES = 2_800, 2_500
_Scope = tuple[int, str]  # the cache, and the route
_position, _point = attrgetter("position"), attrgetter("point")
_watched_position = attrgetter("point.position")


class _Arrival(Struct, frozen=True, gc=False):
    """What a request's new boundaries are classed by."""

    scope: _Scope
    stage: Hashable
    variant: Hashable
    stops_at: int  # the caller's last marker, if it seems to stop short of the end on purpose
    opening: bool  # it leaves known ground in the head or the first message
    extends: bool  # it holds the whole of an earlier request


def _arrival(prefix: Prefix, scope: _Scope, approach: Approach, hubs: list[Point], marked: int) -> _Arrival:
    segments, head, shared = prefix.segments, prefix.head, approach.shared
    extends = approach.extended is not None
    # Where the request leaves known ground says much: in the head, nothing behind it will recur.
    parted = prefix.segment_at(min(shared + 1, prefix.end))
    section = "tools" if parted == TOOLS else "system" if parted < head else min(parted - head, 1)
    stage = (section, len(segments) - head > 1, ends_with_result(prefix), extends)
    # Unlike calls under one system prompt differ in their own opening, size or output limit.
    variant = (
        prefix.key(hubs[-1].position) if hubs else 0,
        prefix.outline.output_limit.bit_length(),
        (prefix.size - prefix.size_at(shared)).bit_length() // 2 if section == 0 else 0,
    )
    # A caller who marks the conversation but not its end has a reason, until traffic shows otherwise.
    short = marked > prefix.segment_end(head - 1) and prefix.segment_at(marked) >= len(segments) - 3
    return _Arrival(
        scope, stage, variant, marked if short and marked < prefix.end else 0, parted <= head, extends
    )


class Traffic:
    def __init__(self, memory: int) -> None:
        self._index: PrefixIndex[Visit] = PrefixIndex(
            memory * 9 // 10, horizon=2 * BAND_ENDS[-1], value_bytes=_VISIT_BYTES, on_forget=self._drop
        )
        self._idle: list[OrderedDict[Visit, None]] = [OrderedDict() for _ in BAND_ENDS]
        self._next_ageing = inf
        self._max_tallies = max(64, memory // 10 // _TALLY_BYTES)
        self._tallies: OrderedDict[Hashable, Tally] = OrderedDict()
        self._closing_lines: OrderedDict[Hashable, float] = OrderedDict()
        self._edited_at: OrderedDict[Hashable, float] = OrderedDict()

    def longest_warm(self, prefix: Prefix, now: float) -> Entry | None:
        for match in reversed(self._index.find(prefix)):
            for point in reversed(match.value.points):
                if point.position <= match.end and point.entry and point.entry.live(now):
                    return point.entry
        return None

    def approach(self, prefix: Prefix, now: float, may_split: bool) -> Approach:
        """Learn from a request's arrival. It takes over all of its prefix."""
        self.age(now)
        visit = Visit(now)
        points: dict[int, Point] = {}
        forked: list[Point] = []
        shared, extended, other_end = 0, None, 0
        for match in self._index.visit(prefix, now, visit):
            shared, extended = match.end, match.value if match.whole else None
            for point in self.pass_through(match.value, shared):
                points[point.position] = point
            if not match.whole:
                other_end = match.value.points[-1].position if match.value.points else 0
                position, inside = snap(prefix, shared, may_split)
                if position and not (forked and forked[-1].position == position):
                    if position not in points:
                        points[position] = Point(position, prefix.size_at(position), "fork", inside)
                    points[position].fork(now)
                    forked.append(points[position])
        return Approach(visit, points, shared, forked, extended, other_end)

    def survey(self, prefix: Prefix, approach: Approach, route: str, hints: Hints, marked: int = 0) -> Visit:
        """List and watch a request's boundaries. `marked` is the caller's last marker."""
        visit, points, shared, forked = approach.visit, approach.points, approach.shared, approach.forked
        scope = (prefix.root, route)
        known = sorted(points.values(), key=_position)
        hubs = [point for point in known if point.forks >= HUB_FORKS]
        if len(hubs) > _MAX_HUBS:
            hubs = sorted(sorted(hubs, key=attrgetter("forks"))[-_MAX_HUBS:], key=_position)
        arrival = _arrival(prefix, scope, approach, hubs, marked)
        again = dict.fromkeys([*hubs, *known[-1:], *forked[-1:]])

        if not approach.extended and not arrival.opening:
            remember(self._edited_at, scope, visit.time, self._max_tallies)
        wary = visit.time < self._edited_at.get(scope, -inf) + _WARY_SECONDS
        tally = self._tallies.get((scope, arrival.stage, "tail", False, arrival.variant))
        appends = approach.extended and not (wary or hints.declared or arrival.stops_at)
        if appends and tally and tally.chance > STEADY_CHANCE:
            # An append-only conversation: only its head and its new end need weighing.
            visit.steady = True
            again.update(dict.fromkeys([point for point in known if point.kind in _HEAD_KINDS][-1:]))
            offered: dict[int, Kind] = {prefix.markable_before(hints.limit or prefix.end): "tail"}
        else:
            offered = self._offered(prefix, scope, hints, approach)
        watches = []
        for position, kind in offered.items():
            point = points.get(position) or Point(position, prefix.size_at(position), kind, kind == "lines")
            if position > shared:
                watches.append(self._watch_first(arrival, point))
            elif position and kind != "lines":
                again[point] = None
                if kind in _HEAD_KINDS:
                    point.kind = kind
        for point in again:
            tally = point.tally or self._tally_again(scope, point)
            watches.append(Watch(point, tally, tally))
        watches.sort(key=_watched_position)

        self.keep(visit, watches, known)
        return visit

    def keep(self, visit: Visit, watches: list[Watch], known: Iterable[Point]) -> None:
        """Wait for these boundaries to be passed again, and remember the last few other points."""
        watched = list(map(_point, watches))
        others = [point for point in known if (point.entry or point.forks) and point not in watched]
        visit.watches, visit.points = watches, sorted(others[-_MAX_OTHER_POINTS:] + watched, key=_position)
        if watches:
            self._idle[0][visit] = None
            self._next_ageing = min(self._next_ageing, visit.time + BAND_ENDS[0])

    def _offered(self, prefix: Prefix, scope: Hashable, hints: Hints, approach: Approach) -> dict[int, Kind]:
        offered, forked = usual_boundaries(prefix, hints, approach.shared), approach.forked
        if forked and forked[-1].inside:
            self._note_closing_lines(scope, prefix, forked[-1], approach.other_end)
        if hints.may_split and not hints.limit and (count := self._closing_lines.get(scope)):
            offered.setdefault(before_closing_lines(prefix, ceil(count)), "lines")
        return offered

    def pass_through(self, earlier: Visit, end: float) -> list[Point]:
        """An earlier request's prefix has been used again, up to `end`. Gives its points that far."""
        waiting = []
        for watch in earlier.watches:
            if watch.point.position > end:
                waiting.append(watch)
                continue
            watch.tally.record(earlier.band, True)
            if watch.later is not watch.tally and watch.later.young:
                # A first return is the best evidence yet of how later ones will be spaced.
                for band in range(earlier.band + 1):
                    watch.later.record(band, band == earlier.band)
            if watch.point.forks < HUB_FORKS and FAMILIES[watch.point.kind] == "history":
                earlier.continued = True
        if earlier.watches and not waiting:
            del self._idle[earlier.band][earlier]
        points = earlier.points
        passed = bisect_right(points, end, key=_position)
        earlier.watches, earlier.points = waiting, points[passed:]
        return points[:passed]

    def _tally_again(self, scope: _Scope, point: Point) -> Tally:
        family = FAMILIES[point.kind]
        if not point.hub:
            return self._route_tally(scope, family)
        point.tally = Tally(self._route_tally(scope, "shared" if family == "history" else family))
        return point.tally

    def _watch_first(self, arrival: _Arrival, point: Point) -> Watch:
        doubtful = point.kind == "lines" or 0 < arrival.stops_at < point.position
        usual = PATIENT if arrival.extends else USUAL
        prior = LIKELY if point.kind == "declared" else DOUBTFUL if doubtful else usual
        broad = self._route_tally(arrival.scope, (arrival.stage, point.kind, doubtful), prior)
        tally = self._tally((arrival.scope, arrival.stage, point.kind, doubtful, arrival.variant), broad)
        tally.expect()
        return Watch(point, tally, self._route_tally(arrival.scope, FAMILIES[point.kind]))

    def _route_tally(self, scope: _Scope, kind: Hashable, prior: tuple[float, ...] = USUAL) -> Tally:
        """A route starts from how others began: where each prompt is a new route, none learns alone."""
        if (scope, kind) in self._tallies:
            return self._tally((scope, kind))
        first = (scope[0], kind) not in self._tallies
        pool = self._tally((scope[0], kind), prior=prior)
        return self._tally((scope, kind), None if first else pool, prior, pool)

    def _note_closing_lines(self, scope: Hashable, prefix: Prefix, fork: Point, other_end: int) -> None:
        """A document and a question in one string: expect the next document to end as far from the end."""
        if not fork.hub and prefix.locate(fork.position)[:2] == prefix.locate(prefix.end)[:2]:
            # The earlier text's closing lines: this one may also have grown ahead of its own.
            lines = max(1, (other_end or prefix.end) - fork.position)
            expected = max(lines, self._closing_lines.get(scope, 0) * 0.95)
            remember(self._closing_lines, scope, expected, self._max_tallies)

    def _tally(
        self,
        key: Hashable,
        parent: Tally | None = None,
        prior: tuple[float, ...] = USUAL,
        pool: Tally | None = None,
    ) -> Tally:
        tally = self._tallies.get(key) or Tally(parent, prior, pool)
        remember(self._tallies, key, tally, self._max_tallies)
        return tally

    def age(self, now: float) -> None:
        """Count the prefixes that have stayed idle through another band."""
        if now <= self._next_ageing:
            return
        self._next_ageing = inf
        for band, waiting in enumerate(self._idle):
            while waiting:
                visit = next(iter(waiting))
                if (end := visit.time + BAND_ENDS[band]) >= now:
                    self._next_ageing = min(self._next_ageing, end)
                    break
                del waiting[visit]
                for watch in visit.watches:
                    watch.tally.record(band, False)
                if band + 1 < len(BAND_ENDS):
                    visit.band = band + 1
                    self._idle[band + 1][visit] = None
                else:
                    visit.watches = []

    def _drop(self, visit: Visit) -> None:
        self._idle[visit.band].pop(visit, None)
        visit.watches, visit.points, visit.habits = [], [], None
