"""One scenario, played against a simulated provider of its own."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from warmfront.audit.diagnosis.clues import SHARING_OPTIONS
from warmfront.audit.diagnosis.logged import logged_options, prices_for, usual_placement
from warmfront.audit.replay.billing import RouteBill, RouteBills
from warmfront.audit.replay.calls import CountedCall, PromptCall
from warmfront.audit.replay.counted import CountedReplay
from warmfront.audit.replay.fixes import ApplicationFixes, same_markers
from warmfront.audit.replay.notes import ReplayNotes
from warmfront.audit.replay.planning import ReplayedEngine
from warmfront.audit.replay.scenarios import AS_LOGGED, Scenario
from warmfront.audit.replay.trims import ReplayedTrims
from warmfront.bounded import BoundedMap
from warmfront.cache import CacheModel, Outcome, Placement, Prefix
from warmfront.planner.ping_extent import uncached_ping_tokens
from warmfront.rules import Rulebook

_CACHE_MEMORY = 16_000_000
_MAX_ENGINES = 64  # of a log that more processes wrote, the longest idle ones start afresh
_FIRST_TOKEN = 2.0  # seconds, on a route with cold starts whose log does not give that time
_LONGEST_HOLD = 1.0  # seconds for which warmfront holds a call back by default
_ESTIMATE_ERROR = 0.35  # of a token count that is worked out from a size
_LAST_PINGS = 86_400  # seconds after the log's end


class ReplaySetting(NamedTuple):
    """What all scenarios on one part of a log have in common."""

    notes: ReplayNotes
    rulebook: Rulebook
    resolved_at: Mapping[str, float]  # by route, when the last fault was seen that is now resolved
    racing: Collection[str]  # routes with parallel cold starts


class EngineKey(NamedTuple):
    """Calls with the same key are planned by one engine."""

    options: frozenset[str]
    process: str  # empty where all share what they learn


class ScenarioRun:
    """Takes the calls of one part of a log in their order, and bills those of the scenario's routes."""

    def __init__(self, scenario: Scenario, setting: ReplaySetting) -> None:
        self.scenario, self._setting = scenario, setting
        self._cache, self._bills = CacheModel(_CACHE_MEMORY), RouteBills(setting.resolved_at)
        self._counted = CountedReplay(self._bills, scenario.lifetime, "keep_alive" in scenario.options)
        self._fixes = ApplicationFixes(scenario.fixed, setting.notes) if scenario.fixed else None
        self._trims = ReplayedTrims(setting.notes)
        self._engines: BoundedMap[EngineKey, ReplayedEngine] = BoundedMap(_MAX_ENGINES)
        self._several_processes = len(setting.notes.processes) > 1

    def send(self, calls: Iterable[PromptCall | CountedCall]) -> None:
        for call in calls:
            if call.route not in self.scenario.routes:
                continue
            if isinstance(call, CountedCall):
                self._counted.send(call)
            elif key := self._engine_key(call):
                self._send_planned(call, key)
            else:
                self._send_as_marked(call)

    def close(self, end: float) -> dict[str, RouteBill]:
        """Conversations that have ended look like paused ones, so the last pings are paid for too."""
        self._send_pings(end + _LAST_PINGS)
        self._counted.close(end + _LAST_PINGS)
        return self._bills.routes

    def _engine_key(self, call: PromptCall) -> EngineKey | None:
        """None for a call that warmfront does not plan in this scenario."""
        scenario = self.scenario
        if scenario.markers in ("logged", "callers"):
            return None
        logged = logged_options(call.record)
        if logged is None and scenario.markers == "unchanged":
            return None
        kept = (logged or frozenset()) - {scenario.off}
        options = scenario.options | kept if scenario.keeps_options else scenario.options
        apart = self._several_processes and SHARING_OPTIONS.isdisjoint(options | kept)
        return EngineKey(options, call.record.clues.get("process", "") if apart else "")

    def _send_as_marked(self, call: PromptCall) -> None:
        scenario, prefix, placement = self.scenario, call.sent, call.placement
        if call.record.is_ping and (scenario.markers == "callers" or scenario.lifetime):
            return
        if scenario.markers == "callers" and call.asked is not prefix:
            prefix, placement = call.asked, call.asked.placement()
        prefix, placement, moved = self._fixed(call, prefix, placement)
        if scenario.lifetime:
            placement = _with_lifetime(prefix, placement, scenario.lifetime)
        self._charge(call, self._serve(call, prefix, placement, self._delay(call)), moved)

    def _send_planned(self, call: PromptCall, key: EngineKey) -> None:
        if call.record.is_ping:  # the engine decides on its own
            return
        self._send_pings(call.now)
        engine = self._engines[key] = self._engines.get(key) or ReplayedEngine(key.options)
        trims = self._trims if "trim" in key.options else None
        asked = trims.request(call) if trims else call.asked
        prefix, own, moved = self._fixed(
            call, asked, call.placement if asked is call.sent else asked.placement()
        )
        planned = engine.plan(call, prefix, own, self.scenario.declared.get(call.route))
        # A process holds back its own calls that would race for an entry, though not for long.
        delay = self._delay(call) if key.process else max(0.0, call.delay - _LONGEST_HOLD)
        outcome = self._serve(call, planned.prefix, planned.placement, delay)
        engine.observe(planned, outcome.usage())
        if trims:
            trims.observe(call, outcome)
        self._charge(call, outcome, moved)

    def _send_pings(self, until: float) -> None:
        for engine in self._engines.values():
            for ping, call in engine.pings(until):
                tokens = round(ping.prefix.size * call.density)
                outcome = self._cache.serve(ping.prefix, ping.placement, ping.time, tokens=tokens)
                last_marker, _ = ping.placement.marks[-1]
                outcome.fresh = round(uncached_ping_tokens(ping.prefix, last_marker, call.density))
                engine.observe_ping(ping, outcome.usage())
                prices = prices_for(call.record, ping.prefix.rules, tokens, self._setting.rulebook)
                self._bills.charge_outcome(call.route, call.record, outcome, prices, pings=1)

    def _fixed(self, call: PromptCall, prefix: Prefix, placement: Placement) -> tuple[Prefix, Placement, int]:
        """The request of a fixed application, its markers, and the tokens that were moved behind them."""
        if self._fixes is None:
            return prefix, placement, 0
        fixed = self._fixes.apply(call.number, prefix.outline, prefix.rules)
        if fixed.outline is prefix.outline:
            return prefix, placement, 0
        same = fixed.outline == prefix.outline and fixed.rules is prefix.rules
        new = prefix if same else Prefix(fixed.outline, fixed.rules, call.record.scope)
        markers = same_markers(prefix, placement, new, self.scenario.marks_head)
        return new, markers, round(fixed.moved * call.density)

    def _delay(self, call: PromptCall) -> float:
        return call.delay or (_FIRST_TOKEN if call.route in self._setting.racing else 0.0)

    def _serve(self, call: PromptCall, prefix: Prefix, placement: Placement, delay: float) -> Outcome:
        tokens = round(prefix.size * call.density)
        outcome = self._cache.serve(prefix, placement, call.now, call.now + delay, tokens)
        miss, usage = self._setting.notes.provider_misses.get(call.number), call.record.usage
        if miss and usage and miss.cause != "parallel-cold-start" and miss not in self.scenario.fixed:
            _miss_as_logged(outcome, usage.read, writes=usage.write > 0)
        return outcome

    def _charge(self, call: PromptCall, outcome: Outcome, moved: int) -> None:
        if call.record.usage and self._was_warm(call):
            _read_as_logged(outcome, call.record.usage.read)
        # The earlier request's copy of the moved text stood in for it, and was read.
        moved = min(moved, outcome.read)
        outcome.read, outcome.fresh = outcome.read - moved, outcome.fresh + moved
        prefix, prices = outcome.prefix, call.prices
        if prefix.size != call.sent.size or prefix.rules is not call.sent.rules:
            prices = prices_for(
                call.record, prefix.rules, round(prefix.size * call.density), self._setting.rulebook
            )
        billed = _billed(call) if self.scenario.name == AS_LOGGED else None
        self._bills.charge_outcome(call.route, call.record, outcome, prices, call.record.is_ping, billed)

    def _was_warm(self, call: PromptCall) -> bool:
        """Whether a call really read more than the log had sent before, as the first ones of a log do."""
        end, usage = self._setting.notes.unaccounted_reads.get(call.number), call.record.usage
        if end is None or usage is None:
            return False
        return usage.read > (call.sent.size_at(end) if end else 0) * call.density * (1 + _ESTIMATE_ERROR)


