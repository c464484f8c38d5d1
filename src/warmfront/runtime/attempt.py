"""What passes between a call and the HTTP library that carries it: an attempt out, and its answer back."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from msgspec import Struct

# These describe the caller's bytes, and are wrong for any others.
_DIGEST_HEADERS = frozenset({"content-md5", "content-digest", "repr-digest", "digest"})
# With these, a gateway could answer a second body with its stored reply to the first.
_ONE_BODY_HEADERS = frozenset({"idempotency-key", "x-idempotency-key"})


class Attempt(Struct, kw_only=True):
    """One request to send: a call's first try, its retry after a refusal, or a ping."""

    url: str
    content: bytes  # compressed, if the caller's was
    added_headers: dict[str, str]
    is_changed: bool  # False: `content` is the caller's own bytes
    is_first: bool
    is_ping: bool  # nobody is waiting for the reply, so the sender reads all of it
    asks_for_stream: bool
    may_be_refused: bool  # a refusal inside a successful reply may lead to another attempt

    @property
    def stale_headers(self) -> frozenset[str]:
        """The caller's headers that would be wrong on this attempt, in lower case."""
        stale = _DIGEST_HEADERS if self.is_changed else frozenset()
        return stale if self.is_first else stale | _ONE_BODY_HEADERS

    def headers(self, callers: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
        """All the headers to send but Content-Length."""
        dropped = self.stale_headers | {"content-length"}
        kept = [(name, value) for name, value in callers if name.lower() not in dropped]
        return [*kept, *self.added_headers.items()]

    def is_stream(self, content_type: str) -> bool:
        """Whether a successful reply of this type comes as a series of events."""
        if "json" in content_type:
            return ":streamGenerateContent" in self.url  # without `alt=sse`, Gemini streams one JSON array
        return self.asks_for_stream or "stream" in content_type


class HostAnswer(Struct):
    """The start of a reply. Where `body` is None, the rest is shown to `OpenCall.feed` as it arrives."""

    status: int
    body: bytes | None
    is_stream: bool = False
    encoding: str = ""  # the Content-Encoding that the body still has
    response: Any = None  # the HTTP library's own object
    discard: Callable[[], object] | None = None  # frees the connection of a reply that nobody will read
    opening: bytes = b""  # what has been read of a reply that is still arriving
    error: Exception | None = None  # that broke it off before its opening was whole
    is_settled_later: bool = False  # its carrier shows it to `settle` again, with its opening

    @property
    def succeeded(self) -> bool:
        return 200 <= self.status < 300


# Sends an attempt with the caller's headers and credential. It is kept for pings, so it holds no body.
Sender = Callable[[Attempt], HostAnswer]
AsyncSender = Callable[[Attempt], Awaitable[HostAnswer]]


class ClientClosed(RuntimeError):
    """A sender's client is closed, so nothing was sent."""
