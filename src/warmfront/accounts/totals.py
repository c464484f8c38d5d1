"""Adds up what calls used and cost."""

from typing import Self

from msgspec import Struct
from msgspec.structs import fields, replace

from warmfront.accounts.record import CallRecord
from warmfront.rules import Cost


class Totals(Struct):
    """Counts, tokens and dollars over any set of calls. A dollar figure is None while no call has a price."""

    requests: int = 0  # failed ones and pings included
    failed: int = 0
    partial: int = 0  # cancelled or broken off
    pings: int = 0
    no_usage: int = 0  # answered, but without token counts
    no_cache_counts: int = 0  # their input stands in `fresh`, and is left out of the hit rate
    unpriced: int = 0  # have token counts but no known price, so they are in no dollar figure
    estimated: int = 0  # priced with a guess, such as the lifetime of their writes

    read: int = 0
    write: int = 0
    fresh: int = 0
    output: int = 0
    counted: int = 0  # input tokens of the calls that have cache counts

    input_usd: float | None = None
    uncached_usd: float | None = None  # the same input with no caching, and so with no pings
    output_usd: float | None = None

    figures: dict[str, float] = {}  # the sums of the numbers that the stages report

    @property
    def input(self) -> int:
        return self.read + self.write + self.fresh

    @property
    def hit_rate(self) -> float | None:
        return self.read / self.counted if self.counted else None

    @property
    def total_usd(self) -> float | None:
        return _sum_of_known(self.input_usd, self.output_usd)

    @property
    def saved_usd(self) -> float | None:
        """Against no caching at all, net of write premiums and pings."""
        if self.input_usd is None or self.uncached_usd is None:
            return None
        return self.uncached_usd - self.input_usd

    def add(self, call: CallRecord, cost: Cost | None) -> None:
        """Add one call. `cost` is None where its price is unknown."""
        self.count(call)
        if call.usage is not None:
            self.charge(cost, is_ping=call.is_ping)

    def count(self, call: CallRecord) -> None:
        """Add all of a call but its dollars, for a caller that looks prices up later."""
        self.requests += 1
        self.failed += not call.succeeded
        self.partial += call.partial
        self.pings += call.is_ping
        if call.figures:
            self._add_figures(call.figures)
        usage = call.usage
        if usage is None:
            self.no_usage += call.succeeded
            return
        self.read += usage.read
        self.write += usage.write
        self.fresh += usage.fresh
        self.output += usage.output
        if usage.cache_reported:
            self.counted += usage.input
        else:
            self.no_cache_counts += 1

    def charge(self, cost: Cost | None, *, is_ping: bool = False) -> None:
        """Add the dollars of a call that has token counts."""
        if cost is None:
            self.unpriced += 1
            return
        self.estimated += cost.estimated
        self.input_usd = (self.input_usd or 0.0) + cost.input_usd
        self.output_usd = (self.output_usd or 0.0) + cost.output_usd
        self.uncached_usd = (self.uncached_usd or 0.0) + (0.0 if is_ping else cost.uncached_usd)

    def __add__(self, other: "Totals") -> Self:
        """New totals over the calls of both. `totals + Totals()` is therefore a copy."""
        both = replace(self, figures=dict(self.figures))
        for name in _COUNTS:
            if more := getattr(other, name):
                setattr(both, name, getattr(both, name) + more)
        both.input_usd = _sum_of_known(self.input_usd, other.input_usd)
        both.uncached_usd = _sum_of_known(self.uncached_usd, other.uncached_usd)
        both.output_usd = _sum_of_known(self.output_usd, other.output_usd)
        both._add_figures(other.figures)
        return both

    def _add_figures(self, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            self.figures[name] = self.figures.get(name, 0) + value


_COUNTS = [field.name for field in fields(Totals) if field.type is int]


def _sum_of_known(one: float | None, other: float | None) -> float | None:
    if one is None or other is None:
        return other if one is None else one
    return one + other
