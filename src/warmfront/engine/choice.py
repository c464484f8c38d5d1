"""Chooses how far to write, for how long, and what to do with the markers that are left."""

from operator import attrgetter

from msgspec import Struct

from warmfront.cache import Placement, Prefix
from warmfront.engine.boundaries import Hints, Kind, Point
from warmfront.engine.traffic import Visit, Watch

# A cut has to be repeated for the rest of its conversation, so it must gain more than a few words.
_CUT_COST = 120
# Providers suggest staying well inside the lookback, whose exact reach is disputed.
_LOOKBACK_MARGIN = 4
# The chance that a request parts from this one here, for a boundary where none has been seen to.
_FALLBACK_CHANCE: dict[Kind, float] = {
    "declared": 0.6, "system": 0.3, "tools": 0.1, "last turn": 0.1, "block": 0.08,
    "message": 0.05, "fork": 0.05, "tail": 0.03, "lines": 0.0,
}  # fmt: skip


class Mark(Struct, frozen=True):
    point: Point
    seconds: int
    purpose: str  # "write", "read", "renew" or "fallback"
    chance: float = 0.0  # that a write will be read


class Choice(Struct, frozen=True):
    placement: Placement  # the caller's markers and ours
    added: list[Mark]
    note: str = ""  # why the prompt is not written to its end


