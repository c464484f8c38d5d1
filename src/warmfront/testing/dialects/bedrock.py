"""Amazon Bedrock: Converse, and Claude's own format through InvokeModel."""

from base64 import b64encode
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import msgspec

from warmfront.rules import Rules
from warmfront.testing.dialects import signatures
from warmfront.testing.dialects.anthropic import FakeMessages
from warmfront.testing.dialects.base import FakeApi, ReceivedRequest, as_text, pieces
from warmfront.testing.replies import Refused, Reply
from warmfront.wire import Json, Usage, eventstream

_ERROR_TYPES = {
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
    500: "InternalServerException",
    503: "ServiceUnavailableException",
}


class FakeBedrock(FakeApi):
    def streams(self, url: str, body: Json) -> bool:
        return urlsplit(url).path.endswith("-stream")

    def stream_type(self, url: str) -> str:
        return eventstream.CONTENT_TYPE

    def error(self, status: int, message: str) -> Json:
        return {"message": message}

    def error_headers(self, status: int) -> dict[str, str]:
        return {"x-amzn-errortype": _ERROR_TYPES.get(status, "ValidationException")}


class FakeInvokeModel(FakeBedrock, FakeMessages):
    paths = r"/model/.+/invoke(-with-response-stream)?"

    def check(self, request: ReceivedRequest) -> None:
        body = request.body
        if "anthropic_version" not in body:
            raise Refused("anthropic_version: Field required")
        for field in ("model", "stream", "cache_control"):
            if field in body:
                raise Refused(f"{field}: Extra inputs are not permitted")
        if body.get("max_tokens") == 0:
            raise Refused("max_tokens: Input should be greater than or equal to 1")
        contents = [body.get("tools"), body.get("system"), *(m.get("content") for m in body["messages"])]
        for content in contents:
            for part in content if isinstance(content, list) else ():
                _check_marker(part.get("cache_control"), request.rules)
        super().check(request)

    def stream(self, request: ReceivedRequest, response: Json) -> Iterator[bytes]:
        events = (event for event in self.events(response) if event["type"] != "ping")
        return map(_chunk, events)


