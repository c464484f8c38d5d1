"""What to send for one request, and why."""

from dataclasses import dataclass, field
from typing import Any

from warmfront.planner.decision import Decision
from warmfront.rules import Rules
from warmfront.wire import Format, Json, Outline
from warmfront.wire.edits import Edit


@dataclass(eq=False, slots=True, weakref_slot=True, repr=False)
class Plan:
    url: str
    body: Json  # what to send; the caller's own object where nothing is changed
    original: Json
    time: float
    scope: str = ""
    route: str = ""
    format: Format | None = None  # None: an API that warmfront does not know
    rules: Rules | None = None
    asked: Outline | None = None  # of the request as it came
    outline: Outline | None = None  # after the rewrite stages, before our markers and splits
    edits: list[Edit] = field(default_factory=list)  # our markers and splits
    only_marked: bool = False  # markers at block ends are all that sets `body` apart from `outline`
    headers: dict[str, str] = field(default_factory=dict)  # to add, unless the caller has set them
    repairs: tuple[str, ...] = ()  # the names of what the rewrite stages changed
    figures: dict[str, float] = field(default_factory=dict)  # what they counted
    stable: tuple[str, ...] = field(default=(), repr=False)  # the prefixes that were declared for this call
    waits_for: "Plan | None" = None  # an unanswered request that is writing a prefix that this one could read
    source: "Plan | None" = None  # for a keep-alive, the request that it keeps warm
    is_ping: bool = False  # a keep-alive or a pre-warm
    refused: "Plan | None" = None  # for a retry, the plan that was refused
    error: str = field(default="", repr=False)  # what the host said of that one
    is_repeat: bool = False  # a retry that differs in nothing from the refused plan
    attachment: Any = None  # free for the caller, and carried over to a retry and to keep-alives' sources
    notes: list[str] = field(default_factory=list)
    decision: Decision | None = None
    fetched_for: int | None = None  # the key of the prefix for which the shared state has been read
    is_one_of_many: bool = False  # its process is busy, and so uses the shared state sparingly
    reads_route: bool | None = None  # whether it is the one to read its route's experience; None: undecided
    is_up_to_date: bool = False  # this process knows all that the shared state could tell of it
    snapshot: bytes = b""  # the body that keep-alives are made from

    @property
    def changed(self) -> bool:
        return self.body is not self.original

    @property
    def is_retry(self) -> bool:
        return self.refused is not None

    @property
    def expected_read(self) -> int:
        """An estimate of the tokens that will be read from the cache."""
        return self.decision.outcome.read if self.decision and self.decision.outcome else 0

    @property
    def reasons(self) -> list[str]:
        """What was decided and why, without any prompt text."""
        found = [*self.repairs, *self.notes, *(self.decision.reasons() if self.decision else ())]
        return found or ["sent as it came: there is nothing to add"]

    def untouched(self, note: str) -> "Plan":
        """A plan for the same request that sends it as it came."""
        plan = Plan(self.url, self.original, self.original, self.time, self.scope, self.route, notes=[note])
        plan.format, plan.rules, plan.attachment = self.format, self.rules, self.attachment
        plan.asked = plan.outline = self.asked
        plan.stable = self.stable
        return plan

    def __repr__(self) -> str:
        return f"<Plan for route {self.route!r}: {'; '.join(self.reasons)}>"
