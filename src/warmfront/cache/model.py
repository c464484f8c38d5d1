"""The model of a provider's cache: the engine's belief, the fake provider and the audit's replay."""

from warmfront.bounded import BoundedMap
from warmfront.cache.automatic import AutomaticCache
from warmfront.cache.marked import MarkedCache
from warmfront.cache.outcome import Entry, Outcome, estimate
from warmfront.cache.prefix import Placement, Prefix
from warmfront.wire.outline import BYTES_PER_TOKEN
from warmfront.wire.usage import Usage

_ENTRY_BYTES = 450
_SMALLEST_SAMPLE = 1_000  # in a shorter prompt, the provider's own framing outweighs the text


class CacheModel:
    """Predicts what each request reads and writes, and learns from what the provider reports.

    Not thread-safe. Requests must come roughly in the order of their times.
    """

    def __init__(self, memory: int = 64_000_000) -> None:
        capacity = max(16, memory // 2 // _ENTRY_BYTES)
        self._marked = MarkedCache(capacity)
        self._automatic = AutomaticCache(memory // 2, _ENTRY_BYTES)
        self._densities: BoundedMap[int, float] = BoundedMap(capacity)

    def density(self, prefix: Prefix) -> float:
        """Tokens per unit of size, as this scope and model have been reporting them."""
        return self._densities.get(prefix.root, 1 / BYTES_PER_TOKEN)

    def calibrated(self, prefix: Prefix) -> bool:
        return prefix.root in self._densities

    def automatic_hit(self, prefix: Prefix, now: float) -> Entry | None:
        """What a cache without markers holds of this prefix. Nothing is changed."""
        return self._automatic.find(prefix, now)

    def entry(self, key: int) -> Entry | None:
        """The entry that was stored under a `Prefix.key`. It may have expired."""
        return self._marked.entries.get(key)

    def adopt(self, entry: Entry, now: float) -> None:
        """Take note of an entry that another process wrote or renewed."""
        self._marked.store(entry, now)

    def serve(
        self,
        prefix: Prefix,
        placement: Placement,
        now: float,
        ready_at: float | None = None,
        tokens: int | None = None,
    ) -> Outcome:
        """Bill a request that starts at `now`, and whose entries can be read from `ready_at`.

        `tokens` is the prompt's real size, where that is known.
        """
        outcome = Outcome(prefix)
        density = tokens / prefix.size if tokens and prefix.size else self.density(prefix)
        ready_at = now if ready_at is None else ready_at
        if prefix.rules.style == "automatic":
            self._automatic.serve(outcome, now, ready_at, density, tokens)
        elif prefix.rules.style != "none":
            self._marked.serve(outcome, placement, now, ready_at, density)
        total = tokens or estimate(outcome.hit, prefix.size, density)
        outcome.read = min(outcome.read, total)
        outcome.fresh = max(0, total - outcome.read - outcome.write)
        if outcome.hit:
            outcome.read_position = outcome.hit.position
            outcome.awaited, outcome.awaited_tokens = outcome.hit.writer, outcome.hit.written
        return outcome

    def withdraw(self, outcome: Outcome) -> None:
        """The request failed, so it wrote nothing."""
        outcome.withdraw()

    def settle(self, outcome: Outcome, usage: Usage) -> None:
        """Correct the model by what the provider reported for this request."""
        prefix = outcome.prefix
        # The counts then include tokens that the request does not hold, or lack some that it does.
        added = prefix.outline.partial or prefix.outline.server_tools or usage.passes
        if added or usage.cleared or usage.dropped_thinking or not prefix.size:
            return
        self._calibrate(prefix, usage.input)
        if prefix.rules.style == "automatic":
            outcome.entries[0].tokens = usage.input
        elif usage.cache_reported:
            self._marked.settle(outcome, usage)

    def _calibrate(self, prefix: Prefix, tokens: int) -> None:
        has_images = any(each.has_image for each in prefix.segments)  # whose size is only a guess
        if prefix.size >= _SMALLEST_SAMPLE and tokens and not has_images:
            seen = tokens / prefix.size
            self._densities[prefix.root] = (self._densities.get(prefix.root, seen) + seen) / 2
