"""What replies have shown about a host: that it refuses our additions, or what model a name stands for."""

import logging
import re
from collections import OrderedDict
from typing import NamedTuple
from urllib.parse import urlsplit

from warmfront.cache.recent import remember
from warmfront.engine.plan import Plan
from warmfront.rules import Rulebook, Rules
from warmfront.wire import Usage

logger = logging.getLogger("warmfront")

_STAND_ASIDE_SECONDS = 6 * 3_600
# A vendor that takes markers can still refuse once by chance, as when it cannot fetch an image.
_FIRST_DOUBT_SECONDS = 300
_ABOUT_CACHING = re.compile("cache|ttl|breakpoint", re.IGNORECASE)
_CAPACITY = 10_000

_Key = tuple[str, str, str]


class Refusal(NamedTuple):
    until: float
    repaired: bool  # the refused request held repairs, which may have been the cause
    seconds: float


class Hosts:
    """Per scope, host and model. Reading needs no lock."""

    def __init__(self, rulebook: Rulebook) -> None:
        self._rulebook = rulebook
        self._refusals: OrderedDict[_Key, Refusal] = OrderedDict()
        self._deployments: OrderedDict[_Key, Rules] = OrderedDict()

    def rules(self, plan: Plan, resolved: Rules) -> Rules:
        return resolved if resolved.known else self._deployments.get(_key(plan), resolved)

    def refusal(self, plan: Plan) -> Refusal | None:
        found = self._refusals.get(_key(plan)) if self._refusals else None
        return found if found and found.until > plan.time else None

    def _first_pause(self, retry: Plan) -> float:
        return _STAND_ASIDE_SECONDS if _ABOUT_CACHING.search(retry.error) else _FIRST_DOUBT_SECONDS

    def learn(self, plan: Plan, usage: Usage | None) -> None:
        """From a request that was served."""
        # Only the original's success shows that our additions, and not the request, were at fault.
        if plan.refused and not plan.changed:
            logger.warning("%s refused warmfront's additions, and gets none for now", _key(plan)[1])
            seconds, last = self._first_pause(plan), self._refusals.get(_key(plan))
            if last and plan.time < last.until + _STAND_ASIDE_SECONDS:
                again = last.seconds * (4 if plan.time >= last.until else 1)
                seconds = min(_STAND_ASIDE_SECONDS, max(seconds, again))
            refusal = Refusal(plan.time + seconds, bool(plan.refused.repairs), seconds)
            remember(self._refusals, _key(plan), refusal, _CAPACITY)
        if usage and plan.rules and plan.rules.provider == "azure" and plan.format and plan.asked:
            named = self._rulebook.resolve(plan.url, plan.format.name, plan.asked.model, "azure")
            if not named.known:
                answering = self._rulebook.answering(named, usage.model)
                # A router answers with one model after another, and no single model's rules fit it.
                steady = self._deployments.get(_key(plan), answering) == answering
                remember(self._deployments, _key(plan), answering if steady else named, _CAPACITY)


def _key(plan: Plan) -> _Key:
    return plan.scope, urlsplit(plan.url).hostname or "", plan.asked.model if plan.asked else ""
