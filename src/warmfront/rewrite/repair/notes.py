"""Notes: the per-call lines that went to each turn, which later requests must carry in the same places.

This is the only prompt text in the state. A note names the one before it, and each turn names its
newest note, so a request writes only what it adds.

Notes can be private to one end user, and histories can look alike. So a note goes only to a request
whose history holds the reply that followed it, and a reply that no other conversation would have got.
"""

from math import inf

from msgspec import Struct

from warmfront.rewrite.repair.records import HOUR, Records, fingerprint
from warmfront.rewrite.repair.replies import Sign
from warmfront.rewrite.repair.request import Request
from warmfront.state.store import MemoryStore

_TURNS_SEARCHED = 4
_ANY_REPLY = b""
# Where no thinking depends on them, outdated notes may take this much of a request.
_SPARE_BYTES, _SPARE_SHARE = 2048, 0.1


class Note(Struct, frozen=True, array_like=True, gc=False):
    id: bytes
    previous: bytes
    turns: int  # how many turns come before it
    text: bytes


Witness = tuple[int, bytes]  # a distinct reply: how many turns come before it, and its sign


class Turn(Struct, frozen=True, array_like=True):
    newest: bytes  # a note's id, or empty
    saved: float  # when the oldest note was last written
    witness: Witness | None = None  # what a history must hold to be given these notes


class Recalled(Struct, frozen=True):
    notes: list[Note]
    saved: float
    witness: Witness | None = None


class Receipt(Struct, frozen=True):
    """What is needed to file a turn under its reply."""

    space: bytes
    seconds: float
    place: bytes
    turns: int
    turn: Turn


class Notes:
    def __init__(self) -> None:
        self._chains = MemoryStore(16 << 20)  # whole chains, which spares a read for each note

    def recall(
        self, records: Records, request: Request, head: bytes, text: bytes, bound: bool
    ) -> Recalled | None:
        """The notes that are surely this conversation's. None if the state has no trace of it."""
        seen = False
        for turns in request.earlier_ends(_TURNS_SEARCHED):
            place = fingerprint(head, request.history(turns))
            # Where the reply is unknown or was edited, the notes of earlier turns still hold.
            for sign in (request.signs(turns)[0].digest, _ANY_REPLY):
                if (turn := records.get(records.key("turn", place, sign), Turn)) is None:
                    continue
                seen = True
                if (chain := self._chain(records, turn.newest)) is None:
                    return None
                if turn.witness and request.signs(turn.witness[0])[0].digest == turn.witness[1]:
                    return Recalled(chain, turn.saved, turn.witness)
                if chain and all(note.text == text for note in chain):
                    return Recalled(chain, turn.saved)  # nothing that this request does not hold itself
        if seen and bound and text:
            # Without a note the thinking is sure to be refused. It holds if the lines never changed.
            first = request.earlier_ends(len(request.turns))[-1]
            return Recalled([Note(fingerprint(b"", first, text), b"", first, text)], -inf)
        return Recalled([], records.now) if seen else None

    def add(
        self, records: Records, request: Request, head: bytes, recalled: Recalled | None, text: bytes
    ) -> tuple[list[Note], Receipt]:
        """The notes for this request: those recalled, then `text` unless it is the newest already."""
        recalled = recalled or Recalled([], records.now)
        notes, saved = recalled.notes, recalled.saved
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

        place = fingerprint(head, request.history(request.newest))
        _file(records, place, _ANY_REPLY, Turn(inherited, saved, recalled.witness))
        turn = Turn(newest, saved, recalled.witness)
        return notes, Receipt(records.space, records.seconds, place, request.newest, turn)

    def answered(self, records: Records, receipt: Receipt, signs: list[Sign]) -> None:
        turn = receipt.turn
        for sign in signs:
            witness = (receipt.turns, sign.digest) if sign.distinct else turn.witness
            _file(records, receipt.place, sign.digest, Turn(turn.newest, turn.saved, witness))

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


def _file(records: Records, place: bytes, sign: bytes, turn: Turn) -> None:
    """Where conversations with the same history and reply had different notes, neither gets them back."""
    key = records.key("turn", place, sign)
    rival = records.claim(key, turn)
    if rival is not turn:
        alike = (rival.newest, rival.witness) == (turn.newest, turn.witness)
        records.put(key, turn if alike else Turn(b"", turn.saved))
