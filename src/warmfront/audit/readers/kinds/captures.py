"""Recordings of HTTP traffic: HAR files, VCR cassettes and claude-trace's logs."""

from base64 import b64decode
from typing import Any

from msgspec import Struct

from warmfront.accounts.record import Source
from warmfront.audit.intake import Skip
from warmfront.audit.readers.kinds.http import HttpReader, Reply, body_of
from warmfront.audit.readers.reader import Found, elapsed
from warmfront.audit.readers.rows import embedded
from warmfront.audit.readers.times import Time
from warmfront.wire import Json


def _sends_no_prompt(source: Source) -> Found:
    return (Skip("unsupported", "requests that send no prompt (GET, OPTIONS and the like)", source),)


def _request_has(row: Json, *names: str) -> bool:
    request = row.get("request")
    return isinstance(request, dict) and all(name in request for name in names)


class _HarContent(Struct, frozen=True):
    text: str | None = None
    encoding: str | None = None

    def body(self) -> Reply:
        if self.encoding != "base64" or not self.text:
            return body_of(self.text)
        pieces = embedded(self.text)  # Polly keeps the body as it travelled: a list of pieces
        try:
            return body_of(b"".join(map(b64decode, pieces if isinstance(pieces, list) else [pieces])))
        except (ValueError, TypeError):
            return None


class _HarRequest(Struct, rename="camel"):
    url: str
    method: str = "POST"
    post_data: _HarContent | None = None


class _HarResponse(Struct, frozen=True):
    status: int = 0
    content: _HarContent = _HarContent()


class _HarEntry(Struct, rename="camel"):
    request: _HarRequest
    response: _HarResponse = _HarResponse()
    started_date_time: Time = None
    time: float | None = None  # milliseconds


class HarReader(HttpReader[_HarEntry]):
    """HTTP archives, as browsers, mitmproxy and Polly write them."""

    kind = "har"
    shape = _HarEntry

    @staticmethod
    def claims(row: Json) -> bool:
        return "startedDateTime" in row and "request" in row

    def read(self, row: _HarEntry, source: Source) -> Found:
        request, response = row.request, row.response
        if request.method.upper() != "POST" or not request.post_data:
            return _sends_no_prompt(source)
        call = self.call(
            source,
            request.url,
            request.post_data.body(),
            response.content.body(),
            time=self.time(row.started_date_time, source),
            status=response.status,
            duration=row.time / 1000 if row.time and row.time > 0 else None,
        )
        return (call,)


class _VcrMessage(Struct):
    """A request or a response. Some projects store a JSON body as `parsed_body`."""

    uri: str = ""
    method: str = ""
    status: Json = {}
    status_code: int = 0
    headers: Json = {}
    body: Any = None
    content: Any = None
    parsed_body: Any = None

    def decoded(self) -> Reply:
        body = self.body.get("string") if isinstance(self.body, dict) else self.body
        return body_of(self.parsed_body or body or self.content)


class _VcrInteraction(Struct):
    request: _VcrMessage
    response: _VcrMessage


class VcrReader(HttpReader[_VcrInteraction]):
    kind = "vcr"
    shape = _VcrInteraction

    @staticmethod
    def claims(row: Json) -> bool:
        return _request_has(row, "uri", "method")

    def read(self, row: _VcrInteraction, source: Source) -> Found:
        request, response = row.request, row.response
        if request.method.upper() != "POST":
            return _sends_no_prompt(source)
        # A cassette has no times of its own, so the reply's Date header stands in.
        date = response.headers.get("Date") or response.headers.get("date")
        time = self.time(str(date[0] if isinstance(date, list) else date), source) if date else None
        code = response.status.get("code")
        status = code if isinstance(code, int) else response.status_code
        return (
            self.call(source, request.uri, request.decoded(), response.decoded(), time=time, status=status),
        )


class _TracedMessage(Struct):
    timestamp: Time = None
    url: str = ""
    method: str = ""
    status_code: int = 0
    body: Any = None
    body_raw: str | None = None


class _TracedPair(Struct):
    request: _TracedMessage
    response: _TracedMessage | None = None


class ClaudeTraceReader(HttpReader[_TracedPair]):
    kind = "claude-trace"
    shape = _TracedPair

    @staticmethod
    def claims(row: Json) -> bool:
        return _request_has(row, "url", "method", "timestamp")

    def read(self, row: _TracedPair, source: Source) -> Found:
        request, response = row.request, row.response or _TracedMessage()
        if request.method.upper() != "POST":
            return _sends_no_prompt(source)
        start = self.time(request.timestamp, source)
        call = self.call(
            source,
            request.url,
            body_of(request.body),
            body_of(response.body_raw or response.body),
            time=start,
            status=response.status_code,
            duration=elapsed(start, self.time(response.timestamp, source)),
        )
        return (call,)
