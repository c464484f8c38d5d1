"""The geometry of the page's charts. Positions are percentages of the plot, from its top left."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from warmfront.audit.report import Latency, Period, Step, Strip
from warmfront.audit.reports.wording import moment, percent, plural, seconds, tokens, usd

_COLUMNS = 60
_STRIP_SLOTS = 24  # a short conversation keeps narrow bars
_DAY = 86_400
_TIME_STEPS = (1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_DAY_STEPS = (1, 2, 7, 14, 30, 61, 91, 182, 365, 730, 3650, 36500, 365000)


class Tick(NamedTuple):
    at: float
    label: str


class Spot(NamedTuple):
    """A column of a chart that explains itself under the pointer."""

    x: float
    width: float
    title: str
    is_break: bool = False


class Chart(NamedTuple):
    paths: list[tuple[str, str]]  # a CSS class and SVG path data
    spots: list[Spot]
    x_ticks: tuple[Tick, ...] = ()
    y_ticks: tuple[Tick, ...] = ()


class Range(NamedTuple):
    name: str
    low: float
    middle: float
    high: float
    latency: Latency


class _Column(NamedTuple):
    x: float
    width: float
    title: str
    hit_rate: float | None
    paid: float
    uncached: float


def over_time(periods: list[Period], priced: bool) -> tuple[Chart, Chart]:
    """The hit rate, and the cost in dollars or else in tokens of prefill."""
    start = periods[0].start
    span = periods[-1].start + periods[-1].seconds - start
    step = periods[0].seconds * math.ceil(span / periods[0].seconds / _COLUMNS)
    groups: dict[int, list[Period]] = {}
    for period in periods:
        groups.setdefault(int((period.start - start) / step + 1e-6), []).append(period)
    count = max(groups) + 1
    columns = [_column(group, 100 * index / count, 100 / count, priced) for index, group in groups.items()]
    spots = [Spot(column.x, column.width, column.title) for column in columns]
    x_ticks = _time_ticks(start, step * count)

    line, previous = "", -math.inf
    for column in columns:
        if column.hit_rate is not None:
            point = f"{column.x + column.width / 2:.2f} {100 - 100 * column.hit_rate:.2f}"
            # A line does not cross a long idle stretch, where there is no rate.
            line += f"L{point}" if column.x - previous < 3.5 * column.width else f"M{point}h0"
            previous = column.x
    dots = "".join(f"M{point.removesuffix('h0')}h0" for point in line.replace("L", "M").split("M")[1:])
    rate = Chart([("line", line), ("dots", dots)], spots, x_ticks, _value_ticks(1, percent)[1])

    top, y_ticks = _value_ticks(max(max(c.paid, c.uncached) for c in columns), usd if priced else tokens)
    paid = "".join(_bar(c.x, c.width, 0, c.paid / top) for c in columns)
    uncached = "".join(_bar(c.x, c.width, 0, c.uncached / top) for c in columns)
    # Where caching costs more than none, the paid bar covers the other, so its level is drawn on top.
    level = "".join(
        f"M{c.x + c.width * 0.1:.2f} {100 - 100 * c.uncached / top:.2f}h{c.width * 0.8:.2f}" for c in columns
    )
    return rate, Chart([("ghost", uncached), ("paid", paid), ("level", level)], spots, x_ticks, y_ticks)


def _column(group: list[Period], x: float, width: float, priced: bool) -> _Column:
    rated = [(period.hit_rate, period.tokens.total) for period in group if period.hit_rate is not None]
    weight = sum(total for _, total in rated)
    hit_rate = sum(rate * total for rate, total in rated) / weight if weight else None
    if priced:
        paid, uncached = sum(p.input_usd or 0 for p in group), sum(p.uncached_usd or 0 for p in group)
    else:
        uncached = sum(period.tokens.total for period in group)
        paid = uncached - sum(period.tokens.read for period in group)
    amount = usd if priced else tokens
    title = (
        f"{moment(group[0].start, '%Y-%m-%d %H:%M:%S')} UTC\n"
        f"{plural(sum(period.requests for period in group), 'request')}, hit rate {percent(hit_rate)}\n"
        f"{amount(paid)}; {amount(uncached)} with no caching"
    )
    return _Column(x, width, title, hit_rate, paid, uncached)


def strip(conversation: Strip) -> Chart:
    steps = conversation.steps
    width = 100 / max(len(steps), _STRIP_SLOTS)
    top = largest(conversation) or 1
    paths = {"read": "", "write": "", "fresh": ""}
    for index, step in enumerate(steps):
        base = 0.0
        for name, count in zip(paths, (step.read, step.write, step.fresh), strict=True):
            paths[name] += _bar(index * width, width, base, base + count / top)
            base += count / top
    spots = [
        Spot(i * width, width, _step_title(i + 1, step), bool(step.cause)) for i, step in enumerate(steps)
    ]
    return Chart(list(paths.items()), spots)


def by_turns(strips: list[Strip]) -> list[Strip]:
    """The routes take turns, so that the first few strips are not all of one fault."""
    turns: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)
    return sorted(strips, key=lambda strip: next(turns[strip.route]))


def largest(conversation: Strip) -> int:
    return max((step.read + step.write + step.fresh for step in conversation.steps), default=0)


def _step_title(number: int, step: Step) -> str:
    when = "" if step.time is None else f", {moment(step.time, '%Y-%m-%d %H:%M:%S')} UTC"
    cause = f"\n{step.cause}{': ' * bool(step.where)}{step.where}" if step.cause else ""
    return f"Call {number}{when}\n{step.read:,} read, {step.write:,} written, {step.fresh:,} fresh{cause}"


def first_token(hit: Latency | None, miss: Latency | None) -> tuple[list[Range], tuple[Tick, ...]]:
    known = {name: latency for name, latency in (("Hits", hit), ("Misses", miss)) if latency}
    top, ticks = _value_ticks(max((latency.p90 for latency in known.values()), default=0), seconds)
    ranges = [
        Range(name, 100 * latency.p10 / top, 100 * latency.median / top, 100 * latency.p90 / top, latency)
        for name, latency in known.items()
    ]
    return ranges, tuple(Tick(100 - tick.at, tick.label) for tick in ticks)


def _bar(x: float, width: float, low: float, high: float) -> str:
    if high <= low:
        return ""
    left, right = x + width * 0.1, x + width * 0.9
    return f"M{left:.2f} {100 - 100 * low:.1f}V{100 - 100 * high:.1f}H{right:.2f}V{100 - 100 * low:.1f}z"


def _value_ticks(largest: float, label: Callable[[float], str]) -> tuple[float, tuple[Tick, ...]]:
    """A round top for an axis, and its ticks."""
    largest = largest if largest > 0 else 1
    power = 10.0 ** math.floor(math.log10(largest / 4))
    step = next(power * factor for factor in (1, 2, 2.5, 5, 10) if power * factor * 4 >= largest * 0.9999)
    count = math.ceil(largest / step * 0.9999)
    return step * count, tuple(Tick(100 - 100 * n / count, label(step * n)) for n in range(count + 1))


def _time_ticks(start: float, span: float) -> tuple[Tick, ...]:
    steps = (*_TIME_STEPS, *[days * _DAY for days in _DAY_STEPS])
    step = next((step for step in steps if span / step <= 5), steps[-1])
    pattern = (
        "%H:%M:%S" if step < 60 else "%H:%M" if step < _DAY else "%b %d" if step < 60 * _DAY else "%Y-%m-%d"
    )
    times = range(math.ceil(start / step) * step, int(start + span) + 1, step)
    return tuple(
        Tick(
            100 * (time - start) / span, moment(time, "%b %d" if step < _DAY and not time % _DAY else pattern)
        )
        for time in times
    )
