"""When to compact a history, and how deeply, from the prices. Costs are in ordinary input tokens."""

from typing import NamedTuple

_KEPT_SHARES = (0.5, 0.45, 0.4, 0.35, 0.3, 0.25, 0.2, 0.15, 0.1)
# The deepest compaction is nearly always the cheapest, but the newest turns are worth this much more. They
# are worth less where a summary stands in for them.
_TOLERANCE, _TOLERANCE_WITH_SUMMARY = 1.05, 1.01
_LONGEST_SUMMARY = 2_000


class CompactionCosts(NamedTuple):
    """The sizes and prices that decide one conversation's next compaction."""

    budget: int
    head: int  # the tools and the system prompt, which compaction leaves alone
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
        """The most history and summary that compaction can leave at nearly the least price of context."""
        least = min(_KEPT_SHARES) * self.room + self.summary
        sizes = {max(share * self.room, least) for share in _KEPT_SHARES}
        prices = {kept: self._price_of_context(kept) for kept in sizes}
        affordable = min(prices.values()) * (_TOLERANCE if self.output is None else _TOLERANCE_WITH_SUMMARY)
        return round(max(kept for kept, price in prices.items() if price <= affordable))

    def is_due(self, cold: bool) -> bool:
        """A cold history is compacted early if that saves more than its remaining calls would gain."""
        if self.size > self.budget or not cold or self.write <= self.read:
            return self.size > self.budget
        left, kept = self.budget - self.size, self.kept
        saved = (self.write - self.read) * (self.size - self.head)  # the history is written once, not twice
        if self.output is not None:  # the summary's request pays in full for what goes, and reads nothing
            saved -= self.size - self.head - kept - self.read * self.budget
        # The last calls before a compaction get their context below its mean price.
        context = (self.size + self.budget) / 2
        gain = (self._price_of_context(kept) - self.read) * context - self.write * self.growth
        return saved > gain * left / self.growth and 2 * left < self.room - kept

    def _price_of_context(self, kept: float) -> float:
        context = self.head + (kept + self.room) / 2
        compaction = (self.write - self.read) * kept
        if self.output is not None:
            compaction += self.read * self.budget + self.output * self.summary
        return (
            self.read * context + self.write * self.growth + compaction * self.growth / (self.room - kept)
        ) / context
