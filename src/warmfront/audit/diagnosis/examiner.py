"""Takes a log's calls in time order, and says for each what it lost and to what."""

import re
from collections.abc import Callable, Iterator
from itertools import count
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.analysis import MissAnalysis, last_user
from warmfront.audit.diagnosis.call import ExaminedCall, Loss, LossSite
from warmfront.audit.diagnosis.changes import Difference
from warmfront.audit.diagnosis.clues import changed_fields
from warmfront.audit.diagnosis.conversations import ConversationIndex, Predecessor
from warmfront.audit.diagnosis.counters import CountedConversations, counted_miss
from warmfront.audit.diagnosis.differences import difference
from warmfront.audit.diagnosis.history import shared_messages
from warmfront.audit.diagnosis.lines import SHORT
from warmfront.audit.diagnosis.logged import (
    LogClock,
    compared_outline,
    has_hidden_input,
    has_markers,
    logged_placement,
    prices_for,
    rules_for,
    tier_of,
    write_delay,
)
from warmfront.audit.diagnosis.obstacles import lacked_marker
from warmfront.audit.diagnosis.prediction import PredictionScore
from warmfront.audit.diagnosis.pricing import NOTICEABLE, CallLosses
from warmfront.audit.diagnosis.unread import UnreadWrites
from warmfront.cache import CacheModel, Outcome, Prefix
from warmfront.cache.templates import is_same_template
from warmfront.planner.routes import Routes
from warmfront.rules import Rulebook
from warmfront.wire.outline import SYSTEM, Outline
from warmfront.wire.usage import Usage

_CACHE_MEMORY = 32_000_000
_SHAPE_NAME = re.compile(r"((\d+k?-)?(tools|system)-)+[0-9a-f]+")  # as `Routes` makes them
# How far a read may fall short of the expected one, where the provider has reported that count before, and
# where it is worked out from a size; and how near it must come to confirm an explanation.
_EXACT_MARGIN, _ESTIMATE_MARGIN, _CONFIRMING = 0.05, 0.35, 0.1


class Assessment(Struct, frozen=True, gc=False):
    """What the diagnosis makes of one call."""

    call: ExaminedCall
    usage: Usage | None  # as reported, or else as predicted
    predicted: bool = False
    losses: tuple[Loss, ...] = ()
    predecessor: Predecessor | None = None
    difference: Difference | None = None  # from its predecessor
    provider_miss: LossSite | None = None  # where it read less than the cache model expected
    familiar: bool = False  # it opens with a head that was sent before, and not just now
    harmless_fields: tuple[str, ...] = ()  # of the request: they changed, and the cache was read all the same
    lacked_marker: bool = False  # it lost something that one more marker, here or earlier, might have saved


