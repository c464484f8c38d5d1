"""Notices other processes that send the same prompts.

One of many workers sees few of its own prefixes come back, and would stop writing them. But it
reads entries that it never wrote, and the others will read its own just as often.
"""

from collections import OrderedDict

from warmfront.cache.recent import remember
from warmfront.planner.boundaries import FAMILIES, previous_turn
from warmfront.planner.decision import Decision
from warmfront.wire.usage import Usage

# One such read vouches for this many of the route's requests, so that a restart is soon forgotten.
_VOUCHES_FOR = 8
_SLACK_TOKENS, _SLACK_SHARE = 128, 0.1


class Company:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._routes: OrderedDict[tuple[int, str], dict[str, int]] = OrderedDict()  # requests left, by family

    def notice(self, decision: Decision, usage: Usage) -> None:
        """Call this before the belief is corrected by the usage."""
        prefix, outcome, visit = decision.prefix, decision.outcome, decision.visit
        if not (outcome and visit) or usage.read <= outcome.read + _SLACK_TOKENS:
            return
        estimated = outcome.hit is not None and not outcome.hit.exact
        if prefix.outline.server_tools or usage.passes:
            return
        if estimated and usage.read <= outcome.read * (1 + _SLACK_SHARE):
            return
        ends = [(watch.point.size, FAMILIES[watch.point.kind]) for watch in visit.watches]
        if turn := previous_turn(prefix, len(prefix.segments) - 1):
            ends.append((prefix.size_at(turn), "history"))
        if ends:
            size = prefix.size * usage.read / usage.input
            _, family = min(ends, key=lambda end: abs(end[0] - size))
            key = prefix.root, decision.route
            remember(self._routes, key, {**self._routes.get(key, {}), family: _VOUCHES_FOR}, self._capacity)

    def reach(self, decision: Decision) -> int:
        """How far other processes can be expected to read this request, as a position."""
        left = self._routes.get((decision.prefix.root, decision.route))
        if not (left and decision.visit):
            return 0
        ends = [
            watch.point.position for watch in decision.visit.watches if FAMILIES[watch.point.kind] in left
        ]
        self._routes[decision.prefix.root, decision.route] = {f: n - 1 for f, n in left.items() if n > 1}
        return max(ends, default=0)
