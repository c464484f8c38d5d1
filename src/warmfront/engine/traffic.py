"""The engine's memory of traffic: which prefixes were used when, and which came back."""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Hashable
from math import inf
from operator import attrgetter

from msgspec import Struct

from warmfront.cache import Outcome, Prefix, PrefixIndex
from warmfront.engine.boundaries import (
    HUB_FORKS,
    Hints,
    Kind,
    Point,
    before_closing_lines,
    snap,
    usual_boundaries,
)
from warmfront.engine.tally import BAND_ENDS, DOUBTFUL, LIKELY, USUAL, Tally
from warmfront.wire.outline import TOOLS

# Once a prefix has been seen, its future depends on what it is part of more than on where it ended.
_FAMILIES: dict[Kind, str] = {
    "tools": "tools", "system": "system", "declared": "declared",
    "fork": "shared", "block": "shared", "lines": "shared",
    "last turn": "history", "message": "history", "tail": "history",
}  # fmt: skip
_HEAD_KINDS = ("tools", "system", "declared")
_MAX_HUBS, _MAX_OTHER_POINTS = 4, 5
_VISIT_BYTES, _TALLY_BYTES = 2_300, 2_500
_STEADY_CHANCE = 0.75
_position, _point = attrgetter("position"), attrgetter("point")
_watched_position = attrgetter("point.position")


class Watch(Struct, frozen=True):
    """A boundary of one request, waiting to be passed again."""

    point: Point
    tally: Tally  # predicts its next use, and learns from it
    later: Tally  # predicts the uses after that


class Visit:
    """One request, less whatever later requests have taken over."""

    __slots__ = ("band", "continued", "points", "time", "watches")

    def __init__(self, time: float) -> None:
        self.time = time
        self.band = 0
        self.points: list[Point] = []
        self.watches: list[Watch] = []
        self.continued = False  # its conversation has moved on

    def note_entries(self, outcome: Outcome) -> None:
        """Tie the entries that the request reads or writes to its points."""
        points = self.points
        for entry in (outcome.hit, *outcome.renewed, *outcome.entries):
            if entry is None:
                continue
            number = bisect_left(points, entry.position, key=_position)
            # The caller's own markers and the provider's can stand where no boundary was offered.
            if number == len(points) or points[number].position != entry.position:
                points.insert(
                    number, Point(entry.position, entry.size, "message", entry.position in entry.cuts)
                )
            points[number].entry = entry


class _Arrival(Struct, frozen=True, gc=False):
    """What a request's new boundaries are classed by."""

    scope: Hashable
    stage: Hashable
    variant: Hashable
    stops_at: int  # the caller's last marker, if it seems to stop short of the end on purpose


def _arrival(prefix: Prefix, scope: Hashable, shared: int, hubs: list[Point], marked: int) -> _Arrival:
    segments, head = prefix.segments, prefix.head
    # Where the request leaves known ground says much: in the head, nothing behind it will recur.
    parted = prefix.segment_at(min(shared + 1, prefix.end))
    section = "tools" if parted == TOOLS else "system" if parted < head else min(parted - head, 1)
    last = segments[-1].blocks
    stage = (scope, section, len(segments) - head > 1, bool(last) and last[-1].kind == "tool_result")
    # Unlike calls under one system prompt differ in their own opening, size or output limit.
    variant = (
        prefix.key(hubs[-1].position) if hubs else 0,
        prefix.outline.output_limit.bit_length(),
        (prefix.size - prefix.size_at(shared)).bit_length() // 2 if section == 0 else 0,
    )
    # A caller who marks the conversation but not its end has a reason, until traffic shows otherwise.
    short = marked > prefix.segment_end(head - 1) and prefix.segment_at(marked) >= len(segments) - 3
    return _Arrival(scope, stage, variant, marked if short and marked < prefix.end else 0)


