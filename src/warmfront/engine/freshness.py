"""What a busy process need not read from the shared state, since it knows it already."""

import time
from math import inf
from threading import Lock
from typing import NamedTuple

from warmfront.bounded import BoundedMap
from warmfront.engine.plan import Plan
from warmfront.planner.boundaries import count_before_last_reply
from warmfront.wire import Outline

_ROUTE_SECONDS = 0.25  # what is learned about a route changes slowly
_TURN_SECONDS = 240  # any later, another process may have pinged the conversation
_CAPACITY = 20_000


class _RouteName(NamedTuple):
    scope: str
    model: str
    name: str


class Freshness:
    """When each route was last read from the state, and which requests were planned here. Thread-safe."""

    def __init__(self) -> None:
        self._routes_read: BoundedMap[_RouteName, float] = BoundedMap(_CAPACITY)
        self._planned: BoundedMap[int, float] = BoundedMap(_CAPACITY)  # by a hash of the request
        self._lock = Lock()

    def reads_route(self, plan: Plan) -> bool:
        """Whether this request is to read its route's experience, which then spares those that follow it."""
        if plan.reads_route is None and plan.is_one_of_many:
            route, now = _route_of(plan), time.monotonic()
            plan.reads_route = now - self._routes_read.get(route, -inf) >= _ROUTE_SECONDS
            if plan.reads_route:
                with self._lock:
                    self._routes_read[route] = now
        return plan.reads_route is not False

    def knows_conversation(self, plan: Plan) -> bool:
        """Whether its previous turn was planned here, so that no other process can know more of it."""
        if plan.asked is None:
            return False
        length = count_before_last_reply(plan.asked.segments, len(plan.asked.segments) - 1)
        if not length:
            return False
        planned_at = self._planned.get(_hash(plan, plan.asked, length))
        return planned_at is not None and plan.time - planned_at < _TURN_SECONDS

    def note_planned(self, plan: Plan) -> None:
        if plan.is_one_of_many and plan.asked:
            with self._lock:
                self._planned[_hash(plan, plan.asked, len(plan.asked.segments))] = plan.time


def _route_of(plan: Plan) -> _RouteName:
    return _RouteName(plan.scope, plan.asked.model if plan.asked else "", plan.route)


def _hash(plan: Plan, outline: Outline, length: int) -> int:
    atoms = [segment.atoms for segment in outline.segments[:length]]
    return hash((plan.scope, outline.model, outline.settings, *atoms))
