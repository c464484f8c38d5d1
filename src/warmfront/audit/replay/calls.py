"""What the scenarios need to know of a logged call, worked out once for all of them."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.call import ExaminedCall
from warmfront.audit.diagnosis.counters import CountedConversations
from warmfront.audit.diagnosis.logged import (
    LogClock,
    has_hidden_input,
    logged_placement,
    prices_for,
    rules_for,
    write_delay,
)
from warmfront.cache import Placement, Prefix
from warmfront.planner.overlap import Lookups, lookups
from warmfront.rules import Prices, Rulebook
from warmfront.wire.outline import BYTES_PER_TOKEN, Segment, segment
from warmfront.wire.usage import Usage


@dataclass
class PromptCall:
    """A call that can be sent through the cache model again."""

    record: CallRecord
    number: int  # in its part of the log
    route: str
    now: float
    delay: float  # seconds until its entries could be read; 0 if the log does not say
    sent: Prefix
    placement: Placement  # as sent
    density: float  # tokens per unit of size
    prices: Prices | None

    @cached_property
    def asked(self) -> Prefix:
        """What the caller asked for, which is `sent` unless warmfront was in the path."""
        record = self.record
        return (
            Prefix(record.outline, self.sent.rules, record.scope)
            if record.outline and record.changed
            else self.sent
        )

    @cached_property
    def places(self) -> Lookups:
        """What a planner looks up for the request as it was `asked`, in any scenario."""
        return lookups(self.asked, self.route)

    @cached_property
    def trimmed(self) -> Prefix:
        """What the caller asked for, with the messages as they were trimmed. Trimming needs the text."""
        asked, sent = self.asked.outline, self.sent.outline
        if asked is sent:
            return self.sent
        segments = list(asked.segments)
        for index, message in enumerate(sent.segments[sent.head :], asked.head):
            if index < len(segments) and message.size < segments[index].size:
                segments[index] = unmarked(message)
        return Prefix(replace(asked, segments=segments), self.sent.rules, self.record.scope)


def unmarked(part: Segment) -> Segment:
    if not part.marked:
        return part
    return segment(part.role, [replace(block, marker=None) for block in part.blocks], part.header)


@dataclass(slots=True)
class CountedCall:
    """A call that is known by its token counts alone."""

    record: CallRecord
    route: str
    call: ExaminedCall
    usage: Usage
    usd: float | None
    earlier: ExaminedCall | None = None  # the one that it appends to
    prices: Prices | None = None  # only where it can be billed under another lifetime


class CallReader:
    """Reads the calls of some routes from a part of a log."""

    def __init__(self, rulebook: Rulebook, wanted: Collection[str]) -> None:
        self.clock = LogClock()
        self._rulebook, self._wanted, self._counted = rulebook, wanted, CountedConversations()

    def read(self, records: Iterable[CallRecord], routes: list[str]) -> Iterator[PromptCall | CountedCall]:
        """`routes` has the route of each record."""
        for number, (record, route) in enumerate(zip(records, routes, strict=True)):
            now, outline, usage = self.clock.at(record), record.sent, record.usage
            if route not in self._wanted:
                continue
            rules = rules_for(record, self._rulebook)
            hidden = has_hidden_input(record) or (usage is not None and usage.cleared > 0)
            if outline and not outline.partial and record.succeeded and not hidden:
                yield self._with_prompt(record, number, route, Prefix(outline, rules, record.scope))
            elif usage:
                yield self._with_counts(record, route, ExaminedCall.of(record, rules, now), usage)

    def _with_prompt(self, record: CallRecord, number: int, route: str, sent: Prefix) -> PromptCall:
        usage, rules = record.usage, sent.rules
        density = usage.prompt_tokens / sent.size if usage and sent.size else 1 / BYTES_PER_TOKEN
        prices = prices_for(record, rules, round(sent.size * density), self._rulebook)
        delay, placement = write_delay(record, rules), logged_placement(record, sent)
        return PromptCall(record, number, route, self.clock.now, delay, sent, placement, density, prices)

    def _with_counts(self, record: CallRecord, route: str, call: ExaminedCall, usage: Usage) -> CountedCall:
        call.route = route
        call.count(usage)
        cost = self._rulebook.cost(call.rules, usage, record.time)
        counted = CountedCall(record, route, call, usage, cost.input_usd if cost else None)
        if record.sent is None and usage.cache_reported and not usage.passes and not record.is_ping:
            counted.earlier = self._counted.follow(record, call, usage)
            if cost and call.rules.style in ("markers", "breakpoints"):
                counted.prices = prices_for(record, call.rules, usage.prompt_tokens, self._rulebook)
        return counted