class Chooser:
    """Works out one request's markers."""

    def __init__(
        self, prefix: Prefix, visit: Visit, own: Placement, hints: Hints, minimum: float, pinging: bool
    ) -> None:
        """`minimum` is the smallest size that the provider will cache."""
        self._prefix, self._visit, self._own, self._hints = prefix, visit, own, hints
        self._rules, self._minimum, self._pinging = prefix.rules, minimum, pinging
        self._hit = hit = next((point for point in reversed(visit.points) if self._warm(point)), None)
        self._start = hit.position if hit else 0
        self._cuts = hints.cuts if hints.cuts is not None else hit.entry.cuts if hit and hit.entry else ()
        self._watches = [w for w in visit.watches if w.point.size >= minimum and self._usable(w.point)]
        self._chances: dict[int, float] = {}

    def choose(self) -> Choice:
        rules, own = self._rules, self._own
        lengths = [lifetime.seconds for lifetime in rules.lifetimes]
        short, long = lengths[0], lengths[-1] if self._may_outlast() else lengths[0]
        if self._prefix.outline.default_ttl:
            short = long = self._prefix.seconds()
        end, long_end = self._best_extent(lengths.index(short), lengths.index(long))

        taken = {position for position, _ in own.marks}
        implicit = own.implicit and self._keeps_implicit(end, long_end)
        if implicit:
            taken.add(next(self._prefix.implicit_ends(), 0))
        slots = rules.max_markers - len(own.marks) - own.doubled - implicit
        written = max(taken, default=0)
        chosen: dict[Point, str] = {}
        for point in (end, long_end):
            if point and point.position > written:
                chosen[point] = "write"
        hit = self._hit
        if hit and not self._within_reach(hit, [*taken, *[point.position for point in chosen]]):
            chosen = {hit: "read", **chosen}
        chosen = dict([item for item in chosen.items() if item[0].position not in taken][: max(0, slots)])
        written = max([written, self._start, *[point.position for point in chosen]])
        self._add_spares(chosen, taken, written, slots)

        added = self._with_lifetimes(chosen, long_end.position if long_end else 0, short, long)
        marks = tuple(sorted([*own.marks, *[(mark.point.position, mark.seconds) for mark in added]]))
        cuts = tuple(sorted({*self._cuts, *[point.position for point in chosen if point.inside]}))
        return Choice(Placement(marks, cuts, implicit, own.doubled), added, self._note(written))

    def _warm(self, point: Point) -> bool:
        entry, hints = point.entry, self._hints
        if entry is None or not entry.live(self._visit.time) or 0 < hints.limit < point.position:
            return False
        if hints.cuts is not None:
            return entry.cuts == tuple(cut for cut in hints.cuts if cut <= point.position)
        return hints.may_cut or not entry.cuts

    def _usable(self, point: Point) -> bool:
        hints = self._hints
        if 0 < hints.limit < point.position:
            return False
        # A new cut ahead of the hit would change the prefix and lose it.
        may_cut = hints.may_cut and hints.cuts is None and point.position > self._start
        return not point.inside or may_cut or point.position in self._cuts

    def _may_outlast(self) -> bool:
        """Whether a long-lived entry, built on the hit, could be expected to last."""
        entry = self._hit.entry if self._hit else None
        longest = self._rules.lifetimes[-1].seconds
        weakest = entry and (entry if entry.lifetime < longest else entry.base)
        if weakest is None:
            return True
        # A short-lived base will do if other conversations keep it warm.
        return self._rules.style == "markers" and any(
            point.position >= weakest.position and point.forks > 8 and point.fork_gap < weakest.lifetime / 5
            for point in self._visit.points
        )

    def _best_extent(self, short: int, long: int) -> tuple[Point | None, Point | None]:
        """Where writing should stop, and where the long lifetime should. Gains are per unit of size."""
        size = self._hit.size if self._hit else 0
        best = all_long = mixed = 0.0  # gains: the best yet; all long-lived so far; the best split so far
        split: Point | None = None
        found: tuple[Point | None, Point | None] = (None, None)
        for watch in self._watches:
            point = watch.point
            if point.position <= self._start:
                continue
            span, size = point.size - size, point.size
            toll = _CUT_COST if point.inside and point.position not in self._cuts else 0
            mixed += span * self._gain(watch, short, long)
            if long != short:
                all_long += span * self._gain(watch, long, short)
            if mixed - toll > best:
                best, found = mixed - toll, (point, split)
            if long != short and all_long - toll > mixed:
                mixed, split = all_long - toll, point
                if mixed > best:
                    best, found = mixed, (point, point)
        return found

    def _gain(self, watch: Watch, lifetime: int, other: int) -> float:
        rules = self._rules
        first = watch.tally.outlook(rules, self._pinging)
        later = first if watch.later is watch.tally else watch.later.outlook(rules, self._pinging)
        self._chances[watch.point.position] = first.chances[0]
        premium = rules.lifetimes[lifetime].write - 1
        return first.chances[lifetime] * later.worth(lifetime, other) - first.ping_costs[lifetime] - premium

    def _keeps_implicit(self, end: Point | None, long_end: Point | None) -> bool:
        """OpenAI's own breakpoint is the better way to write the tail, since it also looks further back."""
        if self._prefix.outline.mode or len(self._own.marks) > self._rules.max_markers - 2:
            return True
        last = end or self._hit
        if last is None or self._hints.limit:
            return self._prefix.size < self._minimum
        markable = self._prefix.markable_before(self._prefix.end)
        return last is not long_end and markable <= last.position <= next(self._prefix.implicit_ends(), 0)

    def _within_reach(self, hit: Point, positions: list[int]) -> bool:
        nearest = min([position for position in positions if position >= hit.position], default=0)
        if not nearest or self._rules.style == "breakpoints":
            return nearest == hit.position
        prefix = self._prefix
        between = prefix.segments[prefix.segment_at(hit.position) : prefix.segment_at(nearest) + 1]
        blocks = sum([len(segment.blocks) for segment in between]) + len(self._cuts)
        return blocks <= self._rules.lookback - _LOOKBACK_MARGIN

    def _add_spares(self, chosen: dict[Point, str], taken: set[int], written: int, slots: int) -> None:
        """Markers within what is read or written anyway cost nothing. Each goes where it may save most."""
        last_chance = self._chances.get(written, 0.0)
        spares = {}
        for watch in self._watches:
            point = watch.point
            if point.position <= written and point.position not in taken and point not in chosen:
                chance = max(0.0, self._chances.get(point.position, 0.0) - last_chance)
                chance += max(_FALLBACK_CHANCE[point.kind], min(0.7, point.forks / 6))
                if not point.inside or point.forks or chance > 0.2:
                    spares[point] = chance
        if len(spares) + len(chosen) <= slots:
            for point in [point for point in spares if not point.inside]:
                chosen[point] = self._purpose(point)
                del spares[point]
            if not spares:
                return
        sizes = [0, *[point.size for point in chosen], *map(self._prefix.size_at, taken)]
        while spares and len(chosen) < slots:
            savings = {
                point: chance * (point.size - max([size for size in sizes if size <= point.size]))
                for point, chance in spares.items()
            }
            point = max(savings, key=savings.__getitem__)
            del spares[point]
            if not point.inside or point.position in self._cuts or savings[point] > _CUT_COST:
                chosen[point] = self._purpose(point)
                sizes.append(point.size)

    def _purpose(self, point: Point) -> str:
        return "renew" if point.position <= self._start else "fallback"

    def _with_lifetimes(self, chosen: dict[Point, str], long_end: int, short: int, long: int) -> list[Mark]:
        own, ordered = self._own.marks, self._rules.style == "markers"
        marks: list[Mark] = []
        later = 0
        for point in sorted(chosen, key=attrgetter("position"), reverse=True):
            seconds = long if point.position <= long_end else short
            if ordered:
                # Lifetimes may only shorten along a prompt, and the caller's choice goes first.
                if point.position <= self._start and point.entry:
                    seconds = max(seconds, point.entry.lifetime)
                seconds = max(seconds, later)
                if own:
                    seconds = next((theirs for at, theirs in own if at > point.position), seconds)
                    seconds = min([seconds, *[theirs for at, theirs in own if at < point.position]])
                later = seconds
            elif point.position <= self._start:
                seconds = short
            marks.append(Mark(point, seconds, chosen[point], self._chances.get(point.position, 0.0)))
        return marks[::-1]

    def _note(self, written: int) -> str:
        if not self._watches:
            return f"nothing that can be marked reaches this model's minimum of {self._rules.minimum} tokens"
        tail = self._watches[-1].point
        if tail.position <= written or tail.position not in self._chances:
            return ""
        return (
            f"the end of the prompt is not written: {self._chances[tail.position]:.0%} of such ends come back"
        )
