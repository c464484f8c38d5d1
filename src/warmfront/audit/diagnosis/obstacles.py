"""Why a prefix that had been sent before, unchanged, was not read."""

from math import inf
from typing import NamedTuple

from warmfront.audit.diagnosis.call import ExaminedCall
from warmfront.audit.diagnosis.conversations import Predecessor
from warmfront.audit.diagnosis.pricing import NOTICEABLE
from warmfront.audit.report import Cause
from warmfront.cache import Entry, Outcome
from warmfront.wire.outline import BYTES_PER_TOKEN


class Obstacle(NamedTuple):
    """What kept the prefix up to `position` from being read. No causes: it was too short to matter."""

    causes: tuple[Cause, ...]
    position: int


def obstacles(
    call: ExaminedCall,
    earlier: ExaminedCall,
    before: Predecessor,
    outcome: Outcome,
    position: int,
    tokens: float,
) -> list[Obstacle]:
    """For the `tokens` up to `position`, which `earlier` had sent too. The nearest obstacle comes first."""
    expiry: tuple[Cause, ...] = ("expired",) if call.outlived(earlier) else ()
    if call.rules.style == "automatic":
        return [Obstacle(_without_markers(call, earlier, tokens, expiry), position)]
    if call.read and not call.last_mark:
        return []  # this host caches without markers too
    unread = [entry for entry in earlier.entries if outcome.read_position < entry.position <= position]
    entry = max(unread, key=lambda entry: entry.position, default=None)
    if tokens < call.rules.minimum:
        return [
            Obstacle(("below-minimum",), entry.position) if entry and not expiry else Obstacle((), position)
        ]
    beyond = Obstacle(("misplaced-marker" if earlier.last_mark > position else "unmarked", *expiry), position)
    if entry and entry.tokens >= call.rules.minimum:
        return [Obstacle((_why_unread(entry, call, earlier),), entry.position), beyond]
    if _branches_off(call, earlier, before):
        return [Obstacle(("expired",), position)]  # the call that ended here came long before the latest
    return [beyond]


def lacked_marker(call: ExaminedCall, before: Predecessor, outcome: Outcome) -> bool:
    """Whether a call shares more than it read with one whose entries could still have been there.

    A marker that is added to others lasts no longer than they do. A call without any leaves that open.
    """
    read_size = outcome.hit.size if outcome.hit else 0
    return any(
        outcome.prefix.size_at(match.end) >= read_size + NOTICEABLE * BYTES_PER_TOKEN
        and call.time - match.time <= max([entry.lifetime for entry in match.value.entries], default=inf)
        for match in before.matches
    )


def _without_markers(
    call: ExaminedCall, earlier: ExaminedCall, tokens: float, expiry: tuple[Cause, ...]
) -> tuple[Cause, ...]:
    if tokens < call.rules.minimum:
        return ("below-minimum",) if 2 * tokens > call.rules.minimum and not expiry else ()
    if not expiry and any(entry.ready_at > call.time for entry in earlier.entries):
        return ("parallel-cold-start",)
    return expiry


def _why_unread(entry: Entry, call: ExaminedCall, earlier: ExaminedCall) -> Cause:
    if not entry.live(call.time):
        return "expired" if call.time - earlier.time > entry.lifetime or entry.base else "unexplained"
    if entry.ready_at > call.time:
        return "parallel-cold-start"
    return "lookback" if call.last_mark >= entry.position else "unmarked"


def _branches_off(call: ExaminedCall, earlier: ExaminedCall, before: Predecessor) -> bool:
    """Whether the call goes back to an earlier turn of a conversation that has markers."""
    goes_back = before.follows and before.outline is None and earlier.messages >= call.messages
    return goes_back and earlier.last_mark > 0
