"""Decides on fingerprints alone, so that live traffic and a replayed log get the same decisions."""

from copy import copy
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from warmfront.bounded import BoundedMap
from warmfront.cache import CacheModel, Entry, Outcome, Placement, Prefix
from warmfront.planner import budget
from warmfront.planner.boundaries import NO_HINTS, Hints
from warmfront.planner.choice import Choice, Chooser
from warmfront.planner.decision import Decision
from warmfront.planner.experience import ContinuedOnServer, Experience
from warmfront.planner.extent import Pricing, long_lifetime_pays
from warmfront.planner.knowledge import Knowledge, Lessons, Sighting
from warmfront.planner.overlap import Lookups, PrefixOverlap, find_overlap, lookups
from warmfront.planner.peers import PeerReads
from warmfront.planner.pings import Pings
from warmfront.planner.sharing import Fetched
from warmfront.planner.traffic import SeenRequest
from warmfront.planner.tuning import TUNING
from warmfront.wire.outline import ATOM
from warmfront.wire.usage import Usage

DEFAULT_MEMORY = 256_000_000
# One decision, or one small note, is kept for each so many bytes of `memory`.
_MEMORY_PER_DECISION, _MEMORY_PER_NOTE = 200_000, 20_000


class WarmPart(Struct, frozen=True):
    """How much of a request the provider is believed to hold. Its size is 0 where the cache is cold."""

    size: int = 0  # in the units of `Prefix.size`
    lifetime: int = 0  # seconds
    position: int = 0
    has_peers: bool = False  # unknown processes write to this cache too, so it may hold more


class _Shape(NamedTuple):
    """Equal for a planned request and for that request read back, whose splits have moved its positions."""

    root: int
    size: int
    segments: int
    implicit: bool
    markers: int
    marked_size: int

    @classmethod
    def of(cls, prefix: Prefix, placement: Placement) -> "_Shape":
        marks = placement.marks
        marked_size = prefix.size_at(marks[-1][0]) if marks else 0
        return cls(
            prefix.root, prefix.size, len(prefix.segments), placement.implicit, len(marks), marked_size
        )


