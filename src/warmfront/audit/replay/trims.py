"""When a replay makes the trims of a log. It has no text, so it can make no others.

warmfront trims at once where a fault has broken the prefix, since that is free. Without the fault, those
trims would each cost a miss. So they wait, as real ones do, until the wasted reads reach that price.
"""

from typing import NamedTuple

from msgspec.structs import replace

from warmfront.audit.replay.calls import PromptCall, unmarked
from warmfront.audit.replay.notes import Link, ReplayNotes
from warmfront.bounded import BoundedMap
from warmfront.cache import Outcome, Prefix
from warmfront.wire.outline import Segment

_OPEN_CONVERSATIONS = 1_000


class _Turn(NamedTuple):
    """The latest call of a conversation, as it was replayed."""

    messages: list[Segment]
    wasted: float  # reads of what is waiting to be trimmed, in bytes at the ordinary input price
    warm_until: float


class ReplayedTrims:
    """For each call in its order, ask for the `request` and then `observe` what the cache made of it."""

    def __init__(self, notes: ReplayNotes) -> None:
        self._notes = notes
        self._turns: BoundedMap[int, _Turn] = BoundedMap(_OPEN_CONVERSATIONS)

    def request(self, call: PromptCall) -> Prefix:
        trimmed, wasted = call.trimmed, 0.0
        link = self._notes.links.get(call.number)
        earlier = self._turns.pop(link.earlier, None) if link and link.follows else None
        if link and earlier and call.now < earlier.warm_until and _may_wait(earlier, link):
            trimmed, wasted = _postponed(trimmed, earlier, call.record.scope)
        self._turns[call.number] = _Turn(trimmed.segments[trimmed.head :], wasted, call.now)
        return trimmed

    def observe(self, call: PromptCall, outcome: Outcome) -> None:
        """Where not even the head was read, the fault is still there, and so is the free trim."""
        prefix = outcome.prefix
        if outcome.read_position >= prefix.segment_end(prefix.head - 1):
            entries = outcome.entries or outcome.renewed
            lifetime = entries[-1].lifetime if entries else prefix.seconds()
            self._turns[call.number] = self._turns[call.number]._replace(warm_until=call.now + lifetime)


def _may_wait(earlier: _Turn, link: Link) -> bool:
    """Whether only a fault ahead of the history has made this call's trims free, or some are waiting."""
    parts = {change.part for change in link.changes}
    return "messages" not in parts and bool(parts or earlier.wasted)


def _postponed(trimmed: Prefix, earlier: _Turn, scope: str) -> tuple[Prefix, float]:
    """The request without its new trims and the reads that this has wasted, unless they are now due."""
    head, rules = trimmed.head, trimmed.rules
    messages = trimmed.segments[head:]
    gains = [was.size - now.size for was, now in zip(earlier.messages, messages, strict=False)]
    first = next((index for index, gain in enumerate(gains) if gain > 0), None)
    if first is None:
        return trimmed, 0.0
    wasted = earlier.wasted + sum(gains) * rules.read
    rewritten = sum([message.size for message in messages[first : len(gains)]])
    if wasted >= rewritten * (rules.lifetimes[0].write - rules.read):
        return trimmed, 0.0
    kept = [
        unmarked(was) if gain > 0 else now
        for was, now, gain in zip(earlier.messages, messages, gains, strict=False)
    ]
    segments = [*trimmed.segments[:head], *kept, *messages[len(kept) :]]
    return Prefix(replace(trimmed.outline, segments=segments), rules, scope), wasted
