"""When to trim, and from where on. Costs are in bytes at the ordinary input price.

Trimming changes the prompt, so all that follows the first change is written to the cache again. That is
free where the cache is cold. While it is warm, a trim waits until the reads that it would have spared
come near the price of the rewrite. Like renting skis until the rent reaches their price, this needs no
guess at how long the conversation will go on.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from warmfront.rewrite.trim.history import History, Passage, ReplySpan, in_use
from warmfront.rewrite.trim.transcript import Transcript

# Wasted reads count a little under their price, since a trim also risks a repeated call.
_WORTH_OF_WASTE = 0.75
_SAVED_SHARE = 0.88  # of a passage, after its note
_WORTH_RETURNING_TO = 8_000  # bytes in use, which the next trim should reach without a long rewrite
_LEAST_RELIEF = 0.1  # of the prompt: a smaller trim is not worth a miss, even near the window


class CacheView(NamedTuple):
    """The request as it would go out with its earlier trims, and what the cache holds of it."""

    size: int
    warm: int  # the size that the provider would read
    warm_before: Callable[[int], int]  # the same, if the request changed from this message on
    size_before: Callable[[int], int]  # of the head and all messages before this one
    read: float
    write: float
    room: float  # the size past which the request is too near the model's window
    long_lived: int = 0  # the size of the start that is held for the long lifetime
    long_write: float = 0.0  # its price


class Selection(NamedTuple):
    """What one trim removes."""

    passages: list[Passage]
    thinking: list[ReplySpan]  # the replies that lose theirs
    edge: int  # the first message of the newest calls

    @property
    def first_message(self) -> int:
        firsts = [passage.message for passage in self.passages[:1]] + [r.start for r in self.thinking[:1]]
        return min(firsts, default=self.edge)

    @property
    def freed(self) -> float:
        results = sum(passage.size for passage in self.passages)
        return results * _SAVED_SHARE + sum(reply.thinking for reply in self.thinking)

    def after(self, message: int) -> "Selection":
        passages = [passage for passage in self.passages if passage.message >= message]
        return Selection(passages, [reply for reply in self.thinking if reply.start >= message], self.edge)


def candidates(history: History, keep_calls: int, thinking_before: int) -> Selection:
    """All that is old enough to go, in use or not. Only thinking ahead of message `thinking_before` may."""
    old = history.old_replies(keep_calls)
    passages = [passage for passage in history.whole if not passage.stays and passage.call.reply < old]
    thinking = [
        r for r in history.replies[:old] if r.thinking and r.may_lose_thinking and r.start < thinking_before
    ]
    return Selection(passages, thinking, history.replies[old].start if old else 0)


def choose(
    history: History, transcript: Transcript, old: Selection, cache: CacheView, starts: Sequence[int]
) -> Selection | None:
    """What to trim now of `old`. `starts` are the messages before which the cache may hold an entry."""
    crowded = cache.size > cache.room
    # Most turns end here, on sizes alone, with the best case for the cache assumed.
    if not crowded and not _best(old, cache, starts, cache.size_before, history):
        return None
    used = in_use(history, transcript, sum(reply.start >= old.edge for reply in history.replies))
    unused = old._replace(passages=[passage for passage in old.passages if passage not in used])
    if crowded:
        relief = unused if cache.size - unused.freed <= cache.room else old
        if relief.freed >= cache.size * _LEAST_RELIEF:
            return relief
    return _best(unused, cache, starts, cache.warm_before, history)


def settled_end(selection: Selection, history: History) -> int:
    """The message before which the next trim will have little to gain."""
    left, going = 0, set(selection.passages)
    for passage in history.whole:
        if (
            selection.first_message < passage.message < selection.edge
            and not passage.stays
            and passage not in going
        ):
            left += passage.size
            if left > _WORTH_RETURNING_TO:
                return passage.message
    return selection.edge


def rewrite_cost(selection: Selection, cache: CacheView, still_warm: int) -> float:
    """What this request costs more if it is trimmed. Below zero where trimming is free."""
    still_warm = min(still_warm, cache.warm)
    trimmed = still_warm * cache.read + (cache.size - selection.freed - still_warm) * cache.write
    trimmed += max(min(cache.long_lived, cache.warm) - still_warm, 0) * (cache.long_write - cache.write)
    return trimmed - cache.warm * cache.read - (cache.size - cache.warm) * cache.write


def miss_share(old: Selection, cache: CacheView, edge: int, history: History) -> float:
    """What a cold cache would add to the bill, as a share of the price of writing all after message `edge`.

    It would trim for free. So less is written, and the trim that waiting has partly earned is spared.
    """
    selection, size = old.after(edge), max(1, cache.size - cache.size_before(edge))
    earned = _wasted_reads(selection, history) * cache.read * _WORTH_OF_WASTE
    return max(0.0, 1 - (selection.freed + earned / cache.write) / size)


def _best(
    old: Selection,
    cache: CacheView,
    starts: Sequence[int],
    warm_before: Callable[[int], int],
    history: History,
) -> Selection | None:
    best, best_gain = None, 0.0
    for start in starts:
        selection = old.after(start)
        if selection.passages or selection.thinking:
            cost = rewrite_cost(selection, cache, warm_before(selection.first_message))
            gain = _wasted_reads(selection, history) * cache.read * _WORTH_OF_WASTE - cost
            if gain > best_gain:
                best, best_gain = selection, gain
    return best


def _wasted_reads(selection: Selection, history: History) -> float:
    """The bytes that have been read again and again since they were old enough to go."""
    messages_per_call = history.length / len(history.replies)
    waited = sum(p.size * _SAVED_SHARE * (selection.edge - p.message) for p in selection.passages)
    waited += sum(reply.thinking * (selection.edge - reply.start) for reply in selection.thinking)
    return waited / messages_per_call
