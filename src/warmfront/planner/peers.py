"""Notices other processes that send the same prompts, where no shared state tells of them.

One of many workers sees few of its own prefixes come back, and would stop writing them. But it
reads entries that it never wrote, and the others will read its own just as often.
"""

from math import inf
from typing import NamedTuple

from warmfront.bounded import BoundedMap
from warmfront.planner.boundaries import family, previous_turn
from warmfront.planner.decision import Decision
from warmfront.planner.knowledge import route_key
from warmfront.planner.traffic import SeenRequest
from warmfront.planner.tuning import TUNING
from warmfront.wire.usage import Usage


class PeerReach(NamedTuple):
    """The last boundary of a request that other processes can be expected to read."""

    position: int = 0
    family: str = ""


class PeerReads:
    """For each route and each cache, the families of boundary at which others have lately left entries."""

    def __init__(self, capacity: int) -> None:
        # For each family, how many more of the route's requests are written for the others.
        self._requests_left: BoundedMap[int, dict[str, int]] = BoundedMap(capacity)
        self._last_read_at: BoundedMap[int, float] = BoundedMap(capacity)  # by cache
        self._last_skipped_at: BoundedMap[int, float] = BoundedMap(capacity)  # by route

    def are_known(self, root: int, now: float) -> bool:
        """Whether a request to this cache has lately read an entry that this process did not know of."""
        return now - self._last_read_at.get(root, -inf) < TUNING.peers_remembered_seconds

    def share_conversations(self, decision: Decision, seen: SeenRequest) -> bool:
        """Whether other processes take turns in the conversations of this request's route.

        A worker that has stopped writing leaves the others nothing to read. This shows even then.
        """
        key = route_key(decision.prefix, decision.route)
        if seen.skips_a_turn:
            self._last_skipped_at[key] = decision.time
        return decision.time - self._last_skipped_at.get(key, -inf) < TUNING.peers_remembered_seconds

    def notice(self, decision: Decision, usage: Usage) -> None:
        """Call this before the cache model is corrected by the usage."""
        prefix, outcome = decision.prefix, decision.outcome
        if outcome is None or usage.read <= outcome.read + TUNING.peer_read_slack:
            return
        if prefix.outline.server_tools or usage.passes:  # these read their own earlier steps
            return
        families = {boundary.size: family(boundary.kind) for boundary in decision.boundaries}
        if turn := previous_turn(prefix, len(prefix.segments) - 1):
            families.setdefault(prefix.size_at(turn), "history")
        # Token counts are estimates, so the read is placed by its share of the prompt.
        read_size = prefix.size * usage.read / usage.input
        nearest = min(families, key=lambda size: abs(size - read_size), default=0)
        if nearest > prefix.size_at(outcome.read_position):
            self._last_read_at[prefix.root] = decision.time
            for key in (route_key(prefix, decision.route), prefix.root):
                left = self._requests_left.get(key, {})
                self._requests_left[key] = {**left, families[nearest]: TUNING.requests_after_peer_read}

    def reach(self, decision: Decision, seen: SeenRequest) -> PeerReach:
        # Where each conversation is a route of its own, only the cache as a whole can show the others.
        key = decision.prefix.root if seen.on_new_route else route_key(decision.prefix, decision.route)
        left = self._requests_left.get(key)
        if not left:
            return PeerReach()
        self._requests_left[key] = {name: count - 1 for name, count in left.items() if count > 1}
        boundaries = [PeerReach(it.position, family(it.kind)) for it in decision.boundaries]
        return max([it for it in boundaries if it.family in left], default=PeerReach())
