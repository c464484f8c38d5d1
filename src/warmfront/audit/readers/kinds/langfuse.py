"""Langfuse's observations, from a trace download, an export or its API."""

import re
from typing import Any

from msgspec import Struct

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.readers.counts import inclusive_usage, native_format, with_lifetimes
from warmfront.audit.readers.kinds.spans import SpanReader, first_of
from warmfront.audit.readers.reader import Found, elapsed, identity
from warmfront.audit.readers.rows import embedded
from warmfront.audit.readers.times import Time
from warmfront.wire import Json, Usage

_READ = (
    "input_cache_read",
    "input_cached_tokens",
    "cache_read_input_tokens",
    "prompt_details.cache_read",
    "cache_read.input_tokens",
)
_WRITE = (
    "input_cache_creation",
    "input_cache_write_tokens",
    "cache_creation_input_tokens",
    "prompt_details.cache_write",
    "cache_creation.input_tokens",
)
_WRITE_BY_LIFETIME = re.compile(r"(?:ephemeral|creation)_(5m|1h)")


class _LangfuseObservation(Struct, rename="camel"):
    id: str
    type: str
    trace_id: str | None = None
    parent_observation_id: str | None = None
    start_time: Time = None
    end_time: Time = None
    completion_start_time: Time = None
    level: str | None = None
    model: str | None = None
    input: Any = None
    usage_details: dict[str, int | None] | None = None
    usage: Json | None = None


class LangfuseReader(SpanReader[_LangfuseObservation]):
    """Each observation comes as a row."""

    kind = "langfuse"
    shape = _LangfuseObservation

    @staticmethod
    def claims(row: Json) -> bool:
        return "traceId" in row and "type" in row and "startTime" in row

    def read(self, row: _LangfuseObservation, source: Source) -> Found:
        call = self._call(row, source) if row.type.upper() == "GENERATION" else None
        return self.add(row.trace_id or "", row.id, row.parent_observation_id or "", call)

    def _call(self, row: _LangfuseObservation, source: Source) -> CallRecord:
        start, model = self.time(row.start_time, source), row.model or ""
        usage = _usage(row.usage_details or row.usage or {})
        call = CallRecord(
            source=source,
            kind=self.kind,
            format=native_format(model),
            model=model,
            time=start,
            usage=usage,
            status=500 if row.level == "ERROR" and not usage else 200,
            approximate=True,
            ttft=elapsed(start, self.time(row.completion_start_time, source)),
            duration=elapsed(start, self.time(row.end_time, source)),
            identity=identity(row.trace_id, row.id),
        )
        if not self.with_messages(call, _prompt(embedded(row.input))).outline:
            call.conversation = row.trace_id or ""
        return call


def _usage(details: Json) -> Usage | None:
    counts = {key: value for key, value in details.items() if isinstance(value, int)}
    by_lifetime = {found[1]: counts[key] for key in counts if (found := _WRITE_BY_LIFETIME.search(key))}
    read, write = first_of(counts, _READ), first_of(counts, _WRITE)
    if by_lifetime:  # the sum is then zero, or absent, or the same tokens again
        write = max(write or 0, sum(by_lifetime.values()))
    prompt, output = counts.get("input", counts.get("input_tokens", 0)), counts.get("output", 0)
    # Langfuse's own rule is that no two keys overlap, but some integrations leave cached tokens in
    # `input`. The total tells which.
    if counts.get("total") != prompt + output and "prompt_details.cache_read" not in counts:
        prompt += (read or 0) + (write or 0) + counts.get("input_audio", 0)
        output += sum(count for key, count in counts.items() if key.startswith("output_"))
    return with_lifetimes(inclusive_usage(prompt, read, write, output), by_lifetime) if prompt else None


def _prompt(logged: Any) -> Any:
    """The LangChain integration appends the tools as messages, and keeps tool calls in a field of its own."""
    if not isinstance(logged, list) or not all(isinstance(item, dict) and "role" in item for item in logged):
        return logged if isinstance(logged, dict) else None
    tools, messages = [], []
    for message in logged:
        if message["role"] == "tool" and isinstance(message.get("content"), dict):
            tools.append(message["content"])
        else:
            extra = message.get("additional_kwargs")
            plain = {key: value for key, value in message.items() if key != "additional_kwargs"}
            messages.append({**plain, **extra} if isinstance(extra, dict) else plain)
    return {"tools": tools, "messages": messages} if messages else None
