"""What replies have shown about a host: that it refuses our additions, or what model a name stands for.

A refusal is known once the caller's original has succeeded where our version failed. It pauses the
additions for as little traffic as explains it: one conversation first, then its route, then the whole host.
"""

import logging
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit
from weakref import WeakSet

from warmfront.bounded import BoundedMap
from warmfront.engine.plan import Plan
from warmfront.rules import Rulebook, Rules
from warmfront.wire import Usage

logger = logging.getLogger("warmfront")

_OK = 200  # a gateway that has begun its reply can report an error only inside it
_BAD_REQUEST = (400, 422)
# These are about the key, the load or the wait, and a second attempt would only add to the last two.
_NOT_ABOUT_THE_BODY = (401, 408, 429, 504, 529)
_NAMES_A_MARKER = re.compile("cache[_ ]?(control|point)|prompt_cache", re.IGNORECASE)
_OUTAGE_SECONDS = 60

# Each refusal right after a pause makes the next one longer.
_FIRST_PAUSE, _PAUSE_GROWTH, _LONGEST_PAUSE = 60, 4, 6 * 3_600
# Refusals in a row that pause a route or a host. One is enough for a host that never took our additions.
_TO_PAUSE_ROUTE, _TO_PAUSE_HOST = 3, 6
# A server error that goes away on the second attempt may well have been chance.
_WEIGHT_OF_SERVER_ERROR = 0.5
_CAPACITY = 10_000


class _Traffic(NamedTuple):
    """The calls to one model on one host, or those of one route there, or of one conversation."""

    scope: str
    host: str
    model: str
    route: str | None = None
    opening: int | None = None


@dataclass(slots=True)
class Refusal:
    """The refusals that some traffic has met since our additions were last taken."""

    count: float = 0.0
    pause: float = 0.0
    until: float = 0.0
    repaired: bool = False  # a refused request held rewrites, which may have been the cause


class _Outage(NamedTuple):
    """The original failed too, so this status was not about our additions."""

    status: int
    until: float


def names_a_marker(error: str) -> bool:
    return _NAMES_A_MARKER.search(error) is not None


class Hosts:
    """Methods that change it must not run at the same time. Reading needs no lock."""

    def __init__(self, rulebook: Rulebook) -> None:
        self._rulebook = rulebook
        self._refusals: BoundedMap[_Traffic, Refusal] = BoundedMap(_CAPACITY)
        self._takes_additions: BoundedMap[_Traffic, bool] = BoundedMap(_CAPACITY)
        self._outages: BoundedMap[_Traffic, _Outage] = BoundedMap(_CAPACITY)
        self._maybe_chance: WeakSet[Plan] = WeakSet()
        self._deployments: BoundedMap[_Traffic, Rules] = BoundedMap(_CAPACITY)

    def rules(self, plan: Plan, resolved: Rules) -> Rules:
        return resolved if resolved.known else self._deployments.get(_host_of(plan), resolved)

    def refusal(self, plan: Plan) -> Refusal | None:
        """The pause that this request falls under, if any."""
        for traffic in _levels_of(plan) if self._refusals else ():
            if (found := self._refusals.get(traffic)) and found.until > plan.time:
                return found
        return None

    def is_in_doubt(self, plan: Plan) -> bool:
        """In an outage nothing is sent twice, so markers that the host has never taken are not risked."""
        if not self._outages:
            return False
        host = _host_of(plan)
        outage = self._outages.get(host)
        return outage is not None and outage.until > plan.time and host not in self._takes_additions

    def failed(self, plan: Plan, status: int, error: str) -> bool:
        """Note a failure. True if our additions could be its cause, so that the original is worth a try."""
        host = _host_of(plan)
        if status == _OK and plan.changed and not plan.is_ping and names_a_marker(error):
            # The caller already has this reply, but later calls can still work.
            self._count_refusal(plan, was_repaired=False)
        if plan.is_retry and status >= 400 and status not in (*_BAD_REQUEST, *_NOT_ABOUT_THE_BODY):
            self._outages[host] = _Outage(status, plan.time + _OUTAGE_SECONDS)
        if plan.is_retry or plan.is_ping or status < 400:
            return False
        if status in _BAD_REQUEST or names_a_marker(error):
            return True
        if status >= 500 and plan.format is None:
            return False  # the batch may have been made, and a second one would be billed too
        outage = self._outages.get(host)
        if status in _NOT_ABOUT_THE_BODY or (outage and outage.status == status and outage.until > plan.time):
            return False
        if status >= 500:
            self._maybe_chance.add(plan)
        return True

    def learn(self, plan: Plan, usage: Usage | None) -> None:
        """From a request that was served."""
        if plan.format is None:
            return  # a batch is rare, so each may try our additions anew
        if self.is_in_doubt(plan):
            del self._outages[_host_of(plan)]
        if plan.refused and plan.decision is None:  # a retry that got no markers
            self._count_refusal(plan.refused, was_repaired=bool(plan.refused.repairs) and not plan.repairs)
        elif plan.changed and plan.decision and not self.refusal(plan):
            self._takes_additions[_host_of(plan)] = True
            for traffic in _levels_of(plan) if self._refusals else ():
                self._refusals.pop(traffic, None)
        if usage and plan.rules and plan.rules.provider == "azure":
            self._learn_deployment(plan, usage)

    def _count_refusal(self, refused: Plan, was_repaired: bool) -> None:
        """`was_repaired`: the refused request held rewrites that the served one did not."""
        conversation, route, host = _levels_of(refused)
        needed = {
            "this conversation": (conversation, 1),
            "this route": (route, _TO_PAUSE_ROUTE),
            "this model": (host, _TO_PAUSE_HOST if host in self._takes_additions else 1),
        }
        paused = None
        for name, (traffic, count) in needed.items():
            refusal = self._refusals[traffic] = self._refusals.get(traffic) or Refusal()
            refusal.count += _WEIGHT_OF_SERVER_ERROR if refused in self._maybe_chance else 1
            refusal.repaired = refusal.repaired or was_repaired
            if refusal.count >= count and refusal.until <= refused.time:
                refusal.pause = min(_LONGEST_PAUSE, max(_FIRST_PAUSE, refusal.pause * _PAUSE_GROWTH))
                refusal.until = refused.time + refusal.pause
                paused = f"{name} gets none for {refusal.pause / 60:.0f} min"
        if paused:
            logger.warning("%s refused warmfront's additions, so %s.", host.host, paused)

    def _learn_deployment(self, plan: Plan, usage: Usage) -> None:
        """On Azure a request names a deployment, and only the reply names its model."""
        if not (plan.format and plan.asked):
            return
        named = self._rulebook.resolve(plan.url, plan.format.name, plan.asked.model, "azure")
        if not named.known:
            answering, host = self._rulebook.answering(named, usage.model), _host_of(plan)
            # A router answers with one model after another, and no single model's rules fit it.
            is_steady = self._deployments.get(host, answering) == answering
            self._deployments[host] = answering if is_steady else named


@lru_cache(maxsize=256)
def _host_name(url: str) -> str:
    return urlsplit(url).hostname or ""


def _host_of(plan: Plan) -> _Traffic:
    return _Traffic(plan.scope, _host_name(plan.url), plan.asked.model if plan.asked else "")


def _levels_of(plan: Plan) -> list[_Traffic]:
    """A request's conversation, its route and its host."""
    host, outline = _host_of(plan), plan.asked
    first_message = outline.segments[outline.head : outline.head + 1] if outline else []
    opening = hash(first_message[0].atoms) if first_message else 0
    return [host._replace(route=plan.route, opening=opening), host._replace(route=plan.route), host]