def _billed(call: PromptCall) -> float | None:
    """What a call really cost, where the provider's counts tell."""
    usage = call.record.usage
    cost = call.prices.cost(usage) if call.prices and usage and usage.cache_reported else None
    return cost.input_usd if cost else None


def _read_as_logged(outcome: Outcome, read: int) -> None:
    """What was cached before the log began would have been there whatever the change."""
    missing = max(0, min(read, outcome.tokens) - outcome.read)
    outcome.read += missing
    for lifetime in sorted(outcome.writes, reverse=True):  # the longer ones come first in a prompt
        spared = min(missing, outcome.writes[lifetime])
        outcome.writes[lifetime] -= spared
        missing -= spared
    outcome.fresh -= missing


def _miss_as_logged(outcome: Outcome, read: int, writes: bool) -> None:
    """Where the provider missed a warm entry, it would have done so whatever the markers."""
    missed = max(0, outcome.read - read)
    outcome.read -= missed
    if writes:
        lifetime = outcome.hit.lifetime if outcome.hit else outcome.prefix.seconds()
        outcome.writes[lifetime] = outcome.writes.get(lifetime, 0) + missed
    else:
        outcome.fresh, outcome.writes = outcome.fresh + outcome.write + missed, {}


def _with_lifetime(prefix: Prefix, placement: Placement, name: str) -> Placement:
    rules = prefix.rules
    life = rules.lifetime(name)
    if life is None or len(rules.lifetimes) < 2 or not rules.marker_field:
        return placement
    if not placement.marks and not placement.implicit:
        return usual_placement(prefix, life.seconds)
    positions = {position for position, _ in placement.marks}
    if placement.implicit:
        positions.add(next(prefix.implicit_ends(), 0))
    marks = tuple([(position, life.seconds) for position in sorted(positions) if position])
    return Placement(marks, placement.splits, placement.implicit)
