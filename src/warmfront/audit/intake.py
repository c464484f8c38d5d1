"""What was read from the logs, and what was left out."""

from typing import Literal

from msgspec import Struct

from warmfront.accounts.record import Source

SkipKind = Literal["bad", "unknown", "unsupported", "file"]


class Skip(Struct, frozen=True, gc=False):
    """Something in a log that could not be used.

    bad: a broken row. unknown: a row of no known shape. unsupported: a call to another API.
    file: a file, or the rest of one, that is no log.
    """

    kind: SkipKind
    reason: str  # the same for like rows, so that they can be counted together
    source: Source


class Skipped(Struct):
    """All the rows that were skipped for one reason."""

    kind: SkipKind
    reason: str
    count: int
    places: list[str]  # the first few, as "file:line"


class Intake(Struct):
    """What was read, and what was left out."""

    files: int = 0
    size: int = 0  # bytes as stored
    kinds: dict[str, int] = {}  # kind of log -> calls
    repeats: int = 0  # calls logged more than once, and counted once
    skips: list[Skipped] = []
    caveats: list[str] = []  # what these kinds of log cannot show, as sentences for the user

    @property
    def skipped(self) -> int:
        return sum(skip.count for skip in self.skips)


class UnreadableLog(ValueError):
    """There is nothing to audit. The message names the cause."""
