"""What the fake provider was sent, and what it would have charged."""

from collections.abc import Iterable

from msgspec import Struct

from warmfront.rules import Cost
from warmfront.wire import Json, Usage


class Call(Struct, kw_only=True):
    time: float
    url: str
    headers: dict[str, str]  # with names in lower case
    body: Json
    scope: str  # calls share a cache only within one scope: a digest of the credential
    status: int = 200
    error: str = ""
    response: Json = {}  # whole, also where it was streamed
    usage: Usage = Usage()
    cost: Cost | None = None  # None where the call failed or the model has no known price


class Bill(Struct, frozen=True):
    """Simulated totals for the input of the calls that succeeded. Dollars are None if a price is unknown."""

    requests: int = 0
    read: int = 0
    write: int = 0
    fresh: int = 0
    input_usd: float | None = 0.0
    uncached_usd: float | None = 0.0

    @property
    def hit_rate(self) -> float:
        return self.read / (self.read + self.write + self.fresh or 1)

    @property
    def share(self) -> float:
        """The input bill as a share of what it would be without caching."""
        if self.input_usd is None or not self.uncached_usd:
            raise ValueError("There is no bill to compare: no call succeeded, or a model has no known price.")
        return self.input_usd / self.uncached_usd

    @classmethod
    def of(cls, calls: Iterable[Call]) -> "Bill":
        bill = cls()
        for call in calls:
            bill = bill.plus(call)
        return bill

    def plus(self, call: Call) -> "Bill":
        if call.status != 200:
            return self
        usage, cost = call.usage, call.cost
        tokens = (self.read + usage.read, self.write + usage.write, self.fresh + usage.fresh)
        if cost is None or self.input_usd is None or self.uncached_usd is None:
            return Bill(self.requests + 1, *tokens, None, None)
        dollars = (self.input_usd + cost.input_usd, self.uncached_usd + cost.uncached_usd)
        return Bill(self.requests + 1, *tokens, *dollars)
