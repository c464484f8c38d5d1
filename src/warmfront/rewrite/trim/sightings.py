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
        seen = [key in stored for key in self.keys]
        newest = zip(self.keys[:_STILL_READ], self._ends, strict=False)
        warm_to = next((end for key, end in newest if key in stored and self._is_warm(stored[key])), 0)
        oldest_seen = max([age for age, is_seen in enumerate(seen) if is_seen], default=0)
        return SeenTurns(
            is_known=any(seen),
            is_repeat=warm_to == self._ends[0],
            recently_sent=warm_to,
            unseen=seen[1:].count(False),
            skipped=seen[1:oldest_seen].count(False),
        )

    def _is_warm(self, stored: bytes) -> bool:
        try:
            sent = msgspec.json.decode(stored, type=_Sent)
        except msgspec.DecodeError:
            return False
        request = self._request
        return sent.head == self._head and request.now - sent.time < request.rules.lifetimes[0].seconds
