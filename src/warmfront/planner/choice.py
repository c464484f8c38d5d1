"""Turns the extent that is worth writing into markers, and finds a use for those that are left."""

from typing import Literal

from msgspec import Struct

from warmfront.cache import Entry, Placement
from warmfront.cache.lookup import within_lookback
from warmfront.planner.boundaries import Kind, is_inside_text
from warmfront.planner.extent import Extent, Pricing, best_extent
from warmfront.planner.traffic import Boundary
from warmfront.planner.tuning import TUNING

Purpose = Literal["write", "read", "renew", "fallback"]

_FALLBACK_CHANCES = dict(TUNING.fallback_chances)


class ChosenMarker(Struct, frozen=True):
    position: int
    kind: Kind
    seconds: int
    purpose: Purpose
    chance: float = 0.0  # that a write will be read within the shortest lifetime


class Choice(Struct, frozen=True):
    placement: Placement  # the caller's markers and ours
    added: list[ChosenMarker]
    note: str = ""  # why the prompt is not written to its end
    pinged_size: int = 0  # of what is written only because pings will keep it warm


class Chooser:
    """Works out one request's markers."""

    def __init__(
        self,
        boundaries: list[Boundary],
        warm: dict[int, Entry],
        own: Placement,
        pricing: Pricing,
    ) -> None:
        """`boundaries` are those that reach the provider's minimum. `warm` holds live entries by position."""
        self._prefix, self._rules = pricing.prefix, pricing.prefix.rules
        self._warm, self._own, self._hints, self._pricing = warm, own, pricing.hints, pricing
        self._hit = warm[max(warm)] if warm else None
        self._read_to = self._hit.position if self._hit else 0
        self._splits = self._hit.splits if self._hit else ()
        limit = pricing.hints.limit or self._prefix.end
        self._boundaries = [b for b in boundaries if b.position <= limit and self._may_mark(b)]
        self._taken = [position for position, _ in own.marks]  # by the caller's markers and the provider's
        self._chosen: dict[int, Purpose] = {}

    def choose(self) -> Choice:
        own = self._own
        if self._hit and not self._may_outlast(self._hit):
            self._pricing.long = self._pricing.short
        cold = [boundary for boundary in self._boundaries if boundary.position > self._read_to]
        extent = best_extent(cold, self._hit.size if self._hit else 0, self._splits, self._pricing)

        implicit = own.implicit and self._keeps_implicit(extent)
        if implicit:
            self._taken.append(next(self._prefix.implicit_ends(), 0))
        slots = self._rules.max_markers - len(self._taken) - own.doubled
        self._choose_needed(extent, slots, implicit)
        written = max([self._read_to, *self._taken, *self._chosen])
        self._choose_spares(written, slots)

        added = self._with_lifetimes(extent.long_end.position if extent.long_end else 0)
        marks = sorted([*own.marks, *[(marker.position, marker.seconds) for marker in added]])
        splits = {*self._splits, *[at for at in self._chosen if is_inside_text(self._prefix, at)]}
        placement = Placement(tuple(marks), tuple(sorted(splits)), implicit, own.doubled)
        is_callers_write = any(position == written for position, _ in own.marks)
        return Choice(placement, added, self._note(written), 0 if is_callers_write else extent.pinged_size)

    def _may_mark(self, boundary: Boundary) -> bool:
        if not boundary.inside:
            return self._takes_marker(boundary.position)
        if boundary.position in self._splits:
            return True
        # A new split ahead of the warm entry would change its prefix, and lose it.
        return self._hints.may_split and boundary.position > self._read_to

    def _takes_marker(self, position: int) -> bool:
        """OpenAI's own marker also ends entries where no other can stand, as after a shell's output."""
        return position in self._splits or self._prefix.markable_before(position) == position

    def _may_outlast(self, hit: Entry) -> bool:
        """A long-lived entry may be lost when a short-lived one before it expires. Will that one last?

        For a shared one, "usually" is enough: if it does expire, it is written again for the long lifetime.
        """
        weakest = hit if hit.lifetime < self._pricing.long.seconds else hit.base
        if weakest is None:
            return True
        return self._rules.style == "markers" and any(
            boundary.position >= weakest.position and boundary.is_often_renewed(weakest.lifetime)
            for boundary in self._boundaries
        )

    def _keeps_implicit(self, extent: Extent) -> bool:
        """OpenAI's own marker is the better way to write the tail, since it also looks further back."""
        prefix = self._prefix
        if prefix.outline.mode or len(self._own.marks) > self._rules.max_markers - 2:
            return True
        if not self._boundaries and not self._hints.limit:
            return True
        last = extent.end.position if extent.end else self._read_to
        implicit_end = next(prefix.implicit_ends(), 0)
        if self._hints.limit or (extent.long_end and extent.long_end.position >= implicit_end):
            return False
        return prefix.markable_before(prefix.end) <= last <= implicit_end

    def _choose_needed(self, extent: Extent, slots: int, implicit: bool) -> None:
        """The markers that write the extent, and one for the warm entry if they would not find it."""
        ends = [boundary.position for boundary in (extent.end, extent.long_end) if boundary]
        writes = [position for position in ends if position > max(self._taken, default=0)]
        needed: dict[int, Purpose] = {}
        is_out_of_reach = self._hit and not self._finds_hit([*self._taken, *writes], implicit)
        if is_out_of_reach and self._takes_marker(self._read_to):
            needed[self._read_to] = "read"
        needed.update(dict.fromkeys(writes, "write"))
        self._chosen = dict(list(needed.items())[: max(0, slots)])

    def _finds_hit(self, markers: list[int], implicit: bool) -> bool:
        nearest = min([position for position in markers if position >= self._read_to], default=None)
        if nearest is None:
            return False
        return nearest == self._read_to or within_lookback(self._prefix, self._read_to, nearest, implicit)

    def _choose_spares(self, written: int, slots: int) -> None:
        """Markers within what is read or written anyway cost nothing. Each goes where it may save most."""
        chances = {
            boundary: self._fallback_chance(boundary, written)
            for boundary in self._boundaries
            if boundary.position <= written and self._is_worth_a_spare(boundary)
        }
        marked_sizes = [0, *map(self._prefix.size_at, [*self._chosen, *self._taken])]

        def saving(boundary: Boundary) -> float:
            covered = max(size for size in marked_sizes if size <= boundary.size)
            return chances[boundary] * (boundary.size - covered)

        while chances and len(self._chosen) < slots:
            best = max(chances, key=saving)
            if not best.inside or best.position in self._splits or saving(best) > TUNING.split_cost:
                self._chosen[best.position] = "renew" if best.position <= self._read_to else "fallback"
                marked_sizes.append(best.size)
            del chances[best]

    def _is_worth_a_spare(self, boundary: Boundary) -> bool:
        if boundary.position in self._taken or boundary.position in self._chosen:
            return False
        if boundary.sighting.forks:
            return True
        if boundary.position == self._read_to and boundary.kind == "tail":
            return False  # reading a turn renews it
        if boundary.inside or self._is_a_guess(boundary):
            return self._lead(boundary, self._boundaries[-1].position) > TUNING.clear_lead
        return True

    def _is_a_guess(self, boundary: Boundary) -> bool:
        """A request that comes marked, perhaps by another engine, gets no fallback without a reason."""
        if not self._own.marks:
            return False
        if boundary.kind == "last turn":
            return within_lookback(self._prefix, boundary.position, self._prefix.end, True)
        return boundary.kind in ("tools", "message")

    def _lead(self, boundary: Boundary, later: int) -> float:
        """How much likelier this boundary is to be used again than the one at a later position."""
        chances = self._pricing.chances
        return max(0.0, chances.get(boundary.position, 0.0) - chances.get(later, 0.0))

    def _fallback_chance(self, boundary: Boundary, written: int) -> float:
        by_forks = boundary.sighting.forks * TUNING.fallback_chance_per_fork
        assumed = max(_FALLBACK_CHANCES.get(boundary.kind, 0), min(TUNING.highest_fallback_chance, by_forks))
        return assumed + self._lead(boundary, written)

    def _with_lifetimes(self, long_end: int) -> list[ChosenMarker]:
        pricing, kinds = self._pricing, {boundary.position: boundary.kind for boundary in self._boundaries}
        markers: list[ChosenMarker] = []
        for position in sorted(self._chosen, reverse=True):
            seconds = pricing.long.seconds if position <= long_end else pricing.short.seconds
            if self._rules.style == "markers":
                seconds = self._in_order(position, max([seconds, *[later.seconds for later in markers]]))
            elif position <= self._read_to:
                seconds = pricing.short.seconds  # OpenAI would write it again, whole, to hold it longer
            kind, chance = kinds.get(position, "last turn"), pricing.chances.get(position, 0.0)
            markers.append(ChosenMarker(position, kind, seconds, self._chosen[position], chance))
        return markers[::-1]

    def _in_order(self, position: int, seconds: int) -> int:
        """Lifetimes may only shorten along a prompt, and the caller's choice goes first."""
        if position in self._warm:
            seconds = max(seconds, self._warm[position].lifetime)
        seconds = next((theirs for at, theirs in self._own.marks if at > position), seconds)
        return min([seconds, *[theirs for at, theirs in self._own.marks if at < position]])

    def _note(self, written: int) -> str:
        if not self._boundaries and self._hints.limit:
            return "nothing that may be cached reaches this model's minimum"
        if not self._boundaries:
            return f"nothing that can be marked reaches this model's minimum of {self._rules.minimum} tokens"
        tail = self._boundaries[-1].position
        if tail <= written:
            return ""
        return (
            f"the end of the prompt is not written: {self._pricing.chances[tail]:.0%} of such ends come back"
        )
