"""What one scenario's calls cost, route by route."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from msgspec import Struct

from warmfront.accounts.record import CallRecord
from warmfront.cache import Outcome
from warmfront.rules import Prices

_SETTLING = 10  # calls after a fix, in which the cache fills and warmfront learns the new prompt


class RouteBill(Struct):
    """The simulated input of one route."""

    usd: float | None = None  # None while no call had a price
    since_resolved: float = 0.0  # the part of it once the route has settled after its last resolved fault
    read: int = 0
    tokens: int = 0
    tokens_since: int = 0
    pings: int = 0
    # For the log as it was: by how much `usd` and `since_resolved` exceed what the provider billed.
    excess: float = 0.0
    excess_since: float = 0.0

    def add(self, other: "RouteBill") -> None:
        if other.usd is not None:
            self.usd = (self.usd or 0.0) + other.usd
        self.since_resolved += other.since_resolved
        self.read += other.read
        self.tokens += other.tokens
        self.tokens_since += other.tokens_since
        self.pings += other.pings
        self.excess += other.excess
        self.excess_since += other.excess_since


class RouteBills:
    """`resolved_at` has, for some routes, the last time at which a fault was seen that is now resolved."""

    def __init__(self, resolved_at: Mapping[str, float]) -> None:
        self.routes: dict[str, RouteBill] = defaultdict(RouteBill)
        self._resolved_at = resolved_at
        self._calls_since: Counter[str] = Counter()

    def charge(
        self,
        route: str,
        record: CallRecord,
        usd: float | None,
        read: int,
        tokens: int,
        pings: int = 0,
        billed: float | None = None,
    ) -> None:
        """`billed` is what the call really cost, where `usd` ought to be the same."""
        bill = self.routes[route]
        bill.read += read
        bill.tokens += tokens
        bill.pings += pings
        if usd is None:
            return
        excess = 0.0 if billed is None else usd - billed
        bill.usd = (bill.usd or 0.0) + usd
        bill.excess += excess
        if route in self._resolved_at and (record.time or 0.0) > self._resolved_at[route]:
            self._calls_since[route] += not pings
            if self._calls_since[route] > _SETTLING:
                bill.since_resolved += usd
                bill.tokens_since += tokens
                bill.excess_since += excess

    def charge_outcome(
        self,
        route: str,
        record: CallRecord,
        outcome: Outcome,
        prices: Prices | None,
        pings: int,
        billed: float | None = None,
    ) -> None:
        usd = None
        if prices:
            usd = outcome.read * prices.read + outcome.fresh * prices.input
            for life in outcome.prefix.rules.lifetimes:
                if written := outcome.writes.get(life.seconds):
                    usd += written * prices.write(life.name)
        self.charge(route, record, usd, outcome.read, outcome.tokens, pings, billed)