class Examiner:
    """`on_unread` learns, long after a call, that nothing ever read what it wrote."""

    def __init__(
        self,
        rulebook: Rulebook,
        on_unread: Callable[[list[Loss]], None] = lambda losses: None,
        conversation_numbers: Iterator[int] | None = None,
    ) -> None:
        self.prediction = PredictionScore()
        self._rulebook, self._unread = rulebook, UnreadWrites(on_unread)
        self.conversations = ConversationIndex(self._unread.retire)
        self._cache, self._counted, self._routes = CacheModel(_CACHE_MEMORY), CountedConversations(), Routes()
        self._clock = LogClock()
        self._call_numbers, self._conversation_numbers = count(), conversation_numbers or count(1)
        self._last_call: dict[str, float] = {}  # by route

    def examine(self, record: CallRecord) -> Assessment:
        call = ExaminedCall.of(record, rules_for(record, self._rulebook), self._clock.at(record))
        call.number, call.first_sent = next(self._call_numbers), record.time
        if record.sent and not record.sent.partial and record.succeeded:
            return self._with_prompt(record, call, record.sent)
        return self._without_prompt(record, call)

    def _without_prompt(self, record: CallRecord, call: ExaminedCall) -> Assessment:
        outline, usage = record.sent, record.usage
        if outline:
            self._unread.in_doubt |= outline.partial
            call.route = call.route or self._routes.name(outline, record.scope)
        call.route = call.route or call.rules.model or "unknown"
        if record.is_ping or not record.succeeded:
            return Assessment(call, usage)
        self.prediction.add(record, call.rules.provider)
        if usage is None:
            return Assessment(call, usage)
        call.count(usage)
        earlier = self._counted.follow(record, call, usage)
        return Assessment(call, usage, False, self._counted_losses(record, call, earlier) if earlier else ())

    def _counted_losses(
        self, record: CallRecord, call: ExaminedCall, earlier: ExaminedCall
    ) -> tuple[Loss, ...]:
        call.reach = min(earlier.prompt - max(0, call.cleared - earlier.cleared), call.prompt)
        site = counted_miss(call, earlier) if call.read < call.reach - NOTICEABLE else None
        if site is None or record.usage is None:
            return ()
        losses = CallLosses(
            record.usage, call.rules, prices_for(record, call.rules, call.prompt, self._rulebook)
        )
        losses.charge((site,), call.reach, call.evidence(earlier, record.format), earlier)
        return tuple(losses.items)

    def _with_prompt(self, record: CallRecord, call: ExaminedCall, sent: Outline) -> Assessment:
        prefix = Prefix(sent, call.rules, record.scope)
        reported = record.usage if record.usage and record.usage.cache_reported else None
        outcome = self._serve(record, call, prefix, reported)
        usage = reported or replace(outcome.usage(), tier=tier_of(record))
        call.count(usage)
        if record.is_ping:
            call.route = call.route or self._routes.name(sent, record.scope)
            return Assessment(call, record.usage or usage, record.usage is None)
        self.prediction.add(record, call.rules.provider, outcome.read)
        before, found = self._compare(record, call, prefix)
        comparable = not has_hidden_input(record)
        missed = bool(reported) and comparable and _read_less(usage, outcome)
        call.reach = call.read
        losses: tuple[Loss, ...] = ()
        if edited_by_server := _edited_by_server(call, before, found):
            losses, missed = self._counted_losses(record, call, edited_by_server), False
        elif comparable and call.rules.style != "none":
            losses = self._losses(record, call, before, outcome, found, usage, missed)
        if reported and not call.cleared:
            self._cache.settle(outcome, reported)
        return Assessment(
            call,
            record.usage or usage,
            record.usage is None,
            losses,
            before,
            found,
            provider_miss=losses[0].sites[0] if missed and losses else None,
            familiar=not call.turn and _head_returns(before, prefix, call.time - call.route_idle),
            harmless_fields=() if missed else _harmless_fields(call, before, outcome),
            lacked_marker=bool(losses) and lacked_marker(call, before, outcome),
        )

    def _serve(
        self, record: CallRecord, call: ExaminedCall, prefix: Prefix, reported: Usage | None
    ) -> Outcome:
        placement = logged_placement(record, prefix)
        known = record.usage.prompt_tokens if record.usage and not reported else None
        ready = call.time + write_delay(record, call.rules)
        outcome = self._cache.serve(prefix, placement, call.time, ready, known)
        entries = outcome.renewed + outcome.entries
        call.entries = [*entries, outcome.hit] if outcome.hit else entries
        if placement.implicit or call.rules.style == "automatic":
            call.last_mark, call.lifetime = prefix.end, prefix.seconds()
        elif placement.marks:
            call.last_mark, call.lifetime = placement.marks[-1]
        return outcome

    def _compare(
        self, record: CallRecord, call: ExaminedCall, prefix: Prefix
    ) -> tuple[Predecessor, Difference | None]:
        """Find the earlier call that matters to this one, and what has changed since."""
        asked = record.outline or prefix.outline
        call.outline = outline = compared_outline(record, prefix.outline)
        call.history = history = asked.segments[asked.head :]
        call.head, call.fields = outline.head, asked.fields
        call.repaired = (
            outline is not asked
            and outline.segments[SYSTEM : call.head] != asked.segments[SYSTEM : asked.head]
        )
        if prefix.uncached_size:
            call.instructions = outline.segments[SYSTEM].atoms
        before = self.conversations.find_predecessor(call, prefix, outline, history, record.scope)
        if before.matches and before.matches[-1].end == prefix.end:
            call.first_sent = before.matches[-1].value.first_sent
        found = None
        if before.call and before.outline:
            same_model = before.call.rules.model == call.rules.model
            found = difference(before.outline, outline, call.rules, same_model, before.follows)
            if before.follows and before.call.history and found.changes:
                _excuse_own_edits(
                    found, outline.head + shared_messages(before.call.history, history), outline
                )
        self.conversations.add(call, before, prefix, record.scope)
        self._place(call, before, found, prefix.outline, record.scope)
        return before, found

    def _place(
        self, call: ExaminedCall, before: Predecessor, found: Difference | None, sent: Outline, scope: str
    ) -> None:
        """Give a call its route and conversation. A changed head does not make another route."""
        if earlier := before.call:
            if before.follows:
                call.conversation = call.conversation or earlier.conversation
            is_open = not call.route or _named_apart(call, earlier)
            if is_open and (before.follows or _same_template(before.outline, sent, found)):
                call.route = earlier.route
        call.conversation = call.conversation or f"#{next(self._conversation_numbers)}"
        call.route = call.route or self._routes.name(sent, scope)
        call.route_idle = call.time - self._last_call.get(call.route, -inf)
        self._last_call[call.route] = call.time

    def _losses(
        self,
        record: CallRecord,
        call: ExaminedCall,
        before: Predecessor,
        outcome: Outcome,
        found: Difference | None,
        usage: Usage,
        missed: bool,
    ) -> tuple[Loss, ...]:
        read_all = call.turn and before.end <= outcome.read_position
        if read_all and not (missed or found or call.dropped or call.instructions):
            return ()
        margin = max(_CONFIRMING * outcome.read, 2 * call.rules.step, NOTICEABLE)
        confirmed = record.usage is usage and abs(usage.read - outcome.read) <= margin
        losses = CallLosses(
            usage, call.rules, prices_for(record, call.rules, call.prompt, self._rulebook), confirmed
        )
        analysis = MissAnalysis(record, call, before, outcome, losses)
        if missed:
            analysis.charge_provider_miss()
        analysis.charge_shortfall(found)
        analysis.credit_dropped_history()
        if call.instructions:
            analysis.charge_instructions()
        call.reach = int(losses.done)
        if not call.turn:
            _note_reuse(call, before, outcome.prefix)
            if call.write and _caller_asked_to_write(record, call):
                analysis.note_unread_writes()
        return tuple(losses.items)


