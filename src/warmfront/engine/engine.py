"""The engine: requests in, plans out. It does no I/O of its own."""

import logging
import re
import time
import weakref
from collections.abc import Iterable
from dataclasses import replace
from threading import Lock
from typing import NamedTuple

from msgspec import structs

from warmfront.cache import Prefix
from warmfront.engine import outgoing
from warmfront.engine.draft import Draft
from warmfront.engine.hosts import Hosts
from warmfront.engine.plan import Plan
from warmfront.planner.decision import Decision
from warmfront.planner.planner import DEFAULT_MEMORY, Planner, WarmPart, learns_from
from warmfront.planner.routes import Routes
from warmfront.planner.sharing import PeerCoordination
from warmfront.rewrite.declared import checked_prefixes
from warmfront.rewrite.pipeline import Pipeline, RewriteOptions, Rewritten, start_of_last
from warmfront.rewrite.stage import StageInput
from warmfront.rewrite.trim.options import DEFAULT_KEEP_CALLS, trim_options
from warmfront.rules import Rulebook, Rules, check_provider
from warmfront.state.store import MemoryStore, StateStore
from warmfront.wire import (
    Format,
    Json,
    Outline,
    SegmentMemo,
    UnreadableRequest,
    Usage,
    decode_body,
    detect_format,
)
from warmfront.wire.editor import edit_outline

logger = logging.getLogger("warmfront")

_BOUND_THINKING = re.compile("bound to a different conversation|prefix_binding_mismatch")


