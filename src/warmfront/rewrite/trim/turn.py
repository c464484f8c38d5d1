"""The stage's work on one request of a long conversation: a new trim if one is due, and the figures."""

from warmfront.rewrite.stage import Rewrite, StageInput
from warmfront.rewrite.trim import harm, schedule, timing
from warmfront.rewrite.trim.chooser import TrimChooser, TrimLimits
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
        sent, cache = self._chooser.sent, self._cache()
        saved = self._saving(cache)
        repeats = [] if known.seen.is_repeat else self._history.repeats(self._history.replies[-1])
        lost = harm.cost_of_repeats(repeats, cache)
        balance = known.balance if known.seen.is_repeat else known.balance.after(saved, lost)

        # A route's balance differs from worker to worker, so the schedule goes by the conversation's own.
        deciding = harm.balance_of_conversation(trims, cache) if trims.is_on_schedule else balance
        old = self._chooser.old_enough(deciding, cache)
        miss_share = timing.miss_share(old, cache, trims.edge, self._history)
        notes, figures = [], dict[str, float]()
        if selection := self._new_trim(old, cache):
            record = trims.add(selection, transcript, self._is_scheduled_turn())
            memory.store([record], transcript, request.now)
            saved -= timing.rewrite_cost(selection, cache, cache.warm_before(selection.first_message))
            sent, miss_share = TrimmedRequest(request, trims.edits(transcript)), 1.0
            figures["trims"] = 1
            notes.append(f"trimmed {len(selection.passages)} more tool results and inputs")
        if trims.records and known.seen.has_paused:
            memory.note_pause(request)
        memory.keep(request, transcript, trims, balance)

        if sent.edits:
            left_out = round((request.outline.size - sent.outline.size) / BYTES_PER_TOKEN)
            figures |= {
                "trimmed_tokens": left_out,
                "trim_repeats": len(repeats),
                "trim_saved_tokens": round((saved - lost) / BYTES_PER_TOKEN),
            }
            notes.append(f"left out about {left_out:,} tokens of old tool results, inputs and thinking")
        place = sent.last_block_before(trims.edge) if trims.edge else None
        return Rewrite(
            edits=tuple(sent.edits),
            names=(NAME,) if sent.edits else (),
            notes=tuple(notes),
            figures=figures,
            # An entry there lets the next trim rewrite only what follows it.
            shared_ends=(place,) if place and place.segment >= transcript.head else (),
            miss_share=miss_share if sent.edits or old.freed > cache.size * _WORTH_A_TRIM else None,
        )

    def _cache(self) -> CacheView:
        if self._trims.is_on_schedule:
            return self._chooser.assumed_cache()
        return self._chooser.believed_cache(self._known.seen.recently_sent, self._known.expects_pauses)

    def _saving(self, cache: CacheView) -> float:
        """What the earlier trims save on this request."""
        sent = self._chooser.sent
        left_out = self._request.outline.size - sent.outline.size - self._history.refetched_size()
        # Had nothing been trimmed, that would have been read with the prompt, or else written with it.
        return max(left_out, 0) * (cache.read if cache.warm > sent.size_before(0) else cache.write)

    def _new_trim(self, old: Selection, cache: CacheView) -> Selection | None:
        must_wait = self._trims.is_on_schedule and not self._is_scheduled_turn()
        if must_wait and cache.size <= self._limits.hard_size:
            return None
        return self._chooser.choose(old, cache)

    def _is_scheduled_turn(self) -> bool:
        transcript = self._transcript
        return self._trims.is_on_schedule and transcript.settled in schedule.scheduled_turns(transcript)
