"""Which of a conversation's last turns were planned with this state, by this worker or another."""

from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from warmfront.cache import Prefix
from warmfront.rewrite.stage import StageInput
from warmfront.rewrite.trim import records
from warmfront.rewrite.trim.transcript import Transcript, first_call_end

KEPT_SECONDS = 86_400  # so that a pause is not taken for turns that were served elsewhere
_TURNS_BACK = 16  # how many other workers may have served since this one saw the conversation
_STILL_READ = 4  # turns; the provider does not look further back for an entry


class _Sent(Struct, frozen=True, array_like=True):
    time: float
    head: int  # the key of the tools and system prompt that it had


class SeenTurns(NamedTuple):
    """What the state knows of a conversation's last turns."""

    is_known: bool  # at least one of them was seen
    is_repeat: bool  # this very turn has just been planned
    has_paused: bool  # it would have read the turn before it, had that not expired
    idle: float  # seconds since that turn; 0 if it was not seen, or had another head
    recently_sent: int  # how many of its messages were sent so lately that they must be warm
    unseen: int  # how many of the earlier turns were not seen
    skipped: int  # how many of those came after one that was seen


def sighting(request: StageInput, transcript: Transcript) -> tuple[bytes, bytes]:
    """The key and the value that say that this turn has been planned."""
    return _key(transcript, transcript.settled), msgspec.json.encode(_Sent(request.now, _head_key(request)))


class TurnSightings:
    """Looks for a request's last turns in the state. A turn is named by the end of its last reply."""

    def __init__(self, request: StageInput, transcript: Transcript) -> None:
        self._request = request
        first = first_call_end(request.outline) - transcript.head  # trimming passes over earlier turns
        self.ends = [end for end in islice(transcript.reply_ends(), _TURNS_BACK) if end >= first]
        self.keys = [_key(transcript, end) for end in self.ends]

    def read(self, stored: Mapping[bytes, bytes]) -> SeenTurns:
        turns = [_decoded(stored.get(key)) for key in self.keys]
        lifetime, head = self._request.rules.lifetimes[0].seconds, _head_key(self._request)
        # By the end of its last reply, the seconds since each turn that this request could read.
        idle = {
            end: self._request.now - turn.time
            for turn, end in zip(turns[:_STILL_READ], self.ends, strict=False)
            if turn and turn.head == head
        }
        warm_to = max([end for end, seconds in idle.items() if seconds < lifetime], default=0)
        oldest_seen = max([age for age, turn in enumerate(turns) if turn], default=0)
        return SeenTurns(
            is_known=any(turns),
            is_repeat=warm_to == self.ends[0],
            has_paused=not warm_to and any(end in idle for end in self.ends[1:2]),
            idle=max([idle.get(end, 0.0) for end in self.ends[1:2]], default=0.0),
            recently_sent=warm_to,
            unseen=turns[1:].count(None),
            skipped=turns[1:oldest_seen].count(None),
        )


def _key(transcript: Transcript, end: int) -> bytes:
    return records.state_key("sent", transcript.fingerprint(end))


def _head_key(request: StageInput) -> int:
    outline = request.outline
    head = Prefix(replace(outline, segments=outline.segments[: outline.head]), request.rules, request.scope)
    return head.key(head.end)


def _decoded(stored: bytes | None) -> _Sent | None:
    """A damaged value counts as a lost one."""
    try:
        return msgspec.json.decode(stored, type=_Sent) if stored else None
    except msgspec.DecodeError:
        return None