class Planner:
    """Chooses each request's markers, and learns from it. Not thread-safe. `memory` is in bytes."""

    def __init__(self, keep_alive: bool = False, memory: int = DEFAULT_MEMORY) -> None:
        self._knowledge = Knowledge(memory * 5 // 10)
        self._has_state = False  # a shared state remembers what this process has to forget
        self._belief = CacheModel(memory * 2 // 10)  # what the provider is believed to hold
        self._latest_time = 0.0  # of a planned request
        self._pings = Pings(self._belief, self._knowledge, memory * 2 // 10) if keep_alive else None
        self._peers = PeerReads(memory // _MEMORY_PER_NOTE)
        self._planned: BoundedMap[_Shape, None] = BoundedMap(memory // _MEMORY_PER_NOTE)
        self._unanswered: BoundedMap[int, Decision] = BoundedMap(memory // _MEMORY_PER_DECISION)  # by ticket
        # By prompt: requests that failed, and unanswered ones that may be planned again as they are.
        self._repeatable: BoundedMap[int, Decision] = BoundedMap(memory // _MEMORY_PER_DECISION)

    def plan(
        self,
        prefix: Prefix,
        now: float,
        route: str = "",
        own: Placement | None = None,
        hints: Hints = NO_HINTS,
        may_ping: bool = True,
        places: Lookups | None = None,
    ) -> Decision:
        """`own` stands in for the request's own markers; `Placement()` plans as if it had none.

        `places` are the request's `lookups`, if the caller has worked them out already.
        """
        rules, outline, now = prefix.rules, prefix.outline, self._time_in_order(now)
        own = prefix.placement() if own is None else own
        decision = Decision(prefix, now, Choice(own, []), own, route, _restricted(hints, prefix, own))
        if outline.partial:
            self._knowledge.learn(prefix.root, ContinuedOnServer(now), decision.lessons)
        elif rules.style == "automatic":
            self._plan_automatic(decision, places)
        elif rules.style != "none" and not self._is_planned(decision):
            decision.pinging = may_ping and self._pings is not None and rules.ping_tokens is not None
            if not self._repeat_earlier(decision):
                self._plan_markers(decision, places)
        return decision

    def _time_in_order(self, now: float) -> float:
        """A thread can be overtaken after it has read the clock. Its request still goes out second."""
        was_overtaken = now < self._latest_time <= now + TUNING.overtaken_seconds
        if not was_overtaken:
            self._latest_time = now
        return self._latest_time

    def warm_part(self, prefix: Prefix, now: float) -> WarmPart:
        """The longest entry on this prefix that is believed to be warm. Nothing is learned or changed."""
        if prefix.rules.style == "automatic":
            entry = self._belief.automatic_hit(prefix, now)
        else:
            overlap = find_overlap(lookups(prefix, route=""), self._knowledge)
            warm = self._warm_entries(prefix, overlap, now, NO_HINTS)
            entry = warm[max(warm)] if warm else None
        part = WarmPart(entry.size, entry.lifetime, entry.position) if entry else WarmPart()
        return replace(part, has_peers=self._peers.are_known(prefix.root, now))

    def take_over(self, fetched: Fetched) -> None:
        """Learn what other processes have left in a shared state about a request that is to be planned."""
        self._has_state = True
        self._knowledge.experiences.update(fetched.experiences)
        for key, record in fetched.records.items():
            known = self._knowledge.records.get(key)
            if known is None or record.time >= known.time:
                self._knowledge.records[key] = record
        for sighting in find_overlap(fetched.places, self._knowledge).sightings.values():
            self._adopt_entry(fetched.prefix, sighting, fetched.time)

    def _adopt_entry(self, prefix: Prefix, sighting: Sighting, now: float) -> None:
        note = sighting.entry
        if note is None or note.expires < now:
            return
        key, size = prefix.key(sighting.position, note.splits), prefix.size_at(sighting.position)
        known = self._belief.entry(key)
        # An entry that a reply has shown to be gone stays so, unless it was written again since.
        if known is None or note.expires > max(known.expires, known.ready_at + known.lifetime, known.held):
            tokens = known.tokens if known else round(size * self._belief.density(prefix))
            entry = Entry(key, sighting.position, size, tokens, note.lifetime, note.expires - note.lifetime)
            entry.splits, entry.ready_at = note.splits, min(now, entry.ready_at)
            self._belief.adopt(entry, now)

    def _is_planned(self, decision: Decision) -> bool:
        marked = decision.own.marks or decision.prefix.outline.mode
        return bool(marked) and _Shape.of(decision.prefix, decision.own) in self._planned

    def _repeat_earlier(self, decision: Decision) -> bool:
        """A retry is no sign that such prompts recur, so it gets the same markers and teaches nothing."""
        earlier = self._repeatable.get(decision.prompt_key)
        if earlier is None or decision.time - earlier.time > TUNING.retry_seconds:
            return False
        if earlier.own != decision.own or earlier.hints != decision.hints:
            return False
        decision.choice, decision.boundaries = earlier.choice, earlier.boundaries
        decision.turn_key = earlier.turn_key
        self._expect(decision, decision.prefix)
        return True

    def _see(self, decision: Decision, places: Lookups | None) -> SeenRequest:
        prefix, own, hints = decision.prefix, decision.own, decision.hints
        places = places or lookups(prefix, decision.route)
        seen = SeenRequest(prefix, decision.time, decision.route, places, self._knowledge, decision.lessons)
        seen.list_boundaries(hints, _deliberate_stop(prefix, own))
        decision.boundaries, decision.turn_key = seen.boundaries, places.turn
        return seen

    def _plan_markers(self, decision: Decision, places: Lookups | None) -> None:
        prefix, seen = decision.prefix, self._see(decision, places)
        calibrated = self._belief.calibrated(prefix)
        margin = TUNING.minimum_margin if calibrated else TUNING.uncalibrated_minimum_margin
        smallest = prefix.rules.minimum * margin / self._belief.density(prefix)
        cacheable = [boundary for boundary in seen.boundaries if boundary.size >= smallest]
        warm = self._trusted_entries(decision, seen.overlap)
        read_by_peers = self._peers.reach(decision, seen)
        # A conversation that seems to pause here has most likely gone on in another process.
        decision.pinging &= read_by_peers.family != "history"
        pricing = self._pricing(decision, warm[max(warm)].size if warm else 0)
        pricing.read_by_peers, pricing.sent_before = read_by_peers.position, seen.overlap.shared
        if self._peers.share_conversations(decision, seen):  # then most returns go uncounted here
            pricing.written_anyway = max(pricing.written_anyway, _deliberate_stop(prefix, decision.own))
        decision.choice = Chooser(cacheable, warm, decision.own, pricing).choose()
        if decision.placement != decision.own:
            self._planned[_Shape.of(prefix, decision.placement)] = None
        elif decision.own.marks:
            self._repeatable[decision.prompt_key] = decision
        outcome = self._expect(decision, prefix)
        used = [outcome.hit, *outcome.renewed, *outcome.entries]
        seen.remember([entry for entry in used if entry])
        self._bill(decision, outcome, seen.overlap)

    def _plan_automatic(self, decision: Decision, places: Lookups | None) -> None:
        """All is written without markers. At most, a field of the request chooses the lifetime."""
        prefix, rules = decision.prefix, decision.prefix.rules
        chosen_by_caller = prefix.outline.default_ttl or prefix.outline.tail_marker or prefix.outline.mode
        if not rules.lifetime_field or chosen_by_caller:
            self._expect(decision, prefix)
            return
        warm = self.warm_part(prefix, decision.time)
        seen, pricing = self._see(decision, places), self._pricing(decision, warm.size)
        cacheable = prefix.size * self._belief.density(prefix) >= rules.minimum
        if cacheable and long_lifetime_pays(seen.boundaries, warm.size, warm.lifetime, pricing):
            decision.lifetime, prefix = pricing.long, copy(prefix)
            prefix.outline = replace(prefix.outline, default_ttl=pricing.long.name)
        seen.remember([])
        self._bill(decision, self._expect(decision, prefix), seen.overlap)

    def _warm_entries(
        self, prefix: Prefix, overlap: PrefixOverlap, now: float, hints: Hints
    ) -> dict[int, Entry]:
        """By position, the live entries that this request may read."""
        warm = {}
        for position, sighting in overlap.sightings.items():
            note = sighting.entry
            if note and position <= (hints.limit or position) and (hints.may_split or not note.splits):
                entry = self._belief.entry(prefix.key(position, note.splits))
                if entry and entry.live(now):
                    warm[position] = entry
        return warm

    def _trusted_entries(self, decision: Decision, overlap: PrefixOverlap) -> dict[int, Entry]:
        """The warm entries to build on.

        A marker that renews a long-lived entry pays the long lifetime's price if that entry is gone.
        So once such bets have lost too much, no entry is trusted to have outlasted a pause.
        """
        prefix, now = decision.prefix, decision.time
        warm = self._warm_entries(prefix, overlap, now, decision.hints)
        if not budget.is_overdrawn(self._knowledge.experience(prefix.root, prefix)):
            return warm
        used_since = now - prefix.rules.lifetimes[0].seconds
        return {at: entry for at, entry in warm.items() if entry.expires - entry.lifetime >= used_since}

    def _pricing(self, decision: Decision, warm_size: int) -> Pricing:
        prefix, rules, now = decision.prefix, decision.prefix.rules, decision.time
        cache = self._knowledge.experience(prefix.root, prefix)
        short, long = rules.lifetimes[0], rules.lifetimes[-1]
        if prefix.outline.default_ttl:
            short = long = rules.lifetime(prefix.outline.default_ttl) or short
        density = self._belief.density(prefix)
        hints = decision.hints
        pricing = Pricing(prefix, now, short, long, hints)
        if decision.pinging:
            pricing.pinged_size = budget.pinged_tokens(cache, prefix.size * density, long) / density
            kept_warm = [it.size for it in decision.boundaries if it.is_kept_warm(short.seconds)]
            pricing.kept_warm_size = max(kept_warm, default=0)
        if long.write > short.write:
            tokens = budget.long_lived_tokens(cache, prefix.size * density, long.write - short.write)
            pricing.long_lived_size = warm_size + tokens / density
        if hints.recurs:
            pricing.written_anyway = prefix.end
        elif self._may_miss_returns(decision, cache):
            pricing.written_anyway = _deliberate_stop(prefix, decision.own)
        return pricing

    def _may_miss_returns(self, decision: Decision, cache: Experience) -> bool:
        """Whether the counts could be missing this prompt's returns, so that it should be written anyway."""
        now, continued_at = decision.time, cache.continued_at
        return (
            (cache.requests < TUNING.requests_before_trust and decision.hints.policy is None)
            or _is_sampled(decision.prefix)
            or (continued_at is not None and now - continued_at < TUNING.continuation_seconds)
            or (not self._has_state and self._knowledge.forgets_within(cache.lifetime, now))
            or budget.is_overdrawn(cache)
        )

    def _bill(self, decision: Decision, outcome: Outcome, overlap: PrefixOverlap) -> None:
        has_own, pinged_size = bool(decision.own.marks), decision.choice.pinged_size
        event = budget.billed(outcome, overlap, decision.time, has_own, pinged_size)
        decision.credited = None if decision.own.marks else event
        self._knowledge.learn(decision.prefix.root, event, decision.lessons)

    def _expect(self, decision: Decision, sent: Prefix) -> Outcome:
        outcome = decision.outcome = self._belief.serve(sent, decision.placement, decision.time)
        writer = self._unanswered.get(outcome.awaited)
        if writer and decision.time - writer.time <= TUNING.retry_seconds:
            saving = outcome.awaited_tokens * (sent.rules.lifetimes[0].write - sent.rules.read)
            # A writer that adds little may itself be waiting for the one that writes the rest.
            decision.waits_for = writer if saving >= TUNING.worth_holding else writer.waits_for
        self._unanswered[outcome.ticket] = decision
        return outcome

    def observe(self, decision: Decision, usage: Usage | None, weight: int = 0) -> bool:
        """The request was served. True if the reply has given the decision new lessons to hand on.

        `weight` is the memory that keeping the request for pings would take.
        """
        if decision.outcome is None or decision.answered:
            return False
        decision.answered, decision.waits_for = True, None
        self._unanswered.pop(decision.outcome.ticket, None)
        self._repeatable.pop(decision.prompt_key, None)
        decision.lessons = Lessons()  # the plan's were handed on long ago
        if usage:
            self._peers.notice(decision, usage)
            if decision.credited and (loss := budget.unearned(decision.credited, decision.outcome, usage)):
                self._knowledge.learn(decision.prefix.root, loss, decision.lessons)
            self._belief.settle(decision.outcome, usage)
        if self._pings and decision.source:
            self._pings.answered(decision, usage)
        elif self._pings and decision.pinging and usage:
            self._pings.watch(decision, weight)
        return bool(decision.lessons.events)

    def failed(self, decision: Decision, rate_limited: bool = False) -> None:
        """The request was refused or lost, so it wrote nothing."""
        if rate_limited and decision.source and self._pings:
            self._pings.give_way(decision.prefix.root)
        if decision.outcome and not decision.answered:
            self._belief.withdraw(decision.outcome)
            self._unanswered.pop(decision.outcome.ticket, None)
            decision.waits_for = None
            if decision.boundaries:
                self._repeatable[decision.prompt_key] = decision

    def next_due(self) -> float | None:
        return self._pings.next_due() if self._pings else None

    def paused(self, now: float) -> list[Decision]:
        """The requests for which `due` may offer a ping now."""
        return self._pings.waiting(now) if self._pings else []

    def due(self, now: float) -> list[Decision]:
        """Pings to send now. Each reads its source's prefix up to its last marker."""
        return self._pings.due(now) if self._pings else []


def learns_from(prefix: Prefix) -> bool:
    """Whether there is anything to choose for such a request, and so any use in what others have learned."""
    return not prefix.outline.partial and bool(prefix.rules.marker_field or prefix.rules.lifetime_field)


def _is_sampled(prefix: Prefix) -> bool:
    """By the prompt alone. Its first atom names the cache, which differs between a test and production."""
    return xxh3_64_intdigest(prefix.atoms[ATOM:]) % TUNING.sampled_one_in == 0


def _deliberate_stop(prefix: Prefix, own: Placement) -> int:
    """The prompt's end, unless the caller marked the last exchange short of it, presumably for a reason."""
    last_marker = own.marks[-1][0] if own.marks and not own.implicit else 0
    last_exchange = max(prefix.head, len(prefix.segments) - 3)
    return last_marker if prefix.segment_at(last_marker) >= last_exchange else prefix.end


def _restricted(hints: Hints, prefix: Prefix, own: Placement) -> Hints:
    """The hints, less what the model or the caller rules out."""
    rules = prefix.rules
    if rules.binds_thinking and prefix.outline.may_think:
        hints = replace(hints, may_split=False)
    if rules.style == "breakpoints" and not (own.implicit or hints.override):
        # In explicit mode the caller has said that nothing past its last marker may be stored.
        last = own.marks[-1][0] if own.marks else 1
        hints = replace(hints, limit=min(last, hints.limit or last))
    return hints
