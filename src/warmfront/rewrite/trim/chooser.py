"""Chooses what to trim at one turn of a conversation."""

from bisect import bisect_left
from typing import NamedTuple

from warmfront.rewrite.stage import StageInput
from warmfront.rewrite.trim import thinking, timing
from warmfront.rewrite.trim.harm import RouteBalance
from warmfront.rewrite.trim.sent import TrimmedRequest
from warmfront.rewrite.trim.timing import CacheView, Selection
from warmfront.rewrite.trim.transcript import Transcript
from warmfront.rewrite.trim.trimmed import TrimmedHistory


class TrimLimits(NamedTuple):
    """What must stay, and the sizes past which a request is trimmed although that does not pay."""

    keep_calls: int
    soft_size: float  # at the next moment that loses no open thinking
    hard_size: float  # at once


class TrimChooser:
    """Looks at one request with the trims that its conversation has had so far."""

    def __init__(
        self, request: StageInput, transcript: Transcript, trims: TrimmedHistory, limits: TrimLimits
    ) -> None:
        self._request, self._transcript, self._limits = request, transcript, limits
        self._trims, self._history = trims, trims.history
        self.sent = TrimmedRequest(request, trims.edits(transcript))

    def old_enough(self, balance: RouteBalance, cache: CacheView) -> Selection:
        # A request that may not fit is trimmed as usual, whatever that has cost on its route.
        usual = self._limits.keep_calls
        keep_calls = usual if cache.size > cache.room else balance.calls_to_keep(usual)
        if keep_calls is None:
            return Selection([], [], 0)
        droppable = thinking.droppable_before(self._history, self._transcript, self._request.rules)
        return timing.candidates(self._history, keep_calls, droppable)

    def must_wait(self, cache: CacheView) -> bool:
        """Whether a trim now would invalidate thinking that the provider wants back."""
        may_wait = self._request.rules.binds_thinking and cache.size <= self._limits.hard_size
        return may_wait and thinking.is_in_mid_thought(self._history, self._transcript)

    def choose(self, old: Selection, cache: CacheView) -> Selection | None:
        """What to trim now of `old`."""
        history, transcript, binds = self._history, self._transcript, self._request.rules.binds_thinking
        if self.must_wait(cache):
            return None
        first_cold = bisect_left(range(history.length), cache.warm, key=cache.size_before)
        selection = timing.choose(history, transcript, old, cache, sorted({0, self._trims.edge, first_cold}))
        if selection and binds:
            return thinking.with_bound_thinking(selection, history) if selection.passages else None
        return selection

    def assumed_cache(self) -> CacheView:
        """The cache if the conversation had never paused. It is the same for every worker."""
        sent, rules = self.sent, self._request.rules
        caches = rules.style != "none"
        return CacheView(
            size=sent.prefix.size,
            warm=sent.size_before(self._history.replies[-1].start) if caches else 0,
            warm_before=sent.size_before,
            size_before=sent.size_before,
            read=rules.read if caches else 1.0,
            write=rules.lifetimes[0].write if caches else 1.0,
            room=self._limits.soft_size,
        )

    def believed_cache(self, recently_sent: int, expects_pauses: bool) -> CacheView:
        """The cache as this process believes it to be. The first `recently_sent` messages are warm."""
        request, rules, sent = self._request, self._request.rules, self.sent
        cache = self.assumed_cache()
        if rules.style == "none":
            return cache
        belief = request.warm_part(sent.outline)
        # This process may not have seen the last call, which another worker served.
        warm_head = sent.size_before(0) if recently_sent else 0

        def warm_before(message: int) -> int:
            if rules.style == "automatic":
                return sent.size_before(message)
            return max(request.warm_part(sent.before(message)).size, warm_head)

        held_long = expects_pauses and rules.style == "markers"
        return cache._replace(
            warm=max(belief.size, sent.size_before(recently_sent) if recently_sent else 0),
            warm_before=warm_before,
            write=next((it.write for it in rules.lifetimes if it.seconds == belief.lifetime), cache.write),
            long_lived=sent.size_before(self._trims.edge) if held_long else 0,
            long_write=rules.lifetimes[-1].write,
        )
