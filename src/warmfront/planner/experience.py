"""What has been learned about one route, or about a whole cache, and the events that it is learned from.

All learning goes through `Experience.learn`. So processes merge what they know by exchanging events.
"""

from typing import Literal

from msgspec import Struct

from warmfront.planner.reuse import ReuseTable
from warmfront.planner.tuning import TUNING

_MOST_TABLES = 48


class Variant(Struct, frozen=True, array_like=True):
    """Tells apart unlike calls that share a system prompt."""

    opening: int  # the key of the longest prefix that the call shares with many others
    output_limit: int  # its order of magnitude
    size: int  # the order of magnitude of what is new in a first message


class Arrival(Struct, frozen=True, array_like=True):
    """How a request relates to earlier ones, which says much about what will follow it."""

    # Where it leaves known ground; "end" if it holds the whole of an earlier request.
    parts_in: Literal["tools", "system", "opening", "history", "end"]
    has_history: bool
    after_tool: bool  # a tool's result and a person's words are followed by different pauses


class ReuseClass(Struct, frozen=True, array_like=True, cache_hash=True):
    """Prefixes that are expected to return alike, and are counted in one table."""

    kind: str  # of the boundary; for a prefix that has returned before, its family
    arrival: Arrival | None = None  # None for a prefix that has returned before
    doubtful: bool = False
    variant: Variant | None = None


class Sent(Struct, frozen=True, array_like=True, tag="sent"):
    reuse_class: ReuseClass
    time: float


class Returned(Struct, frozen=True, array_like=True, tag="returned"):
    reuse_class: ReuseClass
    sent_at: float
    time: float


class GivenUp(Struct, frozen=True, array_like=True, tag="given up"):
    reuse_class: ReuseClass
    sent_at: float


class ClosingLinesChanged(Struct, frozen=True, array_like=True, tag="closing lines"):
    """A text was sent again with only its last lines changed, as a document with a new question is."""

    count: int


class ContinuedOnServer(Struct, frozen=True, array_like=True, tag="continued"):
    """A request named an earlier reply instead of repeating the prompt, and so read its entry unseen."""

    time: float


class Billed(Struct, frozen=True, array_like=True, tag="billed"):
    """Changes to the two budgets, in tokens at the input price."""

    lifetimes: float = 0.0
    pings: float = 0.0
    prompt_tokens: int = 0


Event = Sent | Returned | GivenUp | ClosingLinesChanged | ContinuedOnServer | Billed


class Experience(Struct, array_like=True):
    """There is one for each route, and one for each cache (a scope and a model) that its routes share."""

    lifetime: int  # the provider's shortest
    tables: dict[ReuseClass, ReuseTable] = {}  # the least recently used first
    closing_lines: float = 0.0
    continued_at: float | None = None
    lifetime_budget: float = 0.0  # what may be spent on long lifetimes without passing the usual markers
    ping_budget: float = 0.0
    largest_prompt: int = 0  # tokens
    requests: int = 0

    def learn(self, event: Event) -> None:
        match event:
            case Sent():
                self._table_in_use(event.reuse_class).start(event.time)
            case Returned() if table := self.tables.get(event.reuse_class):
                table.count_return(event.sent_at, event.time)
            case GivenUp() if table := self.tables.get(event.reuse_class):
                table.give_up(event.sent_at)
            case ClosingLinesChanged():
                self.closing_lines = max(event.count, self.closing_lines * TUNING.closing_lines_decay)
            case ContinuedOnServer():
                self.continued_at = event.time
            case Billed():
                self.lifetime_budget += event.lifetimes
                self.ping_budget += event.pings
                self.largest_prompt = max(self.largest_prompt, event.prompt_tokens)
                if event.prompt_tokens > 0:  # a ping has none
                    self.requests += 1

    def _table_in_use(self, reuse_class: ReuseClass) -> ReuseTable:
        table = self.tables.pop(reuse_class, None) or ReuseTable(self.lifetime)
        self.tables[reuse_class] = table
        if len(self.tables) > _MOST_TABLES:
            del self.tables[next(iter(self.tables))]
        return table
