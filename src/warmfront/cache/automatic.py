"""Caches that need no markers: the server reuses what a prompt shares with earlier ones."""

from warmfront.cache.index import Match, PrefixIndex
from warmfront.cache.outcome import Entry, Outcome, estimate
from warmfront.cache.prefix import Prefix

_UNITS_KEPT = 6


class AutomaticCache:
    """Each request leaves a list of entries, longest first: its whole prompt, then what it built on."""

    def __init__(self, memory: int, entry_bytes: int) -> None:
        self._prompts: PrefixIndex[list[Entry]] = PrefixIndex(memory, value_bytes=2 * entry_bytes)

    def find(self, prefix: Prefix, now: float) -> Entry | None:
        """What this request would read, with the lifetime that it has so far. Nothing is changed."""
        return _longest_reusable(prefix, self._prompts.find(prefix), now, None)

    def serve(self, outcome: Outcome, now: float, ready_at: float, density: float, total: int | None) -> None:
        prefix = outcome.prefix
        rules, lifetime = prefix.rules, prefix.seconds(prefix.outline.tail_marker)
        stored: list[Entry] = []
        matches = self._prompts.visit(prefix, now, stored)
        hit = outcome.hit = _longest_reusable(prefix, matches, now, lifetime)

        whole = Entry(0, prefix.end, prefix.size, estimate(hit, prefix.size, density), lifetime, now)
        if hit:
            outcome.read = _billed_as_read(prefix, hit.tokens, total or whole.tokens)
        whole.ready_at, whole.writer, whole.written = ready_at, outcome.ticket, whole.tokens - outcome.read
        stored += [whole, hit] if hit else [whole]
        if rules.whole_units and matches:
            stored[1:] = _units(prefix, matches, whole, now)
        outcome.entries.append(whole)
        # Where there is a choice of lifetimes, writes are a line of their own on the bill.
        if len(rules.lifetimes) > 1 or rules.lifetimes[0].write > 1:
            outcome.writes[lifetime] = whole.written if whole.tokens >= rules.minimum else 0


def _longest_reusable(
    prefix: Prefix, matches: list[Match[list[Entry]]], now: float, lifetime: int | None
) -> Entry | None:
    found = [hit for match in matches if (hit := _reusable(prefix, match, now, lifetime))]
    return max(found, key=lambda entry: entry.position, default=None)


def _reusable(prefix: Prefix, match: Match[list[Entry]], now: float, lifetime: int | None) -> Entry | None:
    """From an earlier request: its own prompt, or if that is not ready yet, what it found in the cache."""
    usable = [entry for entry in match.value if entry.ready_at <= now and entry.live(now)]
    if prefix.rules.whole_units:
        usable = [entry for entry in usable if entry.position <= match.end][:1]
    if not usable:
        return None
    position = min(match.end, usable[0].position)
    source = usable[-1] if position <= usable[-1].position else usable[0]
    size = prefix.size_at(position)
    tokens = source.tokens * size // source.size if source.size else 0
    if tokens < prefix.rules.minimum:
        return None
    hit = Entry(0, position, size, tokens, lifetime or source.lifetime, now)
    hit.ready_at, hit.writer = source.ready_at, source.writer
    hit.written = max(0, tokens - source.tokens + source.written)
    return hit


def _billed_as_read(prefix: Prefix, shared: int, total: int) -> int:
    rules = prefix.rules
    if total - shared < rules.holdback:
        shared = max(0, shared - rules.holdback)
    if rules.self_hosted:  # the last token is always computed again, to get the first of the reply
        shared = min(shared, total - 1)
    return shared - shared % rules.step


def _units(prefix: Prefix, matches: list[Match[list[Entry]]], whole: Entry, now: float) -> list[Entry]:
    """The stored units within this prompt: earlier ones, and the prefix that it is now seen to share."""
    units = {
        entry.position: entry
        for match in matches
        for entry in match.value
        if entry.position <= match.end and entry.live(now)
    }
    shared = matches[-1].end
    if shared not in units and prefix.size:
        size = prefix.size_at(shared)
        units[shared] = Entry(0, shared, size, whole.tokens * size // prefix.size, whole.lifetime, now)
        units[shared].ready_at = whole.ready_at
    longest_first = [units[position] for position in sorted(units, reverse=True)]
    # The shortest are the ones that other conversations share.
    del longest_first[_UNITS_KEPT // 2 : -_UNITS_KEPT // 2]
    for unit in longest_first:
        unit.expires = max(unit.expires, whole.expires)
    return longest_first
