"""Weighs what trimming saves on a route against the calls that it makes the agent repeat.

Costs are in bytes at the ordinary input price.
"""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from warmfront.rewrite.trim.history import Passage
from warmfront.rewrite.trim.timing import CacheView

_MEMORY = 0.995  # the weight that the past keeps at each call, so about 200 calls count
_TRUST = 200_000.0  # a new route starts as if this much were saved, so that one repeat decides nothing
# Once repeats eat this share of the saving, so many times as many calls stay whole.
_CAUTION = ((0.75, 4), (0.5, 2))
_CALL_OUTPUT = 300 * 5.0  # a short tool call, at the usual price of output


class RouteBalance(Struct, frozen=True, array_like=True):
    """A route's recent gains and losses from trimming."""

    saved: float = 0.0
    lost: float = 0.0

    @classmethod
    def load(cls, stored: bytes | None) -> "RouteBalance":
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(stored or b"[]", type=cls)
        return cls()

    def dump(self) -> bytes:
        return msgspec.json.encode(self)

    def after(self, saved: float, lost: float) -> "RouteBalance":
        """Every call counts, trimmed or not, so that a route where trimming has stopped gets another try."""
        return RouteBalance(self.saved * _MEMORY + saved, self.lost * _MEMORY + lost)

    def calls_to_keep(self, usual: int) -> int | None:
        """None while repeats cost more than trimming saves."""
        share = self.lost / (self.saved + _TRUST)
        if share >= 1:
            return None
        return usual * next((factor for least, factor in _CAUTION if share >= least), 1)


def cost_of_repeats(repeats: Sequence[Passage], cache: CacheView) -> float:
    """One more round trip: the prompt is read again, and the results are written again."""
    if not repeats:
        return 0.0
    return cache.size * cache.read + sum(_CALL_OUTPUT + result.size * cache.write for result in repeats)
