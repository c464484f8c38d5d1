"""Remembers how a declined request was sent, so that its retry can be sent in the same way.

When a Claude model declines a request, the reply may carry a *fallback credit*: a token that makes
a retry on another model cheaper. That retry is refused unless its blocks and markers are the same.
"""

from hashlib import blake2b

from msgspec import Struct, msgpack

from warmfront.cache import Placement, Prefix
from warmfront.engine.plan import Plan
from warmfront.state.store import StateStore

_VALID_SECONDS = 600  # twice as long as a token lasts


class DeclinedRequest(Struct, frozen=True, array_like=True):
    """Positions and fingerprints, as the planner saw them."""

    model: str
    end: int
    key: int
    own: Placement  # the caller's markers
    restates_markers: bool
    placement: Placement  # all that were sent

    def is_front_of(self, prefix: Prefix) -> bool:
        """A retry may end with what the first model had written before it declined."""
        return prefix.end >= self.end and prefix.key(self.end) == self.key


class FallbackCredits:
    def __init__(self, store: StateStore) -> None:
        self._store = store

    def remember(self, token: str, plan: Plan) -> None:
        if plan.decision is None:
            return
        decision, prefix = plan.decision, plan.decision.prefix
        restated = decision.own != prefix.placement()
        declined = DeclinedRequest(
            prefix.outline.model,
            prefix.end,
            prefix.key(prefix.end),
            decision.own,
            restated,
            decision.placement,
        )
        self._store.put(_key(token, plan), msgpack.encode(declined), _VALID_SECONDS, plan.time)

    def recall(self, token: str, plan: Plan) -> DeclinedRequest | None:
        found = self._store.get(_key(token, plan), plan.time)
        return None if found is None else msgpack.decode(found, type=DeclinedRequest)


def _key(token: str, plan: Plan) -> bytes:
    return b"f1" + blake2b(msgpack.encode((plan.scope, token)), digest_size=16).digest()
