"""What the fake provider needs to know about one API format."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from warmfront.rules.model import Rules
from warmfront.testing.replies import Refused, Reply
from warmfront.wire import detect_format
from warmfront.wire.outline import Json
from warmfront.wire.usage import Usage

_TWO_VERSIONS = re.compile(r"/v\d\w*/v\d\w*/")


class Request(Struct):
    url: str
    body: Json
    model: str
    rules: Rules
    scope: str
    time: float
    number: int  # counts this provider's requests, for ids that are unique and repeatable


class Dialect(ABC):
    """Each provider has its own instance, and calls it under a lock."""

    format: ClassVar[str]  # the name of its `wire` format
    # How the API's paths end. Stricter than `wire`, which must also know them behind any gateway.
    paths: ClassVar[str]

    def serves(self, url: str) -> bool:
        found, path = detect_format(url), urlsplit(url).path
        if found is None or found.name != self.format or _TWO_VERSIONS.search(path):
            return False
        return re.search(f"(?:{self.paths})$", path) is not None

    def stream_type(self, url: str) -> str:
        return "text/event-stream"

    def billed(self, request: Request, usage: Usage) -> Usage:
        """What the call is charged for, given what the cache model makes of it."""
        return usage

    def whole_prompt(self, body: Json, scope: str) -> Json:
        """The request with whatever the server holds of its prompt put back."""
        return body

    def streams(self, url: str, body: Json) -> bool:
        return bool(body.get("stream"))

    def generates(self, request: Request) -> bool:
        """False for a request that only warms the cache."""
        return True

    @abstractmethod
    def check(self, request: Request) -> None:
        """Raise `Refused` for what the real API refuses. The cache model checks the markers."""

    @abstractmethod
    def respond(self, request: Request, reply: Reply, usage: Usage) -> Json:
        """The reply as the API gives it without streaming."""

    @abstractmethod
    def stream(self, request: Request, response: Json) -> Iterator[bytes]:
        """The same reply as a stream, an event at a time."""

    @abstractmethod
    def error(self, status: int, message: str) -> Json: ...

    def marker_error(self, reason: str, request: Request) -> str:
        """The API's wording for one of the cache model's refusals."""
        return f"{request.rules.marker_field or 'cache_control'}: {reason}"

    def error_headers(self, status: int) -> dict[str, str]:
        return {}


def event(data: Json, named: bool = True) -> bytes:
    """One server-sent event."""
    name = b"event: %s\n" % data["type"].encode() if named else b""
    return b"%sdata: %s\n\n" % (name, msgspec.json.encode(data))


def as_text(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def pieces(text: str) -> list[str]:
    """A text in the deltas that stream it: a word each."""
    return re.findall(r"\S+\s*|\s+", text)


def content_parts(content: Any) -> list[Json]:
    """A string is one text block."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content or []


def refuse_fields(body: Json, fields: tuple[str, ...], wording: str) -> None:
    """Refuse `fields` wherever a cache setting can stand. `wording` has a `{path}`."""

    def visit(node: Any, path: str) -> None:
        if isinstance(node, list):
            for index, item in enumerate(node):
                visit(item, f"{path}{index}.")
        elif isinstance(node, dict):
            for field in fields:
                if field in node:
                    raise Refused(wording.format(path=path + field))
            # A tool call's `input` is the user's own data, in which any name is allowed.
            for name in ("content", "output") if path else ("tools", "system", "messages", "input"):
                if isinstance(node.get(name), list):
                    visit(node[name], f"{path}{name}.")

    if fields:
        visit(body, "")