class FakeConverse(FakeBedrock):
    format = "converse"
    paths = r"/model/.+/(converse(-stream)?|invoke(-with-response-stream)?)"

    def check(self, request: ReceivedRequest) -> None:
        body, rules = request.body, request.rules
        if not body.get("messages"):
            raise Refused("A conversation must start with a user message.")
        if (body.get("inferenceConfig") or {}).get("maxTokens", 1) < 1:
            raise Refused("Value at 'inferenceConfig.maxTokens' must be greater than or equal to 1")
        _check_content((body.get("toolConfig") or {}).get("tools") or [], "toolConfig.tools", rules)
        _check_content(body.get("system") or [], "system", rules)
        for index, message in enumerate(body["messages"]):
            _check_content(message["content"], f"messages.{index}.content", rules)
        signatures.verify(_as_messages(body), rules)

    def respond(self, request: ReceivedRequest, reply: Reply, usage: Usage) -> Json:
        content: list[Json] = []
        native = request.body.get("additionalModelRequestFields") or {}
        if reply.thinking or (native.get("thinking") or {}).get("type") in ("enabled", "adaptive"):
            text = reply.thinking or "Simulated thinking."
            signature = signatures.sign(text, _as_messages(request.body), request.rules)
            content.append({"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}})
        if reply.text:
            content.append({"text": reply.text})
        for index, call in enumerate(reply.tool_calls):
            call_id = f"tooluse_fake{request.number:08}{index:02}"
            content.append({"toolUse": {"toolUseId": call_id, "name": call.name, "input": call.input}})
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "tool_use" if reply.tool_calls else "end_turn",
            "usage": _counts(usage, request),
            "metrics": {"latencyMs": 1},
        }

    def stream(self, request: ReceivedRequest, response: Json) -> Iterator[bytes]:
        for kind, payload in _events(response):
            invoked = "/invoke" in urlsplit(request.url).path
            yield _chunk({kind: payload}) if invoked else _frame(kind, payload)


def _frame(kind: str, payload: Json) -> bytes:
    return eventstream.write_frame(kind, msgspec.json.encode(payload))


def _chunk(event: Json) -> bytes:
    return _frame("chunk", {"bytes": b64encode(msgspec.json.encode(event)).decode()})


def _counts(usage: Usage, request: ReceivedRequest) -> Json:
    counts: Json = {
        "inputTokens": usage.fresh,
        "outputTokens": usage.output,
        "totalTokens": usage.input + usage.output,
    }
    if request.rules.style != "none":
        suffix = "TokenCount" if "/invoke" in urlsplit(request.url).path else "Tokens"
        counts |= {f"cacheReadInput{suffix}": usage.read, f"cacheWriteInput{suffix}": usage.write}
    if usage.write_by_ttl and len(request.rules.lifetimes) > 1:
        longest_first = reversed(usage.write_by_ttl.items())
        counts["cacheDetails"] = [{"ttl": ttl, "inputTokens": tokens} for ttl, tokens in longest_first]
    return counts


def _events(response: Json) -> Iterator[tuple[str, Json]]:
    yield "messageStart", {"role": "assistant"}
    for index, part in enumerate(response["output"]["message"]["content"]):
        place = {"contentBlockIndex": index}
        deltas: list[Json]
        if call := part.get("toolUse"):
            start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
            yield "contentBlockStart", {**place, "start": start}
            deltas = [{"toolUse": {"input": as_text(call["input"])}}]
        elif "text" in part:
            deltas = [{"text": piece} for piece in pieces(part["text"])]
        else:
            thought = part["reasoningContent"]["reasoningText"]
            deltas = [{"reasoningContent": {name: value}} for name, value in thought.items()]
        for delta in deltas:
            yield "contentBlockDelta", {**place, "delta": delta}
        yield "contentBlockStop", place
    yield "messageStop", {"stopReason": response["stopReason"]}
    yield "metadata", {"usage": response["usage"], "metrics": response["metrics"]}


def _check_marker(marker: Json | None, rules: Rules) -> None:
    if marker is not None and rules.known and rules.style == "none":
        raise Refused("You invoked an unsupported model or your request did not allow prompt caching.", 403)
    if marker and "ttl" in marker and ("ttl" in rules.refused_fields or marker["ttl"] not in ("5m", "1h")):
        raise Refused(f"The ttl {marker['ttl']!r} is not supported by this model.")


def _check_content(content: list[Json], path: str, rules: Rules) -> None:
    """This reads the request itself and not its outline, so that it can catch a fault in the outline."""
    for index, part in enumerate(content):
        if len(part) != 1:
            raise Refused(f"The ContentBlock object at {path}.{index} must set exactly one of its keys.")
        if "text" in part and not (part["text"].strip() if len(content) == 1 else part["text"]):
            raise Refused(f"The text field in the ContentBlock object at {path}.{index} is blank.")
        if "cachePoint" not in part:
            continue
        _check_marker(part["cachePoint"], rules)
        before: Json = content[index - 1] if index else {"cachePoint": None}
        if "cachePoint" in before:
            raise Refused(f"{path}.{index}: There is nothing available to cache before this cache point.")
        if "reasoningContent" in before:
            raise Refused("Cache point cannot be inserted after reasoning block.")
        if (
            part["cachePoint"].get("type") != "default"
            or before.get("document", {}).get("format", "pdf") != "pdf"
        ):
            raise Refused(f"{path}.{index}.type: Field required")
        if "tool" in rules.unmarkable and before.keys() & {"toolSpec", "toolUse", "toolResult"}:
            raise Refused(f"Malformed input request: #/{path}: extraneous key [cachePoint] is not permitted")


def _as_messages(body: Json) -> Json:
    """The request in the shape that signatures are made over."""

    def parts(content: Any) -> list[Json]:
        return [_as_block(part) for part in content or () if "cachePoint" not in part]

    return {
        "tools": parts((body.get("toolConfig") or {}).get("tools")),
        "system": parts(body.get("system")),
        "messages": [{"role": item["role"], "content": parts(item["content"])} for item in body["messages"]],
    }


def _as_block(part: Json) -> Json:
    if thought := part.get("reasoningContent", {}).get("reasoningText"):
        return {"type": "thinking", "thinking": thought["text"], "signature": thought.get("signature")}
    return {"type": next(iter(part)), "text": "", **part}
