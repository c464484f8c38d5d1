"""OpenTelemetry spans, from OTLP, Tempo, Jaeger or the SDK's console exporter.

Their attributes follow the GenAI conventions, OpenLLMetry or OpenInference.
"""

import math
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Skip
from warmfront.audit.readers.counts import inclusive_usage, native_format, with_lifetimes
from warmfront.audit.readers.kinds.otel_prompts import prompt_of
from warmfront.audit.readers.kinds.spans import SpanReader, first_of
from warmfront.audit.readers.reader import Found, elapsed, identity
from warmfront.audit.readers.times import Time
from warmfront.wire import Json, Usage

_INPUT = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
_OUTPUT = ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion")
_READ = (
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.input_tokens.cached",
    "llm.token_count.prompt_details.cache_read",
)
_WRITE = (
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "gen_ai.usage.cache_write.input_tokens",
    "llm.token_count.prompt_details.cache_write",
)
_MODEL = ("gen_ai.request.model", "gen_ai.response.model", "llm.model_name")
_TIER = ("openai.response.service_tier", "gen_ai.openai.response.service_tier")
_OPERATION = ("gen_ai.operation.name", "llm.request.type", "openinference.span.kind")
_GENERATING = ("chat", "text_completion", "completion", "generate_content", "llm")


class _SpanAttribute(Struct):
    key: str
    value: Any = None


class _SpanReference(Struct):
    span: str = field(default="", name="spanID")


class _OtelSpan(Struct, rename="camel"):
    """OTLP's fields, then Jaeger's, then the console exporter's."""

    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str | None = None
    start_time_unix_nano: Time = None
    end_time_unix_nano: Time = None
    attributes: list[_SpanAttribute] | Json | None = None
    status: Json | None = None

    jaeger_trace: str = field(default="", name="traceID")
    jaeger_span: str = field(default="", name="spanID")
    references: list[_SpanReference] | None = None
    start_time: Time = None
    duration: float | None = None  # microseconds
    tags: list[_SpanAttribute] | None = None

    context: dict[str, str] = {}
    console_parent: str | None = field(default=None, name="parent_id")
    console_start: Time = field(default=None, name="start_time")
    console_end: Time = field(default=None, name="end_time")

    def ids(self) -> tuple[str, str, str]:
        """Those of its trace, itself and its parent."""
        referred = self.references[0].span if self.references else ""
        return (
            self.trace_id or self.jaeger_trace or self.context.get("trace_id", ""),
            self.span_id or self.jaeger_span or self.context.get("span_id", ""),
            self.parent_span_id or self.console_parent or referred,
        )


class OtelReader(SpanReader[_OtelSpan]):
    """Each span comes as a row."""

    kind = "otel"
    shape = _OtelSpan

    @staticmethod
    def claims(row: Json) -> bool:
        return "spanId" in row or "spanID" in row or ("context" in row and "attributes" in row)

    def read(self, row: _OtelSpan, source: Source) -> Found:
        trace, span, parent = row.ids()
        listed = row.attributes or row.tags or {}
        attributes = listed if isinstance(listed, dict) else dict(_plain(listed))
        operation = str(first_of(attributes, _OPERATION)).lower()
        call = None
        if operation.startswith(("embed", "rerank")):
            yield Skip("unsupported", f"{operation} spans", source)
        elif first_of(attributes, _INPUT) is not None or (
            operation in _GENERATING and first_of(attributes, _MODEL)
        ):
            call = self._call(row, attributes, source)
            call.identity = identity(trace, span) if span else 0
        yield from self.add(trace, span or str(source), parent, call)

    def _call(self, row: _OtelSpan, attributes: Json, source: Source) -> CallRecord:
        model = str(first_of(attributes, _MODEL) or "")
        start = self.time(row.start_time_unix_nano or row.start_time or row.console_start, source)
        end = self.time(row.end_time_unix_nano or row.console_end, source)
        usage = _usage(attributes)
        status = row.status or {}
        failed = status.get("code", status.get("status_code")) in (2, "STATUS_CODE_ERROR", "ERROR")
        call = CallRecord(
            source=source,
            kind=self.kind,
            format=native_format(model),
            model=model,
            time=start,
            route=str(attributes.get("gen_ai.agent.name") or ""),
            usage=usage,
            approximate=True,
            status=500 if not usage and (failed or attributes.get("error") is True) else 200,
            ttft=_number(attributes.get("gen_ai.response.time_to_first_chunk")),
            duration=row.duration / 1e6 if row.duration else elapsed(start, end),
        )
        self.with_messages(call, prompt_of(attributes))
        # One session's calls may be to several agents, which their prompts tell apart better than an id.
        if not call.outline:
            call.conversation = str(first_of(attributes, ("gen_ai.conversation.id", "session.id")) or "")
        return call


def _usage(attributes: Json) -> Usage | None:
    total, read, write, output = (
        _number(first_of(attributes, names)) for names in (_INPUT, _READ, _WRITE, _OUTPUT)
    )
    by_lifetime = {
        lifetime: _number(attributes.get(f"anthropic.usage.cache_creation.ephemeral_{lifetime}_input_tokens"))
        for lifetime in ("5m", "1h")
    }
    tier = first_of(attributes, _TIER)
    return with_lifetimes(inclusive_usage(total, read, write, output, tier), by_lifetime)


def _plain(attributes: list[_SpanAttribute]) -> Iterator[tuple[str, Any]]:
    """OTLP wraps each value in an object that names its type."""
    for attribute in attributes:
        value = attribute.value
        yield attribute.key, next(iter(value.values()), None) if isinstance(value, dict) else value


def _number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None
