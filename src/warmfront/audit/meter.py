"""Adds up what calls used and cost, by route."""

from statistics import quantiles
from typing import TypeVar

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.examiner import Assessment
from warmfront.audit.report import Latency, Totals
from warmfront.rules import Cost, Rules

_SAMPLES = 4_096
Reading = TypeVar("Reading", bound=Totals)


class Timings:
    """Keeps every value, then every second one, and so on, to stay small."""

    def __init__(self) -> None:
        self._count, self._stride = 0, 1
        self._kept: list[float] = []

    def add(self, seconds: float) -> None:
        if self._count % self._stride == 0:
            self._kept.append(seconds)
            if len(self._kept) > _SAMPLES:
                self._kept, self._stride = self._kept[::2], self._stride * 2
        self._count += 1

    def latency(self) -> Latency | None:
        if not self._kept:
            return None
        tenths = quantiles(self._kept * (1 if len(self._kept) > 1 else 2), n=10, method="inclusive")
        return Latency(self._count, tenths[0], tenths[4], tenths[8])


class Meter:
    def __init__(self) -> None:
        self.totals = Totals()
        self.rules: dict[Rules, str] = {}  # with the model as the log spells it
        self.conversations = self.with_prompt = self.estimated = self.partial = self.untimed = 0
        self._uncounted = self._priced = 0
        self._input = self._uncached = self._output = 0.0
        self._hits, self._misses = Timings(), Timings()

    def add(self, exchange: CallRecord, found: Assessment, cost: Cost | None) -> None:
        totals, usage, call = self.totals, found.usage, found.call
        totals.requests += 1
        totals.pings += exchange.is_ping
        self.rules[call.rules] = exchange.model
        if not exchange.succeeded:
            totals.failed += 1
        elif exchange.usage is None:
            totals.no_usage += 1
        if outline := exchange.outline:
            self.partial += outline.partial and not exchange.is_ping
            self.with_prompt += not outline.partial
            self.untimed += exchange.time is None
        if usage is None:
            return
        self.conversations += bool(call.conversation) and not call.turn and not exchange.is_ping
        tokens = totals.predicted_tokens if found.predicted else totals.tokens
        totals.predicted += found.predicted
        tokens.read += usage.read
        tokens.write += usage.write
        tokens.fresh += usage.fresh
        totals.output_tokens += usage.output
        if not usage.cache_reported:
            totals.no_cache_counts += 1
            self._uncounted += usage.fresh
        elif exchange.ttft is not None and not exchange.is_ping and not found.predicted:
            (self._hits if 2 * usage.read >= usage.input else self._misses).add(exchange.ttft)
        if cost is None:
            totals.unpriced += 1
            return
        self._priced += 1
        self.estimated += cost.estimated
        self._input += cost.input_usd
        self._output += cost.output_usd
        if not exchange.is_ping:
            self._uncached += cost.uncached_usd

    def absorb(self, other: "Meter") -> None:
        """Add the calls of another route."""
        for part, more in (
            (self, other), (self.totals, other.totals), (self.totals.tokens, other.totals.tokens),
            (self.totals.predicted_tokens, other.totals.predicted_tokens),
        ):  # fmt: skip
            for name in getattr(part, "__struct_fields__", None) or vars(part):
                if isinstance(getattr(part, name), int | float):
                    setattr(part, name, getattr(part, name) + getattr(more, name))
        self.rules |= other.rules

    def read(self, reading: Reading) -> Reading:
        """Fill in a route's or a report's totals."""
        totals = self.totals
        for name in Totals.__struct_fields__:
            setattr(reading, name, getattr(totals, name))
        if totals.predicted:
            reported = totals.requests - totals.failed - totals.no_usage
            reading.basis = "mixed" if reported else "predicted"
        counted = totals.tokens.total + totals.predicted_tokens.total - self._uncounted
        reading.hit_rate = (totals.tokens.read + totals.predicted_tokens.read) / counted if counted else None
        if self._priced:
            reading.input_usd, reading.uncached_usd = self._input, self._uncached
            reading.saved_usd = self._uncached - self._input
            reading.output_usd = None if reading.basis == "predicted" else self._output
        reading.ttft_hit, reading.ttft_miss = self._hits.latency(), self._misses.latency()
        return reading
