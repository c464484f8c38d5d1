"""Takes a log's calls in time order, and says for each what it lost and to what."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.blame import Blame
from warmfront.audit.diagnosis.call import Call, Loss
from warmfront.audit.diagnosis.changes import Difference, difference
from warmfront.audit.diagnosis.counters import Counters
from warmfront.audit.diagnosis.lineage import Kin, Lineage
from warmfront.audit.diagnosis.lines import SHORT
from warmfront.audit.diagnosis.logged import (
    Clock,
    compared_outline,
    has_hidden_input,
    logged_placement,
    rules_for,
    unready,
)
from warmfront.audit.diagnosis.pricing import NOTICEABLE, Rates, Tab
from warmfront.audit.report import Prediction
from warmfront.cache import CacheModel, Outcome, Prefix
from warmfront.planner.routes import Routes
from warmfront.rules import Rulebook
from warmfront.wire.outline import SYSTEM, Outline
from warmfront.wire.usage import Usage

_CHANGEABLE = 0.7  # of a system prompt


class Assessment(NamedTuple):
    call: Call
    usage: Usage | None  # as reported, or else as predicted
    predicted: bool = False
    losses: tuple[Loss, ...] = ()
    kin: Kin | None = None
    difference: Difference | None = None  # from its relative
    familiar: bool = False  # it opens with a head that was sent before, and not just now


class Examiner:
    def __init__(
        self, rulebook: Rulebook, on_unread: Callable[[list[Loss]], None] = lambda losses: None
    ) -> None:
        self.prediction = Prediction()
        self._rulebook, self._on_unread = rulebook, on_unread
        self._model, self._counters, self._routes = CacheModel(32_000_000), Counters(), Routes()
        self._lineage = Lineage(self._retire)
        self._clock = Clock()
        self._conversations = 0
        self._last_call: dict[str, float] = {}  # by route
        self._partial = False  # some calls continue a prompt that the server holds, which may be any call's

    def examine(self, exchange: CallRecord) -> Assessment:
        now = self._clock.at(exchange)
        rules = rules_for(exchange, self._rulebook)
        call, outline, usage = Call(exchange, rules, now), exchange.sent, exchange.usage
        if outline and not outline.partial and exchange.succeeded:
            return self._with_prompt(exchange, call, outline)
        call.outline = None
        self._partial = self._partial or bool(outline and outline.partial)
        if not call.route:
            call.route = self._routes.name(outline, exchange.scope) if outline else rules.model or "unknown"
        if usage is None or exchange.is_ping or not exchange.succeeded:
            return Assessment(call, usage)
        earlier = self._counters.follow(exchange, call, usage)
        if earlier is None or call.read >= call.reach - NOTICEABLE:
            return Assessment(call, usage)
        losses = self._counters.losses(exchange, call, earlier, usage, self._rates(exchange, call))
        return Assessment(call, usage, False, losses)

    @property
    def forgotten(self) -> int:
        return self._lineage.forgotten

    def close(self) -> None:
        self._lineage.close()

    def _with_prompt(self, exchange: CallRecord, call: Call, outline: Outline) -> Assessment:
        prefix = Prefix(outline, call.rules, exchange.scope)
        reported = exchange.usage if exchange.usage and exchange.usage.cache_reported else None
        outcome = self._serve(exchange, call, prefix, reported)
        usage = reported or outcome.usage()
        call.prompt, call.read, call.write = usage.prompt_tokens, usage.read, usage.write
        if exchange.is_ping:
            call.route = call.route or self._routes.name(outline, exchange.scope)
            return Assessment(call, exchange.usage or usage, exchange.usage is None)
        call.outline = outline = compared_outline(exchange, outline)
        kin = self._lineage.admit(call, prefix, outline, exchange.scope)
        found = None
        if kin.relative and kin.outline:
            same_model = kin.relative.rules.model == call.rules.model
            found = difference(kin.outline, outline, call.rules, same_model, kin.follows)
        self._place(call, kin, found, prefix, exchange.scope)
        call.route_idle = call.time - self._last_call.get(call.route, -inf)
        self._last_call[call.route] = call.time
        losses: tuple[Loss, ...] = ()
        plain = not has_hidden_input(exchange)
        missed = reported is not None and plain and self._check(exchange, outcome, reported)
        call.reach = call.read
        if (
            plain
            and call.rules.style != "none"
            and (missed or found or call.dropped or not call.turn or kin.end > outcome.read_position)
        ):
            losses = self._losses(exchange, call, kin, outcome, found, usage, missed)
        if reported:
            self._model.settle(outcome, reported)
        familiar = not call.turn and _returns(kin, prefix, call.time - call.route_idle)
        return Assessment(call, exchange.usage or usage, exchange.usage is None, losses, kin, found, familiar)

    def _serve(self, exchange: CallRecord, call: Call, prefix: Prefix, reported: Usage | None) -> Outcome:
        placement = logged_placement(exchange, prefix)
        known = exchange.usage.prompt_tokens if exchange.usage and not reported else None
        outcome = self._model.serve(
            prefix, placement, call.time, call.time + unready(exchange, prefix), known
        )
        call.entries = [*outcome.renewed, *outcome.entries]
        if outcome.hit:
            call.entries.append(outcome.hit)
        if placement.marks:
            call.last_mark, call.lifetime = placement.marks[-1]
        if placement.implicit or call.rules.style == "automatic":
            call.last_mark, call.lifetime = prefix.end, prefix.seconds()
        return outcome

    def _place(self, call: Call, kin: Kin, found: Difference | None, prefix: Prefix, scope: str) -> None:
        """Give a call its route and conversation. A changed head does not make another route."""
        relative = kin.relative
        if relative and kin.follows:
            call.route = call.route or relative.route
            call.conversation = call.conversation or relative.conversation
            return
        if not call.conversation:
            self._conversations += 1
            call.conversation = f"#{self._conversations}"
        if not call.route:
            alike = relative is not None and found is not None and _same_template(prefix.outline, found)
            call.route = relative.route if relative and alike else self._routes.name(prefix.outline, scope)

    def _check(self, exchange: CallRecord, outcome: Outcome, usage: Usage) -> bool:
        """Score the prediction. True if the provider clearly read less than was expected."""
        expected, hit, rules = outcome.read, outcome.hit, outcome.prefix.rules
        if not expected or not hit:
            return False
        if not outcome.prefix.outline.server_tools and not exchange.approximate:
            self.prediction.compared += 1
            self.prediction.exact += usage.read == expected
            self.prediction.close += abs(usage.read - expected) <= 0.05 * expected
        margin = expected * (0.05 if hit.exact else 0.35)
        return expected - usage.read > max(margin, NOTICEABLE, 2 * rules.step + rules.holdback)

    def _losses(
        self,
        exchange: CallRecord,
        call: Call,
        kin: Kin,
        outcome: Outcome,
        found: Difference | None,
        usage: Usage,
        missed: bool,
    ) -> tuple[Loss, ...]:
        reported = exchange.usage is usage
        agrees = abs(usage.read - outcome.read) <= max(0.1 * outcome.read, 2 * call.rules.step, NOTICEABLE)
        tab = Tab(usage, self._rates(exchange, call), confirmed=reported and agrees)
        blame = Blame(call, kin, outcome, tab, timed=exchange.time is not None)
        if missed:
            blame.provider_miss()
        blame.shortfall(found)
        blame.credit()
        call.reach = int(tab.done)
        if not call.turn:
            for match in kin.matches:
                shared = outcome.prefix.size_at(match.end) * call.prompt // max(outcome.prefix.size, 1)
                match.value.reused = max(match.value.reused, shared)
            # Writes at the engine's own markers are how it learns that nothing recurs.
            asked = exchange.outline if exchange.changed else None
            if call.write and (
                asked is None or outcome.prefix.rules.style == "breakpoints" or _is_marked(asked)
            ):
                blame.unread()
        return tuple(tab.losses)

    def _rates(self, exchange: CallRecord, call: Call) -> Rates:
        tier = exchange.usage.tier if exchange.usage else ""
        return Rates(call.rules, self._rulebook.prices(call.rules, call.prompt, exchange.time, tier))

    def _retire(self, call: Call) -> None:
        tokens = call.read + call.write - max(call.reach, call.reused)
        each = call.unread
        if each is None or call.continued or self._partial or tokens <= 0 or each.units <= 0:
            return
        # What a long line has in common with an earlier one has been charged in full already.
        charged = [each.times(-min(loss.tokens, tokens))._replace(doubt=loss.doubt) for loss in call.doubts]
        self._on_unread([each.times(tokens), *charged])


def _same_template(outline: Outline, found: Difference) -> bool:
    """Whether a head is still mostly the old one."""
    changes = [change for change in found.changes if change.new.segment < outline.head]
    system = sum([each.size for each in outline.segments[SYSTEM : outline.head]])
    new = sum([change.size for change in changes if not change.same_end])
    has_tools = any(change.cause == "tools-changed" for change in changes)
    return new <= _CHANGEABLE * system and (system > SHORT or not has_tools)


def _returns(kin: Kin, prefix: Prefix, last_call: float) -> bool:
    """A user's own text comes back after other users' calls. A time or a search result does not."""
    head = prefix.segment_end(prefix.outline.head - 1)
    return any(match.start < head <= match.end and match.time < last_call - 1e-6 for match in kin.matches)


def _is_marked(outline: Outline) -> bool:
    return outline.tail_marker is not None or any(each.marked for each in outline.segments)
