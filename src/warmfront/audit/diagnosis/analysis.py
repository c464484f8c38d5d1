"""Divides what one call could have read, and did not, among the reasons.

Going from the front: what the provider read; what the cache model expected it to read; the rest of the
intact prefix, which timing or markers kept out of reach; and then what stands behind each change.
"""

from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.call import DroppedHistory, Evidence, ExaminedCall, LossSite
from warmfront.audit.diagnosis.changes import MAX_CHANGES, Change, Difference
from warmfront.audit.diagnosis.clues import changed_fields, learn_apart, repair_apart, suspected_site
from warmfront.audit.diagnosis.conversations import Predecessor
from warmfront.audit.diagnosis.logged import logged_options, marked_by_warmfront_alone
from warmfront.audit.diagnosis.obstacles import Obstacle, obstacles
from warmfront.audit.diagnosis.pricing import NOTICEABLE, CallLosses, Sites
from warmfront.audit.report import Cause
from warmfront.cache import Match, Outcome
from warmfront.wire.outline import BYTES_PER_TOKEN, SYSTEM, TOOLS

_SLACK = NOTICEABLE * BYTES_PER_TOKEN
_SAME_COUNT = 0.05  # token counts that differ by less than this share are taken to be equal
_ESTIMATE_ERROR = 0.25  # of a count that is worked out from a size
_BURST = 5.0  # seconds in which an entry may not be readable yet, where the log does not say
_LAG = 2.0  # the same for a follow-up, which has waited for the reply
_CARRIED = 3  # times the prompt: a history is compacted before it grows longer than that
_OTHER_CACHE = ("model-changed", "cache-key")  # beside these, no other change matters
_MENDED_BY_LEARNING = ("unmarked", "misplaced-marker", "parallel-cold-start")


class FirstChange(NamedTuple):
    """The change at which the intact prefix ends."""

    site: LossSite
    evidence: Evidence


