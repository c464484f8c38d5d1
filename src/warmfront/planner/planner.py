"""Decides on fingerprints alone, so that live traffic and a replayed log get the same decisions."""

from collections import OrderedDict
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from warmfront.cache import CacheModel, Placement, Prefix
from warmfront.cache.recent import remember
from warmfront.planner import habit
from warmfront.planner.boundaries import NO_HINTS, Hints
from warmfront.planner.choice import Choice, Chooser
from warmfront.planner.company import Company
from warmfront.planner.decision import Decision
from warmfront.planner.pings import Pings
from warmfront.planner.traffic import Traffic
from warmfront.planner.visit import Visit
from warmfront.wire.usage import Usage

DEFAULT_MEMORY = 256_000_000
# Token counts are estimates, and a marker just under the minimum is ignored at no cost.
_MINIMUM_MARGIN, _UNCALIBRATED_MARGIN = 0.92, 0.8
_RETRY_SECONDS = 120
_MEMORY_PER_UNANSWERED, _MEMORY_PER_RECENT = 100_000, 20_000
# Below this saving, in tokens at the input price, holding a request back is not worth the wait.
_WORTH_WAITING = 2_000


class WarmPart(Struct, frozen=True):
    """How much of a request the provider is believed to hold. All zero where the cache is cold."""

    size: int = 0  # in the units of `Prefix.size`
    lifetime: int = 0  # seconds
    position: int = 0


