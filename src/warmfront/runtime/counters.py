"""Running totals for each route, in memory."""

import threading
from typing import NamedTuple

from warmfront.accounts.totals import Totals
from warmfront.rules import Rulebook, Rules
from warmfront.runtime.completed import Completed
from warmfront.state.forks import without_forks
from warmfront.wire import Usage

MAX_ROUTES = 1000
OTHER_ROUTES = "(other)"
_PRICE_BATCH = 256
_COLUMNS = ("route", "requests", "read", "write", "fresh", "hit rate", "input", "uncached", "output", "total")


class Stats(dict[str, Totals]):
    """A snapshot by route, which prints as a table."""

    @property
    def total(self) -> Totals:
        return sum(self.values(), Totals())

    def __str__(self) -> str:
        rows = [list(_COLUMNS), *(_row(name, totals) for name, totals in self.items())]
        if len(self) > 1:
            rows.append(_row("total", self.total))
        name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)]) for name, *cells in rows]
        return "\n".join(lines)


def _row(name: str, totals: Totals) -> list[str]:
    counts = (totals.requests, totals.read, totals.write, totals.fresh)
    amounts = (totals.input_usd, totals.uncached_usd, totals.output_usd, totals.total_usd)
    leaves_calls_out = "+" if totals.unpriced else ""
    return [
        name,
        *(f"{count:,}" for count in counts),
        "unknown" if totals.hit_rate is None else f"{totals.hit_rate:.1%}",
        *("unknown" if amount is None else f"${amount:,.4f}{leaves_calls_out}" for amount in amounts),
    ]


class _UnpricedCall(NamedTuple):
    totals: Totals
    rules: Rules | None
    usage: Usage
    time: float
    is_ping: bool


class Counters:
    """Dollars are added in batches: prices take long to load, and a short program may never ask for them."""

    def __init__(self, rulebook: Rulebook) -> None:
        self._rulebook = rulebook
        self._routes: dict[str, Totals] = {}
        self._unpriced: list[_UnpricedCall] = []
        self._lock = threading.Lock()
        self._pricing_lock = threading.Lock()  # a second one, so that `add` never waits for prices to load

    def add(self, done: Completed) -> bool:
        """True: it is time to call `price`."""
        record = done.record
        with self._lock:
            if (totals := self._routes.get(record.route)) is None:
                name = record.route if len(self._routes) < MAX_ROUTES else OTHER_ROUTES
                totals = self._routes.setdefault(name, Totals())
            totals.count(record)
            if record.usage is None:
                return False
            call = _UnpricedCall(totals, done.plan.rules, record.usage, done.time, record.is_ping)
            self._unpriced.append(call)
            return len(self._unpriced) % _PRICE_BATCH == 0

    def price(self) -> None:
        with self._pricing_lock, without_forks():
            with self._lock:
                batch, self._unpriced = self._unpriced, []
            for call in batch:
                cost = self._rulebook.cost(call.rules, call.usage, call.time) if call.rules else None
                with self._lock:
                    call.totals.charge(cost, is_ping=call.is_ping)

    def snapshot(self) -> Stats:
        self.price()
        with self._lock:
            return Stats({name: totals + Totals() for name, totals in self._routes.items()})
