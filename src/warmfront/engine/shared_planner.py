"""The planner as live calls use it: from many threads, and together with other processes."""

import weakref
from dataclasses import replace
from threading import Lock

from warmfront.cache import Placement, Prefix
from warmfront.engine.freshness import Freshness
from warmfront.engine.plan import Plan
from warmfront.planner.boundaries import Hints
from warmfront.planner.decision import Decision
from warmfront.planner.overlap import Lookups
from warmfront.planner.planner import Planner, WarmPart, learns_from
from warmfront.planner.sharing import PeerCoordination
from warmfront.state.store import StateStore
from warmfront.wire import Usage


class SharedPlanner:
    """Holds `lock` around the planner, but never while it waits for the state."""

    def __init__(self, planner: Planner, state: StateStore | None, lock: Lock) -> None:
        self.planner, self._lock = planner, lock
        self._peers = PeerCoordination(state) if state else None
        self._freshness = Freshness()
        self.is_shared = self._peers is not None

    def is_up_to_date(self, plan: Plan) -> bool:
        """Whether this request can be planned without a trip to the state."""
        return not self._freshness.reads_route(plan) and self._freshness.knows_conversation(plan)

    def flush(self) -> None:
        if self._peers:
            self._peers.flush()

    def warm_part(self, plan: Plan, prefix: Prefix) -> WarmPart:
        if plan.fetched_for is None:
            self._fetch(plan, prefix)
        with self._lock:
            return self.planner.warm_part(prefix, plan.time)

    def decide(self, plan: Plan, prefix: Prefix, own: Placement, hints: Hints, may_ping: bool) -> Decision:
        places = self._fetch(plan, prefix)
        with self._lock:
            decision = self.planner.plan(prefix, plan.time, plan.route, own, hints, may_ping, places)
            plan.decision = decision
            decision.attachment = weakref.ref(plan)
            if decision.waits_for and isinstance(awaited := decision.waits_for.attachment, weakref.ref):
                plan.waits_for = awaited()
        if self._peers:
            self._freshness.note_planned(plan)
            self._peers.publish(decision, may_put_off=plan.is_one_of_many)
        return decision

    def observe(self, plan: Plan, usage: Usage | None) -> None:
        if (decision := plan.decision) is None:
            return
        with self._lock:
            if plan.snapshot and not decision.answered:
                decision.attachment = replace(plan, body={}, original={}, decision=None)
            has_lessons = self.planner.observe(decision, usage, len(plan.snapshot))
        if self._peers and has_lessons:
            self._peers.publish(decision, may_put_off=True)  # the caller may be an event loop

    def failed(self, plan: Plan, rate_limited: bool) -> None:
        if plan.decision:
            with self._lock:
                self.planner.failed(plan.decision, rate_limited)

    def next_due(self) -> float | None:
        with self._lock:
            return self.planner.next_due()

    def due(self, now: float) -> list[tuple[Decision, Plan]]:
        """The pings that this process should send, each with the plan of the request that it keeps warm."""
        self._fetch_paused(now)
        with self._lock:
            pings = [(ping, ping.source.attachment) for ping in self.planner.due(now) if ping.source]
        return [(ping, source) for ping, source in pings if self._claim(ping)]

    def _claim(self, ping: Decision) -> bool:
        if self._peers is None or self._peers.claim(ping):
            return True
        with self._lock:
            self.planner.observe(ping, None)
        return False

    def _fetch(self, plan: Plan, prefix: Prefix) -> Lookups | None:
        """Let the planner know what other processes have learned that concerns this prefix.

        Gives the keys that were looked up, if any were.
        """
        if self._peers is None or plan.is_up_to_date or not learns_from(prefix):
            return None
        if plan.fetched_for == (key := prefix.key(prefix.end)):
            return None
        plan.fetched_for = key
        fetched = self._peers.fetch(prefix, plan.route, plan.time, self._freshness.reads_route(plan))
        with self._lock:
            self.planner.take_over(fetched)
        return fetched.places

    def _fetch_paused(self, now: float) -> None:
        """A conversation that seems to pause may have gone on through another process."""
        if self._peers is None:
            return
        with self._lock:
            paused = self.planner.paused(now)
        for decision in paused:
            fetched = self._peers.fetch(decision.prefix, decision.route, now)
            with self._lock:
                self.planner.take_over(fetched)
