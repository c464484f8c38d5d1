"""Amounts as the reader sees them: dollars, shares, tokens and times."""

from datetime import UTC, datetime

MINUTE, HOUR, DAY, MONTH = 60, 3_600, 86_400, 30 * 86_400
UNKNOWN = "unknown"


def usd(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    size = abs(amount)
    if size < 0.00005:
        return "<$0.0001" if amount > 1e-9 else "$0"
    digits = next(digits for least, digits in ((10_000, 0), (0.1, 2), (0.01, 3), (0, 4)) if size >= least)
    return f"{'-' if amount < 0 else ''}${size:,.{digits}f}"


def per_month(amount: float) -> str:
    """A projection, so without the cents of a large amount."""
    return f"about ${amount:,.0f} a month" if amount >= 10 else f"about {usd(amount)} a month"


def percent(rate: float | None) -> str:
    if rate is None:
        return UNKNOWN
    # Rounding must not turn "nearly all" into all, or "a little" into none.
    if 0.995 <= rate < 1:
        return ">99%"
    return "<1%" if 0 < rate <= 0.005 else f"{rate:.0%}"


def tokens(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= size * 0.9995:
            return f"{count / size:.3g}{unit}" if count < size * 999.5 else f"{count / size:,.0f}{unit}"
    return f"{count:.0f}"


def loss(amount: float | None, token_count: int) -> str:
    """Dollars, or tokens where there is no price."""
    return f"{tokens(token_count)} tokens" if amount is None else usd(amount)


def latency(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:.1f} s"


def duration(seconds: float) -> str:
    if seconds < 2 * MINUTE:
        return f"{seconds:.0f} s"
    if seconds < 2 * HOUR and seconds != HOUR:
        return f"{seconds / MINUTE:.0f} min"
    return f"{seconds / HOUR:.0f} h" if seconds < 2 * DAY else f"{seconds / DAY:.0f} days"


def moment(time: float, pattern: str = "%Y-%m-%d %H:%M") -> str:
    return datetime.fromtimestamp(time, UTC).strftime(pattern)


def plural(count: int, noun: str) -> str:
    ending = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def listed(names: list[str], limit: int = 3) -> str:
    """Such as 'a, b and c', or 'a, b, c and 5 more'."""
    shown = names if len(names) <= limit else [*names[:limit], f"{len(names) - limit:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
