"""What the fake provider was sent, and what it would have charged."""

from collections.abc import Iterable

from msgspec import Struct

from warmfront.accounts.record import CallRecord
from warmfront.accounts.totals import Totals
from warmfront.rules import Cost
from warmfront.wire import Json, Usage


class Call(Struct, kw_only=True):
    """One request that the fake provider received, with its answer."""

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


class Bill(Totals):
    """Simulated totals for the calls that succeeded. Dollars are None if any call's price is unknown."""

    input_usd: float | None = 0.0
    uncached_usd: float | None = 0.0
    output_usd: float | None = 0.0

    @property
    def hit_rate(self) -> float:
        return super().hit_rate or 0.0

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
            bill.include(call)
        return bill

    def include(self, call: Call) -> None:
        if call.status == 200:
            self.add(CallRecord(usage=call.usage), call.cost)
        if self.unpriced:
            self.input_usd = self.uncached_usd = self.output_usd = None
