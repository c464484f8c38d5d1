"""Notes: the per-call lines that went to each turn, which later requests must carry in the same places.

This is the only prompt text in the state. A note names the one before it, and each turn names its
newest note, so a request writes only what it adds.
"""

from math import inf

from msgspec import Struct

from warmfront.engine.repair.records import HOUR, Records, fingerprint
from warmfront.engine.repair.request import Request
from warmfront.engine.repair.store import MemoryStore
from warmfront.engine.repair.thinking import signature_of
from warmfront.wire.outline import FIRST_MESSAGE

_TURNS_SEARCHED = 4
# Where no thinking depends on them, outdated notes may take this much of a request.
_SPARE_BYTES, _SPARE_SHARE = 2048, 0.1


class Note(Struct, frozen=True, array_like=True, gc=False):
    id: bytes
    previous: bytes
    turns: int  # how many turns come before it
    text: bytes


class Turn(Struct, frozen=True, array_like=True):
    newest: bytes  # a note's id, or empty
    inherited: bytes  # the newest note that came from earlier turns
    saved: float  # when the oldest note was last written
    contested: bool = False  # conversations with this very history had different notes


class Receipt(Struct, frozen=True):
    """What is needed to file a turn under its reply's signature."""

    space: bytes
    seconds: float
    place: bytes
    turn: Turn


class Notes:
    def __init__(self) -> None:
        self._chains = MemoryStore(16 << 20)  # whole chains, which spares a read for each note

    def recall(
        self, records: Records, request: Request, head: bytes, text: bytes, bound: bool
    ) -> tuple[list[Note], float] | None:
        """The notes that the conversation's last request carried, and when they were saved."""
        for turns in request.earlier_ends(_TURNS_SEARCHED):
            place = fingerprint(head, request.history(turns))
            turn = None
            if request.turns[turns].has_thinking and request.binds:
                reply = request.format.messages(request.body)[request.head - FIRST_MESSAGE + turns]
                turn = records.get(records.key("signed", place, signature_of(reply)), Turn)
            turn = turn or records.get(records.key("turn", place), Turn)
            if turn is not None and turn.contested and not turn.newest and bound and text:
                # Without a note the thinking is sure to be refused. It holds if the lines never changed.
                first = request.earlier_ends(len(request.turns))[-1]
                return [Note(fingerprint(b"", first, text), b"", first, text)], -inf
            if turn is not None:
                chain = self._chain(records, turn.newest)
                return None if chain is None else (chain, turn.saved)
        return None

    def add(
        self, records: Records, request: Request, head: bytes, notes: list[Note], saved: float, text: bytes
    ) -> tuple[list[Note], Receipt]:
        """The notes for this request: those recalled, then `text` unless it is the newest already."""
        is_news = bool(text) and not (notes and notes[-1].text == text)
        if is_news and notes and not request.binds:
            spare = max(_SPARE_BYTES, request.outline.size * _SPARE_SHARE)
            if sum([len(note.text) for note in notes]) > spare:
                notes = notes[:-1]
        inherited = newest = notes[-1].id if notes else b""
        unsaved = []
        if records.is_ageing(saved):
            unsaved, saved = list(notes), records.now
        if is_news:
            newest = fingerprint(inherited, request.newest, text)
            notes = [*notes, Note(newest, inherited, request.newest, text)]
            unsaved.append(notes[-1])
            self._local(records).put(records.space + newest, notes)
        for note in unsaved:
            records.put(records.key("note", note.id), note)

        place, turn = fingerprint(head, request.history(request.newest)), Turn(newest, inherited, saved)
        key = records.key("turn", place)
        rival = records.claim(key, turn)
        if rival is not turn:
            # Two conversations that both open with "hi" must never get each other's lines, so where
            # they differ, neither gets them back, unless a signature tells the two apart.
            alike = rival.newest == newest and not rival.contested
            agreed = inherited if rival.inherited == inherited else b""
            records.put(key, turn if alike else Turn(agreed, agreed, saved, contested=True))
        return notes, Receipt(records.space, records.seconds, place, turn)

    def contest(self, records: Records, request: Request, head: bytes) -> None:
        """Another conversation has this request's history, so its note is not to be resent."""
        place = fingerprint(head, request.history(request.newest))
        records.put(records.key("turn", place), Turn(b"", b"", records.now, contested=True))

    def _chain(self, records: Records, newest: bytes) -> list[Note] | None:
        local, key = self._local(records), records.space + newest
        if (known := local.get(key, list[Note])) is not None:
            return known
        chain = []
        while newest:
            note = records.get(records.key("note", newest), Note)
            if note is None:
                return None
            chain.append(note)
            newest = note.previous
            # With two proxies in turn, all but the newest note have passed through here.
            if (known := local.get(records.space + newest, list[Note])) is not None:
                chain += reversed(known)
                break
        chain.reverse()
        local.put(key, chain)
        return chain

    def _local(self, records: Records) -> Records:
        return Records(self._chains, records.space, HOUR, records.now)
