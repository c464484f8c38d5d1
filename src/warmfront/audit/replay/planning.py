"""warmfront's own part in a replay: the real planner, on fingerprints."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from warmfront.audit.replay.calls import PromptCall
from warmfront.cache import Placement, Prefix
from warmfront.planner.decision import Decision
from warmfront.planner.planner import Planner
from warmfront.wire.outline import FIRST_MESSAGE, SYSTEM, TOOLS, segment
from warmfront.wire.usage import Usage

_PLANNER_MEMORY = 64_000_000


class PlannedCall(NamedTuple):
    """What warmfront would have sent."""

    prefix: Prefix
    placement: Placement
    decision: Decision | None = None  # None where there was nothing to plan


class ReplayedEngine:
    """Does to an outline what one `Engine` with these options does to a request."""

    def __init__(self, options: frozenset[str]) -> None:
        self._options = options
        self._planner = Planner("keep_alive" in options, _PLANNER_MEMORY)

    def plan(self, call: PromptCall, prefix: Prefix, own: Placement) -> PlannedCall:
        outline, rules, scope = prefix.outline, prefix.rules, call.record.scope
        instructions = outline.segments[SYSTEM]
        if "repair" in self._options and rules.style == "breakpoints" and instructions.blocks:
            message = segment("developer", [replace(block, markable=True) for block in instructions.blocks])
            segments = [
                outline.segments[TOOLS],
                segment("system", []),
                message,
                *outline.segments[FIRST_MESSAGE:],
            ]
            prefix = Prefix(replace(outline, segments=segments), rules, scope)
            own = prefix.placement()
        elif self._options & {"repair", "stable"} and rules.binds_thinking and outline.may_think:
            prefix = Prefix(replace(outline, may_think=False), rules, scope)
        if rules.style in ("automatic", "none"):
            return PlannedCall(prefix, own)
        if "override" in self._options:
            own = Placement(implicit=rules.style == "breakpoints")
        decision = self._planner.plan(prefix, call.now, call.route, own)
        decision.attachment = call if "keep_alive" in self._options else None
        return PlannedCall(prefix, decision.placement, decision)

    def observe(self, planned: PlannedCall, usage: Usage) -> None:
        if planned.decision:
            self._planner.observe(planned.decision, usage)

    def pings(self, until: float) -> Iterator[tuple[Decision, PromptCall]]:
        """The pings that are due before `until`, each with the call that it keeps warm."""
        while (due := self._planner.next_due()) is not None and due < until:
            for ping in self._planner.due(due):
                yield ping, (ping.source or ping).attachment

    def observe_ping(self, ping: Decision, usage: Usage) -> None:
        self._planner.observe(ping, usage)
