"""Learns from each request's arrival, and lists its boundaries with the evidence for each."""

from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from warmfront.cache import Entry, Prefix
from warmfront.planner.boundaries import (
    HEAD_KINDS,
    Hints,
    Kind,
    before_closing_lines,
    ends_with_result,
    family,
    is_inside_text,
    markable_at_or_before,
    previous_turn,
    usual_boundaries,
)
from warmfront.planner.experience import (
    Arrival,
    ClosingLinesChanged,
    GivenUp,
    Returned,
    ReuseClass,
    Sent,
    Variant,
)
from warmfront.planner.forecast import ReuseEvidence
from warmfront.planner.knowledge import (
    EntryNote,
    Knowledge,
    Lessons,
    PendingReuse,
    Sighting,
    Stretch,
    TableAddress,
    Turn,
    route_key,
)
from warmfront.planner.overlap import Fork, Lookups, StretchPlace, find_overlap
from warmfront.planner.reuse import NO_COUNTS, BandCounts, band_of
from warmfront.planner.tuning import TUNING, Prior
from warmfront.wire.outline import TOOLS


class Boundary(Struct, eq=False):
    """A place in one request where an entry could end, and what is known of it."""

    position: int
    kind: Kind
    size: int
    inside: bool  # a marker here needs a text split in two
    sighting: Sighting  # as it will be remembered
    next_use: ReuseEvidence
    later_uses: ReuseEvidence

    def is_often_renewed(self, lifetime: int) -> bool:
        """Whether other conversations read up to here often enough that an entry usually outlasts a pause."""
        return self.sighting.forks > TUNING.hub_forks and self.sighting.fork_gap < lifetime

    def is_kept_warm(self, lifetime: int) -> bool:
        """Whether so many other conversations read up to here that an entry will not expire."""
        sighting = self.sighting
        return (
            sighting.forks > TUNING.busy_forks and sighting.fork_gap * TUNING.reads_that_keep_warm < lifetime
        )


