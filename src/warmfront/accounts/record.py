"""One finished call to a model, in the same terms whether it has just ended or was read from a log."""

from msgspec import Struct

from warmfront.wire.outline import Json, Outline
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
    """What is known of one attempt at a call. A log may lack its prompt, its `usage` or its `time`."""

    format: str = ""  # the API format whose caching rules apply
    model: str = ""
    url: str = ""
    provider: str = ""  # where it is named by hand, or by a log that has no URL
    scope: str = ""
    route: str = ""  # empty leaves it to be inferred
    conversation: str = ""  # the log's own id, where it has one
    title: str = ""  # the conversation's own name
    tags: dict[str, str] = {}  # the caller's labels, such as a tenant

    time: float | None = None  # the request's start, in epoch seconds
    ttft: float | None = None  # seconds to the first token; known for streams only
    duration: float | None = None  # seconds to the end of the reply
    waited: float | None = None  # seconds held behind a parallel call that was writing the same prefix
    status: int = 200  # 0: no reply arrived
    usage: Usage | None = None
    partial: bool = False  # cancelled or broken off, so `usage` may be missing or short
    is_ping: bool = False  # warmfront's own request: a keep-alive or a pre-warm

    # The prompt as the caller wrote it, and as it went out. They are one object unless warmfront changed it.
    outline: Outline | None = None
    sent: Outline | None = None
    # The same two with their text, in a recorded log. Records share parts of them: do not change them.
    body: Json | None = None
    sent_body: Json | None = None
    repairs: tuple[str, ...] = ()
    figures: dict[str, float] = {}  # numbers that the stages report, such as the tokens that were trimmed

    # Evidence for why a call missed the cache. The keys:
    #   miss_reason     the provider's own diagnosis, as it spells it
    #   upstream        the host that a gateway chose
    #   client_version  of the program that made the call
    #   event           what came just before, joined by commas: resume, skill, prompt, tool-search, mode
    #   blocks          how many blocks a transcript gained since the conversation's last call
    #   process         differs between processes that wrote one log
    #   written_by      "wrap" or "proxy"
    #   options         warmfront's switches that were on, joined by commas
    clues: dict[str, str] = {}
    compacted: bool = False  # the log says that the history was compacted just before this call

    # The rest is known only of a call that was read from a log.
    source: Source = Source("", 0)
    kind: str = "warmfront"  # of log: "exchange", "claude-code", ...
    approximate: bool = False  # the outline lacks part of the prompt or the markers, as in most traces
    incomplete: bool = False  # its line builds on an earlier one that is missing, so it has no prompt
    identity: int = 0  # calls with the same non-zero identity are one call, logged again
    batch_id: str = ""  # a batch logs a request and its result in two files, and this pairs them

    def __post_init__(self) -> None:
        if self.sent is None:
            self.sent = self.outline

    @property
    def succeeded(self) -> bool:
        return 200 <= self.status < 300

    @property
    def changed(self) -> bool:
        """Whether warmfront sent something other than what the caller wrote."""
        return self.sent is not self.outline

    @property
    def ping(self) -> bool:
        """`is_ping`, under the name that it has in the log."""
        return self.is_ping
