"""What a listener is told of each call."""

from collections.abc import Callable
from functools import cached_property

from warmfront.accounts.record import CallRecord
from warmfront.engine import Plan
from warmfront.rules import Cost, Rulebook
from warmfront.wire import Usage


class Completed:
    """One attempt that has ended. An SDK's retries, and warmfront's own, are one each.

    `record` is all that the log keeps of it. The properties are short ways to its most used fields.
    """

    def __init__(self, plan: Plan, record: CallRecord, rulebook: Rulebook) -> None:
        self.plan = plan
        self.record = record
        self.miss = ""  # why it paid in full for much of its prompt, if it did: see miss_kinds.py
        self._rulebook = rulebook

    @cached_property
    def cost(self) -> Cost | None:
        """At list prices, or None if unknown. The first use loads the price list, which takes a moment."""
        rules, usage = self.plan.rules, self.usage
        return self._rulebook.cost(rules, usage, self.time) if rules and usage else None

    @property
    def time(self) -> float:
        """When it went out, in epoch seconds."""
        return self.record.time or 0.0

    @property
    def status(self) -> int:
        """0: no reply arrived."""
        return self.record.status

    @property
    def succeeded(self) -> bool:
        return self.record.succeeded

    @property
    def usage(self) -> Usage | None:
        return self.record.usage

    @property
    def ttft(self) -> float | None:
        """Seconds to the first token; known for streams only."""
        return self.record.ttft

    @property
    def duration(self) -> float:
        return self.record.duration or 0.0

    @property
    def waited(self) -> float:
        """Seconds for which it was held behind a parallel call."""
        return self.record.waited or 0.0

    @property
    def partial(self) -> bool:
        """Cancelled or broken off."""
        return self.record.partial


Listener = Callable[[Completed], object]
