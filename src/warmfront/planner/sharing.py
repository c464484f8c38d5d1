"""Keeps what the planner knows in a state that several processes share.

Records are simply overwritten: the latest sighting is the one that counts. An experience must not
lose another process's counts, so it is stored as a snapshot followed by a log, to which each process
appends its events. Whoever finds the log long folds it into the snapshot.
"""

import logging
import os
import struct
import threading
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import DecodeError, Struct, msgpack

from warmfront.cache import Prefix
from warmfront.planner.decision import Decision
from warmfront.planner.experience import Event, Experience
from warmfront.planner.knowledge import Lessons, Record, route_key
from warmfront.planner.overlap import Lookups, lookups
from warmfront.planner.tuning import TUNING
from warmfront.state.store import StateStore

logger = logging.getLogger("warmfront")

# The format's version is part of each key, so releases that differ in it can share a state.
_RECORD, _EXPERIENCE, _PING_CLAIM = b"planner1:r", b"planner1:e", b"planner1:p"
_EXPERIENCE_SECONDS = 7 * 86_400
_LONGEST_LOG = 64  # events, of which a request has about ten
_PUT_OFF_SECONDS = 0.05  # far less than a reply takes, so a conversation's next turn still finds its lessons
_FRAME_HEADER = struct.Struct(">?I")  # whether it is a snapshot, and its length

_decode_record = msgpack.Decoder(Record).decode
_decode_experience = msgpack.Decoder(Experience).decode
_decode_events = msgpack.Decoder(list[Event]).decode


class Fetched(Struct):
    """What the state holds about one request."""

    prefix: Prefix
    places: Lookups
    time: float
    records: dict[int, Record] = {}
    experiences: dict[int, Experience] = {}


class _Unsent(NamedTuple):
    """One request's lessons, and for how many seconds its records are to be kept."""

    lessons: Lessons
    time: float
    seconds: int


class PeerCoordination:
    """Reads and writes the planner's knowledge in a state. It does I/O, so call it outside any lock."""

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._unsent: list[_Unsent] = []
        self._lock = threading.Lock()
        self._flushing = threading.Lock()

    def fetch(self, prefix: Prefix, route: str, now: float, with_experiences: bool = True) -> Fetched:
        """One round trip. Pass the result to `Planner.take_over`."""
        fetched = Fetched(prefix, lookups(prefix, route), now)
        records = {_name(_RECORD, key): key for key in fetched.places.all_keys()}
        experiences = {}
        if with_experiences:
            self.flush()  # they will replace this process's own, and so must hold its events
            experiences = {_name(_EXPERIENCE, key): key for key in (prefix.root, route_key(prefix, route))}
        for name, value in self._store.get_many([*records, *experiences], now).items():
            try:
                if name in records:
                    fetched.records[records[name]] = _decode_record(value)
                else:
                    fetched.experiences[experiences[name]] = self._replay(name, value, prefix, now)
            except (DecodeError, struct.error):
                logger.warning("A damaged value in the state is dropped; what it held will be learned again.")
                self._store.put(name, b"", 0, now)
        return fetched

    def _replay(self, name: bytes, stored: bytes, prefix: Prefix, now: float) -> Experience:
        experience, logged = Experience(prefix.rules.lifetimes[0].seconds), 0
        for is_snapshot, frame in _frames(stored):
            if is_snapshot:
                experience = _decode_experience(frame)
                continue
            events = _decode_events(frame)
            logged += len(events)
            for event in events:
                experience.learn(event)
        if logged >= _LONGEST_LOG:
            self._store.swap(name, stored, _frame(experience), _EXPERIENCE_SECONDS, now)
        return experience

    def publish(self, decision: Decision, may_put_off: bool = False) -> None:
        """Hand on what was learned from a request. It waits for no answer.

        A busy process puts that off for a moment, since many requests overwrite the same records.
        """
        # A record is of use for as long as a return could have been made a hit.
        seconds = 2 * decision.prefix.rules.lifetimes[-1].seconds
        with self._lock:
            self._unsent.append(_Unsent(decision.lessons, decision.time, seconds))
            is_first = len(self._unsent) == 1
        if not may_put_off or (is_first and not self._start_timer()):
            self.flush()

    def _start_timer(self) -> bool:
        timer = threading.Timer(_PUT_OFF_SECONDS, self.flush)
        timer.name, timer.daemon = "warmfront state", False
        try:
            timer.start()
        except RuntimeError:  # the interpreter is shutting down
            return False
        return True

    def flush(self) -> None:
        """Also waits for what the timer has taken, since the caller may close the store next."""
        with self._flushing:
            with self._lock:
                unsent, self._unsent = self._unsent, []
            if unsent:
                self._send(unsent)

    def _send(self, unsent: list[_Unsent]) -> None:
        last_writers: dict[int, _Unsent] = {}
        events: dict[int, list[Event]] = {}
        for request in unsent:
            last_writers.update(dict.fromkeys(request.lessons.records, request))
            for key, learned in request.lessons.events.items():
                events.setdefault(key, []).extend(learned)
        now = unsent[-1].time
        with self._store.batch():
            for key, writer in last_writers.items():
                record = msgpack.encode(writer.lessons.records[key])
                self._store.put(_name(_RECORD, key), record, writer.seconds, now)
            for key, learned in events.items():
                self._store.append(_name(_EXPERIENCE, key), _frame(learned), _EXPERIENCE_SECONDS, now)

    def claim(self, ping: Decision) -> bool:
        """Whether this process is the one to send a ping that several have found due."""
        position, seconds = ping.placement.marks[-1]
        name, claim = _name(_PING_CLAIM, ping.prefix.key(position)), os.urandom(8)
        if self._store.put_if_absent(name, claim, seconds - 2 * TUNING.ping_lead, ping.time) != claim:
            return False
        self.publish(ping)
        return True


def _name(kind: bytes, key: int) -> bytes:
    return kind + key.to_bytes(8)


def _frame(content: Experience | list[Event]) -> bytes:
    packed = msgpack.encode(content)
    return _FRAME_HEADER.pack(isinstance(content, Experience), len(packed)) + packed


def _frames(stored: bytes) -> Iterator[tuple[bool, bytes]]:
    offset = 0
    while offset < len(stored):
        is_snapshot, length = _FRAME_HEADER.unpack_from(stored, offset)
        offset += _FRAME_HEADER.size + length
        yield is_snapshot, stored[offset - length : offset]
