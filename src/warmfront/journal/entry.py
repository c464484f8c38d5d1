"""One call, as it goes into the log and as it comes back out."""

from msgspec import Struct

from warmfront.wire import Json, Outline, Usage


class Facts(Struct, omit_defaults=True, gc=False):
    """What a line says of a call in plain values."""

    time: float  # the request's start, in epoch seconds
    url: str
    format: str
    status: int  # 0: no reply arrived
    model: str = ""
    provider: str = ""
    scope: str = ""
    route: str = ""
    usage: Usage | None = None
    ttft: float | None = None  # seconds to the first token; known for streams only
    duration: float | None = None
    waited: float | None = None  # seconds spent behind a parallel call that was writing the same prefix
    ping: bool = False  # warmfront's own request: a keep-alive or a pre-warm
    partial: bool = False  # cancelled or cut off, so `usage` may be missing or short
    repairs: tuple[str, ...] = ()


class Entry(Facts, kw_only=True, gc=False):
    """Decoded fingerprints are keyed: they compare only with those of other entries of the same scope."""

    outline: Outline | None = None  # as the caller wrote it, with the caller's markers
    sent: Outline | None = None  # with warmfront's markers, cuts and repairs; `outline` itself if none
    body: Json | None = None  # the caller's, in a recorded log. Entries share parts: do not change them.
    sent_body: Json | None = None  # has the blocks of `sent`; `body` itself where only markers differ
    id: str = ""  # given by the writer, and the same in every copy of the line
    incomplete: bool = False  # the line builds on an earlier one that is missing, so it has no prompt
