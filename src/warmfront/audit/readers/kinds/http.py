"""Exchange logs and bare bodies: what went over HTTP, as it went."""

from base64 import b64decode
from functools import lru_cache
from operator import attrgetter
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from msgspec import Raw, Struct
from msgspec.msgpack import Encoder
from xxhash import xxh3_64_intdigest

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Skip
from warmfront.audit.readers.reader import Context, Found, Reader, Row, identity
from warmfront.audit.readers.rows import BadRow, decode, embedded
from warmfront.audit.readers.times import Time
from warmfront.wire import FORMATS, Format, Json, StreamMeter, detect_format, guess_format
from warmfront.wire.undecoded import Undecoded

Label = str | int | None
# A reply's JSON, the events of its stream, or the stream's bytes.
Reply = Json | list[Any] | bytes | None

_WORTH_KEEPING = range(1_000, 200_000)  # bytes in a list such as the tools or the system prompt's blocks
_LISTS_KEPT = 32
_joined = Encoder().encode
_atoms = attrgetter("atoms")


class HttpReader(Reader[Row]):
    def call(self, source: Source, url: str, body: Any, reply: Reply, **fields: Any) -> CallRecord | Skip:
        """The call behind a request and its reply, either of which may be missing."""
        url, endpoint = _public(url)
        format = detect_format(url) if endpoint else _guess(body, reply)
        if format is None:
            if endpoint:
                return Skip("unsupported", endpoint, source)
            raise BadRow("has no URL, and its request is of no known API")
        response = merged(format, reply)
        usage = format.usage(response) if response else None
        exchange = CallRecord(
            source=source, kind=self.kind, format=format.name, model=usage.model if usage else "",
            url=url, usage=usage, **fields,
        )  # fmt: skip
        self.with_prompt(exchange, body)
        if exchange.succeeded and not usage and response.get("error"):
            exchange.status = 500
        if exchange.succeeded and not usage and not exchange.outline:
            if isinstance(body, dict) and "prompt" in body:
                return Skip("unsupported", "text completions", source)
            raise BadRow(f"has neither a readable {format.name} request nor token counts")
        reply_id = response.get("id") or response.get("responseId")
        if isinstance(reply_id, str) and not exchange.identity:
            # Test servers give every reply the same id, so the id alone does not make a repeat.
            segments = exchange.outline.segments if exchange.outline else ()
            prompt = b"".join(map(_atoms, segments))
            counts = f"{usage.read} {usage.write} {usage.fresh} {usage.output}" if usage else ""
            exchange.identity = identity(reply_id, exchange.time, exchange.scope, counts, prompt)
        return exchange


def merged(format: Format, reply: Reply) -> Json:
    """A reply or a stream as one JSON object, as far as metering needs it."""
    if reply is None or isinstance(reply, dict):
        return reply or {}
    meter = StreamMeter(format)
    if isinstance(reply, bytes):
        meter.feed(reply)
    else:
        try:
            for event in reply:
                meter.add(event)
        except (AttributeError, TypeError) as error:
            raise BadRow("its reply is a list of something other than stream events") from error
    return meter.response()


def reply_of(value: Any) -> Reply:
    value = embedded(value)
    if isinstance(value, str):
        return value.encode()
    return value if isinstance(value, dict | list) else None


@lru_cache(maxsize=256)
def _public(url: str) -> tuple[str, str]:
    """The URL without the places that hold keys, and its endpoint unless it is only a base URL."""
    try:
        parts = urlsplit(url.strip())
    except ValueError as error:
        raise BadRow("its URL is not valid") from error
    host = parts.netloc.rpartition("@")[2]
    is_base = parts.path.rstrip("/") in ("", "/v1")
    return urlunsplit((parts.scheme, host, parts.path, "", "")), "" if is_base else host + parts.path


def _guess(body: Any, reply: Reply) -> Format | None:
    """Anthropic's and OpenAI's requests can look alike, but their usage is counted differently."""
    format = guess_format(body) if isinstance(body, dict) else None
    if format and format.name not in ("anthropic", "chat"):
        return format
    if isinstance(reply, bytes):
        return FORMATS["anthropic" if b"message_start" in reply[:200] else "chat"] if format else None
    if isinstance(reply, dict) and isinstance(counts := reply.get("usage"), dict):
        if "prompt_tokens" in counts:
            return FORMATS["chat"]
        if "input_tokens" in counts:
            return FORMATS["responses" if "input_tokens_details" in counts else "anthropic"]
    return format


def label(value: Label) -> str:
    return "" if value is None else str(value)


class _Record(Struct):
    request: Any
    response: Any = None
    response_sse: str | None = None
    response_b64: str | None = None
    time: Time = None
    url: str | None = None
    provider: str | None = None
    status: int | None = None
    scope: Label = None
    route: Label = None
    conversation: Label = None
    ttft: float | None = None
    duration: float | None = None


class _Skimmed(_Record):
    request: dict[str, list[Raw] | Json | str | int | float | bool | None]


class ExchangeReader(HttpReader[_Record]):
    kind = "exchange"
    shape = _Record
    skim = _Skimmed

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._decoded: dict[int, list[Any]] = {}

    @staticmethod
    def claims(row: Json) -> bool:
        return "request" in row

    def is_familiar(self, row: _Record) -> bool:
        # Without a URL, telling the API takes every message, so nothing is gained by leaving them undecoded.
        return bool(row.url)

    def _lazily(self, request: Json) -> Json:
        """Most of a request has been seen before, and fingerprinting knows it by its text."""
        for name, value in request.items():
            if type(value) is list:
                request[name] = Undecoded(value) if name in ("messages", "input") else self._items(value)
        return request

    def _items(self, raws: list[Raw]) -> list[Any]:
        text = _joined(raws)
        digest = xxh3_64_intdigest(text)
        if (items := self._decoded.get(digest)) is None:
            items = list(map(decode, raws))
            if len(text) in _WORTH_KEEPING:
                if len(self._decoded) >= _LISTS_KEPT:
                    self._decoded.clear()
                self._decoded[digest] = items
        return items

    def read(self, row: _Record, source: Source) -> Found:
        body = self._lazily(row.request) if isinstance(row, _Skimmed) else embedded(row.request)
        reply = reply_of(row.response_sse or row.response)
        if row.response_b64:
            try:
                reply = b64decode(row.response_b64)
            except ValueError as error:
                raise BadRow("`response_b64` is not base64") from error
        call = self.call(
            source, row.url or "", body, reply,
            time=self.time(row.time, source), status=200 if row.status is None else row.status,
            scope=label(row.scope), route=label(row.route), conversation=label(row.conversation),
            provider=row.provider or "", ttft=row.ttft, duration=row.duration,
        )  # fmt: skip
        return (call,)


class BodyReader(HttpReader[Json]):
    """A request alone, a reply alone, or a request with the reply's `usage` and a time added."""

    kind = "bodies"
    shape = dict

    @staticmethod
    def claims(row: Json) -> bool:
        if "messages" in row or "contents" in row:
            return isinstance(row.get("messages", row.get("contents")), list)
        return "model" in row and ("input" in row or isinstance(row.get("usage"), dict))

    def read(self, row: Json, source: Source) -> Found:
        stamp = next((row[key] for key in ("time", "ts", "timestamp", "created") if key in row), None)
        is_request = "messages" in row or "contents" in row or "input" in row
        reply = row if "usage" in row else reply_of(row.get("response"))
        time = self.time(stamp if isinstance(stamp, int | float | str) else None, source)
        yield self.call(source, "", row if is_request else None, reply, time=time)
