"""Which of a conversation's last turns were planned with this state, by this worker or another."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from warmfront.cache import Prefix
from warmfront.rewrite.stage import StageInput
from warmfront.rewrite.trim import records
from warmfront.rewrite.trim.transcript import Transcript

KEPT_SECONDS = 86_400  # so that a pause is not taken for turns that were served elsewhere
_STILL_READ = 4  # turns; the provider does not look further back for an entry


class _Sent(Struct, frozen=True, array_like=True):
    time: float
    head: int  # the key of the tools and system prompt that it had


class SeenTurns(NamedTuple):
    """What the state knows of a conversation's last turns."""

    is_known: bool  # at least one of them was seen
    is_repeat: bool  # this very turn has just been planned
    has_paused: bool  # it would have read the turn before it, had that not expired
    recently_sent: int  # how many of its messages were sent so lately that they must be warm
    unseen: int  # how many of the earlier turns were not seen
    skipped: int  # how many of those came after one that was seen


class TurnSightings:
    """The keys of a request's last turns. `ends` are the ends of their replies, the newest first."""

    def __init__(self, request: StageInput, transcript: Transcript, ends: list[int]) -> None:
        self._request, self._ends = request, ends
        self.keys = [records.state_key("sent", transcript.fingerprint(end)) for end in ends]
        head = replace(request.outline, segments=request.outline.segments[: transcript.head])
        prefix = Prefix(head, request.rules, request.scope)
        self._head = prefix.key(prefix.end)

    def of_this_turn(self) -> tuple[bytes, bytes]:
        """The key and the value to store."""
        return self.keys[0], msgspec.json.encode(_Sent(self._request.now, self._head))

    def read(self, stored: Mapping[bytes, bytes]) -> SeenTurns:
        turns = [_decoded(stored.get(key)) for key in self.keys]
        lifetime = self._request.rules.lifetimes[0].seconds
        # By the end of its last reply, the seconds since each turn that this request could read.
        idle = {
            end: self._request.now - turn.time
            for turn, end in zip(turns[:_STILL_READ], self._ends, strict=False)
            if turn and turn.head == self._head
        }
        warm_to = max([end for end, seconds in idle.items() if seconds < lifetime], default=0)
        oldest_seen = max([age for age, turn in enumerate(turns) if turn], default=0)
        return SeenTurns(
            is_known=any(turns),
            is_repeat=warm_to == self._ends[0],
            has_paused=not warm_to and any(end in idle for end in self._ends[1:2]),
            recently_sent=warm_to,
            unseen=turns[1:].count(None),
            skipped=turns[1:oldest_seen].count(None),
        )


def _decoded(stored: bytes | None) -> _Sent | None:
    """A damaged value counts as a lost one."""
    try:
        return msgspec.json.decode(stored, type=_Sent) if stored else None
    except msgspec.DecodeError:
        return None
