"""What the fake provider needs to know about one API format."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from warmfront.rules.model import Rules
from warmfront.testing.answer import Answer
from warmfront.testing.replies import Refused, Reply
from warmfront.wire import detect_format
from warmfront.wire.outline import Json
from warmfront.wire.usage import Usage

_TWO_VERSIONS = re.compile(r"/v\d\w*/v\d\w*/")


class ReceivedRequest(Struct):
    """One request to generate, with whatever the server holds of its prompt put back."""

    url: str
    body: Json
    model: str
    rules: Rules
    scope: str
    time: float
    number: int  # counts this provider's requests, for ids that are unique and repeatable
    dropped: list[str] = []  # the ids of the reasoning items that the model is not shown


class FakeApi(ABC):
    """The server's side of one API. Each fake provider has its own instance, and calls it under a lock."""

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

    def billed(self, request: ReceivedRequest, usage: Usage) -> Usage:
        """What the call is charged for, given what the cache model makes of it."""
        return usage

    def whole_prompt(self, body: Json, scope: str) -> Json:
        """The request with whatever the server holds of its prompt put back."""
        return body

    def shown(self, request: ReceivedRequest) -> Json:
        """The request's body, less what the API silently keeps from the model."""
        return request.body

    def streams(self, url: str, body: Json) -> bool:
        return bool(body.get("stream"))

    def generates(self, request: ReceivedRequest) -> bool:
        """False for a request that only warms the cache."""
        return True

    @abstractmethod
    def check(self, request: ReceivedRequest) -> None:
        """Raise `Refused` for what the real API refuses. The cache model checks the markers."""

    @abstractmethod
    def respond(self, request: ReceivedRequest, reply: Reply, usage: Usage) -> Json:
        """The reply as the API gives it without streaming."""

    @abstractmethod
    def stream(self, request: ReceivedRequest, response: Json) -> Iterator[bytes]:
        """The same reply as a stream, an event at a time."""

    @abstractmethod
    def error(self, status: int, message: str) -> Json: ...

    def marker_error(self, reason: str, request: ReceivedRequest) -> str:
        """The API's wording for one of the cache model's refusals."""
        return f"{request.rules.marker_field or 'cache_control'}: {reason}"

    def error_headers(self, status: int) -> dict[str, str]:
        return {}

    def refusal(self, refused: Refused, time: float) -> Answer:
        answer = Answer.whole(self.error(refused.status, refused.message), time)
        answer.status, answer.error = refused.status, refused.message
        answer.headers |= self.error_headers(refused.status) | refused.headers
        return answer


def decode_object(content: bytes) -> Json:
    try:
        return msgspec.json.decode(content, type=Json)
    except (ValueError, RecursionError) as error:
        raise Refused(f"The request body is not a valid JSON object: {error}") from error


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
