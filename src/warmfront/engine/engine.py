"""The engine: requests in, plans out. It does no I/O of its own."""

import logging
import re
import time
import weakref
from collections.abc import Iterable
from dataclasses import replace
from threading import Lock

from msgspec import json as fast_json

from warmfront.cache import Placement, Prefix
from warmfront.cache.refusals import acceptable, refusal
from warmfront.engine import declared, outgoing
from warmfront.engine.agreement import Agreement
from warmfront.engine.boundaries import Hints
from warmfront.engine.decision import Decision
from warmfront.engine.hosts import Hosts
from warmfront.engine.lifetimes import Lifetimes
from warmfront.engine.plan import Plan
from warmfront.engine.planner import DEFAULT_MEMORY, Planner
from warmfront.engine.repair import MemoryStore, Repairer, StateStore, without_thinking
from warmfront.engine.routes import Routes
from warmfront.rules import Rulebook, Rules, check_provider
from warmfront.wire import Format, Json, Outline, SegmentMemo, UnreadableRequest, Usage, detect_format
from warmfront.wire.outline import SYSTEM

logger = logging.getLogger("warmfront")

_REFUSED = (400, 422)
_BOUND_THINKING = re.compile("bound to a different conversation|prefix_binding_mismatch")


class Engine:
    """Plans cache markers from the traffic that it sees. Threads may share one.

    `stable` lists texts that prompts begin with. `repair` allows moving and reordering content.
    `keep_alive` makes `due` offer pings. `override` drops the caller's own markers. `observe_only`
    changes no request. `provider` names the rules for an unknown host. `state` holds what must
    outlive a process or agree between several. `memory` caps what is remembered, in bytes.
    """

    def __init__(
        self,
        stable: Iterable[str] = (),
        repair: bool = False,
        keep_alive: bool = False,
        override: bool = False,
        *,
        provider: str | None = None,
        rules: Rulebook | None = None,
        state: StateStore | None = None,
        observe_only: bool = False,
        memory: int = DEFAULT_MEMORY,
    ) -> None:
        if memory < 1_000_000:
            raise ValueError(f"memory= is in bytes and must be at least 1,000,000, not {memory}")
        if provider is not None:
            check_provider(provider)
        self.rules = rules or Rulebook()
        self.stable = declared.checked_prefixes(stable)
        self.repair, self.keep_alive, self.override = repair, keep_alive and not observe_only, override
        self.provider, self.observe_only = provider, observe_only
        self._memo = SegmentMemo(memory // 5)
        self._planner = Planner(self.keep_alive, memory * 3 // 4)
        self._routes = Routes(memory // 20 // 600)
        self._lifetimes = Lifetimes(memory // 20)
        self._repairer = Repairer(state or MemoryStore()) if repair else None
        self._agreement = Agreement(state) if state else None
        self._hosts = Hosts(self.rules)
        self._lock = Lock()

    def plan(
        self,
        url: str,
        body: Json,
        now: float | None = None,
        scope: str = "",
        route: str | None = None,
        *,
        stable: Iterable[str] = (),
        transient: int = 0,
        subscription: bool = False,
        observe_only: bool = False,
    ) -> Plan:
        """Decide what to send. A request that cannot be planned is sent as it came.

        `stable` adds declared prefixes for this call. `transient` says that its last blocks will not
        be sent again. `subscription` rules out pings for it.
        """
        prefixes = self.stable + declared.checked_prefixes(stable) if stable else self.stable
        plan = Plan(url, body, body, time.time() if now is None else now, scope, route or "")
        try:
            plan.format = format = detect_format(url)
            if format is None:
                plan.notes.append("sent as it came: warmfront does not know this API")
                return plan
            plan.asked = plan.outline = outline = format.outline(body, self._memo, url)
            rules = self.rules.resolve(url, format.name, outline.model, self.provider)
            plan.rules = rules = self._hosts.rules(plan, rules)
            if not route:
                with self._lock:
                    plan.route = self._routes.name(outline, scope)
            if observe_only or self.observe_only:
                plan.notes.append("sent as it came: only observing")
            elif self._hosts.refuses(plan):
                plan.notes.append("no markers added: this host has refused warmfront's additions")
                if not self._hosts.refuses_repairs(plan):
                    self._repair(plan, format, outline, rules)
            else:
                self._decide(plan, format, outline, rules, prefixes, transient, not subscription)
        except UnreadableRequest as error:
            return _untouched(plan, f"sent as it came: {error}")
        except Exception:
            logger.exception("warmfront could not plan a request, and sends it as it came")
            return _untouched(plan, "sent as it came: planning failed")
        return plan

    def _decide(
        self,
        plan: Plan,
        format: Format,
        outline: Outline,
        rules: Rules,
        prefixes: tuple[str, ...],
        transient: int,
        may_ping: bool,
    ) -> None:
        marking = rules.style in ("markers", "breakpoints") and not outline.partial
        body, outline = self._repair(plan, format, outline, rules)
        shared = list(plan.repaired.boundaries) if plan.repaired else []
        if prefixes and marking:
            split, ends = declared.split(format, body, outline, prefixes)
            shared = ends if split is not body else shared + ends
            body, outline = self._reread(plan, format, split)

        if rules.lifetime_field:
            with self._lock:
                chosen, why = self._lifetimes.apply(
                    body, Prefix(outline, rules, plan.scope), plan.time, plan.route
                )
            plan.notes += [why] if why else []
            body, outline = self._reread(plan, format, chosen)

        prefix = Prefix(outline, rules, plan.scope)
        own, restated = self._own_placement(plan, prefix)
        hints = Hints(
            tuple([prefix.block_end(*place) for place in shared]),
            _transient_start(prefix, transient),
            may_cut=not _opens_with_attribution(outline),
            cuts=self._agreement.cuts(prefix, plan.time) if self._agreement and marking else None,
            follows=body.get("previous_response_id") or "",
        )
        may_ping = may_ping and self.keep_alive and format.ping(body, 0) is not None
        with self._lock:
            decision = plan.decision = self._planner.plan(prefix, plan.time, plan.route, own, hints, may_ping)
            decision.attachment = weakref.ref(plan)
            awaited = decision.waits_for and decision.waits_for.attachment
            plan.waits_for = awaited() if isinstance(awaited, weakref.ref) else None
        if self._agreement and marking:
            self._agreement.publish(decision, self.keep_alive)
        if decision.pinging:
            plan.snapshot = fast_json.encode(body)
        plan.body = self._written(plan, format, body, decision, restated)

    def _repair(self, plan: Plan, format: Format, outline: Outline, rules: Rules) -> tuple[Json, Outline]:
        if self._repairer is None:
            return plan.body, outline
        repaired = self._repairer.repair(format, plan.body, outline, rules, plan.scope, plan.route, plan.time)
        plan.repaired, plan.repairs = repaired, tuple(repaired.repairs)
        return self._reread(plan, format, repaired.body)

    def _reread(self, plan: Plan, format: Format, body: Json) -> tuple[Json, Outline]:
        if body is not plan.body or plan.outline is None:
            plan.body, plan.outline = body, format.outline(body, self._memo, plan.url)
        return body, plan.outline

    def _own_placement(self, plan: Plan, prefix: Prefix) -> tuple[Placement, bool]:
        """The caller's markers as they will be sent, and whether they have to be written anew."""
        own = prefix.placement()
        if not prefix.marked:
            return own, False
        if self.override and prefix.rules.marker_field and not prefix.outline.partial:
            plan.notes.append("dropped the caller's markers, as override=True asks")
            return Placement(implicit=own.implicit), True
        markers = prefix.own_markers()
        if reason := refusal(prefix, markers):
            plan.notes.append(f"mended the caller's markers, which would be refused: {reason}")
            return Placement(tuple(acceptable(prefix, markers)), implicit=own.implicit), True
        return own, False

    def _written(self, plan: Plan, format: Format, body: Json, decision: Decision, restated: bool) -> Json:
        prefix, placement = decision.prefix, decision.placement
        marks = (
            placement.marks if restated else [(m.point.position, m.seconds) for m in decision.choice.added]
        )
        plan.edits = outgoing.edits_for(prefix, marks, placement.cuts)
        body = format.edit(format.unmark(body) if restated else body, plan.edits)
        if plan.edits and prefix.rules.uniform_content:
            body = outgoing.uniform(format, body, prefix)
        if decision.own.implicit and not placement.implicit:
            body = outgoing.explicit(body)
        field = prefix.rules.routing_key
        if (
            field
            and not prefix.outline.partial
            and not body.get(field)
            and (key := outgoing.routing_key(prefix))
        ):
            plan.notes.append(f"set {field}, so that requests with this opening reach the same cache")
            if field.startswith("header:"):
                plan.headers[field.removeprefix("header:")] = key
            else:
                body = {**body, field: key}
        return body

    def observe(self, plan: Plan, response: Json | None, now: float | None = None) -> Usage | None:
        """Learn from a successful reply, and give its usage.

        Lifetimes run from a request's start, so `now` changes nothing that is learned.
        """
        usage = plan.format.usage(response) if plan.format and response else None
        plan.waits_for = None
        try:
            if self._repairer and plan.repaired and response:
                self._repairer.observe(plan.repaired, response, plan.time)
            with self._lock:
                self._hosts.learn(plan, usage)
                if decision := plan.decision:
                    stored = plan.format and plan.format.name == "responses" and response
                    if plan.snapshot:
                        decision.attachment = replace(
                            plan, body={}, original={}, decision=None, repaired=None
                        )
                    reply_id = str(stored.get("id") or "") if isinstance(stored, dict) else ""
                    self._planner.observe(decision, usage, reply_id, len(plan.snapshot))
        except Exception:
            logger.exception("warmfront could not learn from a reply")
        return usage

    def failed(self, plan: Plan, status: int, error: str = "", now: float | None = None) -> Plan | None:
        """The request was not served; `status` is 0 if no answer came. Gives what to send once more, if any."""
        plan.waits_for = None
        if plan.decision:
            with self._lock:
                self._planner.failed(plan.decision)
        if status not in _REFUSED or plan.is_retry or plan.is_ping or plan.format is None:
            return None
        retry = replace(plan, refused=plan, decision=None, snapshot=b"")
        if _BOUND_THINKING.search(error) and (thoughtless := self._without_thinking(retry)):
            logger.warning("the provider bound thinking to a prefix that is lost; retrying without it")
            return thoughtless
        return _untouched(retry, "sent again as it came, after a refusal") if plan.changed else None

    def _without_thinking(self, retry: Plan) -> Plan | None:
        """Only where warmfront itself may have shaped the prefix that the thinking is bound to."""
        format, rules = retry.format, retry.rules
        if not (format and rules and (self.repair or self.stable)):
            return None
        body = without_thinking(format, retry.body)
        if body is retry.body:
            return None
        if self._repairer:
            # The repairer remembers this, so that the conversation's later turns need no retry.
            outline = format.outline(retry.original, self._memo, retry.url)
            arguments = (format, retry.original, outline, rules, retry.scope, retry.route, retry.time)
            retry.repaired = self._repairer.repair(*arguments, refused=True)
            body = without_thinking(format, retry.repaired.body)
        retry.body, retry.edits = body, []
        retry.notes = ["sent again without the thinking blocks, which were bound to another prefix"]
        return retry

    def sent_outline(self, plan: Plan) -> Outline | None:
        """The outline of what is sent, with every marker and cut."""
        if plan.format and plan.outline and (plan.changed or plan.is_ping or plan.is_retry):
            return plan.format.outline(plan.body, self._memo, plan.url)
        return plan.outline

    def next_due(self) -> float | None:
        """When `due` should next be called, or None. Ask again after each `observe`."""
        with self._lock:
            return self._planner.next_due()

    def due(self, now: float | None = None) -> list[Plan]:
        """The keep-alives to send now. Send each one, then `observe` it, or pinging stops."""
        with self._lock:
            pings = [
                (ping, ping.source.attachment)
                for ping in self._planner.due(time.time() if now is None else now)
                if ping.source
            ]
        plans = []
        for ping, source in pings:
            if self._agreement and not self._agreement.may_ping(ping):
                continue
            if plan := _reading_only(source, fast_json.decode(source.snapshot), ping):
                plan.source, plan.notes = source, ["keeps an idle prefix warm, which is expected to pay"]
                plans.append(plan)
        return plans

    def prewarm(
        self, url: str, body: Json, now: float | None = None, scope: str = "", route: str | None = None
    ) -> Plan | None:
        """A request that writes this one's prefix and generates nothing, or None where there is no such call."""
        plan = self.plan(url, body, now, scope, route, subscription=True)
        decision, rules = plan.decision, plan.rules
        if not (plan.format and rules and decision and decision.outcome):
            return None
        marked = decision.placement.marks or decision.placement.implicit or rules.style == "automatic"
        warming = plan.format.ping(plan.body, rules.ping_tokens) if rules.ping_tokens is not None else None
        if warming is None or not marked:
            self.failed(plan, 0)
            return None
        plan.body, plan.is_ping = warming, True
        return plan


def _reading_only(source: Plan, body: Json, ping: Decision) -> Plan | None:
    if source.format is None:
        return None
    shortened = outgoing.up_to_last_mark(source.format, body, ping.prefix, ping.placement)
    request = source.format.ping(shortened, ping.prefix.rules.ping_tokens or 0)
    if request is None:
        return None
    return replace(
        source, body=request, original=request, time=ping.time, is_ping=True, decision=ping, snapshot=b""
    )


def _untouched(plan: Plan, note: str) -> Plan:
    bare = Plan(plan.url, plan.original, plan.original, plan.time, plan.scope, plan.route, notes=[note])
    bare.format, bare.rules, bare.outline = plan.format, plan.rules, plan.asked
    bare.asked, bare.refused, bare.attachment = plan.asked, plan.refused, plan.attachment
    return bare


def _transient_start(prefix: Prefix, count: int) -> int:
    if count:
        for number, (end, _, _) in enumerate(prefix.blocks_back(prefix.end)):
            if number == count:
                return end
        return 1
    return 0


def _opens_with_attribution(outline: Outline) -> bool:
    """Anthropic asks that such a system prompt keep its blocks as they came."""
    blocks = outline.segments[SYSTEM].blocks
    return bool(blocks) and blocks[0].kind == "attribution"
