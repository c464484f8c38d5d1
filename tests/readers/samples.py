"""One made-up conversation, written as each kind of log would write it."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import formatdate

from msgspec.json import encode

MODEL = "claude-sonnet-4-5"
URL = "https://api.anthropic.com/v1/messages"
START = 1_790_000_000


@dataclass
class Call:
    session: str
    id: str
    time: float
    system: str
    messages: list
    read: int
    write: int
    fresh: int = 3
    output: int = 40

    @property
    def total(self):
        return self.read + self.write + self.fresh

    @property
    def request(self):
        marker = {"type": "ephemeral"}
        return {
            "model": MODEL, "max_tokens": 500, "system": self.system, "messages": self.messages,
            "cache_control": marker,
        }  # fmt: skip

    @property
    def chat(self):
        return [{"role": "system", "content": self.system}, *self.messages]

    @property
    def reply(self):
        usage = {
            "input_tokens": self.fresh, "output_tokens": self.output, "service_tier": "standard",
            "cache_read_input_tokens": self.read, "cache_creation_input_tokens": self.write,
            "cache_creation": {"ephemeral_5m_input_tokens": self.write, "ephemeral_1h_input_tokens": 0},
        }  # fmt: skip
        content = [{"type": "text", "text": "The ferry leaves at noon."}]
        return {"id": f"msg_{self.id}", "type": "message", "model": MODEL, "content": content, "usage": usage}

    @property
    def chat_usage(self):
        details = {"cached_tokens": self.read, "cache_write_tokens": self.write}
        return {
            "prompt_tokens": self.total,
            "completion_tokens": self.output,
            "prompt_tokens_details": details,
        }


def conversation(turns=3, session="s1", start=START, system_lines=3, words=8, line="Sell tickets for pier"):
    system = "".join(
        f"{line} {number}, and say when the last boat sails.\n" for number in range(system_lines)
    )
    messages, cached = [], 0
    for turn in range(turns):
        question = f"Question {turn} of {session}:" + ' when does the "ferry" leave?\n' * (words // 5)
        messages = [*messages, {"role": "user", "content": question}]
        size = 1_500 + (len(system) + len(question) * (turn + 1)) // 4
        yield Call(session, f"{session}-{turn}", start + 30 * turn, system, messages, cached, size - cached)
        messages, cached = [*messages, {"role": "assistant", "content": f"At {turn} o'clock."}], size


def iso(time):
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def sse(call):
    start = {**call.reply, "content": [], "usage": {**call.reply["usage"], "output_tokens": 1}}
    events = [
        {"type": "message_start", "message": start},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Noon."}},
        {"type": "message_delta", "usage": {"output_tokens": call.output}},
    ]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def exchange(calls):
    for call in calls:
        yield {"time": iso(call.time), "url": URL, "request": call.request, "response": call.reply}


def streamed(calls):
    for call in calls:
        yield {"time": call.time, "request": call.request, "response_sse": sse(call)}


def bodies(calls):
    for call in calls:
        yield {"ts": call.time, "model": MODEL, "messages": call.chat, "usage": call.chat_usage}


def claude_code(calls):
    for call in calls:
        common = {
            "parentUuid": f"before-{call.id}", "isSidechain": False, "userType": "external",
            "cwd": "/home/me/ferries", "sessionId": call.session, "version": "2.1.50", "gitBranch": "main",
        }  # fmt: skip
        asked = {**common, "type": "user", "message": call.messages[-1], "uuid": f"u-{call.id}"}
        yield {**asked, "timestamp": iso(call.time)}
        for part, output in enumerate((1, call.output)):
            reply = {
                **call.reply,
                "role": "assistant",
                "usage": {**call.reply["usage"], "output_tokens": output},
            }
            answer = {**common, "message": reply, "requestId": f"req_{call.id}", "type": "assistant"}
            yield {**answer, "uuid": f"a{part}-{call.id}", "timestamp": iso(call.time + 2 + part)}
            yield {**common, "type": "progress", "data": {"type": "hook"}, "timestamp": iso(call.time + 2.5)}


def codex(calls, running=0):
    session = None
    for call in calls:

        def row(kind, seconds, call=call, **payload):
            return {"timestamp": iso(call.time + seconds), "type": kind, "payload": payload}

        if call.session != session:
            session = call.session
            yield row("session_meta", 0, id=session, cwd="C:\\work\\ferries", source="cli")
        running += call.total
        last = {
            "input_tokens": call.total, "cached_input_tokens": call.read,
            "cache_write_input_tokens": call.write, "output_tokens": call.output,
        }  # fmt: skip
        info = {"total_token_usage": {"input_tokens": running}, "last_token_usage": last}
        yield row("turn_context", 0, model="gpt-5.4", turn_id=call.id)
        yield row("response_item", 0, type="message", **call.messages[-1])
        yield row("event_msg", 1, type="token_count", info=None)
        yield row("response_item", 2, type="message", role="assistant", content=[])
        yield row("event_msg", 3, type="token_count", info=info)
        yield row("event_msg", 4, type="token_count", info=info)


def pi(calls):
    session = None
    for call in calls:
        if call.session != session:
            session = call.session
            yield {"type": "session", "id": session, "timestamp": iso(call.time), "cwd": "/home/me/ferries"}
        yield {"type": "message", "timestamp": iso(call.time), "message": call.messages[-1]}
        usage = {"input": call.fresh, "output": call.output, "cacheRead": call.read, "cacheWrite": call.write}
        for counts in (dict.fromkeys(usage, 0), usage):
            message = {"role": "assistant", "api": "anthropic-messages", "model": MODEL, "usage": counts}
            message["timestamp"] = call.time * 1000
            yield {"type": "message", "timestamp": iso(call.time + 3), "message": message}


def litellm(calls):
    for call in calls:
        yield {
            "id": call.id, "call_type": "acompletion", "model": MODEL, "status": "success", "stream": True,
            "startTime": call.time, "completionStartTime": call.time + 0.5, "endTime": call.time + 3,
            "messages": call.chat, "model_parameters": {"max_tokens": 500},
            "response": {"usage": call.chat_usage},
        }  # fmt: skip


def spend(calls):
    for call in calls:
        yield {
            "request_id": call.id, "call_type": "acompletion", "model": MODEL, "cache_hit": "None",
            "startTime": iso(call.time).replace("T", " "), "messages": "{}", "prompt_tokens": call.total,
            "metadata": json.dumps({"usage_object": call.chat_usage}),
        }  # fmt: skip


def bedrock(calls):
    for call in calls:
        body = {key: value for key, value in call.request.items() if key != "model"}
        events = [json.loads(line[5:]) for line in sse(call).splitlines() if line.startswith("data:")]
        yield {
            "schemaType": "ModelInvocationLog", "timestamp": iso(call.time), "region": "eu-west-1",
            "requestId": call.id, "operation": "InvokeModelWithResponseStream",
            "modelId": "eu.anthropic.claude-sonnet-4-5-20250929-v1:0",
            "input": {"inputBodyJson": body, "inputTokenCount": call.fresh},
            "output": {"outputBodyJson": events, "outputTokenCount": call.output},
        }  # fmt: skip


def span_attributes(call):
    attributes = {
        "gen_ai.request.model": MODEL, "gen_ai.usage.input_tokens": call.total,
        "gen_ai.usage.output_tokens": call.output, "gen_ai.usage.cache_read.input_tokens": call.read,
        "gen_ai.usage.cache_creation.input_tokens": call.write,
    }  # fmt: skip
    for index, message in enumerate(call.chat):
        attributes |= {f"gen_ai.prompt.{index}.{key}": value for key, value in message.items()}
    return attributes


def otlp_value(value):
    return {"intValue" if isinstance(value, int) else "stringValue": str(value)}


def otel(calls):
    for call in calls:
        outer = {"gen_ai.request.model": MODEL, "gen_ai.usage.input_tokens": call.total}
        for name, parent, attributes in (
            ("call", "step", span_attributes(call)),
            ("step", "agent", {}),
            ("agent", "", outer),
        ):
            span = {
                "traceId": call.id, "spanId": name, "parentSpanId": parent,
                "startTimeUnixNano": str(int(call.time) * 10**9),
                "attributes": [{"key": key, "value": otlp_value(value)} for key, value in attributes.items()],
            }  # fmt: skip
            yield {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def jaeger(calls):
    for call in calls:
        tags = [{"key": key, "value": value} for key, value in span_attributes(call).items()]
        span = {"traceID": call.id, "spanID": "call", "startTime": call.time * 10**6, "tags": tags}
        yield {"data": [{"traceID": call.id, "spans": [span]}]}


def langfuse(calls):
    for call in calls:
        counts = {
            "input": call.fresh, "output": call.output, "total": call.total + call.output,
            "input_cache_read": call.read, "input_cache_creation": call.write,
        }  # fmt: skip
        generation = {
            "id": call.id, "traceId": call.id, "type": "GENERATION", "startTime": iso(call.time),
            "model": MODEL, "input": json.dumps(call.chat), "usageDetails": counts,
        }  # fmt: skip
        yield {"trace": {"id": call.id, "observations": [generation]}, "observations": [generation]}


def har(calls):
    entries = [
        {
            "startedDateTime": iso(call.time), "time": 3000,
            "request": {"method": "POST", "url": URL, "postData": {"text": json.dumps(call.request)}},
            "response": {"status": 200, "content": {"text": sse(call)}},
        }
        for call in calls
    ]  # fmt: skip
    for first in range(0, len(entries), 100):
        yield {"log": {"version": "1.2", "entries": entries[first : first + 100]}}


def batch(calls):
    calls = list(calls)
    for call in calls:
        yield {"custom_id": call.id, "params": call.request}
    for call in reversed(calls):
        yield {"custom_id": call.id, "result": {"type": "succeeded", "message": call.reply}}


def claude_trace(calls):
    for call in calls:
        yield {
            "request": {"timestamp": call.time, "method": "POST", "url": URL, "body": call.request},
            "response": {"timestamp": call.time + 2, "status_code": 200, "body_raw": sse(call)},
        }


def vcr(calls):
    for call in calls:
        headers = {"Date": [formatdate(call.time, usegmt=True)]}
        yield {
            "request": {"method": "POST", "uri": URL, "body": json.dumps(call.request)},
            "response": {
                "status": {"code": 200},
                "headers": headers,
                "body": {"string": json.dumps(call.reply)},
            },
        }


def chat_reply(call):
    return {"id": call.id, "created": call.time, "model": f"litellm_proxy/{MODEL}", "usage": call.chat_usage}


def openhands(calls):
    for call in calls:
        ended = {"timestamp": call.time + 2, "latency_sec": 2}
        yield {"messages": call.chat, "kwargs": {"top_p": 1}, "response": chat_reply(call), **ended}


def inspect(calls):
    calls = list(calls)
    events = [
        {
            "event": "model",
            "model": f"anthropic/{MODEL}",
            "timestamp": iso(call.time),
            "call": {"request": call.request | {"system": "attachment://rules"}, "response": call.reply},
        }
        for call in calls
    ]
    sample = {
        "id": 1,
        "epoch": 1,
        "events": [{"event": "state"}, *events],
        "attachments": {"rules": calls[0].system},
    }
    yield {"version": 2, "eval": {"task": "ferries"}, "samples": [sample]}


def mini_swe_agent(calls):
    messages = []
    for call in calls:
        messages += [
            call.messages[-1],
            {"role": "assistant", "content": "", "extra": {"response": chat_reply(call)}},
        ]
    yield {"messages": messages, "trajectory_format": "mini-swe-agent-1.1"}


def opencode(calls):
    calls = list(calls)
    session, messages = f"ses_{calls[0].session}", []
    for call in calls:
        tokens = {"input": call.fresh, "output": call.output - 5, "reasoning": 5}
        tokens["cache"] = {"read": call.read, "write": call.write}
        info = {"id": call.id, "sessionID": session, "role": "assistant", "modelID": MODEL, "tokens": tokens}
        info["time"] = {"created": call.time * 1000}
        messages.append({"info": info, "parts": [{"type": "step-finish", "tokens": tokens}]})
    yield {
        "info": {"id": session, "directory": "/home/me/ferries", "title": "Timetable"},
        "messages": messages,
    }


def cline(calls):
    for call in calls:
        tokens = {
            "tokensIn": call.fresh,
            "tokensOut": call.output,
            "cacheReads": call.read,
            "cacheWrites": call.write,
        }
        said = {"ts": call.time * 1000, "type": "say", "modelInfo": {"modelId": MODEL}}
        yield {**said, "say": "text", "text": call.messages[-1]["content"]}
        yield {**said, "say": "api_req_started", "text": json.dumps(tokens)}


def gemini_cli(calls):
    """Gemini reports no writes, so this one is not among the KINDS."""
    calls = list(calls)
    yield {"sessionId": calls[0].session, "projectHash": "ab12"}
    for call in calls:
        message = {
            "id": call.id,
            "timestamp": iso(call.time),
            "type": "gemini",
            "content": "",
            "model": "gemini-3-pro",
        }
        tokens = {"input": call.total, "cached": call.read, "output": call.output - 5, "thoughts": 5}
        yield from (message, message | {"tokens": tokens}, message | {"tokens": tokens, "toolCalls": []})
        yield {"$set": {"lastUpdated": iso(call.time)}}


def claude_stream(calls):
    """Its rows have no times, so this one is not among the KINDS."""
    calls = list(calls)
    session = {"session_id": calls[0].session}
    yield {"type": "system", "subtype": "init", "cwd": "/home/me/ferries", **session}
    for call in calls[:-1]:
        yield {"type": "assistant", "message": call.reply, "parent_tool_use_id": None, **session}
    names = ("cacheReadInputTokens", "cacheCreationInputTokens", "inputTokens", "outputTokens")
    totals = dict(zip(names, map(sum, zip(*counts(calls), strict=True)), strict=True))
    yield {"type": "result", "modelUsage": {f"{MODEL}[1m]": totals}, **session}


WITH_TEXT = (exchange, streamed, bodies, litellm, bedrock, otel, jaeger, langfuse, har, batch)
WITH_TEXT += (claude_trace, vcr, openhands, inspect)
KINDS = (*WITH_TEXT, claude_code, codex, pi, spend, mini_swe_agent, opencode, cline)


def jsonl(rows):
    return b"".join(encode(row) + b"\n" for row in rows)


def counts(calls):
    return [(call.read, call.write, call.fresh, call.output) for call in calls]
