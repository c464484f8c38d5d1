"""What the planner made of one request."""

from dataclasses import dataclass, field
from typing import Any

from warmfront.cache import Outcome, Placement, Prefix
from warmfront.planner.boundaries import DESCRIPTIONS, NO_HINTS, Hints
from warmfront.planner.choice import Choice, ChosenMarker
from warmfront.planner.experience import Billed
from warmfront.planner.knowledge import Lessons
from warmfront.planner.traffic import Boundary
from warmfront.rules.model import Lifetime
from warmfront.wire.outline import FIRST_MESSAGE, TOOLS

_PURPOSES = {
    "read": "to reach the entry that is warm there",
    "renew": "to keep that entry warm",
    "fallback": "as a free fallback",
}


@dataclass(eq=False, slots=True, repr=False)
class Decision:
    """The markers for one request or ping, why they were chosen, and what is expected of them."""

    prefix: Prefix
    time: float
    choice: Choice
    own: Placement  # the markers that it came with
    route: str = ""
    hints: Hints = NO_HINTS
    lifetime: Lifetime | None = None  # the long one, where an automatic cache should be asked for it
    outcome: Outcome | None = None  # what the planner expects; None if it stood aside
    boundaries: list[Boundary] = field(default_factory=list)
    turn_key: int = 0  # of its `Turn` record
    lessons: Lessons = field(default_factory=Lessons)
    credited: Billed | None = None  # to the budgets, for what it was expected to save
    answered: bool = False
    pinging: bool = False  # its entries may be kept warm by pings
    waits_for: "Decision | None" = None  # an unanswered request that is writing this prefix
    source: "Decision | None" = None  # for a ping, the request that it keeps warm
    attachment: Any = None  # the caller's own

    @property
    def placement(self) -> Placement:
        return self.choice.placement

    @property
    def prompt_key(self) -> int:
        return self.prefix.key(self.prefix.end)

    def reasons(self) -> list[str]:
        found = [self._explain(marker) for marker in self.choice.added]
        if self.own.implicit and not self.placement.implicit:
            found.append("switched to explicit mode, so that the provider writes nothing past the markers")
        if self.lifetime:
            shortest = self.prefix.rules.lifetimes[0]
            found.append(
                f"asked for {self.lifetime.name}: this route's prefixes return after {shortest.name}"
            )
        if self.choice.note:
            found.append(self.choice.note)
        return found

    def _explain(self, marker: ChosenMarker) -> str:
        index, block, lines = self.prefix.locate(marker.position)
        if index >= FIRST_MESSAGE:
            place = f"messages[{index - FIRST_MESSAGE}] block {block}"
        else:
            place = f"{'tools' if index == TOOLS else 'system'}[{block}]"
        if lines:
            place += f", cut after line {lines}"
        name = next(life.name for life in self.prefix.rules.lifetimes if life.seconds == marker.seconds)
        why = _PURPOSES.get(
            marker.purpose, f"since {marker.chance:.0%} of such prefixes are expected back soon"
        )
        return f"marked {place} for {name}: {DESCRIPTIONS[marker.kind]}, {why}"
