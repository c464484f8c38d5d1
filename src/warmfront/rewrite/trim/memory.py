"""Where trimming finds a conversation again: in this process, or in the state that workers share."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from threading import Lock
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from warmfront.bounded import BoundedMap
from warmfront.rewrite.stage import StageInput
from warmfront.rewrite.trim import records, sightings
from warmfront.rewrite.trim.harm import RouteBalance
from warmfront.rewrite.trim.history import History
from warmfront.rewrite.trim.records import TrimRecord
from warmfront.rewrite.trim.sightings import SeenTurns, TurnSightings
from warmfront.rewrite.trim.transcript import Transcript
from warmfront.rewrite.trim.trimmed import TrimmedHistory
from warmfront.state.store import StateStore

_MOST_CONVERSATIONS = 1_000
_MOST_MESSAGES = 50_000  # of all those together. One takes about 1 KB, and at most about 5
_PAUSES_REMEMBERED = 4 * 86_400  # seconds: over a long weekend


class KnownRoute(NamedTuple):
    """What is known of a request's route, whatever its conversation."""

    balance: RouteBalance
    expects_pauses: bool  # a trimmed conversation of this credential and model has lately outwaited the cache


@dataclass(frozen=True)
class Recalled:
    """What is known of a request's conversation when it arrives."""

    trims: TrimmedHistory
    balance: RouteBalance
    is_known: bool  # False for a new conversation, and where the state is lost
    expects_pauses: bool
    seen: SeenTurns


class TrimMemory:
    """Threads may share it. A request takes its conversation out, and puts it back when it is planned."""

    def __init__(self, state: StateStore, keep_tools: Collection[str]) -> None:
        self._state, self._keep_tools = state, keep_tools
        self._conversations: BoundedMap[int, TrimmedHistory] = BoundedMap(_MOST_CONVERSATIONS)
        self._messages = 0
        self._lock = Lock()

    def recall(self, request: StageInput, transcript: Transcript) -> Recalled:
        """The history is read only as far as the conversation's trims need."""
        lists, turns = records.list_keys(transcript), TurnSightings(request, transcript)
        held = self._take(transcript, turns.ends)
        trims = held or self._untrimmed()

        keys = [*lists, *turns.keys, _route_key(request), _pauses_key(request)]
        stored = self._state.get_many(keys, request.now)
        for key in lists:
            self._reconcile(trims, transcript, key, stored.get(key, b""), request.now)
        seen = turns.read(stored)
        return Recalled(
            trims,
            RouteBalance.load(stored.get(_route_key(request))),
            is_known=bool(held or trims.records or seen.is_known),
            expects_pauses=_pauses_key(request) in stored,
            seen=seen,
        )

    def start_over(self, request: StageInput, transcript: Transcript, known: Recalled) -> Recalled:
        """Forget the conversation's trims."""
        for key in {records.list_key(transcript, record.length) for record in known.trims.records}:
            self._state.put(key, b"", 0, request.now)
        return replace(known, trims=self._untrimmed())

    def _untrimmed(self) -> TrimmedHistory:
        return TrimmedHistory(History(self._keep_tools))

    def route(self, request: StageInput) -> KnownRoute:
        keys = _route_key(request), _pauses_key(request)
        stored = self._state.get_many(keys, request.now)
        return KnownRoute(RouteBalance.load(stored.get(_route_key(request))), _pauses_key(request) in stored)

    def keep_balance(self, request: StageInput, balance: RouteBalance) -> None:
        self._state.put(_route_key(request), balance.dump(), records.KEPT_SECONDS, request.now)

    def note_pause(self, request: StageInput) -> None:
        self._state.put(_pauses_key(request), b"1", _PAUSES_REMEMBERED, request.now)

    def store(self, made: list[TrimRecord], transcript: Transcript, now: float) -> None:
        for record in made:
            key = records.list_key(transcript, record.length)
            self._state.append(key, records.encoded(record), records.KEPT_SECONDS, now)

    def note_turn(self, request: StageInput, transcript: Transcript) -> None:
        key, value = sightings.sighting(request, transcript)
        self._state.put(key, value, sightings.KEPT_SECONDS, request.now)

    def keep(
        self, request: StageInput, transcript: Transcript, trims: TrimmedHistory, balance: RouteBalance
    ) -> None:
        self.note_turn(request, transcript)
        self.keep_balance(request, balance)
        key, held = transcript.fingerprint(transcript.settled), self._conversations
        with self._lock:
            self._forget(key)
            while held and (len(held) == held.capacity or self._messages > _MOST_MESSAGES):
                self._forget(next(iter(held)))
            held[key] = trims
            self._messages += trims.history.length

    def _take(self, transcript: Transcript, ends: list[int]) -> TrimmedHistory | None:
        with self._lock:
            return next(filter(None, (self._forget(transcript.fingerprint(end)) for end in ends)), None)

    def _forget(self, key: int) -> TrimmedHistory | None:
        trims = self._conversations.pop(key, None)
        self._messages -= trims.history.length if trims else 0
        return trims

    def _reconcile(
        self, trims: TrimmedHistory, transcript: Transcript, key: bytes, stored: bytes, now: float
    ) -> None:
        """Take over the trims of other workers, and give the state back any that it has lost."""
        if stored and stored == trims.stored.get(key):
            return
        listed = list(records.records_in(stored))
        for record in trims.records:
            if records.list_key(transcript, record.length) == key and record not in listed:
                self.store([record], transcript, now)
        for record in listed:
            if record not in trims.records and record.fits(transcript):
                trims.history.extend(transcript, record.length)
                trims.apply(record)
        # A trim that lies ahead, as when a conversation is played again, may fit a later turn.
        if all(record.length <= transcript.settled for record in listed):
            trims.stored[key] = stored


def _route_key(request: StageInput) -> bytes:
    return records.state_key("route", xxh3_64_intdigest(f"{request.scope}\0{request.route}".encode()))


def _pauses_key(request: StageInput) -> bytes:
    return records.state_key("pauses", xxh3_64_intdigest(f"{request.scope}\0{request.rules.model}".encode()))