class Planner:
    """Not thread-safe. `memory` is in bytes."""

    def __init__(self, keep_alive: bool = False, memory: int = DEFAULT_MEMORY) -> None:
        self._traffic = Traffic(memory * 5 // 10)
        self._belief = CacheModel(memory * 2 // 10)
        self._pings = Pings(self._belief, memory * 2 // 10) if keep_alive else None
        self._unanswered: OrderedDict[int, Decision] = OrderedDict()  # by ticket
        self._unanswered_prompts: dict[int, Decision] = {}
        self._max_unanswered, self._max_recent = (
            memory // _MEMORY_PER_UNANSWERED,
            memory // _MEMORY_PER_RECENT,
        )
        self._company = Company(self._max_recent)
        self._planned: OrderedDict[tuple[int, ...], None] = OrderedDict()
        self._replies: OrderedDict[tuple[int, str], Visit] = OrderedDict()

    def plan(
        self,
        prefix: Prefix,
        now: float,
        route: str = "",
        own: Placement | None = None,
        hints: Hints = NO_HINTS,
        may_ping: bool = True,
    ) -> Decision:
        """`own` stands in for the request's own markers; `Placement()` plans as if it had none."""
        rules, outline = prefix.rules, prefix.outline
        own = prefix.placement() if own is None else own
        decision = Decision(prefix, now, Choice(own, []), own)
        if outline.partial or rules.style == "none":
            if earlier := self._replies.pop((prefix.root, hints.follows), None):
                self._traffic.age(now)
                self._traffic.pass_through(earlier, inf)
            return decision
        if rules.style != "automatic":
            if (own.marks or outline.mode) and _signature(prefix, own) in self._planned:
                return decision
            if rules.binds_thinking and outline.may_think and hints.may_split:
                hints = replace(hints, may_split=False, splits=None)
            if rules.style == "breakpoints" and not (own.implicit or hints.override):
                # In explicit mode the caller has said that nothing past its last marker may be stored.
                last = own.marks[-1][0] if own.marks else 1
                hints = replace(hints, limit=min(last, hints.limit or last))
            decision.route, decision.hints = route, hints
            decision.pinging = may_ping and self._pings is not None and rules.ping_tokens is not None
            self._choose(decision)
        self._expect(decision)
        return decision

    def warm_part(self, prefix: Prefix, now: float) -> WarmPart:
        """The longest entry on this prefix that is believed to be warm. Nothing is learned or changed."""
        if prefix.rules.style == "automatic":
            entry = self._belief.automatic_hit(prefix, now)
        else:
            entry = self._traffic.longest_warm(prefix, now)
        return WarmPart(entry.size, entry.lifetime, entry.position) if entry else WarmPart()

    def _choose(self, decision: Decision) -> None:
        prefix, own, now = decision.prefix, decision.own, decision.time
        twin = self._unanswered_prompts.get(decision.key)
        if twin and (twin.own, twin.hints) == (own, decision.hints) and now - twin.time < _RETRY_SECONDS:
            # A retry is no sign that such prompts recur.
            decision.twin, decision.choice, decision.visit = twin, twin.choice, twin.visit
            return
        approach = self._traffic.approach(prefix, now, decision.hints.may_split)
        decision.visit = approach.visit
        if not habit.follow(decision, approach, self._traffic):
            marked = own.marks[-1][0] if own.marks and not own.implicit else 0
            visit = self._traffic.survey(prefix, approach, decision.route, decision.hints, marked)
            margin = _MINIMUM_MARGIN if self._belief.calibrated(prefix) else _UNCALIBRATED_MARGIN
            minimum = prefix.rules.minimum * margin / self._belief.density(prefix)
            chooser = Chooser(prefix, visit, own, decision.hints, minimum, decision.pinging)
            decision.choice = chooser.choose(
                prefix.end if decision.hints.recurs else self._company.reach(decision)
            )
            habit.form(decision, approach)
        self._unanswered_prompts[decision.key] = decision
        if decision.choice.placement != own:
            remember(self._planned, _signature(prefix, decision.placement), None, self._max_recent)

    def _expect(self, decision: Decision) -> None:
        prefix = decision.prefix
        outcome = decision.outcome = self._belief.serve(
            prefix, decision.choice.placement, decision.time, hit=decision.likely_hit
        )
        if decision.visit:
            decision.visit.note_entries(outcome)
        rules = prefix.rules
        if outcome.awaited_tokens * (rules.lifetimes[0].write - rules.read) >= _WORTH_WAITING:
            decision.waits_for = self._unanswered.get(outcome.awaited)
        elif writer := self._unanswered.get(outcome.awaited):
            # That request adds little, but may itself be waiting for the one that writes the rest.
            decision.waits_for = writer.waits_for
        self._unanswered[outcome.ticket] = decision
        while (oldest := next(iter(self._unanswered.values()))) is not decision and (
            len(self._unanswered) > self._max_unanswered or decision.time - oldest.time > _RETRY_SECONDS
        ):
            self._close(oldest)

    def _close(self, decision: Decision, retryable: bool = False) -> None:
        if decision.outcome and not retryable:
            self._unanswered.pop(decision.outcome.ticket, None)
            if self._unanswered_prompts.get(decision.key) is decision:
                del self._unanswered_prompts[decision.key]
        decision.waits_for = None

    def observe(self, decision: Decision, usage: Usage | None, reply_id: str = "", weight: int = 0) -> None:
        """The request was served. `weight` is the memory that keeping it for pings would take."""
        if decision.outcome is None or decision.answered:
            return
        decision.answered = True
        self._close(decision)
        if usage:
            self._company.notice(decision, usage)
            self._belief.settle(decision.outcome, usage)
        if decision.source:
            if self._pings:
                self._pings.answered(decision, usage)
            return
        if twin := decision.twin:
            decision.twin = None
            self._close(twin)
            if twin.answered:
                approach = self._traffic.approach(decision.prefix, decision.time, decision.hints.may_split)
                decision.visit = self._traffic.survey(
                    decision.prefix, approach, decision.route, decision.hints
                )
        if decision.visit and reply_id:
            remember(self._replies, (decision.prefix.root, reply_id), decision.visit, self._max_recent)
        if self._pings and decision.pinging and usage:
            self._pings.watch(decision, weight)

    def failed(self, decision: Decision, rate_limited: bool = False) -> None:
        """The request was refused or lost, so it wrote nothing."""
        if rate_limited and decision.source and self._pings:
            self._pings.give_way(decision.prefix.root)
        if decision.outcome and not decision.answered:
            self._belief.withdraw(decision.outcome)
            self._close(decision, retryable=True)

    def next_due(self) -> float | None:
        return self._pings.next_due() if self._pings else None

    def due(self, now: float) -> list[Decision]:
        """Keep-alives to send now. Each reads its source's prefix up to its last marker."""
        if not self._pings:
            return []
        self._traffic.age(now)
        return self._pings.due(now)


def _signature(prefix: Prefix, placement: Placement) -> tuple[int, ...]:
    """Equal for a planned request and for that request read back, whose splits have moved its positions."""
    last = prefix.size_at(placement.marks[-1][0]) if placement.marks else 0
    return prefix.root, prefix.size, len(prefix.segments), placement.implicit, len(placement.marks), last
