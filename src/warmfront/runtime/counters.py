"""Running totals per route, in memory."""

import threading
from copy import copy

from msgspec import Struct

from warmfront.rules import Rulebook
from warmfront.rules.model import Rules
from warmfront.runtime.completed import Completed
from warmfront.wire import Usage

MAX_ROUTES = 1000
OTHER_ROUTES = "(other)"
_PRICE_BATCH = 256


class RouteStats(Struct):
    """Tokens are as the provider reported them. Dollars are for input, at list prices."""

    requests: int = 0  # failed ones and pings included
    failed: int = 0
    partial: int = 0  # cancelled or cut off
    pings: int = 0
    no_usage: int = 0  # answered, but without token counts
    no_cache_counts: int = 0  # their input stands in `fresh`, and is left out of the hit rate
    unpriced: int = 0  # in no dollar figure
    read: int = 0
    write: int = 0
    fresh: int = 0
    output: int = 0
    counted: int = 0  # input tokens of the requests that have cache counts
    input_usd: float | None = None  # None: unknown
    uncached_usd: float | None = None  # the same input with no caching, and so with no pings

    @property
    def hit_rate(self) -> float | None:
        return self.read / self.counted if self.counted else None

    @property
    def saved_usd(self) -> float | None:
        """Against no caching at all, net of write premiums and pings."""
        if self.input_usd is None or self.uncached_usd is None:
            return None
        return self.uncached_usd - self.input_usd


class Stats(dict[str, RouteStats]):
    """A snapshot by route, which prints as a table."""

    @property
    def total(self) -> RouteStats:
        known = {
            name: [value for stats in self.values() if (value := getattr(stats, name)) is not None]
            for name in RouteStats.__struct_fields__
        }
        return RouteStats(**{name: sum(values) for name, values in known.items() if values})

    def __str__(self) -> str:
        rows = [("route", "requests", "read", "write", "fresh", "hit rate", "input", "uncached")]
        rows += [_row(*item) for item in [*self.items(), *([("total", self.total)] if len(self) > 1 else [])]]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows
        )


def _row(name: str, stats: RouteStats) -> tuple[str, str, str, str, str, str, str, str]:
    def dollars(amount: float | None) -> str:
        return "unknown" if amount is None else f"${amount:,.4f}" + "+" * bool(stats.unpriced)

    return (
        name, f"{stats.requests:,}", f"{stats.read:,}", f"{stats.write:,}", f"{stats.fresh:,}",
        "unknown" if stats.hit_rate is None else f"{stats.hit_rate:.1%}",
        dollars(stats.input_usd), dollars(stats.uncached_usd),
    )  # fmt: skip


class Counters:
    def __init__(self, rulebook: Rulebook) -> None:
        self._rulebook = rulebook
        self._routes: dict[str, RouteStats] = {}
        # Prices take long to load, so a short program that never asks for them never loads them.
        self._to_price: list[tuple[RouteStats, Rules, Usage, float, bool]] = []
        self._lock = threading.Lock()

    def add(self, done: Completed) -> None:
        plan, usage = done.plan, done.usage
        with self._lock:
            if (stats := self._routes.get(plan.route)) is None:
                name = plan.route if len(self._routes) < MAX_ROUTES else OTHER_ROUTES
                stats = self._routes.setdefault(name, RouteStats())
            stats.requests += 1
            stats.pings += plan.is_ping
            stats.partial += done.partial
            if usage is None:
                stats.no_usage += done.succeeded
                stats.failed += not done.succeeded
                return
            stats.read += usage.read
            stats.write += usage.write
            stats.fresh += usage.fresh
            stats.output += usage.output
            stats.counted += usage.input if usage.cache_reported else 0
            stats.no_cache_counts += not usage.cache_reported
            if plan.rules is None:
                stats.unpriced += 1
                return
            self._to_price.append((stats, plan.rules, usage, done.time, plan.is_ping))
            if len(self._to_price) >= _PRICE_BATCH:
                self._price()

    def snapshot(self) -> Stats:
        with self._lock:
            self._price()
            return Stats({name: copy(stats) for name, stats in self._routes.items()})

    def _price(self) -> None:
        batch, self._to_price = self._to_price, []
        for stats, rules, usage, time, is_ping in batch:
            if (cost := self._rulebook.cost(rules, usage, time)) is None:
                stats.unpriced += 1
            else:
                stats.input_usd = (stats.input_usd or 0.0) + cost.input_usd
                stats.uncached_usd = (stats.uncached_usd or 0.0) + (0.0 if is_ping else cost.uncached_usd)
