"""What replies have shown about a host: that it refuses our additions, or what model a name stands for.

*Additions* are what warmfront puts in a request so that it is cached: markers, lifetimes and cache keys.
A refusal is known once the caller's original has succeeded where our version failed. It pauses the
additions for as little traffic as explains it: one conversation first, then its route, then the whole host.

Some failures, such as a lost connection, leave open whether the model has run, so nothing is sent again.
They put the additions in doubt: the next call goes without them, and its outcome settles the matter.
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
_NO_ANSWER, _UNAUTHORIZED, _CONFLICT = 0, 401, 409
_BAD_REQUEST = (400, 422)
# These are about the key, the load or the wait, and a second attempt would only add to the last two.
_NOT_ABOUT_THE_BODY = (401, 408, 429, 504, 529)
_NAMES_A_MARKER = re.compile("cache[_ ]?(control|point)|prompt_cache", re.IGNORECASE)
_NAMES_THE_LOAD = re.compile("overload|rate.?limit|throttl|time.{0,2}out", re.IGNORECASE)
_OUTAGE_SECONDS = 60

# Each refusal right after a pause makes the next one longer.
_FIRST_PAUSE, _PAUSE_GROWTH, _LONGEST_PAUSE = 60, 4, 6 * 3_600
# Refusals in a row that pause a route or a host. One is enough for a host that never took our additions.
_TO_PAUSE_ROUTE, _TO_PAUSE_HOST = 3, 6
# Unexplained failures in a row that put the additions in doubt, where the host has taken them before.
_TO_DOUBT_CONVERSATION, _TO_DOUBT_HOST = 2, 3
# A temporary error may well have gone away by chance.
_WEIGHT_OF_TEMPORARY_ERROR = 0.5
_CAPACITY = 10_000


class _Traffic(NamedTuple):
    """The calls to one model on one host, or those of one route there, or of one conversation."""

    scope: str
    host: str
    model: str
    route: str | None = None
    opening: int | None = None  # a hash of a conversation's start, which tells it from the others


@dataclass(slots=True)
class Refusal:
    """The refusals that some traffic has met since our additions were last taken."""

    count: float = 0.0  # one that may have been chance counts for less than 1
    pause: float = 0.0  # the length of the latest, in seconds
    until: float = 0.0  # when it ends
    repaired: bool = False  # a refused request held rewrites, which may have been the cause


class _Outage(NamedTuple):
    """The original failed too, so this status was not about our additions."""

    status: int
    until: float


def names_a_marker(error: str) -> bool:
    return _NAMES_A_MARKER.search(error) is not None


def is_temporary(status: int) -> bool:
    """Whether an SDK would try again after this status."""
    return status == _CONFLICT or status >= 500


def _is_unexplained(status: int, error: str) -> bool:
    """Whether our additions could be behind a failure that gets no second attempt.

    A 401 can be about a signature of the body. With no answer and no error, the caller gave up.
    """
    return status in (_NO_ANSWER, _OK, _UNAUTHORIZED) and bool(error) and not _NAMES_THE_LOAD.search(error)


class Hosts:
    """Methods that change it must not run at the same time. Reading needs no lock."""

    def __init__(self, rulebook: Rulebook) -> None:
        self._rulebook = rulebook
        self._refusals: BoundedMap[_Traffic, Refusal] = BoundedMap(_CAPACITY)
        self._takes_additions: BoundedMap[_Traffic, bool] = BoundedMap(_CAPACITY)
        self._outages: BoundedMap[_Traffic, _Outage] = BoundedMap(_CAPACITY)
        self._unexplained: BoundedMap[_Traffic, int] = BoundedMap(_CAPACITY)  # failures in a row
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

    def takes_additions(self, plan: Plan) -> bool:
        """Whether this host has taken them, and refused none since."""
        host = _host_of(plan)
        return host in self._takes_additions and host not in self._refusals

    def is_in_doubt(self, plan: Plan) -> bool:
        """Whether markers are not worth the risk for this request, although none is known to be refused."""
        return self._is_suspected(plan) or self._is_untried_in_outage(plan)

    def _is_suspected(self, plan: Plan) -> bool:
        if not self._unexplained:
            return False
        conversation, _, host = _levels_of(plan)
        if self._unexplained.get(conversation, 0) >= _TO_DOUBT_CONVERSATION:
            return True
        return self._unexplained.get(host, 0) >= (_TO_DOUBT_HOST if self.takes_additions(plan) else 1)

    def _is_untried_in_outage(self, plan: Plan) -> bool:
        """In an outage nothing is sent twice, so a refusal would fail the call."""
        if not self._outages:
            return False
        host = _host_of(plan)
        outage = self._outages.get(host)
        return outage is not None and outage.until > plan.time and host not in self._takes_additions

    def failed(self, plan: Plan, status: int, error: str) -> bool:
        """Note a failure. True if our changes could be its cause, so that fewer are worth a try."""
        if plan.is_ping:
            return False
        if status == _OK and plan.changed and names_a_marker(error):
            # The caller already has this reply, but later calls can still work.
            self._count_refusal(plan, self._weight(plan))
        elif _is_unexplained(status, error):
            self._note_unexplained(plan)
        if status < 400:
            return False
        if status in _BAD_REQUEST or names_a_marker(error):
            return True
        if status >= 500 and plan.format is None:
            return False  # the batch may have been made, and a second one would be billed too
        outage = self._outages.get(_host_of(plan))
        if status in _NOT_ABOUT_THE_BODY or (outage and outage.status == status and outage.until > plan.time):
            return False
        if is_temporary(status):
            self._maybe_chance.add(plan)
        return True

    def gave_up(self, plan: Plan, status: int) -> None:
        """Note that nothing follows a failed attempt."""
        if plan.is_retry and status >= 400 and status not in (*_BAD_REQUEST, *_NOT_ABOUT_THE_BODY):
            self._outages[_host_of(plan)] = _Outage(status, plan.time + _OUTAGE_SECONDS)

    def _note_unexplained(self, plan: Plan) -> None:
        if plan.decision is None:  # it fails without our additions too
            self._forget_unexplained(plan)
        elif plan.changed:
            for traffic in _levels_of(plan):
                self._unexplained[traffic] = self._unexplained.get(traffic, 0) + 1

    def _forget_unexplained(self, plan: Plan) -> None:
        for traffic in _levels_of(plan) if self._unexplained else ():
            self._unexplained.pop(traffic, None)

    def learn(self, plan: Plan, usage: Usage | None) -> None:
        """From a request that was served."""
        if plan.format is None:
            return  # a batch is rare, so each may try our additions anew
        if self._is_untried_in_outage(plan):
            del self._outages[_host_of(plan)]
        if plan.decision is None:
            self._learn_from_unmarked(plan)
        elif plan.changed and not self.refusal(plan):
            self._takes_additions[_host_of(plan)] = True
            self._forget_unexplained(plan)
            for traffic in _levels_of(plan) if self._refusals else ():
                self._refusals.pop(traffic, None)
        if usage and plan.rules and plan.rules.provider == "azure":
            self._learn_deployment(plan, usage)

    def _learn_from_unmarked(self, served: Plan) -> None:
        if refused := served.refused:
            if not served.is_repeat:  # or else the error was only temporary
                was_repaired = bool(refused.repairs) and not served.repairs
                self._count_refusal(refused, self._weight(refused), was_repaired)
        elif self._is_suspected(served):
            self._count_refusal(served, _WEIGHT_OF_TEMPORARY_ERROR)
            self._forget_unexplained(served)

    def _weight(self, refused: Plan) -> float:
        return _WEIGHT_OF_TEMPORARY_ERROR if refused in self._maybe_chance else 1

    def _count_refusal(self, plan: Plan, weight: float, was_repaired: bool = False) -> None:
        """`was_repaired`: the refused request held rewrites that the served one did not."""
        conversation, route, host = _levels_of(plan)
        needed = {
            "this conversation": (conversation, 1),
            "this route": (route, _TO_PAUSE_ROUTE),
            "this model": (host, _TO_PAUSE_HOST if host in self._takes_additions else 1),
        }
        paused = None
        for name, (traffic, count) in needed.items():
            refusal = self._refusals[traffic] = self._refusals.get(traffic) or Refusal()
            refusal.count += weight
            refusal.repaired = refusal.repaired or was_repaired
            if refusal.count >= count and refusal.until <= plan.time:
                refusal.pause = min(_LONGEST_PAUSE, max(_FIRST_PAUSE, refusal.pause * _PAUSE_GROWTH))
                refusal.until = plan.time + refusal.pause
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
