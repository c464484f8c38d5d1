"""One simulated provider for each scenario, and its bill."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.call import Call
from warmfront.audit.diagnosis.ledger import Names
from warmfront.audit.diagnosis.logged import usual_placement
from warmfront.audit.replay.calls import Counted, Logged
from warmfront.audit.replay.mending import Mender, same_markers, with_markable_instructions
from warmfront.audit.replay.scenarios import Scenario
from warmfront.audit.report import Bill
from warmfront.cache import CacheModel, Outcome, Placement, Prefix
from warmfront.planner.planner import Planner
from warmfront.planner.tally import PING_LEAD
from warmfront.rules import Prices, Rulebook, Rules
from warmfront.wire.usage import Usage

_CACHE_MEMORY, _PLANNER_MEMORY = 16_000_000, 64_000_000
_NO_MARKERS = Placement()
_PING_TOKENS = 20
_COUNTER_PINGS = 3  # for each pause; with no prompts to learn from, a number that suits coding agents


class World:
    def __init__(self, scenario: Scenario, names: Names, rulebook: Rulebook) -> None:
        self.scenario, self._rulebook = scenario, rulebook
        self._cache = CacheModel(_CACHE_MEMORY)
        self._planner = Planner(scenario.keep_alive, _PLANNER_MEMORY) if scenario.uses_planner else None
        self._mender = (
            Mender(scenario.mended, names, scenario.remedy == "switch") if scenario.mended else None
        )
        self._usd: dict[str, float] = defaultdict(float)
        self._read = self._tokens = self._pings = 0
        self._idle: dict[tuple[str, str], tuple[Call, Prices | None]] = {}

    def take(self, calls: Iterable[Logged | Counted]) -> None:
        recounts = self.scenario.lifetime or self.scenario.keep_alive
        for call in calls:
            if isinstance(call, Logged):
                self._send(call)
            elif recounts and call.prices:
                self._recount(call.call, call.earlier, call.usage, call.prices)
            else:
                self._pay(call.call.route, call.usage, call.usd)

    def _send(self, call: Logged) -> None:
        scenario, exchange = self.scenario, call.exchange
        if exchange.is_ping and (self._planner or scenario.markers == "callers" or scenario.lifetime):
            return
        prefix, placement, prices, moved = call.sent, call.placement, call.prices, 0
        if scenario.markers != "logged" and call.asked is not prefix and not self._mender:
            prefix, placement = call.asked, call.asked.placement()
        if self._mender and call.found:
            mended = self._mender.mend(prefix.outline, call.found)
            if mended.outline is not prefix.outline:
                logged = prefix
                if mended.outline != logged.outline or mended.rules is not logged.rules:
                    prefix = Prefix(mended.outline, mended.rules, exchange.scope)
                placement, moved = same_markers(logged, placement, prefix), round(mended.moved * call.density)
                prices = self._prices(exchange, prefix.rules, round(prefix.size * call.density))
        if scenario.cuts:
            prefix, placement = self._unbound(prefix, placement, exchange.scope)
        tokens = round(prefix.size * call.density)
        if self._planner:
            outcome = self._planned(self._planner, call, prefix, placement, tokens)
        else:
            if scenario.lifetime:
                placement = _with_lifetime(prefix, placement, scenario.lifetime)
            outcome = self._cache.serve(prefix, placement, call.now, call.now + call.unready, tokens)
        if moved:  # the earlier request's copy of that text stood in for it, and was read
            moved = min(moved, outcome.read)
            outcome.read, outcome.fresh = outcome.read - moved, outcome.fresh + moved
        self._bill(call.route, outcome, prices)
        self._pings += exchange.is_ping

    def _unbound(self, prefix: Prefix, placement: Placement, scope: str) -> tuple[Prefix, Placement]:
        outline, rules = prefix.outline, prefix.rules
        if self.scenario.repair and rules.style == "breakpoints" and outline.format == "responses":
            prefix = Prefix(with_markable_instructions(outline), rules, scope)
            return prefix, prefix.placement()
        if rules.binds_thinking and outline.may_think:
            prefix = Prefix(replace(outline, may_think=False), rules, scope)
        return prefix, placement

    def _planned(
        self, planner: Planner, call: Logged, prefix: Prefix, own: Placement, tokens: int
    ) -> Outcome:
        if self.scenario.keep_alive:
            self._ping(planner, call.now)
        if prefix.rules.style in ("automatic", "none"):  # there is nothing to plan
            return self._cache.serve(prefix, own, call.now, tokens=tokens)
        if self.scenario.markers == "replanned":
            own = replace(_NO_MARKERS, implicit=prefix.rules.style == "breakpoints")
        decision = planner.plan(prefix, call.now, call.route, own)
        # Entries are readable at once, since warmfront holds back the calls that would race for them.
        outcome = self._cache.serve(prefix, decision.placement, call.now, tokens=tokens)
        decision.attachment = (call.exchange, call.density) if self.scenario.keep_alive else None
        planner.observe(decision, outcome.usage())
        return outcome

    def _ping(self, planner: Planner, until: float) -> None:
        while (due := planner.next_due()) is not None and due < until:
            for ping in planner.due(due):
                exchange, density = (ping.source or ping).attachment
                tokens = round(ping.prefix.size * density)
                outcome = self._cache.serve(ping.prefix, ping.placement, due, tokens=tokens)
                outcome.fresh = _PING_TOKENS  # a ping ends at its last marker
                planner.observe(ping, outcome.usage())
                self._bill(ping.route, outcome, self._prices(exchange, ping.prefix.rules, tokens))
                self._pings += 1

    def _prices(self, exchange: CallRecord, rules: Rules, tokens: int) -> Prices | None:
        return self._rulebook.prices(
            rules, tokens, exchange.time, exchange.usage.tier if exchange.usage else ""
        )

    def _bill(self, route: str, outcome: Outcome, prices: Prices | None) -> None:
        self._read += outcome.read
        self._tokens += outcome.read + outcome.fresh + sum(outcome.writes.values())
        if prices:
            usd = outcome.read * prices.read + outcome.fresh * prices.input
            for life in outcome.prefix.rules.lifetimes:
                if written := outcome.writes.get(life.seconds):
                    usd += written * prices.write(life.name)
            self._usd[route] += usd

    def _pay(self, route: str, usage: Usage, usd: float | None) -> None:
        """A call that cannot be simulated costs what it did."""
        if usage.cache_reported:
            self._read += usage.read
            self._tokens += usage.input
        if usd is not None:
            self._usd[route] += usd

    def _recount(self, call: Call, earlier: Call | None, usage: Usage, prices: Prices) -> None:
        """Bill a call that is known by its counters: only the gap before it decides what it reads."""
        rules = call.rules
        chosen = rules.lifetime(self.scenario.lifetime) if self.scenario.lifetime else None
        life = chosen or next(life for life in rules.lifetimes if life.seconds == call.lifetime)
        previous = self._idle.pop((call.route, call.conversation), None)
        pings = self._ping_idle(*previous, call.time) if previous else 0
        read, cached = usage.read, usage.read + usage.write
        if earlier:
            gap = call.time - earlier.time
            seconds = chosen.seconds if chosen else earlier.lifetime
            if gap > seconds + pings * (seconds - PING_LEAD):
                read = read if gap > earlier.lifetime else min(read, call.first_read)
            elif gap > earlier.lifetime:
                read = max(read, min(earlier.read + earlier.write, cached))
        if self.scenario.keep_alive and call.conversation and rules.ping_tokens is not None:
            self._idle[call.route, call.conversation] = call, prices
        self._read += read
        self._tokens += usage.input
        self._usd[call.route] += (
            read * prices.read + (cached - read) * prices.write(life.name) + usage.fresh * prices.input
        )

    def _ping_idle(self, call: Call, prices: Prices | None, until: float) -> int:
        pings = min(_COUNTER_PINGS, int(max(0, until - call.time) // (call.lifetime - PING_LEAD)))
        self._pings += pings
        if prices:
            self._usd[call.route] += pings * (call.read + call.write) * prices.read
        return pings

    def close(self, end: float) -> Bill:
        """Conversations that have ended look like paused ones, so the last pings are paid for too."""
        if self._planner and self.scenario.keep_alive:
            self._ping(self._planner, end + 86_400)
        for call, prices in self._idle.values():
            self._ping_idle(call, prices, end + 86_400)
        scenario = self.scenario
        return Bill(
            name=scenario.name, label=scenario.label, remedy=scenario.remedy,
            input_usd=sum(self._usd.values()) if self._usd else None, saved_usd=None,
            hit_rate=self._read / self._tokens if self._tokens else None,
            pings=self._pings, note=scenario.note, routes=dict(self._usd),
        )  # fmt: skip


def _with_lifetime(prefix: Prefix, placement: Placement, name: str) -> Placement:
    rules = prefix.rules
    life = rules.lifetime(name)
    if life is None or len(rules.lifetimes) < 2 or not rules.marker_field:
        return placement
    if placement.implicit:
        last = next(prefix.implicit_ends(), 0)
        positions = sorted({*[position for position, _ in placement.marks], last} - {0})
        return Placement(tuple([(position, life.seconds) for position in positions]), implicit=True)
    if not placement.marks:
        return usual_placement(prefix, life.seconds)
    return Placement(tuple([(position, life.seconds) for position, _ in placement.marks]), placement.splits)