class SeenRequest:
    """One request, set against those before it. Making one counts the returns that it brings."""

    def __init__(
        self, prefix: Prefix, now: float, route: str, places: Lookups, knowledge: Knowledge, lessons: Lessons
    ) -> None:
        self.prefix, self.time, self.places = prefix, now, places
        self._knowledge, self._lessons, self._route_key = knowledge, lessons, route_key(prefix, route)
        self._route = knowledge.experience(self._route_key, prefix)
        self._cache = knowledge.experience(prefix.root, prefix)
        self.overlap = find_overlap(places, knowledge)
        self.boundaries: list[Boundary] = []  # in prompt order
        self._passed = {at: self._count_return(found) for at, found in self.overlap.sightings.items()}
        if not self.overlap.extends:
            self._give_up_previous_turn()

    @property
    def on_new_route(self) -> bool:
        """Whether its route has had too few requests to have learned much of its own."""
        return all(table.started <= TUNING.new_route_prefixes for table in self._route.tables.values())

    @property
    def skips_a_turn(self) -> bool:
        """Whether it continues a conversation of this process, by way of a turn that was sent elsewhere."""
        if not self.overlap.extends or self.places.previous_turn in self._knowledge.records:
            return False
        earlier_end = previous_turn(self.prefix, len(self.prefix.segments) - 1)
        return max(self.overlap.sightings) < self.prefix.markable_before(earlier_end)

    def list_boundaries(self, hints: Hints, doubted_from: int) -> None:
        """Choose the boundaries to weigh, and count each as waiting. Few past `doubted_from` will return."""
        forks = self._note_forks(hints.may_split)
        offered = usual_boundaries(self.prefix, hints, self.overlap.shared, self.overlap.extends)
        if hints.may_split and not hints.limit and self._route.closing_lines:
            position = before_closing_lines(self.prefix, ceil(self._route.closing_lines))
            if position > self.overlap.shared:
                offered.setdefault(position, "lines")
        hubs = self._hubs()
        known = {*hubs, *forks[-1:], *sorted(self.overlap.sightings)[-1:]}
        arrival = self._arrival()
        variant = self._variant(arrival, hubs)
        for position in sorted(known | set(offered)):
            kind, prior = offered.get(position), self._prior(position, hints)
            if kind is not None and position > self.overlap.shared:
                doubtful = kind == "lines" or position > doubted_from
                self._add_new(position, kind, ReuseClass(kind, arrival, doubtful, variant), prior)
            else:
                self._add_known(position, kind, prior)

    def remember(self, entries: list[Entry]) -> None:
        """Keep what later requests will look for. `entries` are those that this one reads or writes."""
        changed = {at: self._passed[at] for at, found in self.overlap.sightings.items() if found.pending}
        changed.update({boundary.position: boundary.sighting for boundary in self.boundaries})
        for entry in entries:
            # The caller's markers and the provider's own can stand where no boundary was offered.
            sighting = changed.get(entry.position) or self._sighting(entry.position, "message")
            note = EntryNote(entry.lifetime, entry.expires, entry.splits)
            changed[entry.position] = replace(sighting, entry=note)
        for position, sighting in changed.items():
            self._knowledge.keep(self.prefix.key(position), sighting, self._lessons)
        self._remember_stretches([found for at, found in changed.items() if self._needs_stretch(found)])
        waiting = [boundary.sighting.pending for boundary in self.boundaries]
        turn = Turn(self.time, tuple(filter(None, waiting)))
        self._knowledge.keep(self.places.turn, turn, self._lessons)

    def _needs_stretch(self, sighting: Sighting) -> bool:
        """Whether later requests could fail to ask for this sighting by its key."""
        in_use = sighting.pending or sighting.entry
        return bool(in_use and (sighting.forks or sighting.position not in self.places.block_ends))

    def _remember_stretches(self, sightings: list[Sighting]) -> None:
        for place in self.places.stretches:
            within = [found for found in sightings if place.start <= found.position < place.end]
            if within or not self._is_stored(place):
                self._knowledge.keep(place.key, Stretch(self.time, place.atoms, tuple(within)), self._lessons)

    def _is_stored(self, place: StretchPlace) -> bool:
        """Every request of a busy route passes the head's stretches, and need not store the same again."""
        known = self._knowledge.records.get(place.key)
        if not isinstance(known, Stretch) or known.sightings or known.atoms != place.atoms:
            return False
        return self.time - known.time < self._route.lifetime * TUNING.cohort_span

    def _count_return(self, earlier: Sighting) -> Sighting:
        if earlier.pending is None:
            return replace(earlier, time=self.time)
        for address in earlier.pending.tables:
            returned = Returned(address.reuse_class, earlier.time, self.time)
            self._knowledge.learn(address.experience, returned, self._lessons)
        gaps = self._with_gap(earlier.gaps, earlier.time) if _has_own_rhythm(earlier) else None
        return replace(earlier, time=self.time, pending=None, gaps=gaps)

    def _with_gap(self, gaps: BandCounts | None, since: float) -> BandCounts:
        band = band_of(self.time - since, self._route.lifetime)
        return (gaps or NO_COUNTS).plus(first=0, last=band, count=1, returns=1)

    def _give_up_previous_turn(self) -> None:
        """A conversation that goes on without a prefix will not come back to it. No need to wait."""
        key = self.places.previous_turn
        turn = None if key is None else self._knowledge.records.get(key)
        if key is None or not isinstance(turn, Turn):
            return
        for pending in turn.pending:
            if pending.position > self.overlap.shared:
                for address in pending.tables:
                    given_up = GivenUp(address.reuse_class, turn.time)
                    self._knowledge.learn(address.experience, given_up, self._lessons)
        self._knowledge.keep(key, replace(turn, pending=()), self._lessons)

    def _sighting(self, position: int, kind: Kind) -> Sighting:
        return self._passed.get(position) or Sighting(position, kind, self.time)

    def _note_forks(self, may_split: bool) -> list[int]:
        """The places, able to take a marker, at which this request parts from earlier ones."""
        forks = {markable_at_or_before(self.prefix, f.position, may_split): f for f in self.overlap.forks}
        forks.pop(0, None)
        for position, fork in forks.items():
            sighting = self._sighting(position, "fork")
            if position not in self._passed:
                sighting = replace(sighting, gaps=self._with_gap(None, fork.earlier_time))
                self._note_closing_lines(position, fork)
            self._passed[position] = _forked(sighting, self.time)
        return sorted(forks)

    def _note_closing_lines(self, position: int, fork: Fork) -> None:
        """A document and a question in one string: expect the next document to end as far from the end."""
        prefix = self.prefix
        index, block, lines = prefix.locate(position)
        if lines and prefix.block_end(index, block) == prefix.end:
            # A text that grows ahead of its question has fewer closing lines than new ones.
            count = min(prefix.end, fork.earlier_end) - position
            self._knowledge.learn(self._route_key, ClosingLinesChanged(max(1, count)), self._lessons)

    def _hubs(self) -> list[int]:
        hubs = [found for found in self._passed.values() if found.forks >= TUNING.hub_forks]
        busiest = sorted(hubs, key=lambda hub: hub.forks)[-TUNING.watched_hubs :]
        return sorted(hub.position for hub in busiest)

    def _arrival(self) -> Arrival:
        prefix = self.prefix
        has_history, after_tool = len(prefix.segments) - prefix.head > 1, ends_with_result(prefix)
        if self.overlap.extends:
            return Arrival("end", has_history, after_tool)
        index = prefix.segment_at(min(self.overlap.shared + 1, prefix.end))
        if index < prefix.head:
            return Arrival("tools" if index == TOOLS else "system", has_history, after_tool)
        return Arrival("opening" if index == prefix.head else "history", has_history, after_tool)

    def _variant(self, arrival: Arrival, hubs: list[int]) -> Variant:
        prefix = self.prefix
        busy = [position for position in hubs if self._passed[position].forks >= TUNING.busy_forks]
        new_size = prefix.size - prefix.size_at(self.overlap.shared) if arrival.parts_in == "opening" else 0
        return Variant(
            opening=prefix.key(busy[-1]) if busy else 0,
            output_limit=prefix.outline.output_limit.bit_length(),
            size=new_size.bit_length() // 2,
        )

    def _prior(self, position: int, hints: Hints) -> Prior:
        if hints.policy is None:
            return TUNING.usual
        lifetimes = [seconds for end, seconds in hints.policy if position <= end]
        if not lifetimes:
            return TUNING.doubtful
        return TUNING.slow if max(lifetimes) > self._route.lifetime else TUNING.usual

    def _add_new(self, position: int, kind: Kind, reuse_class: ReuseClass, prior: Prior) -> None:
        classes = [replace(reuse_class, variant=None), reuse_class]
        sighting = Sighting(position, kind, self.time, self._expect(position, classes))
        next_use = self._evidence(TUNING.doubtful if reuse_class.doubtful else prior, classes)
        self._add(sighting, next_use, self._evidence(_once_returned(prior), [ReuseClass(family(kind))]))

    def _add_known(self, position: int, offered: Kind | None, prior: Prior) -> None:
        sighting = self._sighting(position, offered or "fork")
        if offered in HEAD_KINDS:
            sighting = replace(sighting, kind=offered)
        is_hub = sighting.forks >= TUNING.hub_forks and sighting.kind not in HEAD_KINDS
        classes = [ReuseClass("shared" if is_hub else family(sighting.kind))]
        sighting = replace(sighting, pending=self._expect(position, classes))
        is_shared = any(found.forks for at, found in self._passed.items() if at >= position)
        evidence = replace(
            self._evidence(_once_returned(prior), classes), own_gaps=sighting.gaps if is_shared else None
        )
        self._add(sighting, evidence, evidence)

    def _add(self, sighting: Sighting, next_use: ReuseEvidence, later_uses: ReuseEvidence) -> None:
        position = sighting.position
        size, inside = self.prefix.size_at(position), is_inside_text(self.prefix, position)
        self.boundaries.append(
            Boundary(position, sighting.kind, size, inside, sighting, next_use, later_uses)
        )

    def _expect(self, position: int, classes: list[ReuseClass]) -> PendingReuse:
        addresses = [TableAddress(self._route_key, reuse_class) for reuse_class in classes]
        # Where each prompt is a route of its own, no route could learn alone. So the cache learns too.
        broadest = self._route.tables.get(classes[0])
        if broadest is None or broadest.started < TUNING.pooled_prefixes:
            addresses.append(TableAddress(self.prefix.root, classes[0]))
        for address in addresses:
            self._knowledge.learn(address.experience, Sent(address.reuse_class, self.time), self._lessons)
        return PendingReuse(position, tuple(addresses))

    def _evidence(self, prior: Prior, classes: list[ReuseClass]) -> ReuseEvidence:
        tables = [self._cache.tables.get(classes[0]), *map(self._route.tables.get, classes)]
        return ReuseEvidence(prior, tuple(filter(None, tables)))


def _once_returned(prior: Prior) -> Prior:
    return TUNING.usual if prior == TUNING.doubtful else prior


def _has_own_rhythm(sighting: Sighting) -> bool:
    """A conversation's turn is used once more, by the next turn. Other prefixes are used again and again."""
    return family(sighting.kind) != "history" or sighting.forks >= TUNING.hub_forks


def _forked(sighting: Sighting, now: float) -> Sighting:
    gap = now - sighting.forked_at
    if sighting.forks > 1:
        gap = sighting.fork_gap + (gap - sighting.fork_gap) * TUNING.fork_gap_weight
    return replace(sighting, forks=sighting.forks + 1, forked_at=now, fork_gap=gap)
