"""What the state holds about trimming: positions and fingerprints, and no text."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec import Struct

from warmfront.rewrite.trim.notes import Span
from warmfront.rewrite.trim.transcript import Transcript

VERSION = 1  # of these records and of the notes' wording. It is part of every key
KEPT_SECONDS = 30 * 86_400


class TrimmedPart(Struct, frozen=True, array_like=True):
    message: int
    number: int  # among the message's calls and results
    names: list[Span]  # where the names stand that its note repeats


class TrimRecord(Struct, frozen=True, array_like=True):
    """One trim. It holds for every request whose first `length` messages have this fingerprint."""

    length: int
    fingerprint: int
    edge: int  # the message before which later trims will seldom change anything
    parts: list[TrimmedPart]
    thinking: list[int]  # the numbers of the replies that lose theirs
    is_scheduled: bool  # it follows from the history alone; see schedule.py

    def fits(self, transcript: Transcript) -> bool:
        return (
            0 < self.length <= transcript.settled and transcript.fingerprint(self.length) == self.fingerprint
        )


_decode = msgspec.json.Decoder(TrimRecord).decode


def state_key(kind: str, fingerprint: int) -> bytes:
    return f"trim{VERSION}:{kind}:{fingerprint:x}".encode()


def list_key(transcript: Transcript, length: int) -> bytes:
    """The key of the list that holds a trim made at this length.

    It names the opening messages up to a power of two, so that a few keys find all of a conversation's trims.
    """
    return state_key("trims", transcript.fingerprint(1 << (length.bit_length() - 1)))


def list_keys(transcript: Transcript) -> list[bytes]:
    return [list_key(transcript, 1 << power) for power in range(transcript.settled.bit_length())]


def encoded(record: TrimRecord) -> bytes:
    return msgspec.json.encode(record) + b"\n"


def records_in(stored: bytes) -> Iterator[TrimRecord]:
    """A damaged line counts as a lost trim."""
    for line in stored.splitlines():
        with suppress(msgspec.DecodeError):
            yield _decode(line)
