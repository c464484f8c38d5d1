"""What engines that share a state store must agree on: a conversation's splits, and who pings."""

import os
from array import array

from warmfront.cache import Prefix
from warmfront.planner.boundaries import opening_end, previous_turn
from warmfront.planner.decision import Decision
from warmfront.planner.tally import MAX_PINGED_SECONDS, PING_LEAD
from warmfront.state.store import StateStore

_SPLITS_SECONDS = 86_400


class Agreement:
    """Keys and values are fingerprints and positions, never text."""

    def __init__(self, store: StateStore) -> None:
        self._store = store

    def splits(self, prefix: Prefix, now: float) -> tuple[int, ...] | None:
        """The splits that this conversation opened with; None for an opening, which may choose its own."""
        opening = opening_end(prefix)
        if opening == prefix.end:
            return None
        return tuple(array("I", self._store.get(_key(b"c", prefix, opening), now) or b""))

    def publish(self, decision: Decision, keep_alive: bool) -> None:
        prefix, splits, now = decision.prefix, decision.placement.splits, decision.time
        if splits and decision.hints.splits is None:
            self._store.put(
                _key(b"c", prefix, prefix.end), array("I", splits).tobytes(), _SPLITS_SECONDS, now
            )
        if keep_alive and (turn := previous_turn(prefix, len(prefix.segments) - 1)):
            self._store.put(_key(b"m", prefix, turn), b"1", MAX_PINGED_SECONDS, now)

    def may_ping(self, ping: Decision) -> bool:
        prefix, (position, seconds) = ping.prefix, ping.placement.marks[-1]
        if self._store.get(_key(b"m", prefix, prefix.end), ping.time):
            return False  # the conversation has moved on, through another engine
        claim = os.urandom(8)
        key = _key(b"p", prefix, position)
        return self._store.put_if_absent(key, claim, seconds - 2 * PING_LEAD, ping.time) == claim


def _key(kind: bytes, prefix: Prefix, position: int) -> bytes:
    return kind + prefix.key(position).to_bytes(8)
