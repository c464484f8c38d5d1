"""Times as logs spell them, in epoch seconds."""

from datetime import UTC, datetime

Time = float | str | None

_YEAR_5000 = 9.5e10


def parse_time(value: float | str) -> float:
    """Takes an epoch in seconds down to nanoseconds, or a date. A date with no zone is UTC."""
    try:
        if isinstance(value, str) and value[4:5] == "-":
            return _epoch(datetime.fromisoformat(value))
        seconds = float(value)
    except ValueError:
        return _epoch(_spelled_out(str(value)))
    for unit in (1, 1e3, 1e6, 1e9):
        if 0 <= seconds / unit < _YEAR_5000:
            return seconds / unit
    raise ValueError("is not a time")


def _epoch(moment: datetime) -> float:
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    if not 0 <= seconds < _YEAR_5000:
        raise ValueError("is not a time")
    return seconds


def _spelled_out(text: str) -> datetime:
    from dateutil import parser  # type: ignore[import-untyped, unused-ignore]

    def zone(name: str | None, offset: int | None) -> int | None:
        if name and offset is None:
            raise ValueError  # An abbreviation such as CST names several zones.
        return offset

    day_first = not text.lstrip()[:4].isdigit()
    try:
        # Two readings with different defaults also expose a date that is partly missing.
        first: datetime = parser.parse(text, default=datetime(2001, 1, 1), tzinfos=zone)
        second = parser.parse(text, default=datetime(2002, 2, 2), tzinfos=zone, dayfirst=day_first)
        agree = first == second
    except (ValueError, ArithmeticError):
        raise ValueError("is not a time") from None
    if not agree:
        raise ValueError("could be more than one date")
    return first
