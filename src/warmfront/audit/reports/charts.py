"""The geometry of the page's charts. Positions are percentages of the plot, from its bottom left."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from warmfront.audit.report import Latency, Period, Step, Strip, Tokens
from warmfront.audit.units import DAY, HOUR, MINUTE, latency, moment, tokens, usd

_MOST_COLUMNS, _LEAST_COLUMNS = 64, 16  # with few calls or periods, bars stay narrow
_BARS_WITH_GAPS = 120  # more bars than this touch, since gaps would be thinner than a pixel
_LONGEST_BRIDGE = 2  # columns; the line of the hit rate does not cross a longer idle stretch
_STRIPS_IN_A_TURN = 2
_TIME_TICKS = 8
_ROUND_TIMES = (
    *(10, 30),
    *(minutes * MINUTE for minutes in (1, 2, 5, 10, 15, 30)),
    *(hours * HOUR for hours in (1, 2, 3, 6, 12)),
    *(days * DAY for days in (1, 2, 7, 14, 28, 91, 182, 364, 3_640, 36_400, 364_000)),
)


class Tick(NamedTuple):
    at: float
    label: str


class Bars(NamedTuple):
    """Stacked bars as SVG strokes, in a plot that is `slots` wide and 100 high."""

    layers: dict[str, str]  # path data by CSS class, from the bottom up
    slots: int
    thickness: float

    def middle(self, slot: int) -> float:
        return 100 * (slot + 0.5) / self.slots


class TimeColumn:
    """The periods that one bar of the chart over time stands for."""

    def __init__(self, slot: int, start: float, seconds: float, periods: list[Period]) -> None:
        self.slot, self.start, self.end = slot, start, start + seconds
        self.requests = sum(period.requests for period in periods)
        self.tokens = sum((period.tokens for period in periods), Tokens())
        self.input_usd = _known_sum(period.input_usd for period in periods)
        self.output_usd = _known_sum(period.output_usd for period in periods)
        self.lost_usd = min(self.input_usd, _known_sum(period.lost_usd for period in periods))
        self.hit_rate = _mean_hit_rate(periods)
        misses = filter(None, (period.dearest_miss for period in periods))
        self.dearest_miss = max(misses, key=lambda miss: miss.lost_usd or 0.0, default=None)

    def layers(self, priced: bool) -> dict[str, float]:
        if priced:
            return {"input": self.input_usd - self.lost_usd, "output": self.output_usd, "lost": self.lost_usd}
        return _token_layers(self.tokens)


def _known_sum(amounts: Iterable[float | None]) -> float:
    return sum(filter(None, amounts))


def _mean_hit_rate(periods: list[Period]) -> float | None:
    read = total = 0.0
    for period in periods:
        if period.hit_rate is not None:
            read += period.hit_rate * period.tokens.total
            total += period.tokens.total
    return read / total if total else None


class TimeChart:
    """The spend, or without prices the tokens, as bars, with the hit rate as a line below them."""

    def __init__(self, periods: list[Period], priced: bool) -> None:
        period, end = periods[0].seconds, periods[-1].start + periods[-1].seconds
        least = (end - periods[0].start) / _MOST_COLUMNS
        self.seconds = next((step for step in _ROUND_TIMES if step >= least and not step % period), period)
        start = periods[0].start // self.seconds * self.seconds
        by_slot: defaultdict[int, list[Period]] = defaultdict(list)
        for each in periods:
            by_slot[int((each.start - start) // self.seconds)].append(each)
        self.columns = [
            TimeColumn(slot, start + slot * self.seconds, self.seconds, found)
            for slot, found in by_slot.items()
        ]
        heights = {column.slot: column.layers(priced) for column in self.columns}
        tallest = max(sum(layers.values()) for layers in heights.values())
        top, self.y_ticks = _value_ticks(tallest, usd if priced else tokens)
        self.bars = _stacked(heights, top)
        self.x_ticks = _time_ticks(start, self.seconds * self.bars.slots)

    def rate_dots(self) -> str:
        rated = [column for column in self.columns if column.hit_rate is not None]
        return "".join(f"M{_rate_point(column)}h0" for column in rated)

    def rate_line(self) -> str:
        path, previous = [], -math.inf
        for column in self.columns:
            if column.hit_rate is not None:
                path.append(("L" if column.slot - previous <= _LONGEST_BRIDGE else "M") + _rate_point(column))
                previous = column.slot
        return "".join(path)


def _rate_point(column: TimeColumn) -> str:
    return f"{column.slot + 0.5} {100 - 100 * (column.hit_rate or 0.0):.1f}"


def by_turns(strips: list[Strip]) -> list[Strip]:
    """The dearest stays first. Then the routes take turns, so that the first few show several faults."""
    turns: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)
    return sorted(strips, key=lambda strip: next(turns[strip.route]) // _STRIPS_IN_A_TURN)


def strip_bars(strip: Strip) -> Bars:
    return _stacked(
        {slot: _token_layers(step) for slot, step in enumerate(strip.steps)}, strip.peak_tokens or 1
    )


def _token_layers(counts: Tokens | Step) -> dict[str, float]:
    return {"read": counts.read, "write": counts.write, "fresh": counts.fresh}


def _stacked(heights: dict[int, dict[str, float]], top: float) -> Bars:
    layers: defaultdict[str, list[str]] = defaultdict(list)
    for slot, parts in heights.items():
        level = 100.0
        for name, amount in parts.items():
            if amount > 0:
                height = 100 * amount / top
                layers[name].append(f"M{slot + 0.5} {level:.1f}v-{height:.1f}")
                level -= height
    slots = max(_LEAST_COLUMNS, max(heights, default=0) + 1)
    thickness = 0.78 if slots <= _BARS_WITH_GAPS else 1.0
    return Bars({name: "".join(path) for name, path in layers.items()}, slots, thickness)


def latency_axis(latencies: Sequence[Latency | None]) -> tuple[float, list[Tick]]:
    return _value_ticks(max(each.p90 for each in latencies if each), latency)


def _value_ticks(largest: float, label: Callable[[float], str]) -> tuple[float, list[Tick]]:
    """A round top for an axis, and at most five ticks."""
    largest = largest if largest > 0 else 1
    power = 10.0 ** math.floor(math.log10(largest / 4))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * 4 >= largest)
    count = math.ceil(largest / step)
    return step * count, [Tick(100 * number / count, label(step * number)) for number in range(count + 1)]


def _time_ticks(start: float, span: float) -> list[Tick]:
    step = next((step for step in _ROUND_TIMES if span / step <= _TIME_TICKS), _ROUND_TIMES[-1])
    times = range(math.ceil(start / step) * step, int(start + span), step)
    return [Tick(100 * (time - start) / span, moment(time, _tick_pattern(time, step))) for time in times]


def _tick_pattern(time: int, step: int) -> str:
    if step > 28 * DAY:
        return "%Y-%m-%d"
    if time % DAY == 0:
        return "%b %d"
    return "%H:%M" if step >= MINUTE else "%H:%M:%S"
