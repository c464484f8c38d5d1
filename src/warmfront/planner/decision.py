"""What the planner made of one request."""

from typing import Any

from warmfront.cache import Entry, Outcome, Placement, Prefix
from warmfront.planner.boundaries import DESCRIPTIONS, NO_HINTS
from warmfront.planner.choice import Choice, Mark
from warmfront.planner.visit import Visit
from warmfront.wire.outline import FIRST_MESSAGE, TOOLS

_PURPOSES = {
    "read": "to reach the entry that is warm there",
    "renew": "to keep that entry warm",
    "fallback": "as a free fallback",
}


class Decision:
    __slots__ = (
        "answered", "attachment", "choice", "hints", "key", "likely_hit", "outcome", "own", "pinging",
        "prefix", "route", "source", "time", "twin", "visit", "waits_for",
    )  # fmt: skip

    def __init__(self, prefix: Prefix, time: float, choice: Choice, own: Placement) -> None:
        self.prefix, self.time, self.choice, self.own = prefix, time, choice, own
        self.key = prefix.key(prefix.end)
        self.route = ""
        self.hints = NO_HINTS
        self.visit: Visit | None = None
        self.outcome: Outcome | None = None  # what the planner expects; None if it stood aside
        self.answered = self.pinging = False
        self.likely_hit: Entry | None = None  # known to be warm and within reach
        self.twin: Decision | None = None  # an identical request that had no answer yet
        self.waits_for: Decision | None = None  # an unanswered request that is writing this prefix
        self.source: Decision | None = None  # for a keep-alive, the request that it keeps warm
        self.attachment: Any = None  # the caller's own

    @property
    def placement(self) -> Placement:
        return self.choice.placement

    def reasons(self) -> list[str]:
        found = [self._explain(mark) for mark in self.choice.added]
        if self.own.implicit and not self.placement.implicit:
            found.append("switched to explicit breakpoints, so that the provider writes nothing past them")
        if self.choice.note:
            found.append(self.choice.note)
        return found

    def _explain(self, mark: Mark) -> str:
        index, block, lines = self.prefix.locate(mark.point.position)
        section = "tools" if index == TOOLS else "system" if index < FIRST_MESSAGE else "messages"
        place = (
            f"{section}[{index - FIRST_MESSAGE}] block {block}"
            if section == "messages"
            else f"{section}[{block}]"
        )
        name = next(life.name for life in self.prefix.rules.lifetimes if life.seconds == mark.seconds)
        why = (
            _PURPOSES.get(mark.purpose) or f"since {mark.chance:.0%} of such prefixes are expected back soon"
        )
        cut = f", cut after line {lines}" if lines else ""
        return f"marked {place}{cut} for {name}: {DESCRIPTIONS[mark.point.kind]}, {why}"
