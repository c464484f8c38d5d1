"""When to cut a history, and how deeply, from the prices. Costs are in ordinary input tokens."""

from typing import NamedTuple

_KEPT_SHARES = (0.5, 0.45, 0.4, 0.35, 0.3, 0.25, 0.2, 0.15, 0.1)
# The deepest cut is nearly always the cheapest, but the newest turns are worth this much more.
_TOLERANCE = 1.05
_LONGEST_SUMMARY = 2_000


class Outlook(NamedTuple):
    budget: int
    head: int  # the tools and the system prompt, which no cut touches
    size: int
    growth: float  # tokens a call
    read: float
    write: float
    output: float | None  # None where nothing is summarized

    @property
    def room(self) -> int:
        return max(self.budget - self.head, 1)

    @property
    def summary(self) -> int:
        return 0 if self.output is None else min(self.room // 10, _LONGEST_SUMMARY)

    @property
    def kept(self) -> int:
        """The most history that a cut can leave while a token of context costs nearly the least."""
        prices = {share: self._price_of_context(share * self.room) for share in _KEPT_SHARES}
        affordable = _TOLERANCE * min(prices.values())
        return round(self.room * max(share for share, price in prices.items() if price <= affordable))

    def is_due(self, cold: bool) -> bool:
        """A cold history is cut early if writing it again costs more than all its reads until the cut."""
        if self.size > self.budget:
            return True
        left = self.budget - self.size
        return cold and self.read * left < self.write * self.growth and 2 * left < self.room - self.kept

    def _price_of_context(self, kept: float) -> float:
        context = self.head + (kept + self.room) / 2
        cut = (self.write - self.read) * kept
        if self.output is not None:
            cut += self.read * self.budget + self.output * self.summary
        return (
            self.read * context + self.write * self.growth + cut * self.growth / (self.room - kept)
        ) / context