class _CallOptions(NamedTuple):
    """What the caller of `Engine.plan` has said of one request."""

    transient: int = 0
    recurs: bool = False
    may_ping: bool = False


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
        trim: bool = False,
        trim_keep_calls: int = DEFAULT_KEEP_CALLS,
        trim_keep_tools: Iterable[str] = (),
        holdout: float = 0.0,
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
        self.stable = checked_prefixes(stable)
        self.repair, self.keep_alive, self.override = repair, keep_alive and not observe_only, override
        self.provider, self.observe_only = provider, observe_only
        self._memo = SegmentMemo(memory // 5)
        self._planner = Planner(self.keep_alive, memory * 3 // 4)
        self._routes = Routes(memory // 20 // 600)
        self._state = state or MemoryStore()
        stages = RewriteOptions(
            repair=repair, trim=trim_options(trim, trim_keep_calls, trim_keep_tools, holdout)
        )
        self._pipeline = Pipeline(stages, self._state, self._memo, self.rules)
        self._peers = PeerCoordination(state) if state else None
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
        recurs: bool = False,
        subscription: bool = False,
        observe_only: bool = False,
    ) -> Plan:
        """Decide what to send. A request that cannot be planned is sent as it came.

        `stable` adds declared prefixes for this call. `transient` says that its last blocks will not
        be sent again, and `recurs` that all of it will. `subscription` rules out pings for it.
        """
        plan = Plan(url, body, body, time.time() if now is None else now, scope, route or "")
        plan.stable = self.stable + checked_prefixes(stable) if stable else self.stable
        call = _CallOptions(transient, recurs, may_ping=self.keep_alive and not subscription)
        try:
            with self._state.batch():
                return self._plan(plan, call, observe_only or self.observe_only)
        except UnreadableRequest as error:
            return plan.untouched(f"sent as it came: {error}")
        except Exception:
            logger.exception("warmfront could not plan a request, and sends it as it came")
            return plan.untouched("sent as it came: planning failed")

    def _plan(self, plan: Plan, call: _CallOptions, observe_only: bool) -> Plan:
        plan.format = format = detect_format(plan.url)
        if format is None:
            return plan.untouched("sent as it came: warmfront does not know this API")
        plan.asked = outline = format.outline(plan.body, self._memo, plan.url)
        rules = self.rules.resolve(plan.url, format.name, outline.model, self.provider)
        plan.rules = rules = self._hosts.rules(plan, rules)
        if not plan.route:
            with self._lock:
                plan.route = self._routes.name(outline, plan.scope)
        if observe_only:
            return plan.untouched("sent as it came: only observing")
        refusal = self._hosts.refusal(plan)
        if refusal and refusal.repaired:
            return plan.untouched("sent as it came: this host has refused warmfront's changes")
        request = self._stage_input(plan, format, outline, rules, call)
        if refusal:
            self._rewrite(plan, structs.replace(request, gets_markers=False))
            plan.notes.append("no markers added: this host has refused warmfront's additions")
        else:
            self._mark(plan, request, self._rewrite(plan, request), call)
        return plan

    def _stage_input(
        self, plan: Plan, format: Format, outline: Outline, rules: Rules, call: _CallOptions
    ) -> StageInput:
        def warm_part(candidate: Outline) -> WarmPart:
            prefix = Prefix(candidate, rules, plan.scope)
            if plan.fetched_for is None:
                self._fetch_shared(plan, prefix)
            with self._lock:
                return self._planner.warm_part(prefix, plan.time)

        return StageInput(
            format=format,
            outline=outline,
            rules=rules,
            now=plan.time,
            scope=plan.scope,
            route=plan.route,
            url=plan.url,
            body=plan.body,
            warm_part=warm_part,
            stable=plan.stable,
            gets_markers=bool(rules.marker_field) and not outline.partial,
            may_ping=call.may_ping,
        )

    def _rewrite(self, plan: Plan, request: StageInput) -> Rewritten:
        rewritten = self._pipeline.run(request)
        plan.body, plan.outline = rewritten.body or plan.body, rewritten.outline
        plan.repairs, plan.figures = rewritten.names, rewritten.figures
        plan.notes += rewritten.notes
        return rewritten

    def _mark(self, plan: Plan, request: StageInput, rewritten: Rewritten, call: _CallOptions) -> None:
        draft = Draft(plan, request.format, rewritten.outline, request.rules, self._memo)
        prefix = draft.prefix()
        self._fetch_shared(plan, prefix)
        hints = rewritten.hints(prefix)
        own = draft.own_markers(prefix, self.override, moved_from=hints.limit)
        hints = structs.replace(
            hints,
            limit=start_of_last(prefix, call.transient + rewritten.transient_blocks),
            recurs=call.recurs,
            override=self.override,
        )
        may_ping = call.may_ping and draft.format.ping(plan.body, 0) is not None
        with self._lock:
            decision = plan.decision = self._planner.plan(prefix, plan.time, plan.route, own, hints, may_ping)
            decision.attachment = weakref.ref(plan)
            if decision.waits_for and isinstance(awaited := decision.waits_for.attachment, weakref.ref):
                plan.waits_for = awaited()
        if self._peers:
            self._peers.publish(decision)
        draft.write(decision)

    def _fetch_shared(self, plan: Plan, prefix: Prefix) -> None:
        """Let the planner know what other processes have learned that concerns this prefix."""
        if self._peers and learns_from(prefix) and plan.fetched_for != prefix.key(prefix.end):
            plan.fetched_for = prefix.key(prefix.end)
            fetched = self._peers.fetch(prefix, plan.route, plan.time)
            with self._lock:
                self._planner.take_over(fetched)

    def observe(self, plan: Plan, response: Json | None, now: float | None = None) -> Usage | None:
        """Learn from a successful reply, and give its usage.

        Lifetimes run from a request's start, so `now` changes nothing that is learned.
        """
        usage = plan.format.usage(response, plan.outline) if plan.format and response else None
        plan.waits_for = None
        try:
            with self._lock:
                self._hosts.learn(plan, usage)
                if decision := plan.decision:
                    if plan.snapshot and not decision.answered:
                        decision.attachment = replace(plan, body={}, original={}, decision=None)
                    self._planner.observe(decision, usage, len(plan.snapshot))
        except Exception:
            logger.exception("warmfront could not learn from a reply")
        return usage

    def failed(self, plan: Plan, status: int, error: str = "", now: float | None = None) -> Plan | None:
        """The request was not served (`status` 0: no answer came). Gives what to send once more, if any."""
        plan.waits_for = None
        error = str(error or "")
        with self._lock:
            if plan.decision:
                self._planner.failed(plan.decision, rate_limited=status == 429)
            if not self._hosts.failed(plan, status, error):
                return None
        retry = plan.untouched("sent again as it came, after a refusal")
        retry.refused, retry.error = plan, error
        if _BOUND_THINKING.search(error) and (without_thinking := self._without_thinking(plan)):
            logger.warning("the provider bound thinking to a prefix that is lost; retrying without it")
            without_thinking.refused, without_thinking.error = plan, error
            return without_thinking
        return retry if plan.changed else None

    def _without_thinking(self, refused: Plan) -> Plan | None:
        """None unless a stage may have shaped the prefix that the thinking is bound to."""
        format, outline, rules = refused.format, refused.asked, refused.rules
        if self.observe_only or not (format and outline and rules and refused.original):
            return None
        retry, call = refused.untouched("sent again after a refusal"), _CallOptions()
        request = structs.replace(
            self._stage_input(retry, format, outline, rules, call), thinking_refused=True
        )
        if not (self._pipeline.stages(request) and any(each.has_thinking for each in outline.segments)):
            return None
        with self._state.batch():
            self._mark(retry, request, self._rewrite(retry, request), call)
        return retry

    def sent_outline(self, plan: Plan) -> Outline | None:
        """The outline of what is sent, with every marker and cut."""
        if plan.format is None or plan.outline is None or not (plan.changed or plan.is_ping):
            return plan.outline
        if plan.only_marked and not plan.is_ping:
            return edit_outline(plan.format, plan.outline, plan.edits)
        return plan.format.outline(plan.body, self._memo, plan.url)

    def next_due(self) -> float | None:
        """When `due` should next be called, or None. Ask again after each `observe`."""
        with self._lock:
            return self._planner.next_due()

    def due(self, now: float | None = None) -> list[Plan]:
        """The keep-alives to send now. Send each one, then `observe` it, or pinging stops."""
        now = time.time() if now is None else now
        if self._peers:
            self._fetch_paused(self._peers, now)
        with self._lock:
            pings = [(ping, ping.source.attachment) for ping in self._planner.due(now) if ping.source]
        plans = []
        for ping, source in pings:
            if self._peers and not self._peers.claim(ping):
                with self._lock:
                    self._planner.observe(ping, None)
            elif plan := _reading_only(source, decode_body(source.snapshot), ping):
                plans.append(plan)
        return plans

    def _fetch_paused(self, peers: PeerCoordination, now: float) -> None:
        """A conversation that seems to pause may have gone on through another process."""
        with self._lock:
            paused = self._planner.paused(now)
        for decision in paused:
            fetched = peers.fetch(decision.prefix, decision.route, now)
            with self._lock:
                self._planner.take_over(fetched)

    def prewarm(
        self, url: str, body: Json, now: float | None = None, scope: str = "", route: str | None = None
    ) -> Plan | None:
        """A request that writes this one's prefix and generates nothing; None where none can."""
        plan = self.plan(url, body, now, scope, route, recurs=True, subscription=True)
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
    plan = replace(source, body=request, original=request, time=ping.time, decision=ping, snapshot=b"")
    plan.is_ping, plan.source, plan.edits = True, source, []
    plan.notes = ["keeps an idle prefix warm, which is expected to pay"]
    return plan
