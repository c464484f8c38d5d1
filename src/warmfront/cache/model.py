"""The model of a provider's cache: the engine's belief, the fake provider and the audit's replay."""

from collections import OrderedDict
from math import inf
from operator import attrgetter

from warmfront.cache.automatic import AutomaticCache
from warmfront.cache.lookup import lookups, write_marks
from warmfront.cache.outcome import Entry, Outcome, estimate
from warmfront.cache.prefix import Placement, Prefix
from warmfront.cache.recent import remember
from warmfront.wire.outline import BYTES_PER_TOKEN
from warmfront.wire.usage import Usage

_ENTRY_BYTES = 450
# A reported read within this share of an estimate is taken to be that entry.
_TOLERANCE = 0.25
_has_image = attrgetter("has_image")


class CacheModel:
    """Not thread-safe. Requests must come roughly in the order of their times."""

    def __init__(self, memory: int = 64_000_000) -> None:
        self._max_entries = max(16, memory // 2 // _ENTRY_BYTES)
        self._entries: OrderedDict[int, Entry] = OrderedDict()
        self._automatic = AutomaticCache(memory // 2, _ENTRY_BYTES)
        self._densities: OrderedDict[int, float] = OrderedDict()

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
        return self._entries.get(key)

    def adopt(self, entry: Entry, now: float) -> None:
        """Take note of an entry that another process wrote or renewed."""
        self._store(entry, now)

    def serve(
        self,
        prefix: Prefix,
        placement: Placement,
        now: float,
        ready_at: float | None = None,
        tokens: int | None = None,
        hit: Entry | None = None,
    ) -> Outcome:
        """Bill a request that starts at `now`, and whose entries can be read from `ready_at`.

        `tokens` is the prompt's real size, and `hit` the entry that it reads, where known beforehand.
        """
        outcome = Outcome(prefix)
        outcome.hit = hit
        density = tokens / prefix.size if tokens and prefix.size else self.density(prefix)
        ready_at = now if ready_at is None else ready_at
        if prefix.rules.style == "automatic":
            self._automatic.serve(outcome, now, ready_at, density, tokens)
        elif prefix.rules.style != "none":
            self._serve_marked(outcome, placement, now, ready_at, density)
        hit = outcome.hit
        total = tokens or estimate(hit, prefix.size, density)
        outcome.read = min(outcome.read, total)
        outcome.fresh = max(0, total - outcome.read - outcome.write)
        if hit:
            outcome.read_position, outcome.awaited, outcome.awaited_tokens = (
                hit.position,
                hit.writer,
                hit.written,
            )
        return outcome

    def _serve_marked(
        self, outcome: Outcome, placement: Placement, now: float, ready_at: float, density: float
    ) -> None:
        prefix, splits, entries = outcome.prefix, placement.splits, self._entries
        marks = write_marks(prefix, placement)
        hit = outcome.hit = outcome.hit or self._longest_hit(prefix, placement, marks, now)
        base, done = hit, 0
        if hit:
            outcome.read = done = hit.tokens
            self._renew(hit, now)
        for number, (position, seconds) in enumerate(marks):
            key = prefix.key(position, splits)
            earlier = entries.get(key)
            if hit and position <= hit.position:
                if earlier and earlier.live(now):
                    self._renew(earlier, now)
                    outcome.renewed.append(earlier)
                continue
            size = prefix.size_at(position)
            # A token is billed once, at the longest lifetime that covers it.
            lifetime = max([seconds for _, seconds in marks[number:]]) if number + 1 < len(marks) else seconds
            exact = earlier is not None and earlier.exact and earlier.tokens >= done
            tokens = earlier.tokens if earlier and exact else estimate(base, size, density)
            entry = Entry(key, position, size, tokens, lifetime, now)
            entry.exact, entry.splits = (
                exact,
                tuple([at for at in splits if at <= position]) if splits else (),
            )
            entry.writer, entry.written = outcome.ticket, tokens - outcome.read
            entry.ready_at = min(ready_at, earlier.ready_at) if earlier and earlier.live(now) else ready_at
            outcome.entries.append(entry)
            if tokens < prefix.rules.minimum:
                entry.expires = -inf
                continue
            entry.base = base if base and base.lifetime < lifetime else base and base.base
            outcome.writes[lifetime] = outcome.writes.get(lifetime, 0) + tokens - done
            self._store(entry, now)
            base, done = entry, tokens

    def _longest_hit(
        self, prefix: Prefix, placement: Placement, marks: list[tuple[int, int]], now: float
    ) -> Entry | None:
        for position in lookups(prefix, placement):
            entry = self._entries.get(prefix.key(position, placement.splits))
            if entry and entry.ready_at <= now and entry.live(now):
                # OpenAI writes a prefix again, whole, to hold it for longer than before.
                outlasted = prefix.rules.style == "breakpoints" and any(
                    mark >= position and seconds > entry.lifetime for mark, seconds in marks
                )
                if not outlasted:
                    return entry
        return None

    def _renew(self, entry: Entry, now: float) -> None:
        entry.expires = entry.held = max(entry.expires, now + entry.lifetime)
        if entry.key in self._entries:
            self._entries.move_to_end(entry.key)
        base = entry.base
        while base:
            base.held, base = max(base.held, now + base.lifetime), base.base

    def _store(self, entry: Entry, now: float) -> None:
        entries = self._entries
        entries[entry.key] = entry
        entries.move_to_end(entry.key)
        while len(entries) > self._max_entries or (
            len(entries) > 1 and _stale(next(iter(entries.values())), now)
        ):
            entries.popitem(last=False)

    def withdraw(self, outcome: Outcome) -> None:
        """The request failed, so it wrote nothing."""
        for entry in outcome.entries:
            entry.expires = entry.held = -inf

    def settle(self, outcome: Outcome, usage: Usage) -> None:
        """Correct the model by what the provider reported for this request."""
        prefix = outcome.prefix
        # Server tools and extra passes add tokens that the request does not hold.
        if prefix.outline.partial or prefix.outline.server_tools or usage.passes or not prefix.size:
            return
        self._calibrate(prefix, usage.input)
        if prefix.rules.style == "automatic":
            outcome.entries[0].tokens = usage.input
        elif usage.cache_reported:
            self._settle_marked(outcome, usage)

    def _calibrate(self, prefix: Prefix, tokens: int) -> None:
        # In a tiny prompt the provider's own framing outweighs the text, and media have no size to scale.
        if prefix.size >= 1_000 and tokens and not any(map(_has_image, prefix.segments)):
            seen = tokens / prefix.size
            density = (self._densities.get(prefix.root, seen) + seen) / 2
            remember(self._densities, prefix.root, density, self._max_entries)

    def _settle_marked(self, outcome: Outcome, usage: Usage) -> None:
        hit, entries, cached = outcome.hit, outcome.entries, usage.read + usage.write
        if hit and usage.read < hit.tokens * (1 - _TOLERANCE * (1 if hit.exact else 2)):
            if hit not in outcome.renewed or not cached:
                hit.expires = -inf
        elif hit and not hit.exact and (usage.write or not entries):
            hit.tokens, hit.exact = usage.read, True
        if not entries:
            return
        if not cached or (hit and not usage.write and usage.read == hit.tokens):
            self.withdraw(outcome)
            return
        last = entries[-1]
        start_size, start = (hit.size, min(hit.tokens, cached)) if hit else (0, 0)
        last.tokens, last.exact = cached, True
        if len(entries) == 1 and last.expires > -inf:
            return
        for entry in entries:
            if not entry.exact:
                share = (entry.size - start_size) / (last.size - start_size) if entry.size < last.size else 1
                entry.tokens = start + round((cached - start) * share)
        # A read beyond the expected one, or the end of the long-lived writes, fixes one more count.
        long_lived = sum(usage.write_by_ttl.get(life.name, 0) for life in outcome.prefix.rules.lifetimes[1:])
        for known in {usage.read, usage.read + long_lived} - {start, cached}:
            nearest = min(entries, key=lambda entry: abs(entry.tokens - known))
            if not nearest.exact and abs(nearest.tokens - known) <= known * _TOLERANCE:
                nearest.tokens, nearest.exact = known, True
        for entry in entries:
            if entry.expires == -inf and (entry.exact or entry.tokens >= outcome.prefix.rules.minimum):
                entry.expires = entry.held
                self._store(entry, entry.ready_at)


def _stale(entry: Entry, now: float) -> bool:
    # An expired entry is kept for a while, since it still knows its exact token count.
    return entry.held < now - 3_600
