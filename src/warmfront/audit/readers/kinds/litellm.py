"""LiteLLM's standard logging payloads and its spend logs."""

from typing import Any

from msgspec import Struct, field

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Skip
from warmfront.audit.readers.counts import native_format
from warmfront.audit.readers.reader import Found, Label, Reader, elapsed, identity, label, labels
from warmfront.audit.readers.rows import embedded
from warmfront.audit.readers.times import Time
from warmfront.wire import FORMATS, Json, Usage

_FORMATS = {
    "completion": "chat",
    "acompletion": "chat",
    "": "chat",
    "anthropic_messages": "anthropic",
    "responses": "responses",
    "aresponses": "responses",
    "_aresponses_websocket": "responses",
    "generate_content": "gemini",
    "agenerate_content": "gemini",
    "generate_content_stream": "gemini",
    "agenerate_content_stream": "gemini",
}


class _LiteLlmPayload(Struct):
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
    end_user: Any = None
    metadata: Any = None
    messages: Any = None
    model_parameters: Any = None
    proxy_server_request: Any = None
    response: Any = None


class LiteLlmReader(Reader[_LiteLlmPayload]):
    kind = "litellm"
    shape = _LiteLlmPayload

    @staticmethod
    def claims(row: Json) -> bool:
        return "call_type" in row and "startTime" in row

    def read(self, row: _LiteLlmPayload, source: Source) -> Found:
        format = _format(row)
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
        call = CallRecord(
            source=source,
            kind=self.kind,
            format=format,
            model=row.model or "",
            time=start,
            scope=row.api_base or "",
            status=500 if failed else 200,
            usage=None if failed else _usage(row),
            # Without a stream, LiteLLM gives the end of the reply as its start.
            ttft=elapsed(start, first_token) if row.stream or first_token != end else None,
            duration=elapsed(start, end),
            tags=_tags(row),
            identity=identity(label(call_id), int(start or 0)) if call_id else 0,
        )
        yield self.with_prompt(call, _request(row, format))


def _format(row: _LiteLlmPayload) -> str | None:
    # A call that was passed through may be to any API. It is a model's if it has a reply's counts.
    if "pass" in (row.call_type or "") and (usage := _usage(row)) and usage.output:
        return native_format(row.model or "")
    return _FORMATS.get(row.call_type or "")


def _tier(row: _LiteLlmPayload) -> Any:
    """That which served the call, or else that which was asked for."""
    places = (row.response, row.model_parameters, row.proxy_server_request)
    return next((tier for place in places if (tier := _object(place).get("service_tier"))), None)


def _tags(row: _LiteLlmPayload) -> dict[str, str]:
    metadata = _object(row.metadata)
    team, key = metadata.get("user_api_key_team_alias"), metadata.get("user_api_key_alias")
    return labels(team=team, api_key=key, user=row.end_user)


def _object(value: Any) -> Json:
    value = embedded(value)
    return value if isinstance(value, dict) else {}


def _usage(row: _LiteLlmPayload) -> Usage | None:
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
    return FORMATS["chat"].usage({"usage": counts, "model": row.model, "service_tier": _tier(row)})


def _request(row: _LiteLlmPayload, format: str) -> Json | None:
    field_name = FORMATS[format].messages_field
    stored = _object(row.proxy_server_request)
    messages = stored.get(field_name) or embedded(row.messages)
    if not isinstance(messages, list) or not messages or "redacted-by-litellm" in str(messages[0])[:80]:
        return None
    return {**_object(row.model_parameters), **stored, "model": row.model, field_name: messages}
