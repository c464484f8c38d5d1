"""Chooses how far to write, for how long, and what to do with the markers that are left."""

from operator import attrgetter

from msgspec import Struct

from warmfront.cache import Entry, Placement, Prefix
from warmfront.cache.lookup import within_lookback
from warmfront.planner.boundaries import Hints, Kind, Point
from warmfront.planner.visit import Visit, Watch

# A cut has to be repeated for the rest of its conversation, so it must gain more than a few words.
_SPLIT_COST = 120
_BUSY_FORKS = 8
_CLEAR_LEAD = 0.15
_GAIN_ELSEWHERE = 0.01  # enough to write, and too little to outbid the longer lifetime
_inside, _position = attrgetter("inside"), attrgetter("position")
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
        self._hit: Point | None = None
        self._start, self._splits = 0, hints.splits or ()
        for point in reversed(visit.points):
            if point.entry and self._warm(point, point.entry):
                self._hit, self._start = point, point.position
                self._splits = point.entry.splits if hints.splits is None else hints.splits
                break
        limit = hints.limit or prefix.end
        self._watches = [
            watch
            for watch in visit.watches
            if (point := watch.point).size >= minimum
            and point.position <= limit
            and (not point.inside or self._may_split_at(point))
        ]
        self._chances: dict[int, float] = {}
        self._implicit = False

    def choose(self, read_elsewhere: int = 0) -> Choice:
        """Other processes are expected to read the prompt up to the position `read_elsewhere`."""
        rules, own, hit = self._rules, self._own, self._hit
        short, long = 0, len(rules.lifetimes) - 1
        if self._prefix.outline.default_ttl:
            short = long = [life.seconds for life in rules.lifetimes].index(self._prefix.seconds())
        elif hit and long and not self._may_outlast(hit):
            long = short
        end, long_end = self._best_extent(short, long, read_elsewhere)

        taken = [position for position, _ in own.marks] if own.marks else []
        implicit = self._implicit = own.implicit and self._keeps_implicit(end, long_end)
        slots = rules.max_markers - len(taken) - own.doubled - implicit
        if implicit:
            taken.append(next(self._prefix.implicit_ends(), 0))
        written = max(taken) if taken else 0
        needed = [point for point in (end, long_end) if point and point.position > written]
        if hit and hit.position not in taken and not self._within_reach(hit, taken, needed):
            needed.insert(0, hit)
        chosen: dict[Point, str] = {}
        for point in needed:
            if len(chosen) < slots:
                chosen[point] = "read" if point is hit else "write"
                written = max(written, point.position)
        written = max(written, self._start)
        self._add_spares(chosen, taken, written, slots)

        lifetimes = rules.lifetimes[short].seconds, rules.lifetimes[long].seconds
        added = self._with_lifetimes(chosen, long_end.position if long_end else 0, *lifetimes)
        marks, splits = list(own.marks), self._splits
        for mark in added:
            marks.append((mark.point.position, mark.seconds))
            if mark.point.inside and mark.point.position not in splits:
                splits += (mark.point.position,)
        marks.sort()
        return Choice(Placement(tuple(marks), splits, implicit, own.doubled), added, self._note(written))

    def _warm(self, point: Point, entry: Entry) -> bool:
        hints = self._hints
        if not entry.live(self._visit.time) or 0 < hints.limit < point.position:
            return False
        if hints.splits is not None:
            return entry.splits == tuple(split for split in hints.splits if split <= point.position)
        return hints.may_split or not entry.splits

    def _may_split_at(self, point: Point) -> bool:
        # A new cut ahead of the hit would change the prefix and lose it.
        anew = self._hints.may_split and self._hints.splits is None and point.position > self._start
        return anew or point.position in self._splits

    def _may_outlast(self, hit: Point) -> bool:
        """Whether a long-lived entry, built on the hit, could be expected to last."""
        entry = hit.entry
        weakest = entry and (entry if entry.lifetime < self._rules.lifetimes[-1].seconds else entry.base)
        if weakest is None:
            return True
        # A short-lived base will do if other conversations keep it warm.
        for point in reversed(self._visit.points) if self._rules.style == "markers" else ():
            if point.position < weakest.position:
                break
            if point.forks > _BUSY_FORKS and point.fork_gap < weakest.lifetime / 5:
                return True
        return False

    def _best_extent(self, short: int, long: int, read_elsewhere: int) -> tuple[Point | None, Point | None]:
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
            toll = _SPLIT_COST if point.inside and point.position not in self._splits else 0
            gain = self._gain(watch, short, long)
            mixed += span * (max(gain, _GAIN_ELSEWHERE) if point.position <= read_elsewhere else gain)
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

    def _within_reach(self, hit: Point, taken: list[int], needed: list[Point]) -> bool:
        later = [position for position in taken if position > hit.position] if taken else []
        if needed:
            later.append(needed[-1].position)
        return bool(later) and within_lookback(self._prefix, hit.position, min(later), self._implicit)

    def _add_spares(self, chosen: dict[Point, str], taken: list[int], written: int, slots: int) -> None:
        """Markers within what is read or written anyway cost nothing. Each goes where it may save most."""
        candidates = [
            point
            for watch in self._watches
            if (point := watch.point).position <= written
            and (point is not self._hit or point.kind != "tail" or point.hub)  # reading a turn renews it
            and point.position not in taken
            and point not in chosen
            and not (self._own.marks and self._is_a_guess(point))
        ]
        if len(candidates) + len(chosen) <= slots and not any(map(_inside, candidates)):
            for point in candidates:
                chosen[point] = self._purpose(point)
            return
        last_chance = self._chances.get(written, 0.0)
        spares = {}
        for point in candidates:
            chance = max(0.0, self._chances.get(point.position, 0.0) - last_chance)
            chance += max(_FALLBACK_CHANCE[point.kind], min(0.7, point.forks / 6))
            if not point.inside or point.forks or chance > 0.2:
                spares[point] = chance
        sizes = [0, *[point.size for point in chosen], *map(self._prefix.size_at, taken)]
        while spares and len(chosen) < slots:
            savings = {
                point: chance * (point.size - max([size for size in sizes if size <= point.size]))
                for point, chance in spares.items()
            }
            point = max(savings, key=savings.__getitem__)
            del spares[point]
            if not point.inside or point.position in self._splits or savings[point] > _SPLIT_COST:
                chosen[point] = self._purpose(point)
                sizes.append(point.size)

    def _is_a_guess(self, point: Point) -> bool:
        """A request that comes marked, perhaps by another engine, gets no fallback without a reason."""
        if point.forks or point.kind not in ("tools", "message", "last turn"):
            return False
        if point.kind == "last turn" and not within_lookback(
            self._prefix, point.position, self._prefix.end, True
        ):
            return False
        tail = self._watches[-1].point.position
        return self._chances.get(point.position, 0.0) < self._chances.get(tail, 1.0) + _CLEAR_LEAD

    def _purpose(self, point: Point) -> str:
        return "renew" if point.position <= self._start else "fallback"

    def _with_lifetimes(self, chosen: dict[Point, str], long_end: int, short: int, long: int) -> list[Mark]:
        own, ordered = self._own.marks, self._rules.style == "markers"
        marks: list[Mark] = []
        later = 0
        for point in sorted(chosen, key=_position, reverse=True):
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