def _read_less(usage: Usage, outcome: Outcome) -> bool:
    """Whether the provider clearly read less than was expected."""
    if not outcome.hit or usage.cleared:
        return False
    rules, share = outcome.prefix.rules, _EXACT_MARGIN if outcome.hit.exact else _ESTIMATE_MARGIN
    return outcome.read - usage.read > max(share * outcome.read, NOTICEABLE, 2 * rules.step + rules.holdback)


def _edited_by_server(
    call: ExaminedCall, before: Predecessor, found: Difference | None
) -> ExaminedCall | None:
    """The previous call, if only the server has edited the history since. Then only the counts can tell."""
    if (
        before.call
        and before.follows
        and (call.cleared or before.call.cleared)
        and not (found and found.changes)
    ):
        return before.call
    return None


def _excuse_own_edits(found: Difference, unchanged: int, outline: Outline) -> None:
    """The caller kept the first `unchanged` segments, so a change there is warmfront's, such as a trim."""
    last = found.changes[-1]
    if outline.head <= last.new.segment < unchanged:
        found.changes.pop()
        found.dropped, found.compacted, found.own_edit = 0, False, True
        # A change ahead of it has made the trim free. Without that change, the history would have been read.
        if not found.changes:
            found.reusable = last.at


def _harmless_fields(call: ExaminedCall, before: Predecessor, outcome: Outcome) -> tuple[str, ...]:
    earlier = last_user(before, outcome.read_position) if outcome.read else None
    return changed_fields(call, earlier) if earlier and earlier.fields != call.fields else ()


def _note_reuse(call: ExaminedCall, before: Predecessor, prefix: Prefix) -> None:
    for match in before.matches:
        shared = prefix.size_at(match.end) * call.prompt // max(prefix.size, 1)
        match.value.reused = max(match.value.reused, shared)


def _caller_asked_to_write(record: CallRecord, call: ExaminedCall) -> bool:
    """Writes at the engine's own markers are how it learns that nothing recurs."""
    asked = record.outline
    return asked is None or not record.changed or call.rules.style == "breakpoints" or has_markers(asked)


def _named_apart(call: ExaminedCall, earlier: ExaminedCall) -> bool:
    """Each process names a template after the first prompt that it sees, so two can differ in its name."""
    if call.route == earlier.route or "process" not in call.clues:
        return False
    return bool(_SHAPE_NAME.fullmatch(call.route) and _SHAPE_NAME.fullmatch(earlier.route))


def _same_template(old: Outline | None, new: Outline, found: Difference | None) -> bool:
    """Whether a head is still mostly the old one."""
    if old is None or found is None:
        return False
    now = sum([text.size for text in new.segments[SYSTEM : new.head]])
    if now and not found.changes:
        return True
    was = sum([text.size for text in old.segments[SYSTEM : old.head]])
    changes = [change for change in found.changes if change.new.segment < new.head]
    if now <= SHORT and any(change.cause == "tools-changed" for change in changes):
        return False  # so short a system prompt says nothing of which application is calling
    changed = sum([change.size for change in changes if not change.same_end])
    return was == now == 0 or is_same_template(now - changed, was, now)


def _head_returns(before: Predecessor, prefix: Prefix, last_call: float) -> bool:
    """A user's own text comes back after other users' calls. A time or a search result does not."""
    head = prefix.segment_end(prefix.head - 1)
    return any(match.start < head <= match.end and match.time < last_call - 1e-6 for match in before.matches)