class MissAnalysis:
    """Charges one call's losses to their sites. Its steps must be taken in the order in which they stand."""

    def __init__(
        self,
        record: CallRecord,
        call: ExaminedCall,
        before: Predecessor,
        outcome: Outcome,
        losses: CallLosses,
    ) -> None:
        self._record, self._call, self._before = record, call, before
        self._outcome, self._prefix, self._losses = outcome, outcome.prefix, losses
        self._density = call.prompt / max(self._prefix.size, 1)
        self._hit_size = outcome.hit.size if outcome.hit else 0
        self._stranded: Sites = ()  # why a marker beyond the shared part was of no use
        self._own_edit = False

    @property
    def _planned(self) -> bool:
        """Whether warmfront chose the markers. It leaves unmarked what would not be read."""
        return logged_options(self._record) is not None

    def charge_provider_miss(self) -> None:
        """The cache model expected a read that the provider did not report."""
        call, position = self._call, self._outcome.read_position
        earlier = last_user(self._before, position) or call
        site = suspected_site(call, earlier) or self._site("unexplained", earlier)
        if site.cause == "unexplained" and not site.detail and self._raced(earlier):
            site, call.cold_since = self._site("parallel-cold-start", earlier), earlier.cold_since
        self._losses.charge((site,), self._outcome.read, self._evidence(earlier, position))

    def _raced(self, earlier: ExaminedCall) -> bool:
        """Whether the earlier call was still writing what this one missed."""
        call, same = self._call, 1 - _SAME_COUNT
        writing = same * earlier.read <= call.read and earlier.read < same * self._outcome.read
        soon = call.time - earlier.cold_since <= (_LAG if self._before.follows else _BURST)
        return writing and soon and earlier is not call

    def charge_shortfall(self, found: Difference | None) -> None:
        """The call could have read more than the cache model expected."""
        if self._had_nothing_to_read():
            return
        before, self._own_edit = self._before, found is not None and found.own_edit
        exact = self._prefix.size_at(before.end) if before.end else 0
        intact = min(exact, found.reusable) if found and before.follows else exact
        if not found or not found.changes or not before.call:
            self._charge_intact(intact)
            return
        self._call.changed = before.follows
        if found.compacted:
            self._charge_intact(min(exact, found.changes[0].at))
            self._call.dropped = None
        else:
            self._charge_changes(found, before.call, exact, intact)

    def _had_nothing_to_read(self) -> bool:
        """After a long silence no marker would have helped, so a caller who set none has missed nothing."""
        call, before = self._call, self._before
        if not call.follows_long_silence or call.rules.style == "automatic":
            return False
        earlier = before.call or (before.matches[-1].value if before.matches else call)
        if earlier.route != call.route and not call.outlived(earlier):
            return False  # another route has just sent the same text
        # warmfront marks some first calls only to learn whether they come back.
        return not earlier.last_mark or (not before.follows and marked_by_warmfront_alone(self._record))

    def _charge_changes(self, found: Difference, earlier: ExaminedCall, exact: int, intact: int) -> None:
        call, changes = self._call, found.changes[:MAX_CHANGES]
        sites = [self._change_site(change, found, earlier) for change in changes]
        first = FirstChange(sites[0], self._evidence(earlier, change=changes[0]))
        # Changed text is read all the same where another call has sent it before.
        sizes = accumulate([change.size for change in changes])
        read = [
            size for change, size in zip(changes, sizes, strict=True) if change.at + size <= self._hit_size
        ]
        long_lines = sum([change.size for change in changes[len(read) :] if change.is_long_line])
        reusable = found.reusable + long_lines + max(read, default=0)
        # The very same prefix may be there from longer ago, as when a user comes back.
        matches = self._before.matches
        if matches and call.outlived(matches[-1].value) and not call.outlived(earlier):
            exact = max(self._hit_size, changes[0].at)
        if reusable <= exact or reusable < self._hit_size + _SLACK:
            self._charge_intact(intact, first)
            return
        self._charge_intact(changes[0].at, first)
        if self._tokens(reusable) >= call.rules.minimum:
            self._charge_behind(found, sites, earlier, len(read))
            earlier.reused = max(earlier.reused, int(self._losses.done))

    def _change_site(self, change: Change, found: Difference, earlier: ExaminedCall) -> LossSite:
        """Processes that repair apart each keep the tools in their own order, and each move other lines."""
        call = self._call
        moved_in_one = change.cause == "system-changed" and call.repaired != earlier.repaired
        if (moved_in_one or change.cause == "tool-order") and repair_apart(call, earlier):
            return call.site("separate-processes", earlier, "repairs")
        return site_of(call.route, change, found, self._before.follows)

    def _charge_intact(self, size: int, change: FirstChange | None = None) -> None:
        """Charge the exact prefix up to `size`."""
        if size < self._hit_size + _SLACK:
            return
        for match in self._unread_stretches(size):
            position = min(match.end, self._before.end)
            shared = self._tokens(self._prefix.size_at(position))
            for obstacle in obstacles(self._call, match.value, self._before, self._outcome, position, shared):
                tokens = self._tokens(min(size, self._prefix.size_at(obstacle.position)))
                if tokens - self._losses.done >= self._noise(tokens):
                    self._charge_obstacle(obstacle, match.value, tokens, change)

    def _unread_stretches(self, size: int) -> list[Match[ExaminedCall]]:
        stretches = [
            match
            for match in self._before.matches
            if match.end > self._outcome.read_position and self._prefix.size_at(match.start) < size
        ]
        # The furthest stretch would have covered all. Only if that was too old do the others count.
        if stretches and not self._before.follows and self._call.outlived(stretches[-1].value):
            return stretches
        return stretches[-1:]

    def _charge_obstacle(
        self, obstacle: Obstacle, earlier: ExaminedCall, tokens: float, change: FirstChange | None
    ) -> None:
        evidence = self._evidence(earlier, obstacle.position, tokens)
        # warmfront leaves unmarked what would expire, and what it writes again after a trim is no fault.
        intended = self._own_edit or ("expired" in obstacle.causes and self._planned)
        causes = [cause for cause in obstacle.causes if cause == "expired" or not intended]
        sites = tuple([self._site(cause, earlier, evidence) for cause in causes])
        # Without the change the marker would have been within the shared part, and that long enough.
        stranded = obstacle.causes in (("misplaced-marker",), ("below-minimum",))
        # warmfront gives up marking a prompt that keeps changing.
        given_up = obstacle.causes == ("unmarked",) and self._planned
        # A change at the very end is natural, and one process would have learned to mark ahead of it.
        if change and change.site.trailing and any(site.cause == "separate-processes" for site in sites):
            change = None
        if change and (stranded or ((given_up or not obstacle.causes) and not change.site.trailing)):
            sites, evidence = (change.site,), replace(change.evidence, place=evidence.place)
        if obstacle.causes == ("misplaced-marker",):
            self._stranded = sites
        if sites:
            self._losses.charge(sites, tokens, evidence, earlier)

    def _charge_behind(
        self, found: Difference, sites: list[LossSite], earlier: ExaminedCall, read: int
    ) -> None:
        """Charge the stretch behind each change. The text of the first `read` changes was itself read."""
        call, losses, changes = self._call, self._losses, found.changes[:MAX_CHANGES]
        unmarked = not earlier.last_mark and not self._planned
        blockers: Sites = (self._site("unmarked", earlier),) if unmarked else ()
        expiry = (self._site("expired", earlier),) if call.outlived(earlier) else ()
        # Without the changes, the route's other conversations would have kept the head warm.
        warm = self._tokens(found.head) if call.route_idle <= earlier.lifetime else 0
        ends = [change.at for change in changes[1:]] + [found.reusable]
        if changes[0].cause in _OTHER_CACHE:
            ends = ends[-1:]
        for number, (change, end) in enumerate(zip(changes, ends, strict=False)):
            blockers = self._with_blockers(blockers, changes[number:], sites[number:], earlier)
            evidence, charged = self._evidence(earlier, change=change), len(losses.items)
            spared = sum([each.size for each in changes[: min(number + 1, read)]])
            tokens = self._tokens(end + spared)
            if self._tokens(found.reusable + spared) - call.read >= self._noise(tokens):
                if expiry:
                    losses.charge(blockers, min(tokens, warm), evidence, earlier)
                losses.charge(expiry + blockers, tokens, evidence, earlier)
            if change.is_long_line and number >= read:
                causes = blockers if warm else expiry + blockers
                call.long_lines += (losses.charge_long_line(causes, change.size * self._density, evidence),)
            elif len(losses.items) == charged:
                losses.credit(blockers, 0, evidence)  # it has no stretch of its own, but needs its evidence
            self._note_dropped(found, change, sites[number], evidence)

    def _with_blockers(
        self, blockers: Sites, changes: list[Change], sites: list[LossSite], earlier: ExaminedCall
    ) -> Sites:
        """`blockers`, and the sites that keep the text behind the first of `changes` from being read."""
        first = changes[0].new
        if TOOLS < first.segment < self._prefix.head and self._call.rules.style != "automatic":
            # A later change in the same system text would have kept this stretch from a marker as well.
            for change, site in zip(changes[1:], sites[1:], strict=True):
                if site not in blockers and change.new[:2] == first[:2]:
                    self._losses.credit((site,), 0, self._evidence(earlier, change=change))
                    blockers += (site,)
        return (*[site for site in blockers if site != sites[0]], sites[0])

    def _note_dropped(self, found: Difference, change: Change, site: LossSite, evidence: Evidence) -> None:
        call = self._call
        if change.cause in ("sliding-window", "history-edited") and change.detail != "latest":
            size = min(
                found.dropped + (call.dropped.size if call.dropped else 0), _CARRIED * self._prefix.size
            )
            call.dropped = DroppedHistory(size, site, evidence) if size else None

    def credit_dropped_history(self) -> None:
        if dropped := self._call.dropped:
            self._losses.credit((dropped.site,), dropped.size * self._density, dropped.evidence)

    def charge_instructions(self) -> None:
        """Some models render `instructions` last. Fixed text there is paid for in full on every call."""
        call, earlier = self._call, self._before.call
        tokens = self._prefix.outline.segments[SYSTEM].size * self._density
        worthwhile = tokens >= NOTICEABLE and call.prompt >= call.rules.minimum
        if (
            earlier
            and earlier.instructions == call.instructions
            and worthwhile
            and not call.outlived(earlier)
        ):
            evidence = replace(self._evidence(earlier, tokens=tokens), place=(SYSTEM, 0, 0))
            self._losses.charge_uncached((call.site("unmarked", earlier, "instructions"),), tokens, evidence)

    def note_unread_writes(self) -> None:
        """Note what a first call's writes will have cost, should no later call have a use for them."""
        call = self._call
        site = LossSite(call.route, "unread-writes", "" if self._record.route else "unnamed")
        call.unread = self._losses.premium((*self._stranded, site), self._evidence(call, call.last_mark))

    def _site(self, cause: Cause, earlier: ExaminedCall, evidence: Evidence | None = None) -> LossSite:
        call = self._call
        if cause == "unexplained":
            if call.rules.style == "markers" and not call.read + call.write + earlier.read + earlier.write:
                return call.site(cause, earlier, "inactive")
            detail = "untimed" if call.logged_time is None else ""
            return call.site(cause, earlier, detail, spot=changed_fields(call, earlier))
        if (
            cause in _MENDED_BY_LEARNING
            and learn_apart(call, earlier)
            and not _needs_forbidden_split(evidence)
        ):
            return call.site("separate-processes", earlier)
        return call.site(cause, earlier)

    def _tokens(self, size: int) -> float:
        """The offset in tokens of a size, counted from the nearest point whose count is known."""
        prompt, hit = self._call.prompt, self._outcome.hit
        if hit and size >= hit.size and hit.tokens <= prompt and self._prefix.size > hit.size:
            return hit.tokens + (size - hit.size) * (prompt - hit.tokens) / (self._prefix.size - hit.size)
        return size * self._density

    def _noise(self, tokens: float) -> float:
        """Where the provider read more than expected, an estimate is all that there is to compare it with."""
        surprise = self._call.read > (1 + _SAME_COUNT) * self._outcome.read
        return max(NOTICEABLE, self._call.rules.step, _ESTIMATE_ERROR * tokens if surprise else 0)

    def _evidence(
        self, earlier: ExaminedCall, position: int = 0, tokens: float = 0, change: Change | None = None
    ) -> Evidence:
        prefix = self._prefix
        place = prefix.locate(position) if position else None
        if place and place[1] < 0:  # only a message's header is shared
            end = next(prefix.blocks_back(position), None)
            place = end and prefix.locate(end[0])
        index = change.new.segment if change else place[0] if place else -1
        return replace(
            self._call.evidence(earlier, prefix.outline.format),
            change=change,
            place=place,
            head=prefix.head,
            role=prefix.segments[index].role if 0 <= index < len(prefix.segments) else "",
            tokens=int(tokens or self._outcome.read),
            may_think=prefix.outline.may_think,
        )


def _needs_forbidden_split(evidence: Evidence | None) -> bool:
    """Whether the shared part ends inside a text that warmfront would not split, whatever it had learned."""
    if evidence is None or evidence.place is None:
        return False
    _, _, lines = evidence.place
    return lines > 0 and evidence.rules.binds_thinking and evidence.may_think


def last_user(before: Predecessor, position: int) -> ExaminedCall | None:
    """The latest call that sent the same prefix as far as `position`."""
    return next((match.value for match in before.matches if match.end >= position), None)


def site_of(route: str, change: Change, found: Difference, follows: bool) -> LossSite:
    trailing = not follows and change.new.segment > TOOLS and found.reusable - change.at < _SLACK
    return LossSite(route, change.cause, change.detail, change.spot, not follows, trailing)