class Traffic:
    def __init__(self, memory: int) -> None:
        self._index: PrefixIndex[Visit] = PrefixIndex(
            memory * 9 // 10, horizon=2 * BAND_ENDS[-1], value_bytes=_VISIT_BYTES, on_forget=self._drop
        )
        self._idle: list[OrderedDict[Visit, None]] = [OrderedDict() for _ in BAND_ENDS]
        self._aged_at = -inf
        self._max_tallies = max(64, memory // 10 // _TALLY_BYTES)
        self._tallies: OrderedDict[Hashable, Tally] = OrderedDict()
        self._closing_lines: OrderedDict[Hashable, int] = OrderedDict()

    def visit(self, prefix: Prefix, now: float, route: str, hints: Hints, marked: int = 0) -> Visit:
        """Learn from a request, and list its boundaries. `marked` is the caller's last marker."""
        self.age(now)
        visit, scope = Visit(now), (prefix.root, route)
        points, shared, forked, extends = self._take_over(prefix, visit, hints.may_cut)
        known = sorted(points.values(), key=_position)
        hubs = [point for point in known if point.forks >= HUB_FORKS]
        if len(hubs) > _MAX_HUBS:
            hubs = sorted(sorted(hubs, key=attrgetter("forks"))[-_MAX_HUBS:], key=_position)
        arrival = _arrival(prefix, scope, shared, hubs, marked)
        again = dict.fromkeys([*hubs, *known[-1:], *forked[-1:]])

        tally = self._tallies.get((arrival.stage, "tail", False, arrival.variant)) if extends else None
        if tally and tally.chance > _STEADY_CHANCE and not (hints.declared or arrival.stops_at):
            # An append-only conversation: only its head and its new end need weighing.
            again.update(dict.fromkeys([point for point in known if point.kind in _HEAD_KINDS][-1:]))
            offered: dict[int, Kind] = {prefix.markable_before(hints.limit or prefix.end): "tail"}
        else:
            offered = self._offered(prefix, scope, hints, shared, forked)
        watches = visit.watches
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

        others = [point for point in known if (point.entry or point.forks) and point not in again]
        visit.points = sorted([*others[-_MAX_OTHER_POINTS:], *map(_point, watches)], key=_position)
        if watches:
            self._idle[0][visit] = None
        return visit

    def _offered(
        self, prefix: Prefix, scope: Hashable, hints: Hints, shared: int, forked: list[Point]
    ) -> dict[int, Kind]:
        offered = usual_boundaries(prefix, hints, shared)
        if forked and forked[-1].inside:
            self._note_closing_lines(scope, prefix, forked[-1])
        if hints.may_cut and not hints.limit and (count := self._closing_lines.get(scope)):
            offered.setdefault(before_closing_lines(prefix, count), "lines")
        return offered

    def _take_over(
        self, prefix: Prefix, visit: Visit, may_cut: bool
    ) -> tuple[dict[int, Point], int, list[Point], bool]:
        """The points that earlier requests left on this prefix, how far they cover it, the forks, and
        whether it holds the whole of the last of them."""
        points: dict[int, Point] = {}
        forked: list[Point] = []
        shared, whole = 0, False
        for match in self._index.visit(prefix, visit.time, visit):
            shared, whole = match.end, match.whole
            for point in self.pass_through(match.value, shared):
                points[point.position] = point
            if not whole:
                position, inside = snap(prefix, shared, may_cut)
                if position and not (forked and forked[-1].position == position):
                    if position not in points:
                        points[position] = Point(position, prefix.size_at(position), "fork", inside)
                    points[position].fork(visit.time)
                    forked.append(points[position])
        return points, shared, forked, whole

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
            if watch.point.forks < HUB_FORKS and _FAMILIES[watch.point.kind] == "history":
                earlier.continued = True
        if earlier.watches and not waiting:
            del self._idle[earlier.band][earlier]
        passed = [point for point in earlier.points if point.position <= end]
        earlier.watches, earlier.points = waiting, earlier.points[len(passed) :]
        return passed

    def _tally_again(self, scope: Hashable, point: Point) -> Tally:
        family = _FAMILIES[point.kind]
        if not point.hub:
            return self._tally((scope, family))
        point.tally = Tally(self._tally((scope, "shared" if family == "history" else family)))
        return point.tally

    def _watch_first(self, arrival: _Arrival, point: Point) -> Watch:
        doubtful = point.kind == "lines" or 0 < arrival.stops_at < point.position
        prior = LIKELY if point.kind == "declared" else DOUBTFUL if doubtful else USUAL
        broad = self._tally((arrival.stage, point.kind, doubtful), prior=prior)
        tally = self._tally((arrival.stage, point.kind, doubtful, arrival.variant), broad)
        tally.expect()
        return Watch(point, tally, self._tally((arrival.scope, _FAMILIES[point.kind])))

    def _note_closing_lines(self, scope: Hashable, prefix: Prefix, fork: Point) -> None:
        """A document and a question in one string: expect the next document to end as far from the end."""
        if not fork.hub and prefix.locate(fork.position)[:2] == prefix.locate(prefix.end)[:2]:
            lines = prefix.end - fork.position
            self._closing_lines[scope] = max(lines, self._closing_lines.pop(scope, 0) * 7 // 8)
            if len(self._closing_lines) > self._max_tallies:
                self._closing_lines.popitem(last=False)

    def _tally(self, key: Hashable, parent: Tally | None = None, prior: tuple[float, ...] = USUAL) -> Tally:
        tally = self._tallies.get(key)
        if tally is None:
            tally = self._tallies[key] = Tally(parent, prior)
            if len(self._tallies) > self._max_tallies:
                self._tallies.popitem(last=False)
        else:
            self._tallies.move_to_end(key)
        return tally

    def age(self, now: float) -> None:
        """Count the prefixes that have stayed idle through another band."""
        if self._aged_at <= now < self._aged_at + 1:
            return
        self._aged_at = now
        for band, waiting in enumerate(self._idle):
            while waiting and (visit := next(iter(waiting))).time + BAND_ENDS[band] < now:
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
        visit.watches, visit.points = [], []
