"""The engine: requests in, plans out. It does no I/O of its own."""

import os
import re
import time
from collections.abc import Iterable
from contextlib import nullcontext
from threading import Lock

from msgspec.structs import replace

from warmfront.engine.credits import FallbackCredits
from warmfront.engine.drafting import CallHints, Drafter
from warmfront.engine.faults import logger, report_fault
from warmfront.engine.hosts import Hosts, is_temporary
from warmfront.engine.pings import ping_plan
from warmfront.engine.plan import Plan
from warmfront.engine.shared_planner import SharedPlanner
from warmfront.planner.planner import DEFAULT_MEMORY, Planner
from warmfront.planner.policy import Policy
from warmfront.planner.policy_file import read_policy
from warmfront.planner.routes import Routes
from warmfront.rewrite.declared import checked_prefixes
from warmfront.rewrite.pipeline import Pipeline, RewriteOptions
from warmfront.rewrite.stage import StageInput
from warmfront.rewrite.trim.options import DEFAULT_KEEP_CALLS, trim_options
from warmfront.rewrite.trim.turn import NAME as TRIM
from warmfront.rewrite.trim.window import safe_size
from warmfront.rules import Rulebook, check_provider
from warmfront.state.store import MemoryStore, StateStore
from warmfront.wire import (
    Json,
    Outline,
    SegmentMemo,
    UnreadableRequest,
    Usage,
    detect_format,
)
from warmfront.wire.editor import edit_outline

_BOUND_THINKING = re.compile("bound to a different conversation|prefix_binding_mismatch")


