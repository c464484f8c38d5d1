"""`--since` and `--until`: the stretch of time that is audited."""

import math
import re
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, timedelta

from warmfront.accounts.record import CallRecord
from warmfront.audit.intake import UnreadableLog
from warmfront.audit.readers.times import parse_time
from warmfront.audit.units import DAY, HOUR, MINUTE, moment, plural

When = str | float | date | None

_AGO = re.compile(r"(\d+(?:\.\d+)?) *(m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)(?: +ago)?")
_UNITS = {"m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_DAYS_BACK = {"today": 0, "yesterday": 1}
_EPOCH = re.compile(r"\d{9,}(?:\.\d*)?")  # eight digits are a date, such as 20270104
_EXAMPLES = "Write it like 2027-01-04, '2027-01-04 14:30', 'Jan 4', yesterday or 7d."


class Window:
    """The calls that started at or after `since`, and before `until`."""

    def __init__(self, since: When, until: When) -> None:
        self.since = None if since is None else read_time(since)
        self.until = None if until is None else read_time(until, at_end=True)
        self.notes: list[str] = []  # for the report: what the last reading left out
        if self.since is not None and self.until is not None and self.since >= self.until:
            raise ValueError(f"'since' must come before 'until', but they ask for the calls {self}")

    def select(self, calls: Iterable[CallRecord]) -> Iterable[CallRecord]:
        return calls if self.since is None and self.until is None else CallsInWindow(calls, self)

    def __contains__(self, start: float) -> bool:
        return (self.since is None or self.since <= start) and (self.until is None or start < self.until)

    def __str__(self) -> str:
        ends = {"from": self.since, "before": self.until}
        return " and ".join(f"{word} {moment(at)} UTC" for word, at in ends.items() if at is not None)


class CallsInWindow:
    """Like the calls that it selects from, this can be read again, and by another process."""

    def __init__(self, calls: Iterable[CallRecord], window: Window) -> None:
        self._calls, self._window = calls, window

    def __iter__(self) -> Iterator[CallRecord]:
        inside = outside = untimed = 0
        first, last = math.inf, -math.inf
        for call in self._calls:
            if call.time is None:
                untimed += 1
            elif call.time in self._window:
                inside += 1
                yield call
            else:
                outside += 1
                first, last = min(first, call.time), max(last, call.time)
        if not inside:
            held = f"runs from {moment(first)} to {moment(last)} UTC" if outside else "has no times"
            raise UnreadableLog(f"there are no calls {self._window}: the log {held}")
        no_time = f", {untimed:,} of them because they have no time" if untimed else ""
        left_out = f"{plural(outside + untimed, 'call')} left out{no_time}"
        self._window.notes = [f"Only the calls {self._window} count: {left_out}."]


def read_time(when: str | float | date, at_end: bool = False) -> float:
    """Epoch seconds. A day or a month stands for its start, or with `at_end` for its end. No zone is UTC."""
    text = when.isoformat() if isinstance(when, date) else str(when).strip()
    word = text.lower()
    if ago := _AGO.fullmatch(word):
        return max(0.0, time.time() - float(ago[1]) * _UNITS[ago[2][0]])
    if word in _DAYS_BACK:
        return (time.time() // DAY - _DAYS_BACK[word] + at_end) * DAY
    try:
        if word == "now":
            return time.time()
        if not isinstance(when, str | date) or _EPOCH.fullmatch(text):
            return parse_time(float(text))
        return _calendar_time(text, at_end)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a time, or could mean more than one. {_EXAMPLES}") from None


def _calendar_time(text: str, at_end: bool) -> float:
    from dateutil import parser  # type: ignore[import-untyped, unused-ignore]

    # What the text leaves out comes from the default. Two defaults give the two ends of what it means.
    today = datetime.fromtimestamp(time.time(), UTC).replace(tzinfo=None)
    year_start, year_end = datetime(today.year, 1, 1), datetime(today.year, 12, 31, hour=23)
    first: datetime = parser.parse(text, default=year_start, ignoretz=True)
    last: datetime = parser.parse(text, default=year_end, ignoretz=True)
    if first.hour == last.hour:  # it has a time of day
        return parse_time(text)
    day_first = parser.parse(text, default=year_start, dayfirst=not text[:4].isdigit())
    names_a_month = (first.year, first.month) == (last.year, last.month)
    if day_first != first or not (names_a_month or text == str(first.year)):
        raise ValueError
    chosen = last.replace(hour=0) + timedelta(days=1) if at_end else first
    if first > today and not re.search(r"\d{4}", text):  # in January, "Dec 20" is last year's
        chosen = chosen.replace(year=chosen.year - 1)
    return parse_time(chosen.isoformat())
