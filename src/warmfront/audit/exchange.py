"""One call to a model, in the same terms whichever log it came from."""

from typing import Literal

from msgspec import Struct

from warmfront.wire.outline import Outline
from warmfront.wire.usage import Usage


class Source(Struct, frozen=True, order=True, gc=False):
    """Where a call stands in a log."""

    file: str
    line: int  # from 1; 0 means the file as a whole
    item: int = 0  # from 1, where one JSON value holds many calls
    offset: int = 0  # of the line, in bytes

    def __str__(self) -> str:
        return self.file + (f":{self.line}" if self.line else "") + (f"#{self.item}" if self.item else "")


class Exchange(Struct, kw_only=True, omit_defaults=True, gc=False):
    """A log may lack the prompt (`outline`), the counters (`usage`) or the clock (`time`)."""

    source: Source
    kind: str  # of log: "warmfront", "exchange", "claude-code", ...
    format: str  # the API format whose caching rules apply
    model: str
    time: float | None = None  # the request's start, in epoch seconds
    url: str = ""
    provider: str = ""  # where the log names one instead of a URL
    scope: str = ""
    route: str = ""  # the log's own label; empty leaves it to be inferred
    conversation: str = ""  # the log's own id, where it has one
    status: int = 200  # 0: no reply arrived
    outline: Outline | None = None  # as sent
    usage: Usage | None = None
    ttft: float | None = None  # seconds to the first token
    duration: float | None = None  # seconds to the end of the reply
    is_ping: bool = False
    compacted: bool = False  # the log says that the history was compacted just before this call

    # What the caller asked for, where warmfront changed it. Only warmfront's own log knows.
    original: Outline | None = None
    # True where the outline lacks part of the prompt or the markers, as in most tracing formats.
    approximate: bool = False
    # Calls with the same non-zero identity are one call, logged again.
    identity: int = 0
    # A batch logs a request and its result in two files. This is the id that pairs them.
    batch_id: str = ""

    @property
    def succeeded(self) -> bool:
        return 200 <= self.status < 300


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
