"""The engine's memory of traffic: which prefixes were used when, and which came back."""

from collections import OrderedDict
from collections.abc import Hashable
from operator import attrgetter

from warmfront.cache import Prefix, PrefixIndex
from warmfront.engine.boundaries import Hints, Kind, Point, before_closing_lines, snap, usual_boundaries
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
_position = attrgetter("position")


class Watch:
    """A boundary of one request, waiting to be passed again."""

    __slots__ = ("later", "point", "tally")

    def __init__(self, point: Point, tally: Tally, later: Tally) -> None:
        self.point = point
        self.tally = tally  # predicts its next use, and learns from it
        self.later = later  # predicts the uses after that


class Visit:
    """One request, less whatever later requests have taken over."""

    __slots__ = ("band", "continued", "points", "time", "watches")

    def __init__(self, time: float) -> None:
        self.time = time
        self.band = 0
        self.points: list[Point] = []
        self.watches: list[Watch] = []
        self.continued = False  # its conversation has moved on


class Traffic:
    def __init__(self, memory: int) -> None:
        self._index: PrefixIndex[Visit] = PrefixIndex(
            memory * 9 // 10, horizon=2 * BAND_ENDS[-1], value_bytes=_VISIT_BYTES, on_forget=self._drop
        )
        self._idle: list[OrderedDict[Visit, None]] = [OrderedDict() for _ in BAND_ENDS]
        self._max_tallies = max(64, memory // 10 // _TALLY_BYTES)
        self._tallies: OrderedDict[Hashable, Tally] = OrderedDict()
        self._closing_lines: OrderedDict[Hashable, int] = OrderedDict()

    def visit(self, prefix: Prefix, now: float, route: str, hints: Hints, marked: int = 0) -> Visit:
        """Learn from a request, and list its boundaries. `marked` is the caller's last marker."""
        self.age(now)
        visit, scope = Visit(now), (prefix.root, route)
        points, shared, forked = self._take_over(prefix, visit, hints.may_cut)
        known = sorted(points.values(), key=_position)
        hubs = [point for point in known if point.hub]
        if len(hubs) > _MAX_HUBS:
            hubs = sorted(sorted(hubs, key=attrgetter("forks"))[-_MAX_HUBS:], key=_position)
        watched = {point.position: point for point in (*hubs, *known[-1:], *forked[-1:])}

        offered = usual_boundaries(prefix, hints, shared)
        if forked and forked[-1].inside:
            self._note_closing_lines(scope, prefix, forked[-1])
        if hints.may_cut and not hints.limit and (count := self._closing_lines.get(scope)):
            offered.setdefault(before_closing_lines(prefix, count), "lines")
        new = []
        for position, kind in offered.items():
            point = points.get(position)
            if point is None and position:
                point = points[position] = Point(position, prefix.size_at(position), kind, kind == "lines")
            if point and position > shared:
                new.append(point)
            elif point and kind != "lines":
                watched[position] = point
                if kind in _HEAD_KINDS:
                    point.kind = kind

        watches = [self._watch_again(scope, point) for point in watched.values()]
        if new:
            watches += self._watch_first(scope, prefix, new, shared, hubs, marked)
        watches.sort(key=attrgetter("point.position"))
        others = [point for point in known if point.position not in watched and (point.entry or point.forks)]
        visit.watches = watches
        visit.points = sorted([*others[-_MAX_OTHER_POINTS:], *watched.values(), *new], key=_position)
        if watches:
            self._idle[0][visit] = None
        return visit

    def _take_over(
        self, prefix: Prefix, visit: Visit, may_cut: bool
    ) -> tuple[dict[int, Point], int, list[Point]]:
        """The points that earlier requests left on this prefix, how far they cover it, and the forks."""
        points: dict[int, Point] = {}
        forked: list[Point] = []
        shared = 0
        for match in self._index.visit(prefix, visit.time, visit):
            shared = match.end
            points.update({point.position: point for point in self.pass_through(match.value, shared)})
            if not match.whole:
                position, inside = snap(prefix, shared, may_cut)
                if position and not (forked and forked[-1].position == position):
                    if position not in points:
                        points[position] = Point(position, prefix.size_at(position), "fork", inside)
                    points[position].fork(visit.time)
                    forked.append(points[position])
        return points, shared, forked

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
            if _FAMILIES[watch.point.kind] == "history" and not watch.point.hub:
                earlier.continued = True
        if earlier.watches and not waiting:
            del self._idle[earlier.band][earlier]
        passed = [point for point in earlier.points if point.position <= end]
        earlier.watches, earlier.points = waiting, earlier.points[len(passed) :]
        return passed

    def _watch_again(self, scope: Hashable, point: Point) -> Watch:
        tally = point.tally
        if tally is None:
            family = _FAMILIES[point.kind]
            tally = self._tally((scope, "shared" if point.hub and family == "history" else family))
            if point.hub:
                tally = point.tally = Tally(tally)
        return Watch(point, tally, tally)

    def _watch_first(
        self, scope: Hashable, prefix: Prefix, new: list[Point], shared: int, hubs: list[Point], marked: int
    ) -> list[Watch]:
        outline, head = prefix.outline, prefix.outline.head
        # Where the request leaves known ground says much: in the head, nothing behind it will recur.
        parted = prefix.segment_at(shared + 1)
        section = "tools" if parted == TOOLS else "system" if parted < head else min(parted - head, 1)
        last = prefix.segments[-1].blocks
        stage = (section, len(prefix.segments) - head > 1, bool(last) and last[-1].kind == "tool_result")
        # Unlike calls under one system prompt differ in their own opening, size or output limit.
        variant = (
            prefix.key(hubs[-1].position) if hubs else 0,
            outline.output_limit.bit_length(),
            (prefix.size - prefix.size_at(shared)).bit_length() // 2 if section == 0 else 0,
        )
        # A caller who marks the conversation but not its end has a reason, until traffic shows otherwise.
        stops_short = (
            marked > prefix.segment_end(head - 1) and prefix.segment_at(marked) >= len(prefix.segments) - 3
        )
        watches = []
        for point in new:
            doubtful = point.kind == "lines" or (stops_short and point.position > marked)
            prior = LIKELY if point.kind == "declared" else DOUBTFUL if doubtful else USUAL
            key = (scope, stage, point.kind, doubtful)
            tally = self._tally((key, variant), self._tally(key, prior=prior))
            watches.append(Watch(point, tally, self._tally((scope, _FAMILIES[point.kind]))))
        return watches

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
