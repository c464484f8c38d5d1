"""The logs of harnesses that run agents: Inspect, mini-swe-agent and OpenHands."""

from collections.abc import Iterable, Iterator
from pathlib import PureWindowsPath
from typing import Any

from msgspec import Struct

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Skip
from warmfront.audit.readers.counts import format_of_reply, inclusive_usage, native_format
from warmfront.audit.readers.kinds.http import HttpReader, body_of
from warmfront.audit.readers.reader import Found, Label, elapsed, identity, labels
from warmfront.audit.readers.rows import objects_in
from warmfront.audit.readers.times import Time
from warmfront.wire import Json, Usage

_ATTACHMENT = "attachment://"


class _InspectCounts(Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    input_tokens_cache_read: int | None = None
    input_tokens_cache_write: int | None = None

    def usage(self) -> Usage | None:
        read, write, total = self.input_tokens_cache_read, self.input_tokens_cache_write, self.input_tokens
        # Providers and versions differ on whether the input includes the cache's counts. The total tells.
        if self.total_tokens >= total + self.output_tokens + (read or 0) + (write or 0):
            total += (read or 0) + (write or 0)
        return inclusive_usage(total, read, write, self.output_tokens) if total else None


class _InspectOutput(Struct, frozen=True):
    usage: _InspectCounts | None = None


class _InspectCall(Struct):
    request: Json = {}
    response: Any = None
    # Newer versions keep the messages of a sample's calls in one pool, and refer to ranges of it.
    call_refs: list[tuple[int, int]] | None = None
    call_key: str | None = None

    def whole_request(self, pools: Any) -> Json:
        if not self.call_refs:
            return self.request
        pool = objects_in(pools.get("calls")) if isinstance(pools, dict) else []
        messages = [message for start, stop in self.call_refs for message in pool[start:stop]]
        return {**self.request, self.call_key or "messages": messages} if messages else {}


class _InspectEvent(Struct):
    sample: Label
    model: str
    conversation: str
    attachments: Any = None
    events_data: Any = None
    timestamp: Time = None
    completed: Time = None
    cache: str | None = None
    error: str | None = None
    output: _InspectOutput = _InspectOutput()
    call: _InspectCall | None = None  # newer versions store only the first few


class InspectReader(HttpReader[_InspectEvent]):
    """Each sample of an evaluation comes as a row, and holds an event for each call."""

    kind = "inspect"
    shape = _InspectEvent

    @staticmethod
    def claims(row: Json) -> bool:
        return "epoch" in row and isinstance(row.get("events"), list)

    def parts(self, row: Json) -> Iterable[Json]:
        shared = {name: row.get(name) for name in ("attachments", "events_data")}
        shared["sample"] = str(row.get("id"))
        shared["conversation"] = str(row.get("uuid") or f"{row.get('id')}/{row['epoch']}")
        return (event | shared for event in _model_events(row))

    def read(self, row: _InspectEvent, source: Source) -> Found:
        if row.cache == "read":
            return (Skip("unsupported", "answered from Inspect's own response cache", source),)
        start, model = self.time(row.timestamp, source), row.model.partition("/")[2] or row.model
        facts: Json = {
            "time": start,
            "duration": elapsed(start, self.time(row.completed, source)),
            "model": model,
        }
        response = row.call.response if row.call else None
        call: CallRecord | Skip
        if row.call and isinstance(response, dict) and format_of_reply(response):
            request = _attached(row.call.whole_request(row.events_data), row.attachments)
            call = self.call(source, "", request, response, **facts)
        else:
            usage = row.output.usage.usage() if row.output.usage else None
            call = CallRecord(
                source=source, kind=self.kind, format=native_format(model), usage=usage, **facts
            )
            call.status = 500 if row.error and not usage else 200
            call.identity = identity(row.sample, start, model, repr(usage)) if start else 0
        if isinstance(call, CallRecord):
            call.route, call.title, call.tags = self.kind, f"Sample {row.sample}", labels(sample=row.sample)
            # One sample may run several agents, which their prompts tell apart better than an id.
            call.conversation = "" if call.outline else row.conversation
        return (call,)


def _model_events(parent: Json) -> Iterator[Json]:
    for event in objects_in(parent.get("events")):
        if event.get("event") == "model":
            yield event
        yield from _model_events(event)  # older logs nest the events of a tool or a subtask


def _attached(value: Any, attachments: Any) -> Any:
    """Inspect stores each long text once, and refers to it."""
    if isinstance(value, dict):
        return {name: _attached(inner, attachments) for name, inner in value.items()}
    if isinstance(value, list):
        return [_attached(item, attachments) for item in value]
    if isinstance(value, str) and value.startswith(_ATTACHMENT) and isinstance(attachments, dict):
        return attachments.get(value.removeprefix(_ATTACHMENT), value)
    return value


class _TrajectoryStep(Struct):
    response: Json
    task: Label = None
    timestamp: Time = None


class MiniSweAgentReader(HttpReader[_TrajectoryStep]):
    """A trajectory holds each reply. Its markers are added as it is sent, so its prompts are not used."""

    kind = "mini-swe-agent"
    shape = _TrajectoryStep

    @staticmethod
    def claims(row: Json) -> bool:
        info = row.get("info")
        is_its_own = str(row.get("trajectory_format")).startswith("mini-swe-agent")
        return "messages" in row and (is_its_own or (isinstance(info, dict) and "mini_version" in info))

    def parts(self, row: Json) -> Iterable[Json]:
        for message in objects_in(row["messages"]):
            extra = message["extra"] if isinstance(message.get("extra"), dict) else {}
            # With the Responses API, the message is the reply itself.
            if response := extra.get("response") or (message if "usage" in message else None):
                yield {
                    "response": response,
                    "task": row.get("instance_id"),
                    "timestamp": extra.get("timestamp"),
                }

    def read(self, row: _TrajectoryStep, source: Source) -> Found:
        created = row.response.get("created") or row.response.get("created_at")
        call = self.call(
            source,
            "",
            None,
            row.response,
            time=self.time(created if isinstance(created, int | float) else row.timestamp, source),
            route=self.kind,
            conversation=f"{source.file}:{source.line}",
            title=str(row.task or PureWindowsPath(source.file).name.removesuffix(".traj.json")),
        )
        return (call,)


class _OpenHandsCompletion(Struct):
    kwargs: Json
    response: Any = None
    messages: list[Any] | None = None
    input: list[Any] | None = None
    instructions: str | None = None
    timestamp: Time = None  # of the end
    latency_sec: float | None = None
    error: Any = None


class OpenHandsReader(HttpReader[_OpenHandsCompletion]):
    """One file for each call, with the arguments that were given to LiteLLM."""

    kind = "openhands"
    shape = _OpenHandsCompletion

    @staticmethod
    def claims(row: Json) -> bool:
        return (
            "kwargs" in row
            and ("messages" in row or "input" in row)
            and ("response" in row or "error" in row)
        )

    def read(self, row: _OpenHandsCompletion, source: Source) -> Found:
        prompt = (
            {"messages": row.messages}
            if row.messages
            else {"input": row.input, "instructions": row.instructions}
        )
        settings = {name: value for name, value in row.kwargs.items() if not name.startswith("extra_")}
        reply, end = body_of(row.response), self.time(row.timestamp, source)
        model = reply.get("model") if isinstance(reply, dict) else None
        call = self.call(
            source,
            "",
            {"model": model or "", **settings, **prompt},
            reply,
            time=end and end - (row.latency_sec or 0),
            duration=row.latency_sec,
            status=500 if row.error else 200,
        )
        return (call,)
