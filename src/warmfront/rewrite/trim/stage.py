"""Trimming as a stage of the pipeline."""

from bisect import bisect_left
from itertools import islice
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from warmfront.rewrite.stage import UNCHANGED, Rewrite, StageInput
from warmfront.rewrite.trim import harm, thinking, timing
from warmfront.rewrite.trim.memory import Recalled, TrimMemory
from warmfront.rewrite.trim.options import TrimOptions
from warmfront.rewrite.trim.sent import TrimmedRequest
from warmfront.rewrite.trim.timing import CacheView, Selection
from warmfront.rewrite.trim.transcript import Transcript, first_call_end, is_mostly_results
from warmfront.rules import Rulebook
from warmfront.state.store import StateStore
from warmfront.wire.outline import BYTES_PER_TOKEN, TOOLS

NAME = "trim"  # in `Plan.repairs` and the log
# Token counts are estimates that can be 40% short, so a request past this share of the window may not fit.
_SAFE_SHARE_OF_WINDOW = 0.7
_WORTH_A_TRIM = 0.05  # of the prompt
_FINGERPRINTS = 2**64


class _SizeLimits(NamedTuple):
    """Sizes past which a request is trimmed although that does not pay."""

    soft: float  # at the next moment that loses no open thinking
    hard: float  # at once


class Trimming:
    """Replaces old tool results by notes, and sends a conversation's earlier trims again on every turn."""

    def __init__(self, options: TrimOptions, state: StateStore, rulebook: Rulebook) -> None:
        self._options, self._rulebook = options, rulebook
        self._memory = TrimMemory(state, options.keep_tools)

    def rewrite(self, request: StageInput) -> Rewrite:
        rewrite = self._rewrite(request, own_limit=None)
        # An agent's head is cached at its first call, before its own conversation can show any pauses.
        is_agent = bool(rewrite.edits or request.outline.segments[TOOLS].blocks)
        if not (is_agent and self._memory.expects_pauses(request)):
            return rewrite
        if (
            rewrite.miss_share is None
            and "trim_held_out" not in rewrite.figures
            and is_mostly_results(request.outline)
        ):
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
            return Rewrite(figures=figures)
        known = self._memory.recall(request, transcript)
        history = known.trims.history
        # A request that another warmfront has trimmed is left to that one.
        if history.has_compaction or (history.has_notes and not known.trims.records and own_limit is None):
            self._memory.keep(request, transcript, known.trims, known.balance)
            return Rewrite(figures=figures)
        limits = _SizeLimits(own_limit, own_limit) if own_limit else self._limits(request, known.is_known)
        turn = _TrimmedTurn(request, transcript, known, self._options.keep_calls, limits)
        rewrite = turn.run(self._memory)
        return replace(rewrite, figures=figures | self._with_dollars(rewrite.figures, request))

    def _limits(self, request: StageInput, is_known: bool) -> _SizeLimits:
        window = (self._rulebook.context_window(request.rules) or inf) * BYTES_PER_TOKEN
        safe = window * _SAFE_SHARE_OF_WINDOW
        # With the state lost, a large history may have fitted only because it was trimmed.
        return _SizeLimits(safe, window if is_known else safe)

    def _with_dollars(self, figures: dict[str, float], request: StageInput) -> dict[str, float]:
        if "trim_saved_tokens" not in figures:
            return figures
        prices = self._rulebook.prices(request.rules, request.outline.size // BYTES_PER_TOKEN, request.now)
        return figures | ({"trim_saved_usd": figures["trim_saved_tokens"] * prices.input} if prices else {})


class _TrimmedTurn:
    """The stage's work on one request of a long conversation."""

    def __init__(
        self,
        request: StageInput,
        transcript: Transcript,
        known: Recalled,
        keep_calls: int,
        limits: _SizeLimits,
    ) -> None:
        self._request, self._transcript, self._known = request, transcript, known
        self._trims, self._history = known.trims, known.trims.history
        self._keep_calls, self._limits = keep_calls, limits

    def run(self, memory: TrimMemory) -> Rewrite:
        request, transcript, trims = self._request, self._transcript, self._trims
        sent = TrimmedRequest(request, trims.edits(transcript))
        cache, size_before_trim = self._cache_view(sent), sent.outline.size
        # Had nothing been trimmed, the rest would have been read with the prompt, or else written with it.
        price = cache.read if cache.warm > sent.size_before(0) else cache.write
        saved = max(request.outline.size - size_before_trim - self._history.refetched_size(), 0) * price
        repeats = [] if self._known.is_repeat else self._history.repeats(self._history.replies[-1])
        lost = harm.cost_of_repeats(repeats, cache)
        balance = self._known.balance if self._known.is_repeat else self._known.balance.after(saved, lost)

        old = self._old_enough(balance, cache)
        notes, figures = [], dict[str, float]()
        miss_share = timing.miss_share(old, cache, trims.edge, self._history)
        if selection := self._choose(old, cache):
            miss_share = 1.0
            memory.add(trims, trims.record_of(selection, transcript), transcript, request.now)
            saved -= timing.rewrite_cost(selection, cache, cache.warm_before(selection.first_message))
            sent = TrimmedRequest(request, trims.edits(transcript))
            figures["trims"] = 1
            notes.append(f"trimmed {len(selection.passages)} more tool results and inputs")
        if trims.records and self._known.is_known and not self._known.recently_sent:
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

    def _old_enough(self, balance: harm.RouteBalance, cache: CacheView) -> Selection:
        # A request that may not fit is trimmed as usual, whatever that has cost on its route.
        usual = self._keep_calls
        keep_calls = usual if cache.size > cache.room else balance.calls_to_keep(usual)
        if keep_calls is None:
            return Selection([], [], 0)
        droppable = thinking.droppable_before(self._history, self._transcript, self._request.rules)
        return timing.candidates(self._history, keep_calls, droppable)

    def _choose(self, old: Selection, cache: CacheView) -> Selection | None:
        history, transcript, binds = self._history, self._transcript, self._request.rules.binds_thinking
        if binds and cache.size <= self._limits.hard and thinking.is_in_mid_thought(history, transcript):
            return None
        first_cold = bisect_left(range(history.length), cache.warm, key=cache.size_before)
        selection = timing.choose(history, transcript, old, cache, sorted({0, self._trims.edge, first_cold}))
        if selection and binds:
            return thinking.with_bound_thinking(selection, history) if selection.passages else None
        return selection

    def _cache_view(self, sent: TrimmedRequest) -> CacheView:
        request, rules = self._request, self._request.rules
        belief = request.warm_part(sent.outline)
        # This process may not have seen the last call, which another worker served.
        recently_sent = sent.size_before(self._known.recently_sent) if self._known.recently_sent else 0

        def warm_before(message: int) -> int:
            if rules.style == "automatic":
                return sent.size_before(message)
            return max(
                request.warm_part(sent.before(message)).size, sent.size_before(0) if recently_sent else 0
            )

        caches = rules.style != "none"
        held_long = self._known.expects_pauses and rules.style == "markers"
        lifetime = next(
            (life for life in rules.lifetimes if life.seconds == belief.lifetime), rules.lifetimes[0]
        )
        return CacheView(
            size=sent.prefix.size,
            warm=max(belief.size, recently_sent) if caches else 0,
            warm_before=warm_before,
            size_before=sent.size_before,
            read=rules.read if caches else 1.0,
            write=lifetime.write if caches else 1.0,
            long_lived=sent.size_before(self._trims.edge) if held_long else 0,
            long_write=rules.lifetimes[-1].write if caches else 1.0,
            room=self._limits.soft,
        )
