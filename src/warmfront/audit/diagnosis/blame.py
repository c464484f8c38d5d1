"""Divides what one call could have read, and did not, among the reasons.

Going from the front: what the provider read; what the cache model expected it to read; the rest of the
intact prefix, which timing or markers kept out of reach; and then what stands behind each change.
"""

from itertools import accumulate

from warmfront.audit.diagnosis.call import Call, Dropped, Evidence, Site, expiry
from warmfront.audit.diagnosis.changes import MAX_CHANGES, Change, Difference
from warmfront.audit.diagnosis.lineage import Kin
from warmfront.audit.diagnosis.pricing import NOTICEABLE, Tab
from warmfront.audit.report import Cause
from warmfront.cache import Entry, Outcome
from warmfront.wire.outline import BYTES_PER_TOKEN, TOOLS

_SLACK = NOTICEABLE * BYTES_PER_TOKEN
_BURST = 5.0  # seconds in which an entry may not be readable yet, where the log does not say
_LAG = 2.0  # the same for a follow-up, which has waited for the reply
_CARRIED = 3  # times the prompt: a history is compacted before it grows longer than that
_EXCLUSIVE = ("model-changed", "cache-key")


class Blame:
    def __init__(self, call: Call, kin: Kin, outcome: Outcome, tab: Tab, timed: bool) -> None:
        self._call, self._kin, self._outcome, self._tab, self._timed = call, kin, outcome, tab, timed
        self._prefix = prefix = outcome.prefix
        self._density = call.prompt / max(prefix.size, 1)
        self._hit_size = outcome.hit.size if outcome.hit else 0
        self._stranded: tuple[Site, ...] = ()  # why a marker beyond the shared part was of no use

    def provider_miss(self) -> None:
        """The cache model expected a read that the provider did not report."""
        call, position = self._call, self._outcome.read_position
        earlier = next((m.value for m in self._kin.matches if m.end >= position), call)
        being_written = 0.95 * earlier.read <= call.read and earlier.read < 0.95 * self._outcome.read
        soon = call.time - earlier.cold_since <= (_LAG if self._kin.follows else _BURST)
        site = self._site("unexplained", earlier)
        if self._timed and being_written and soon and earlier is not call and not site.detail:
            site, call.cold_since = self._site("parallel-cold-start", earlier), earlier.cold_since
        self._tab.charge((site,), self._outcome.read, self._evidence(earlier, position))

    def _site(self, cause: Cause, earlier: Call) -> Site:
        call = self._call
        if cause == "expired":
            return expiry(call, earlier)
        detail = ""
        if cause == "unexplained":
            idle = call.rules.style == "markers" and not call.read + call.write + earlier.read + earlier.write
            detail = "inactive" if idle else "" if self._timed else "untimed"
        return Site(call.route, cause, detail, across=call.conversation != earlier.conversation)

    def shortfall(self, found: Difference | None) -> None:
        kin, prefix = self._kin, self._prefix
        exact = prefix.size_at(kin.end) if kin.end else 0
        changes = found.changes[:MAX_CHANGES] if found else []
        if not found or not changes or not kin.relative:
            self._intact(min(exact, found.reusable) if found and kin.follows else exact, None)
            return
        first, self._call.changed = changes[0], kin.follows
        # Changed text is read all the same where another call has sent it before.
        spared = list(accumulate([change.size for change in changes]))
        spared = [
            size for change, size in zip(changes, spared, strict=True) if change.at + size <= self._hit_size
        ]
        doubted = sum([change.size for change in changes[len(spared) :] if change.is_long_line])
        reusable = found.reusable + doubted + (spared[-1] if spared else 0)
        sites = [site_of(self._call.route, change, found, kin.follows) for change in changes]
        if found.compacted:
            self._intact(min(exact, first.at), None)
            self._call.dropped = None
            return
        # The very same prefix may be there from longer ago, as when a user comes back.
        stale = bool(kin.matches) and self._expired(kin.matches[-1].value) and not self._expired(kin.relative)
        beyond = reusable - (max(self._hit_size, first.at) if stale else exact)
        cause = (sites[0], self._evidence(kin.relative, change=first))
        if beyond <= 0 or reusable < self._hit_size + _SLACK:
            self._intact(min(exact, found.reusable) if kin.follows else exact, cause)
        else:
            self._intact(first.at, cause)
            if self._tokens(reusable) >= self._call.rules.minimum:
                self._behind(changes, sites, found, kin.relative, len(spared))

    def _intact(self, size: int, change: tuple[Site, Evidence] | None) -> None:
        """Charge the exact prefix up to `size`. If `change` ends it, it is to blame for a lost marker."""
        if size < self._hit_size + _SLACK:
            return
        prefix, kin = self._prefix, self._kin
        stretches: list[tuple[Call, int, int]] = []
        for match in kin.matches:
            if match.end > self._outcome.read_position and prefix.size_at(match.start) < size:
                stretches.append((match.value, min(match.end, kin.end), min(prefix.size_at(match.end), size)))
        if not stretches:
            return
        # The furthest stretch would have covered all. Only if that was too old do the others count.
        if kin.follows or not self._expired(stretches[-1][0]):
            stretches = stretches[-1:]
        for earlier, position, end in stretches:
            for causes, reached in self._obstacles(earlier, position):
                tokens = self._tokens(min(end, prefix.size_at(reached)))
                if tokens - self._tab.done < self._noise(tokens):
                    continue
                sites = tuple([self._site(cause, earlier) for cause in causes])
                evidence = self._evidence(earlier, reached, tokens)
                stranded = causes in (("misplaced-marker",), ("below-minimum",))
                if change and (stranded or not (causes or change[0].trailing)):
                    sites, evidence = (change[0],), change[1]._replace(place=evidence.place)
                if causes == ("misplaced-marker",):
                    self._stranded = sites
                if sites:
                    self._tab.charge(sites, tokens, evidence, earlier)

    def _obstacles(self, earlier: Call, position: int) -> list[tuple[tuple[Cause, ...], int]]:
        """Why what `earlier` sent, up to `position`, was not read; as far as each reason goes."""
        call, rules = self._call, self._call.rules
        old: tuple[Cause, ...] = ("expired",) if self._expired(earlier) else ()
        tokens = self._tokens(self._prefix.size_at(position))
        short = tokens < rules.minimum
        if rules.style == "automatic":
            if short:
                return [(("below-minimum",) if 2 * tokens > rules.minimum and not old else (), position)]
            unready = any(entry.ready_at > call.time for entry in earlier.entries)
            return [(old or (("parallel-cold-start",) if unready else ()), position)]
        if call.read and not call.last_mark:
            return []  # this host caches without markers too
        within = [e for e in earlier.entries if self._outcome.read_position < e.position <= position]
        entry = max(within, key=lambda entry: entry.position, default=None)
        if short:
            return [(("below-minimum",), entry.position)] if entry and not old else [((), position)]
        branches = self._kin.follows and self._kin.outline is None and earlier.messages >= call.messages
        if entry and entry.tokens >= rules.minimum:
            found = [((self._obstacle(entry, earlier),), entry.position)]
        elif branches and earlier.last_mark:
            # The call that ended here came long before its conversation's latest.
            return [(("expired",), position)]
        else:
            found = []
        return [
            *found,
            (("misplaced-marker" if earlier.last_mark > position else "unmarked", *old), position),
        ]

    def _obstacle(self, entry: Entry, earlier: Call) -> Cause:
        call = self._call
        if not entry.live(call.time):
            return "expired" if call.time - earlier.time > entry.lifetime or entry.base else "unexplained"
        if entry.ready_at > call.time:
            return "parallel-cold-start"
        return "lookback" if call.last_mark >= entry.position else "unmarked"

    def _behind(
        self, changes: list[Change], sites: list[Site], found: Difference, earlier: Call, read: int
    ) -> None:
        """Charge the stretch behind each change. The text of the first `read` changes was itself read."""
        call, tab = self._call, self._tab
        # The engine leaves unmarked what would not be read, and marks it once it would.
        unmarked = not earlier.last_mark and not call.managed
        blockers: tuple[Site, ...] = (self._site("unmarked", earlier),) if unmarked else ()
        lapsed = (expiry(call, earlier),) if self._expired(earlier) else ()
        # Without the changes, the route's other conversations would have kept the head warm.
        warm = self._tokens(found.head) if call.route_idle <= earlier.lifetime else 0
        ends = [change.at for change in changes[1:]] + [found.reusable]
        exclusive = changes[0].cause in _EXCLUSIVE
        spared = 0
        for number, (change, site) in enumerate(zip(changes, sites, strict=True)):
            # A later change in the same text would have kept this stretch from a marker as well.
            for other, later in zip(changes[number + 1 :], sites[number + 1 :], strict=True):
                if later not in blockers and self._in_one_text(change, other):
                    tab.credit((later,), 0, self._evidence(earlier, change=other))
                    blockers += (later,)
            blockers = (*[other for other in blockers if other != site], site)
            evidence = self._evidence(earlier, change=change)
            spared += change.size * (number < read)
            tokens = self._tokens((found.reusable if exclusive else ends[number]) + spared)
            charged = len(tab.losses)
            if self._tokens(found.reusable + spared) - call.read >= self._noise(tokens):
                if lapsed:
                    tab.charge(blockers, min(tokens, warm), evidence, earlier)
                tab.charge(lapsed + blockers, tokens, evidence, earlier)
            if exclusive:
                break
            if change.is_long_line and number >= read:
                sure = blockers if warm else lapsed + blockers
                call.doubts.append(tab.doubt(sure, change.size * self._density, evidence))
            elif len(tab.losses) == charged:
                tab.credit(blockers, 0, evidence)  # it has no stretch of its own, but needs its evidence
            if change.cause in ("sliding-window", "history-edited") and change.detail != "latest":
                size = found.dropped + (call.dropped.size if call.dropped else 0)
                call.dropped = (
                    Dropped(min(size, _CARRIED * self._prefix.size), site, evidence) if size else None
                )
        earlier.reused = max(earlier.reused, int(tab.done))

    def _in_one_text(self, change: Change, other: Change) -> bool:
        in_system = TOOLS < change.new.segment < self._prefix.outline.head
        return in_system and change.new[:2] == other.new[:2] and self._call.rules.style != "automatic"

    def _tokens(self, size: int) -> float:
        """The offset in tokens of a size, counted from the nearest point whose count is known."""
        call, hit = self._call, self._outcome.hit
        if hit and size >= hit.size and hit.tokens <= call.prompt and self._prefix.size > hit.size:
            return hit.tokens + (size - hit.size) * (call.prompt - hit.tokens) / (
                self._prefix.size - hit.size
            )
        return size * self._density

    def _noise(self, tokens: float) -> float:
        """Where the provider read more than expected, an estimate is all that there is to compare it with."""
        surprise = self._call.read > 1.05 * self._outcome.read
        return max(NOTICEABLE, self._call.rules.step, 0.25 * tokens if surprise else 0)

    def _expired(self, earlier: Call) -> bool:
        return self._call.time - earlier.time > earlier.lifetime

    def _evidence(
        self, earlier: Call, position: int = 0, tokens: float = 0, change: Change | None = None
    ) -> Evidence:
        call, outline = self._call, self._prefix.outline
        place = self._prefix.locate(position) if position else None
        if place and place[1] < 0:  # only a message's header is shared
            end = next(self._prefix.blocks_back(position), None)
            place = end and self._prefix.locate(end[0])
        index = change.new.segment if change else place[0] if place else -1
        return Evidence(
            earlier.source, call.source, outline.format, call.rules, change, place, outline.head,
            self._prefix.segments[index].role if 0 <= index < len(self._prefix.segments) else "",
            call.time - earlier.time, earlier.lifetime, int(tokens or self._outcome.read), call.read,
            (earlier.model, call.model), outline.may_think, earlier.changed,
        )  # fmt: skip

    def credit(self) -> None:
        if dropped := self._call.dropped:
            self._tab.credit((dropped.site,), dropped.size * self._density, dropped.evidence)

    def unread(self) -> None:
        """Note what a first call's writes will have cost, should no later call have a use for them."""
        call = self._call
        sites = (*self._stranded, Site(call.route, "unread-writes", "" if call.labelled else "unnamed"))
        call.unread = self._tab.premium(sites, self._evidence(call, call.last_mark))


def site_of(route: str, change: Change, found: Difference, follows: bool) -> Site:
    trailing = not follows and change.new.segment > TOOLS and found.reusable - change.at < _SLACK
    return Site(route, change.cause, change.detail, change.spot, not follows, trailing)
