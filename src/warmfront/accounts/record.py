"""One call to a model, in the same terms whichever log it came from."""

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


class CallRecord(Struct, kw_only=True, omit_defaults=True, gc=False):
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
