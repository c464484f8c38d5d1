"""Spend and hit rate over time. Periods widen as the log goes on, so that their number stays bounded."""

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.examiner import Assessment
from warmfront.audit.meter import Meter
from warmfront.audit.report import MeterReading, Period
from warmfront.audit.series.calls import ChartedCall, MissExplainer, PendingLosses
from warmfront.audit.units import DAY, HOUR, MINUTE
from warmfront.rules import Cost

_MAX_PERIODS = 240
# Each is a multiple of the one before, so that narrow periods fit into wide ones.
_WIDTHS = (10, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY)


class OpenPeriod:
    """The sums of one period, while calls are still being added."""

    def __init__(self) -> None:
        self.meter, self.losses = Meter(), PendingLosses()
        self.dearest_miss: ChartedCall | None = None

    def consider(self, miss: ChartedCall) -> None:
        if self.dearest_miss is None or miss.interest() > self.dearest_miss.interest():
            self.dearest_miss = miss

    def merge(self, other: "OpenPeriod") -> None:
        self.meter.merge(other.meter)
        self.losses.merge(other.losses)
        if other.dearest_miss:
            self.consider(other.dearest_miss)

    def close(self, start: int, seconds: int, explainer: MissExplainer) -> Period:
        reading = self.meter.read(MeterReading())
        miss = explainer.step(self.dearest_miss) if self.dearest_miss else None
        return Period(
            start=start,
            seconds=seconds,
            requests=reading.requests,
            tokens=reading.all_tokens,
            hit_rate=reading.hit_rate,
            input_usd=reading.input_usd,
            uncached_usd=reading.uncached_usd,
            output_usd=reading.output_usd,
            lost_usd=None if reading.input_usd is None else explainer.lost_usd(self.losses),
            dearest_miss=miss if miss and miss.cause else None,
        )


class Periods:
    """Equal periods of time, each under the epoch second at which it starts."""

    def __init__(self) -> None:
        self._width = _WIDTHS[0]
        self._periods: dict[int, OpenPeriod] = {}

    def add(self, call: ChartedCall, record: CallRecord, found: Assessment, cost: Cost | None) -> None:
        if call.time is None:
            return
        period = self._periods.get(self._start_of(call.time)) or self._open(call.time)
        period.meter.add(record, found, cost)
        if call.losses:
            period.losses.add(call.losses)
            period.consider(call)

    def merge(self, other: "Periods") -> None:
        while self._width < other._width:
            self._widen()
        for start, period in other._periods.items():
            self._open(start).merge(period)

    def read(self, explainer: MissExplainer) -> list[Period]:
        return [self._periods[start].close(start, self._width, explainer) for start in sorted(self._periods)]

    def _start_of(self, time: float) -> int:
        return int(time // self._width) * self._width

    def _open(self, time: float) -> OpenPeriod:
        while True:
            starts = [self._start_of(time), *self._periods]
            if max(starts) - min(starts) < _MAX_PERIODS * self._width:
                return self._periods.setdefault(starts[0], OpenPeriod())
            self._widen()

    def _widen(self) -> None:
        self._width = next((width for width in _WIDTHS if width > self._width), 2 * self._width)
        narrow, self._periods = self._periods, {}
        for start, period in narrow.items():
            self._periods.setdefault(self._start_of(start), OpenPeriod()).merge(period)
