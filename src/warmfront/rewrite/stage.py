"""What a rewrite stage is: it looks at a request's outline, and answers with edits."""

from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from warmfront.planner.planner import WarmPart
from warmfront.planner.policy import MarkerRule
from warmfront.rules import Rules
from warmfront.wire import Format, Json, Outline
from warmfront.wire.edits import BlockPlace, Edit


def _nothing_warm(outline: Outline) -> WarmPart:
    return WarmPart()


class StageInput(Struct, kw_only=True):
    """One request, as the stages before this one have left it."""

    format: Format
    outline: Outline
    rules: Rules
    now: float
    scope: str = ""
    route: str = ""
    url: str = ""
    body: Json | None = None  # None in a replay of a log that holds fingerprints only
    # How much of an outline, such as this one after some edits, the provider is believed to hold.
    warm_part: Callable[[Outline], WarmPart] = _nothing_warm
    stable: tuple[str, ...] = ()  # texts that the caller says its prompts begin with
    gets_markers: bool = True  # warmfront will add markers to this request
    thinking_refused: bool = False  # the provider has just refused this request for its thinking

    @property
    def binds_thinking(self) -> bool:
        """Whether thinking in the reply would be valid only while all that is before it stays the same."""
        return self.rules.binds_thinking and self.outline.may_think


class Rewrite(Struct, frozen=True, kw_only=True):
    """A stage's answer. Nothing in it but the edits may hold prompt text."""

    edits: tuple[Edit, ...] = ()
    names: tuple[str, ...] = ()  # of the changes, for `Plan.repairs` and the log
    notes: tuple[str, ...] = ()  # sentences for `Plan.reasons`
    figures: dict[str, float] = {}  # numbers for the log, which totals add up
    shared_ends: tuple[BlockPlace, ...] = ()  # in the edited request: ends that later ones will share
    transient_blocks: int = 0  # how many of the edited request's last blocks will not be sent again
    expects_pauses: bool = False  # and the head and the shared ends will outlast them unchanged
    # Set where a trim will soon rewrite the rest anyway: the share of it that a miss before then would cost.
    miss_share: float | None = None
    markers: tuple[MarkerRule, ...] | None = None  # that the planner should start from


UNCHANGED = Rewrite()


class Stage(Protocol):
    """Threads share a stage. What must outlive a call goes in the state that the stage was made with."""

    def rewrite(self, request: StageInput) -> Rewrite: ...
