"""Trimming as a stage of the pipeline."""

from itertools import islice

from msgspec.structs import replace

from warmfront.rewrite.stage import UNCHANGED, Rewrite, StageInput
from warmfront.rewrite.trim import schedule
from warmfront.rewrite.trim.chooser import TrimLimits
from warmfront.rewrite.trim.memory import Recalled, TrimMemory
from warmfront.rewrite.trim.options import TrimOptions
from warmfront.rewrite.trim.transcript import Transcript, first_call_end, is_mostly_results
from warmfront.rewrite.trim.turn import TrimmedTurn
from warmfront.rewrite.trim.window import safe_size, window_size
from warmfront.rules import Rulebook
from warmfront.state.store import StateStore
from warmfront.wire.outline import BYTES_PER_TOKEN, TOOLS, Outline

# A route that has had so many turns and no long conversation is unlike the agents that were seen to pause.
_TURNS_TO_GROW_LONG = 20
_FINGERPRINTS = 2**64


class Trimming:
    """Replaces old tool results by notes, and sends a conversation's earlier trims again on every turn."""

    def __init__(self, options: TrimOptions, state: StateStore, rulebook: Rulebook) -> None:
        self._options, self._rulebook = options, rulebook
        self._memory = TrimMemory(state, options.keep_tools)

    def rewrite(self, request: StageInput) -> Rewrite:
        rewrite = self._rewrite(request, own_limit=None)
        # A shared head is cached at an agent's first call, before its own conversation can show any pauses.
        if not (rewrite.edits or request.outline.segments[TOOLS].blocks):
            return rewrite
        route = self._memory.route(request)
        if not route.expects_pauses or route.balance.turns_since_long > _TURNS_TO_GROW_LONG:
            return rewrite
        self._memory.keep_balance(request, route.balance.after_any_turn())
        gains = route.balance.long_lifetime
        may_be_trimmed = "trim_held_out" not in rewrite.figures and _may_grow_long(request.outline)
        if rewrite.miss_share is None and may_be_trimmed and not gains.pays_despite_trims:
            # This conversation is still short, but it will be trimmed like the earlier ones of its route.
            rewrite = replace(rewrite, miss_share=1.0)
        return replace(rewrite, expects_pauses=True)

    def rewrite_own_history(self, request: StageInput, limit: float) -> Rewrite:
        """For a caller that keeps the notes in its history, and wants its requests under the size `limit`."""
        return self._rewrite(request, limit)

    def _rewrite(self, request: StageInput, own_limit: float | None) -> Rewrite:
        if (
            request.body is None
            or request.outline.partial
            or not (opening := first_call_end(request.outline))
        ):
            return UNCHANGED
        transcript = Transcript(request.format, request.body, request.outline, request.scope)
        if transcript.tool_calls.provider_edits_history(request.body):
            return Rewrite(notes=("not trimmed: the request asks the provider to edit its history",))
        if transcript.fingerprint(opening - transcript.head) / _FINGERPRINTS < self._options.holdout:
            return Rewrite(notes=("not trimmed: held out for comparison",), figures={"trim_held_out": 1})
        figures: dict[str, float] = {"trim_compared": 1} if self._options.holdout else {}
        if len(list(islice(transcript.reply_ends(), self._options.keep_calls))) < self._options.keep_calls:
            self._memory.note_turn(request, transcript)
            return Rewrite(figures=figures)
        rewrite = self._trimmed(request, transcript, own_limit)
        return replace(rewrite, figures=figures | self._with_dollars(rewrite.figures, request))

    def _trimmed(self, request: StageInput, transcript: Transcript, own_limit: float | None) -> Rewrite:
        known = self._memory.recall(request, transcript)
        is_on_schedule = _is_spread_over_workers(request, known)
        if is_on_schedule and not known.trims.is_on_schedule:
            known = self._memory.start_over(request, transcript, known)
        trims = known.trims
        trims.is_on_schedule = is_on_schedule
        limits = self._limits(request, own_limit, has_fitted=known.is_known or is_on_schedule)
        if is_on_schedule:
            self._memory.store(schedule.catch_up(request, transcript, trims, limits), transcript, request.now)
        trims.history.extend(transcript)
        # In a caller's own history, the notes are those of this stage.
        is_left_alone = trims.is_left_to_others if own_limit is None else trims.history.has_compaction
        if is_left_alone:
            self._memory.keep(request, transcript, trims, known.balance)
            return UNCHANGED
        return TrimmedTurn(request, transcript, known, limits).run(self._memory)

    def _limits(self, request: StageInput, own_limit: float | None, has_fitted: bool) -> TrimLimits:
        if own_limit:
            return TrimLimits(self._options.keep_calls, own_limit, own_limit)
        window, safe = window_size(self._rulebook, request.rules), safe_size(self._rulebook, request.rules)
        # With the state lost, a large history may have fitted only because it was trimmed.
        return TrimLimits(self._options.keep_calls, safe, window if has_fitted else safe)

    def _with_dollars(self, figures: dict[str, float], request: StageInput) -> dict[str, float]:
        if "trim_saved_tokens" not in figures:
            return figures
        prices = self._rulebook.prices(request.rules, request.outline.size // BYTES_PER_TOKEN, request.now)
        return figures | ({"trim_saved_usd": figures["trim_saved_tokens"] * prices.input} if prices else {})


def _may_grow_long(outline: Outline) -> bool:
    """Whether a short conversation looks like an agent's work. At its first call, nothing says otherwise."""
    is_first_call = all(segment.role != "assistant" for segment in outline.segments)
    return is_first_call or is_mostly_results(outline)


def _is_spread_over_workers(request: StageInput, known: Recalled) -> bool:
    """Whether workers that do not share this one's state serve some of the conversation's turns."""
    if not known.seen.unseen:
        return False
    # Giving up trims of its own costs a miss, so one odd turn, or a restart, is no reason to.
    has_own_trims = bool(known.trims.records) and not known.trims.is_on_schedule
    if has_own_trims and known.seen.skipped < 2:
        return False
    return request.warm_part(request.outline).has_peers
