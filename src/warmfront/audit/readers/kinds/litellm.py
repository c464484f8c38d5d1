"""LiteLLM's standard logging payloads and its spend logs."""

from typing import Any

from msgspec import Struct, field

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Skip
from warmfront.audit.readers.kinds.http import Label, label
from warmfront.audit.readers.reader import Found, Reader, elapsed, identity
from warmfront.audit.readers.rows import embedded
from warmfront.audit.readers.times import Time
from warmfront.wire import FORMATS, Json, Usage

_FORMATS = {
    "completion": "chat", "acompletion": "chat", "": "chat",
    "anthropic_messages": "anthropic", "responses": "responses", "aresponses": "responses",
}  # fmt: skip


class _Payload(Struct):
    call_type: str | None = None
    id: Label = None
    request_id: Label = None
    model: str | None = None
    api_base: str | None = None
    status: str | None = None
    stream: bool | None = None
    cache_hit: Any = None
    start: Time = field(default=None, name="startTime")
    end: Time = field(default=None, name="endTime")
    first_token: Time = field(default=None, name="completionStartTime")
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    metadata: Any = None
    messages: Any = None
    model_parameters: Any = None
    proxy_server_request: Any = None
    response: Any = None


class LiteLlmReader(Reader[_Payload]):
    kind = "litellm"
    shape = _Payload

    @staticmethod
    def claims(row: Json) -> bool:
        return "call_type" in row and "startTime" in row

    def read(self, row: _Payload, source: Source) -> Found:
        format = _FORMATS.get(row.call_type or "")
        if format is None:
            yield Skip("unsupported", f"LiteLLM {row.call_type}", source)
            return
        if str(row.cache_hit).lower() == "true":
            yield Skip("unsupported", "answered from LiteLLM's own response cache", source)
            return
        start, end = self.time(row.start, source), self.time(row.end, source)
        first_token = self.time(row.first_token, source)
        failed = row.status == "failure"
        call_id = row.id or row.request_id
        exchange = CallRecord(
            source=source, kind=self.kind, format=format, model=row.model or "", time=start,
            scope=row.api_base or "", status=500 if failed else 200, usage=None if failed else _usage(row),
            # Without a stream, LiteLLM gives the end of the reply as its start.
            ttft=elapsed(start, first_token) if row.stream or first_token != end else None,
            duration=elapsed(start, end),
            identity=identity(label(call_id), int(start or 0)) if call_id else 0,
        )  # fmt: skip
        yield self.with_prompt(exchange, _request(row, format))


def _object(value: Any) -> Json:
    value = embedded(value)
    return value if isinstance(value, dict) else {}


def _usage(row: _Payload) -> Usage | None:
    """Whatever the provider, LiteLLM restates its counts in the terms of Chat Completions."""
    metadata = _object(row.metadata)
    counts = {
        "prompt_tokens": row.prompt_tokens,
        "completion_tokens": row.completion_tokens,
        **_object(
            metadata.get("usage_object")
            or metadata.get("additional_usage_values")
            or _object(row.response).get("usage")
        ),
    }
    details = _object(counts.get("prompt_tokens_details"))
    if split := details.get("cache_creation_token_details"):
        counts["prompt_tokens_details"] = {**details, "cache_creation": split}
    return FORMATS["chat"].usage({"usage": counts, "model": row.model})


def _request(row: _Payload, format: str) -> Json | None:
    field_name = FORMATS[format].messages_field
    stored = _object(row.proxy_server_request)
    messages = stored.get(field_name) or embedded(row.messages)
    if not isinstance(messages, list) or not messages or "redacted-by-litellm" in str(messages[0])[:80]:
        return None
    return {**_object(row.model_parameters), **stored, "model": row.model, field_name: messages}
