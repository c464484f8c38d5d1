"""Exchange logs and bare bodies: the two kinds that any program can write."""

from base64 import b64decode
from typing import Any

from msgspec import Raw, Struct

from warmfront.accounts.record import Source
from warmfront.audit.readers.counts import format_of_reply, refuse_unknown_counts
from warmfront.audit.readers.kinds.http import HttpReader, Reply, body_of, format_at
from warmfront.audit.readers.reader import Found, Label, label
from warmfront.audit.readers.rows import BadRow, decode, embedded
from warmfront.audit.readers.times import Time
from warmfront.wire import Json
from warmfront.wire.undecoded import Undecoded

_HISTORY_FIELDS = ("messages", "input", "contents")
_TIME_FIELDS = ("time", "ts", "timestamp", "created")
# Any one of these shows that a list of messages is a request, and not a saved chat or a training example.
_REQUEST_FIELDS = frozenset(
    {"model", "modelId", "anthropic_version", "max_tokens", "max_completion_tokens", "inferenceConfig"}
    | {"generationConfig", "systemInstruction", "usage", "response"}
)
_PROMPT_FIELDS = frozenset({*_HISTORY_FIELDS, *_TIME_FIELDS, "system", "tools", "temperature", "stream"})
_SAVED_CHAT_FIELDS = frozenset({*_TIME_FIELDS, "created_at", "createdAt", "create_time"})  # of a message


class _Exchange(Struct):
    request: Any
    response: Any = None
    response_sse: str | None = None
    response_b64: str | None = None
    usage: Json | None = None
    time: Time = None
    url: str | None = None
    provider: str | None = None
    status: int | None = None
    scope: Label = None
    route: Label = None
    conversation: Label = None
    title: Label = None
    tags: Any = None
    ttft: float | None = None
    duration: float | None = None


class _UndecodedExchange(_Exchange):
    request: dict[str, list[Raw] | Json | str | int | float | bool | None]


class ExchangeReader(HttpReader[_Exchange]):
    kind = "exchange"
    shape = _Exchange
    quick_shape = _UndecodedExchange

    @staticmethod
    def claims(row: Json) -> bool:
        return "request" in row

    def typed(self, row: Json) -> _Exchange:
        exchange = super().typed(row)
        if not _may_hold_counts(exchange):
            refuse_unknown_counts({**row, "request": None, "response": None, "tags": None})
        return exchange

    def is_familiar(self, row: _Exchange) -> bool:
        # Without a URL, telling the API takes every message, so nothing is gained by leaving them undecoded.
        return bool(row.url)

    def read(self, row: _Exchange, source: Source) -> Found:
        tags = row.tags if isinstance(row.tags, dict) else {}
        call = self.call(
            source,
            row.url or "",
            _lazily(row.request, row.url) if isinstance(row, _UndecodedExchange) else embedded(row.request),
            _reply(row),
            time=self.time(row.time, source),
            status=200 if row.status is None else row.status,
            provider=row.provider or "",
            scope=label(row.scope),
            route=label(row.route),
            conversation=label(row.conversation),
            title=label(row.title),
            tags={name: label(value) for name, value in tags.items() if value is not None},
            ttft=row.ttft,
            duration=row.duration,
        )
        return (call,)


def _may_hold_counts(row: _Exchange) -> bool:
    """Whether the counts are where the format has them, or the call failed and has none."""
    reply = row.response
    if isinstance(reply, dict):
        reply = any(map(reply.get, ("usage", "usageMetadata", "error")))
    return bool(reply or row.response_sse or row.response_b64 or row.usage)


def _lazily(request: Json, url: str | None) -> Json:
    """Most of a prompt has been seen before, and fingerprinting knows it by its text."""
    format = format_at(url or "")
    for name, value in request.items():
        if type(value) is list:
            is_prompt = format and name in format.prompt_fields
            request[name] = Undecoded(value) if is_prompt else list(map(decode, value))
    return request


def _reply(row: _Exchange) -> Reply:
    if row.response_b64:
        try:
            return b64decode(row.response_b64)
        except ValueError as error:
            raise BadRow("`response_b64` is not base64") from error
    if (
        row.usage
        and not row.response_sse
        and not (isinstance(row.response, dict) and format_of_reply(row.response))
    ):
        return {"usage": row.usage}
    return body_of(row.response_sse or row.response)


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
        is_request = any(name in row for name in _HISTORY_FIELDS)
        reply = row if "usage" in row or "usageMetadata" in row else body_of(row.get("response"))
        if is_request:
            _refuse_saved_chats(row, has_reply=bool(reply))
        stamp = next((row[name] for name in _TIME_FIELDS if name in row), None)
        time = self.time(stamp if isinstance(stamp, int | float | str) else None, source)
        return (self.call(source, "", row if is_request else None, reply, time=time),)


def _refuse_saved_chats(row: Json, has_reply: bool) -> None:
    """Many programs save a whole conversation under `messages`, which must not pass for one request."""
    messages = row.get("messages") or ()
    extended = [message for message in messages if isinstance(message, dict) and len(message) > 2]
    refuse_unknown_counts({**({} if has_reply else row), "messages": extended})
    is_bare_prompt = _PROMPT_FIELDS.issuperset(row) and not _ends_with_reply(row)
    is_request = is_bare_prompt or not _REQUEST_FIELDS.isdisjoint(row)
    if not is_request or any(not _SAVED_CHAT_FIELDS.isdisjoint(message) for message in extended):
        raise BadRow("it has messages, but looks like a saved conversation and not like a request")


def _ends_with_reply(row: Json) -> bool:
    match row.get("messages") or row.get("contents"):
        case [*_, {"role": "assistant" | "model"}]:
            return True
    return False
