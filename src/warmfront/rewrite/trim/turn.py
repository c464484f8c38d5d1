"""The stage's work on one request of a long conversation: a new trim if one is due, and the figures."""

from msgspec.structs import replace

from warmfront.rewrite.stage import UNCHANGED, Rewrite, StageInput
from warmfront.rewrite.trim import harm, schedule, timing
from warmfront.rewrite.trim.chooser import TrimChooser, TrimLimits
from warmfront.rewrite.trim.lifetimes import TurnSizes, needs_long_lifetime
from warmfront.rewrite.trim.memory import Recalled, TrimMemory
from warmfront.rewrite.trim.sent import TrimmedRequest
from warmfront.rewrite.trim.timing import CacheView, Selection
from warmfront.rewrite.trim.transcript import Transcript
from warmfront.wire.outline import BYTES_PER_TOKEN

NAME = "trim"  # in `Plan.repairs` and the log
_WORTH_A_TRIM = 0.05  # of the prompt


class TrimmedTurn:
    """One request, whose conversation `known` describes."""

    def __init__(
        self, request: StageInput, transcript: Transcript, known: Recalled, limits: TrimLimits
    ) -> None:
        self._request, self._transcript, self._known, self._limits = request, transcript, known, limits
        self._trims, self._history = known.trims, known.trims.history
        self._chooser = TrimChooser(request, transcript, known.trims, limits)

    def run(self, memory: TrimMemory) -> Rewrite:
        request, transcript, trims, known = self._request, self._transcript, self._trims, self._known
        cache = self._cache()
        # A route's balance differs from worker to worker, so the schedule goes by the conversation's own.
        deciding = harm.balance_of_conversation(trims, cache) if trims.is_on_schedule else known.balance
        old, must_wait = self._chooser.old_enough(deciding, cache), self._must_wait(cache)
        miss_share = timing.miss_share(old, cache, trims.edge, self._history)

        sizes = self._sizes(cache, 1.0 if must_wait else miss_share)
        repeats = [] if known.seen.is_repeat else self._history.repeats(self._history.replies[-1])
        saved, lost, balance = self._saving(cache, sizes), harm.cost_of_repeats(repeats, cache), known.balance
        if not known.seen.is_repeat:
            balance = balance.after(saved, lost, balance.long_lifetime.after(sizes, request.rules))

        sent, selection = self._chooser.sent, None if must_wait else self._chooser.choose(old, cache)
        if selection:
            record = trims.add(selection, transcript, self._is_scheduled_turn())
            memory.store([record], transcript, request.now)
            saved -= timing.rewrite_cost(selection, cache, cache.warm_before(selection.first_message))
            sent, miss_share = TrimmedRequest(request, trims.edits(transcript)), 1.0
        if trims.records and known.seen.has_paused:
            memory.note_pause(request)
        memory.keep(request, transcript, trims, balance)

        rewrite = self._described(sent, selection, len(repeats), saved - lost)
        awaits_trim = sent.edits or (not must_wait and old.freed > cache.size * _WORTH_A_TRIM)
        if awaits_trim and not balance.long_lifetime.pays_despite_trims:
            return replace(rewrite, miss_share=miss_share)
        return rewrite

    def _described(self, sent: TrimmedRequest, new: Selection | None, repeats: int, saved: float) -> Rewrite:
        """The edits, with what the log says of them. `new` is the trim of this turn."""
        if not sent.edits:
            return UNCHANGED
        left_out = round((self._request.outline.size - sent.outline.size) / BYTES_PER_TOKEN)
        notes = [f"left out about {left_out:,} tokens of old tool results, inputs and thinking"]
        figures: dict[str, float] = {
            "trimmed_tokens": left_out,
            "trim_repeats": repeats,
            "trim_saved_tokens": round(saved / BYTES_PER_TOKEN),
        }
        if new:
            notes.insert(0, f"trimmed {len(new.passages)} more tool results and inputs")
            figures["trims"] = 1
        place = sent.last_block_before(self._trims.edge) if self._trims.edge else None
        return Rewrite(
            edits=tuple(sent.edits),
            names=(NAME,),
            notes=tuple(notes),
            figures=figures,
            # An entry there lets the next trim rewrite only what follows it.
            shared_ends=(place,) if place and place.segment >= self._transcript.head else (),
        )

    def _cache(self) -> CacheView:
        if self._trims.is_on_schedule:
            return self._chooser.assumed_cache()
        return self._chooser.believed_cache(self._known.seen.recently_sent, self._known.expects_pauses)

    def _sizes(self, cache: CacheView, miss_share: float) -> TurnSizes:
        replies = self._history.replies
        # A conversation's first turns were not weighed, so all that they added is counted at once.
        earlier = cache.size_before(replies[-1].start if len(replies) > self._limits.keep_calls else 0)
        left_out = self._request.outline.size - self._chooser.sent.outline.size
        return TurnSizes(
            idle=self._known.seen.idle,
            added=cache.size - earlier,
            whole=earlier - cache.size_before(0) + left_out,
            at_risk=max(0, earlier - cache.size_before(self._trims.edge)) * miss_share,
        )

    def _saving(self, cache: CacheView, sizes: TurnSizes) -> float:
        """What the earlier trims save on this request, beside the same planner on the whole history."""
        rules, sent = self._request.rules, self._chooser.sent
        left_out = max(0, self._request.outline.size - sent.outline.size - self._history.refetched_size())
        is_warm = cache.warm > sent.size_before(0)
        if self._known.balance.long_lifetime.whole <= 0:
            # What was left out would have been read with the prompt, or else written with it.
            return left_out * (cache.read if is_warm else cache.write)
        # The whole history would have had the long lifetime.
        long_write = rules.lifetimes[-1].write
        if needs_long_lifetime(sizes.idle, rules):
            missed = max(0, cache.size - sizes.added - cache.warm)
            return left_out * cache.read - missed * (rules.lifetimes[0].write - cache.read)
        return left_out * (cache.read if is_warm else long_write) + sizes.added * (long_write - cache.write)

    def _must_wait(self, cache: CacheView) -> bool:
        """Whether no trim can be made at this turn, however cold the cache is."""
        is_off_schedule = self._trims.is_on_schedule and not self._is_scheduled_turn()
        return (is_off_schedule and cache.size <= self._limits.hard_size) or self._chooser.must_wait(cache)

    def _is_scheduled_turn(self) -> bool:
        transcript = self._transcript
        return self._trims.is_on_schedule and transcript.settled in schedule.scheduled_turns(transcript)