class Engine:
    """Plans cache markers from the traffic that it sees. Threads may share one.

    It takes the options of `wrap` that concern the request itself. docs/engine.md explains them.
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
        policy: str | os.PathLike[str] | Policy | None = None,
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
        self._routes = Routes(memory // 20 // 600)
        self._hosts = Hosts(self.rules)
        self._lock = Lock()
        self._state = state or MemoryStore()
        self._credits = FallbackCredits(self._state)
        self._planner = SharedPlanner(Planner(self.keep_alive, memory * 3 // 4), state, self._lock)
        trimming = trim_options(trim, trim_keep_calls, trim_keep_tools, holdout)
        if policy is not None and not isinstance(policy, Policy):
            policy = read_policy(policy, self.rules)
        stages = RewriteOptions(repair=repair, trim=trimming, policy=policy)
        self._trims = trim
        self._has_stages = bool(stages.repair or stages.trim or stages.policy)
        pipeline = Pipeline(stages, self._state, self._memo, self.rules)
        self._drafter = Drafter(pipeline, self._planner, self._memo, override)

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
        declared = checked_prefixes(stable) if stable else ()
        plan = self.read(url, body, time.time() if now is None else now, scope, route)
        plan.stable += declared
        call = CallHints(transient, recurs, may_ping=self.keep_alive and not subscription)
        return self.complete(plan, call, observe_only)

    def read(self, url: str, body: Json, now: float, scope: str, route: str | None) -> Plan:
        """The first half of `plan`, which never uses the state. A plan without `rules` is complete."""
        plan = Plan(url, body, body, now, scope, route or "", stable=self.stable)
        try:
            plan.format = format = detect_format(url)
            if format is None:
                return plan.untouched("sent as it came: warmfront does not know this API")
            plan.asked = outline = format.outline(body, self._memo, url)
            if not plan.route:
                with self._lock:
                    plan.route = self._routes.name(outline, scope)
            rules = self.rules.resolve(url, format.name, outline.model, self.provider)
            plan.rules = self._hosts.rules(plan, rules)
        except Exception as error:
            return _unplanned(plan, error)
        return plan

    def needs_state(self, plan: Plan) -> bool:
        """Whether `complete` may wait for a shared state."""
        if not (self._planner.is_shared and plan.format and plan.rules):
            return False
        if self._has_stages or plan.stable or plan.format.claimed_credit(plan.body):
            return True
        plan.is_up_to_date = self._planner.is_up_to_date(plan)
        return not plan.is_up_to_date

    def complete(self, plan: Plan, call: CallHints, observe_only: bool) -> Plan:
        """The second half of `plan`."""
        if not (plan.format and plan.asked and plan.rules):
            return plan
        if observe_only or self.observe_only:
            return plan.untouched("sent as it came: only observing")
        try:
            request = self._drafter.stage_input(plan, plan.format, plan.asked, plan.rules)
            # The end of a batch would send other threads' writes too, and so might wait.
            with nullcontext() if plan.is_up_to_date else self._state.batch():
                return self._plan(plan, request, call)
        except Exception as error:
            return _unplanned(plan, error)

    def _plan(self, plan: Plan, request: StageInput, call: CallHints) -> Plan:
        if token := request.format.claimed_credit(plan.body):
            return self._as_declined(plan, request, token)
        refusal = self._hosts.refusal(plan)
        if refusal is None and not self._hosts.is_in_doubt(plan):
            self._drafter.rewrite_and_mark(plan, request, call)
            return plan
        reason = "has refused warmfront's additions" if refusal else "is failing, and they may be why"
        plan.notes.append(f"no markers added: this host {reason}")
        if not (refusal and refusal.repaired) or self._may_depend_on_stages(request):
            self._rewrite_unmarked(plan, request)
        return plan

    def _rewrite_unmarked(self, plan: Plan, request: StageInput) -> None:
        """Splits serve only markers, and go with them unless thinking is bound to them."""
        keeps_splits = _holds_bound_thinking(request)
        self._drafter.rewrite(plan, request if keeps_splits else replace(request, gets_markers=False))

    def _may_depend_on_stages(self, request: StageInput) -> bool:
        """Whether the caller's own version may be refused: it is too long, or its thinking is bound."""
        if _holds_bound_thinking(request):
            return True
        return self._trims and request.outline.size > safe_size(self.rules, request.rules)

    def _as_declined(self, plan: Plan, request: StageInput, token: str) -> Plan:
        """A retry on another model is planned for the model that declined it, since it must not differ."""
        if declined := self._credits.recall(token, plan):
            rules = self.rules.resolve(plan.url, request.format.name, declined.model, self.provider)
            outline = replace(request.outline, model=declined.model)
            if self._drafter.repeat(plan, replace(request, outline=outline, rules=rules), declined):
                return plan
        return plan.untouched("sent as it came: it must match a declined request")

    def observe(self, plan: Plan, response: Json | None, now: float | None = None) -> Usage | None:
        """Learn from a successful reply, and give its usage.

        Lifetimes run from a request's start, so `now` changes nothing that is learned.
        """
        usage = plan.format.usage(response, plan.outline) if plan.format and response else None
        plan.waits_for = None
        try:
            with self._lock:
                self._hosts.learn(plan, usage)
            self._planner.observe(plan, usage)
            if usage and plan.format and response and (token := plan.format.offered_credit(response)):
                self._credits.remember(token, plan)
        except Exception as error:
            report_fault(error, "learned nothing from a reply")
        return usage

    def failed(self, plan: Plan, status: int, error: str = "", now: float | None = None) -> Plan | None:
        """The request was not served. Gives what to send next, if anything, which may fail in its turn.

        With `status` 0 no answer came: `error` says why, and is empty if the caller gave up.
        """
        plan.waits_for = None
        error = str(error or "")
        self._planner.failed(plan, rate_limited=status == 429)
        with self._lock:
            is_worth_a_try = self._hosts.failed(plan, status, error)
        retry = self._next_attempt(plan, status, error) if is_worth_a_try else None
        if retry is None:
            with self._lock:
                self._hosts.gave_up(plan, status)
        return retry

    def _next_attempt(self, refused: Plan, status: int, error: str) -> Plan | None:
        retry = refused.untouched("sent again without warmfront's additions, after a refusal")
        retry.refused, retry.error = refused, error
        if not (retry.format and retry.asked and retry.rules) or self.observe_only:
            return retry if refused.changed else None  # a batch is changed, and has no outline
        request = self._drafter.stage_input(retry, retry.format, retry.asked, retry.rules)
        if refused.is_retry:
            return retry if self._is_original_worth_a_try(refused, request, status) else None
        with self._state.batch():
            return self._second_attempt(retry, refused, request)

    def _second_attempt(self, retry: Plan, refused: Plan, request: StageInput) -> Plan | None:
        has_thinking = any(segment.has_thinking for segment in request.outline.segments)
        # Only where a stage may have shaped the prefix that the thinking is bound to.
        if has_thinking and _BOUND_THINKING.search(retry.error) and self._drafter.has_stages(request):
            logger.warning("the provider bound thinking to a prefix that is lost; retrying without it")
            retry.notes.clear()
            self._drafter.rewrite_and_mark(retry, replace(request, thinking_refused=True), CallHints())
            return retry
        if not refused.changed:
            return None
        # The conversation has come to depend on these, and the error is more likely to have another cause.
        if TRIM in refused.repairs or _holds_bound_thinking(request):
            self._rewrite_unmarked(retry, request)
            retry.is_repeat = retry.body == refused.body
        return retry

    def _is_original_worth_a_try(self, second: Plan, request: StageInput, status: int) -> bool:
        """After a second attempt has failed. The host may refuse the notes of a trimmed history."""
        if TRIM not in second.repairs or second.decision or _holds_bound_thinking(request):
            return False
        # An original that is too long would turn a temporary error into a final one.
        return not (is_temporary(status) and self._may_depend_on_stages(request))

    def is_known_to_be_taken(self, plan: Plan) -> bool:
        """Whether this plan's host has taken warmfront's additions, and refused none since."""
        return self._hosts.takes_additions(plan)

    def sent_outline(self, plan: Plan) -> Outline | None:
        """The outline of what is sent, with every marker and split."""
        if plan.format is None or plan.outline is None or not (plan.changed or plan.is_ping):
            return plan.outline
        if plan.only_marked and not plan.is_ping:
            return edit_outline(plan.format, plan.outline, plan.edits)
        return plan.format.outline(plan.body, self._memo, plan.url)

    def flush(self) -> None:
        """Send the shared state what a busy process has put off."""
        self._planner.flush()

    def next_due(self) -> float | None:
        """When `due` should next be called, or None. Ask again after each `observe`."""
        return self._planner.next_due()

    def due(self, now: float | None = None) -> list[Plan]:
        """The pings to send now. Send each one, then `observe` it, or pinging stops."""
        due = self._planner.due(time.time() if now is None else now)
        return [plan for ping, source in due if (plan := ping_plan(source, ping))]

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


def _unplanned(plan: Plan, error: Exception) -> Plan:
    if isinstance(error, UnreadableRequest):
        return plan.untouched(f"sent as it came: {error}")
    report_fault(error, "sent a request as it came")
    return plan.untouched("sent as it came: planning failed")


def _holds_bound_thinking(request: StageInput) -> bool:
    return request.binds_thinking and any(segment.has_thinking for segment in request.outline.segments)
