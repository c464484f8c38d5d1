"""Weighs what trimming saves on a route against the calls that it makes the agent repeat.

A repeat is a tool call that asks again for a result which was trimmed. Costs are in bytes: a cost of 1 is
the ordinary price of one byte of input.
"""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from warmfront.rewrite.trim.history import Passage
from warmfront.rewrite.trim.lifetimes import LongLifetimeGains
from warmfront.rewrite.trim.timing import CacheView
from warmfront.rewrite.trim.trimmed import TrimmedHistory

_WEIGHT_OF_PAST = 0.995  # applied at each call, so about the last 200 count
_ASSUMED_SAVING = 200_000.0  # added to what a route has saved, so that one early repeat decides nothing
# Pairs of a share and a factor: once repeats cost that share of the saving, the number of calls that
# stay whole is multiplied by the factor.
_KEEP_FACTORS = ((0.75, 4), (0.5, 2))
_CALL_OUTPUT_COST = 300 * 5.0  # a tool call of 300 bytes; output usually costs five times as much as input


class RouteBalance(Struct, frozen=True, array_like=True):
    """A route's recent gains and losses from trimming."""

    saved: float = 0.0
    lost: float = 0.0
    long_lifetime: LongLifetimeGains = LongLifetimeGains()
    turns_since_long: int = 0  # since the last turn of a conversation that was long enough to trim

    @classmethod
    def load(cls, stored: bytes | None) -> "RouteBalance":
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(stored or b"[]", type=cls)
        return cls()

    def dump(self) -> bytes:
        return msgspec.json.encode(self)

    def after(self, saved: float, lost: float, long_lifetime: LongLifetimeGains) -> "RouteBalance":
        """Every call counts, trimmed or not, so that a route where trimming has stopped gets another try."""
        saved, lost = self.saved * _WEIGHT_OF_PAST + saved, self.lost * _WEIGHT_OF_PAST + lost
        return RouteBalance(saved, lost, long_lifetime)

    def after_any_turn(self) -> "RouteBalance":
        return replace(self, turns_since_long=self.turns_since_long + 1)

    def calls_to_keep(self, usual: int) -> int | None:
        """How many of the newest calls stay whole. None, for all, while repeats outweigh the saving."""
        share = self.lost / (max(self.saved, 0.0) + _ASSUMED_SAVING)
        if share >= 1:
            return None
        return usual * next((factor for least, factor in _KEEP_FACTORS if share >= least), 1)


def cost_of_repeats(repeats: Sequence[Passage], cache: CacheView) -> float:
    """One more round trip: the prompt is read again, and the results are written again."""
    if not repeats:
        return 0.0
    return cache.size * cache.read + sum(_CALL_OUTPUT_COST + result.size * cache.write for result in repeats)


def balance_of_conversation(trims: TrimmedHistory, cache: CacheView) -> RouteBalance:
    """The gains and losses of one conversation, as far as its history shows them."""
    history = trims.history
    calls_per_message = len(history.replies) / history.length
    unread = sum(passage.size * (history.length - passage.trimmed_at) for passage in trims.trimmed_passages())
    lost = sum(cost_of_repeats(history.repeats(reply), cache) for reply in history.replies)
    return RouteBalance(unread * calls_per_message * cache.read, lost)
