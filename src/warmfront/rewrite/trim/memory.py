"""Where trimming finds a conversation again: in this process, or in the state that workers share."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from threading import Lock

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from warmfront.bounded import BoundedMap
from warmfront.cache import Prefix
from warmfront.rewrite.stage import StageInput
from warmfront.rewrite.trim import records
from warmfront.rewrite.trim.harm import RouteBalance
from warmfront.rewrite.trim.history import History
from warmfront.rewrite.trim.records import TrimRecord
from warmfront.rewrite.trim.transcript import Transcript
from warmfront.rewrite.trim.trimmed import TrimmedHistory
from warmfront.state.store import StateStore

_MOST_CONVERSATIONS = 1_000
_MOST_MESSAGES = 50_000  # of all those together. One takes about 1 KB, and at most about 5
_REPLIES_BACK = 16  # how many calls other workers may have served since this one saw the conversation
_PAUSES_REMEMBERED = 4 * 86_400  # seconds: over a long weekend
_SIGHTINGS = 3  # how many of the last calls are looked for in the state


@dataclass(frozen=True)
class Recalled:
    """What is known of a request's conversation when it arrives."""

    trims: TrimmedHistory
    balance: RouteBalance
    is_known: bool  # False for a new conversation, and where the state is lost
    is_repeat: bool  # this very turn has been planned before
    expects_pauses: bool
    recently_sent: int  # how many of its messages a worker sent so lately that they must be warm


class TrimMemory:
    """Threads may share it. A request takes its conversation out, and puts it back when it is planned."""

    def __init__(self, state: StateStore, keep_tools: Collection[str]) -> None:
        self._state, self._keep_tools = state, keep_tools
        self._conversations: BoundedMap[int, TrimmedHistory] = BoundedMap(_MOST_CONVERSATIONS)
        self._messages = 0
        self._lock = Lock()

    def recall(self, request: StageInput, transcript: Transcript) -> Recalled:
        ends = list(islice(transcript.reply_ends(), _REPLIES_BACK))
        held = self._take(transcript, ends)
        trims = held or TrimmedHistory(History(self._keep_tools))
        trims.history.extend(transcript)

        lists = records.list_keys(transcript)
        sightings = _sighting_keys(request, transcript, ends[: _SIGHTINGS + 1])
        stored = self._state.get_many(
            [*lists, *sightings, _route_key(request), _pauses_key(request)], request.now
        )
        for key in lists:
            self._reconcile(trims, transcript, key, stored.get(key, b""), request.now)
        seen = [end for key, end in sightings.items() if key in stored]
        return Recalled(
            trims,
            RouteBalance.load(stored.get(_route_key(request))),
            is_known=bool(held or trims.records or seen),
            is_repeat=transcript.settled in seen,
            expects_pauses=_pauses_key(request) in stored,
            recently_sent=max(seen, default=0),
        )

    def expects_pauses(self, request: StageInput) -> bool:
        """Whether a trimmed conversation with this credential and model has lately outwaited the cache."""
        return self._state.get(_pauses_key(request), request.now) is not None

    def note_pause(self, request: StageInput) -> None:
        self._state.put(_pauses_key(request), b"1", _PAUSES_REMEMBERED, request.now)

    def add(self, trims: TrimmedHistory, record: TrimRecord, transcript: Transcript, now: float) -> None:
        trims.apply(record)
        self._store(record, transcript, now)

    def keep(
        self, request: StageInput, transcript: Transcript, trims: TrimmedHistory, balance: RouteBalance
    ) -> None:
        [sighting] = _sighting_keys(request, transcript, [transcript.settled])
        self._state.put(sighting, b"1", request.rules.lifetimes[0].seconds, request.now)
        if balance != RouteBalance():
            self._state.put(_route_key(request), balance.dump(), records.KEPT_SECONDS, request.now)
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
                self._store(record, transcript, now)
        for record in listed:
            if record not in trims.records and record.fits(transcript):
                trims.apply(record)
        # A trim that lies ahead, as when a conversation is played again, may fit a later turn.
        if all(record.length <= transcript.settled for record in listed):
            trims.stored[key] = stored

    def _store(self, record: TrimRecord, transcript: Transcript, now: float) -> None:
        key = records.list_key(transcript, record.length)
        self._state.append(key, records.encoded(record), records.KEPT_SECONDS, now)


def _sighting_keys(request: StageInput, transcript: Transcript, ends: list[int]) -> dict[bytes, int]:
    """A key that lives as long as a cache entry, for each reply's end. Another head gives other keys."""
    outline = request.outline
    head = Prefix(
        replace(outline, segments=outline.segments[: transcript.head]), request.rules, request.scope
    )
    head_key = head.key(head.end)
    return {records.state_key("sent", head_key ^ transcript.fingerprint(end)): end for end in ends}


def _route_key(request: StageInput) -> bytes:
    return records.state_key("route", xxh3_64_intdigest(f"{request.scope}\0{request.route}".encode()))


def _pauses_key(request: StageInput) -> bytes:
    return records.state_key("pauses", xxh3_64_intdigest(f"{request.scope}\0{request.rules.model}".encode()))
