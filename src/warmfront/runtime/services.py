"""What all the calls of one interceptor share, in one process."""

from collections.abc import Callable
from dataclasses import dataclass, field

from warmfront.accounts.record import CallRecord
from warmfront.engine import Engine, Plan
from warmfront.runtime.books import Books
from warmfront.runtime.budget import MemoryBudget
from warmfront.runtime.crowd import Crowd
from warmfront.runtime.holds import Holds
from warmfront.runtime.identity import without_path_keys
from warmfront.runtime.origin import Origin
from warmfront.runtime.workers import EngineThreads, Leftovers


@dataclass(kw_only=True)
class Services:
    """A forked child makes its own, since it has none of its parent's threads, and may inherit held locks."""

    engine: Engine
    books: Books
    holds: Holds
    budget: MemoryBudget
    threads: EngineThreads
    leftovers: Leftovers
    clock: Callable[[], float]
    clues: dict[str, str]  # what the log says of its writer
    records_text: bool
    keeps_requests: bool  # until their replies end, for the log or a listener
    may_be_slow: bool  # the engine may wait for a shared state, or trim
    crowd: Crowd = field(default_factory=Crowd)
    unreadable: int = 0  # calls to a known API that were forwarded without being understood
    after_call: Callable[[], object] | None = None

    def record_of(self, plan: Plan, origin: Origin) -> CallRecord:
        """The part of a call's record that is known before it is sent."""
        record = CallRecord(
            url=without_path_keys(plan.url),
            format=plan.format.name if plan.format else "",
            model=plan.outline.model if plan.outline else "",
            provider=self.engine.provider or "",
            scope=plan.scope,
            route=plan.route,
            tags=origin.tags,
            is_ping=plan.is_ping,
            repairs=tuple(plan.repairs),
            figures={} if plan.is_ping else plan.figures,  # a ping has those of the call that it repeats
            clues=self.clues,
        )
        if self.records_text:
            record.body, record.sent_body = plan.body if plan.is_ping else plan.original, plan.body
        return record
