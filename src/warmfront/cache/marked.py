"""Caches that write an entry at each marker, and read the longest one that a marker finds."""

from bisect import bisect_right
from math import inf

from warmfront.bounded import BoundedMap
from warmfront.cache.lookup import lookups, write_marks
from warmfront.cache.outcome import Entry, Outcome, estimate
from warmfront.cache.prefix import Placement, Prefix
from warmfront.wire.usage import Usage

_TOLERANCE = 0.25  # a reported count within this share of an estimate is taken to be that entry's
_KEPT_EXPIRED = 3_600  # seconds; an expired entry still knows its exact token count


class MarkedCache:
    """The entries of every provider that takes markers, by `Prefix.key`, the latest used last."""

    def __init__(self, capacity: int) -> None:
        self.entries: BoundedMap[int, Entry] = BoundedMap(capacity)

    def store(self, entry: Entry, now: float) -> None:
        entries = self.entries
        entries[entry.key] = entry
        while len(entries) > 1 and next(iter(entries.values())).held < now - _KEPT_EXPIRED:
            entries.popitem(last=False)

    def serve(
        self, outcome: Outcome, placement: Placement, now: float, ready_at: float, density: float
    ) -> None:
        prefix = outcome.prefix
        marks = write_marks(prefix, placement)
        hit = outcome.hit = self._longest_hit(prefix, placement, marks, now)
        if hit:
            outcome.read = hit.tokens
            self._renew(hit, now)
        base = hit  # the last entry that the next one builds on
        for number, (position, _) in enumerate(marks):
            key = prefix.key(position, placement.splits)
            if hit and position <= hit.position:
                if (within := self.entries.get(key)) and within.live(now):
                    self._renew(within, now)
                    outcome.renewed.append(within)
                continue
            # A token is billed once, at the longest lifetime that covers it.
            lifetime = max([seconds for _, seconds in marks[number:]])
            size = prefix.size_at(position)
            entry = Entry(key, position, size, estimate(base, size, density), lifetime, now)
            entry.ready_at = ready_at
            entry.splits = placement.splits[: bisect_right(placement.splits, position)]
            base = self._write(entry, base, outcome, now)

    def _write(self, entry: Entry, base: Entry | None, outcome: Outcome, now: float) -> Entry | None:
        """Bill and store an entry, unless it is under the minimum. Gives what the next one builds on."""
        billed = base.tokens if base else 0
        if earlier := self.entries.get(entry.key):
            if earlier.exact and earlier.tokens >= billed:
                entry.set_exact(earlier.tokens)
            if earlier.live(now):
                entry.ready_at = min(entry.ready_at, earlier.ready_at)
        entry.writer, entry.written = outcome.ticket, entry.tokens - outcome.read
        outcome.entries.append(entry)
        if entry.tokens < outcome.prefix.rules.minimum:
            entry.expires = -inf
            return base
        if base:
            entry.base = base if base.lifetime < entry.lifetime else base.base
        outcome.writes[entry.lifetime] = outcome.writes.get(entry.lifetime, 0) + entry.tokens - billed
        self.store(entry, now)
        return entry

    def _longest_hit(
        self, prefix: Prefix, placement: Placement, marks: list[tuple[int, int]], now: float
    ) -> Entry | None:
        for position in lookups(prefix, placement):
            entry = self.entries.get(prefix.key(position, placement.splits))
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
        if entry.key in self.entries:
            self.entries.move_to_end(entry.key)
        base = entry.base
        while base:
            base.held = max(base.held, now + base.lifetime)
            base = base.base

    def settle(self, outcome: Outcome, usage: Usage) -> None:
        """Correct the entries that a request read and wrote by its reported counts."""
        hit = outcome.hit
        if hit:
            _correct_hit(hit, outcome, usage)
        if not outcome.entries:
            return
        read_only_the_hit = hit and not usage.write and usage.read == hit.tokens
        if read_only_the_hit or not usage.read + usage.write:
            outcome.withdraw()
            return
        _correct_counts(outcome, usage)
        # An entry that was estimated to be under the minimum may turn out not to be.
        for entry in outcome.entries:
            if entry.expires == -inf and (entry.exact or entry.tokens >= outcome.prefix.rules.minimum):
                entry.expires = entry.held
                self.store(entry, entry.ready_at)


def _correct_hit(hit: Entry, outcome: Outcome, usage: Usage) -> None:
    tolerance = _TOLERANCE if hit.exact else 2 * _TOLERANCE
    if usage.read < hit.tokens * (1 - tolerance):
        written_again = hit in outcome.renewed and usage.read + usage.write
        if not written_again:
            hit.expires = -inf
    elif not hit.exact and (usage.write or not outcome.entries):
        hit.set_exact(usage.read)


def _correct_counts(outcome: Outcome, usage: Usage) -> None:
    """The last entry holds all that was cached. Those between it and the hit get their share by size."""
    hit, entries, cached = outcome.hit, outcome.entries, usage.read + usage.write
    start_size, start = (hit.size, min(hit.tokens, cached)) if hit else (0, 0)
    last = entries[-1]
    last.set_exact(cached)
    for entry in entries:
        if not entry.exact:
            share = (entry.size - start_size) / (last.size - start_size) if entry.size < last.size else 1
            entry.tokens = start + round((cached - start) * share)
    # A read beyond the expected one, or the end of the long-lived writes, fixes one more count.
    long_lived = sum([usage.write_by_ttl.get(life.name, 0) for life in outcome.prefix.rules.lifetimes[1:]])
    for known in {usage.read, usage.read + long_lived} - {start, cached}:
        nearest = min(entries, key=lambda entry: abs(entry.tokens - known))
        if not nearest.exact and abs(nearest.tokens - known) <= known * _TOLERANCE:
            nearest.set_exact(known)
