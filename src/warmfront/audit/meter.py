"""Adds up what calls used and cost."""

from statistics import quantiles
from typing import TypeVar

from warmfront.accounts.record import CallRecord
from warmfront.accounts.totals import Totals
from warmfront.audit.diagnosis.examiner import Assessment
from warmfront.audit.report import Latency, MeterReading, Tokens
from warmfront.rules import Cost, Rules

_TIMINGS_KEPT = 4_096
Reading = TypeVar("Reading", bound=MeterReading)


class Meter:
    """Totals in which a call with no usage counts with the tokens that the cache model predicts."""

    __slots__ = ("predicted", "predicted_tokens", "totals")

    def __init__(self) -> None:
        self.totals = Totals()
        self.predicted = 0
        self.predicted_tokens = Tokens()

    def add(self, record: CallRecord, found: Assessment, cost: Cost | None) -> None:
        self.totals.count(record)
        if (usage := found.usage) is None:
            return
        self.totals.charge(cost, is_ping=record.is_ping)
        if found.predicted:
            self.predicted += 1
            self.predicted_tokens += Tokens(usage.read, usage.write, usage.fresh)

    def merge(self, other: "Meter") -> None:
        self.totals += other.totals
        self.predicted += other.predicted
        self.predicted_tokens += other.predicted_tokens

    def read(self, reading: Reading) -> Reading:
        """Fill in the figures of a route or of a report."""
        totals, predicted = self.totals, self.predicted_tokens
        reading.requests, reading.failed, reading.pings = totals.requests, totals.failed, totals.pings
        reading.no_usage, reading.no_cache_counts = totals.no_usage, totals.no_cache_counts
        reading.unpriced, reading.predicted = totals.unpriced, self.predicted
        reading.tokens, reading.predicted_tokens = Tokens(totals.read, totals.write, totals.fresh), predicted
        reading.output_tokens = totals.output
        if self.predicted:
            reading.basis = "mixed" if totals.input else "predicted"
        if counted := totals.counted + predicted.total:
            reading.hit_rate = (totals.read + predicted.read) / counted
        reading.input_usd, reading.uncached_usd = totals.input_usd, totals.uncached_usd
        reading.saved_usd = totals.saved_usd
        if reading.basis != "predicted":  # nothing predicts a reply's length
            reading.output_usd, reading.total_usd = totals.output_usd, totals.total_usd
        return reading


class Timings:
    """An even sample of times to the first token: all of them, then every second one, and so on."""

    def __init__(self) -> None:
        self._count, self._stride = 0, 1
        self._kept: list[float] = []

    def add(self, seconds: float) -> None:
        if self._count % self._stride == 0:
            self._kept.append(seconds)
            self._thin()
        self._count += 1

    def merge(self, other: "Timings") -> None:
        stride = max(self._stride, other._stride)
        self._kept = self._kept[:: stride // self._stride] + other._kept[:: stride // other._stride]
        self._count, self._stride = self._count + other._count, stride
        self._thin()

    def _thin(self) -> None:
        if len(self._kept) > _TIMINGS_KEPT:
            self._kept, self._stride = self._kept[::2], self._stride * 2

    def latency(self) -> Latency | None:
        if not self._kept:
            return None
        sample = self._kept if len(self._kept) > 1 else 2 * self._kept  # quantiles need two values
        tenths = quantiles(sample, n=10, method="inclusive")
        return Latency(self._count, p10=tenths[0], median=tenths[4], p90=tenths[8])


class RouteMeter:
    """A meter, and what else the report says about a route: its models, its timings and who called it."""

    def __init__(self) -> None:
        self.meter = Meter()
        self.rules: dict[Rules, str] = {}  # with the model as the log spells it
        self.conversations = 0
        self.with_prompt = 0
        self.partial_prompts = 0  # calls that left part of their prompt on the server
        self.untimed = 0  # calls with a prompt and no time
        self.after_silence = 0  # calls that came too long after the last for any cache to be kept
        self.written_by = self.options = ""  # as of the latest call
        self.processes: set[str] = set()  # two are enough to know that there were several
        self.lifetime = ""  # of the latest write; empty if that had several
        self.latest = 0.0  # the time of the latest call
        self._hits, self._misses = Timings(), Timings()

    def add(self, record: CallRecord, found: Assessment, cost: Cost | None) -> None:
        self.meter.add(record, found, cost)
        self.rules[found.call.rules] = record.model
        if record.is_ping:
            return
        self._add_caller(record)
        if outline := record.sent:
            self.partial_prompts += outline.partial
            self.with_prompt += not outline.partial
            self.untimed += record.time is None
            self.after_silence += found.call.follows_long_silence
        if found.usage and found.call.conversation and found.call.turn == 0:
            self.conversations += 1
        usage = record.usage
        if usage and usage.cache_reported and record.ttft is not None:
            timings = self._hits if usage.read >= usage.input / 2 else self._misses
            timings.add(record.ttft)

    def _add_caller(self, record: CallRecord) -> None:
        self.latest = record.time or self.latest
        self.written_by = record.clues.get("written_by") or record.kind
        self.options = record.clues.get("options", "")
        if len(self.processes) < 2 and "process" in record.clues:
            self.processes.add(record.clues["process"])
        if record.usage and (lifetimes := record.usage.written_lifetimes):
            self.lifetime = lifetimes[0] if len(lifetimes) == 1 else ""

    def merge(self, other: "RouteMeter") -> None:
        self.meter.merge(other.meter)
        self.rules |= other.rules
        self.conversations += other.conversations
        self.with_prompt += other.with_prompt
        self.partial_prompts += other.partial_prompts
        self.untimed += other.untimed
        self.after_silence += other.after_silence
        self.processes |= other.processes
        if other.written_by and other.latest >= self.latest:
            self.latest, self.written_by, self.options = other.latest, other.written_by, other.options
            self.lifetime = other.lifetime
        self._hits.merge(other._hits)
        self._misses.merge(other._misses)

    def read(self, reading: Reading) -> Reading:
        reading.ttft_hit, reading.ttft_miss = self._hits.latency(), self._misses.latency()
        return self.meter.read(reading)
