"""Anthropic's Messages API."""

import re
from collections.abc import Iterator
from itertools import takewhile

from warmfront.testing.dialects import signatures
from warmfront.testing.dialects.base import (
    FakeApi,
    ReceivedRequest,
    as_text,
    content_parts,
    event,
    pieces,
    refuse_fields,
)
from warmfront.testing.replies import Refused, Reply
from warmfront.wire.outline import Json
from warmfront.wire.usage import Usage

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_OTHER_VENDORS_FIELDS = (
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "prompt_cache_breakpoint",
    "cachePoint",
)


class FakeMessages(FakeApi):
    format = "anthropic"
    paths = r"/v1/messages|/projects/.+/publishers/anthropic/models/[^/]+"

    def generates(self, request: ReceivedRequest) -> bool:
        return bool(request.body["max_tokens"])

    def check(self, request: ReceivedRequest) -> None:
        body, rules = request.body, request.rules
        if not body.get("messages"):
            raise Refused("messages: at least one message is required")
        refuse_fields(
            body, (*_OTHER_VENDORS_FIELDS, *rules.refused_fields), "{path}: Extra inputs are not permitted"
        )
        _check_output_limit(body, self.streams(request.url, body))
        _check_text(body)
        _check_roles(body["messages"], rules.system_messages)
        _check_tool_results(body["messages"])
        signatures.verify(body, rules)

    def respond(self, request: ReceivedRequest, reply: Reply, usage: Usage) -> Json:
        content = self._content(request, reply) if self.generates(request) else []
        hour = usage.write_by_ttl.get("1h", 0)
        stop = "tool_use" if reply.tool_calls else "end_turn"
        return {
            "id": f"msg_fake{request.number:08}",
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": content,
            "stop_reason": stop if self.generates(request) else "max_tokens",
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.fresh,
                "cache_creation_input_tokens": usage.write,
                "cache_read_input_tokens": usage.read,
                "cache_creation": {
                    "ephemeral_5m_input_tokens": usage.write - hour,
                    "ephemeral_1h_input_tokens": hour,
                },
                "output_tokens": usage.output,
                "service_tier": usage.tier or "standard",
            },
        }

    def _content(self, request: ReceivedRequest, reply: Reply) -> list[Json]:
        content: list[Json] = []
        if reply.thinking or _type_of(request.body, "thinking") in ("enabled", "adaptive"):
            thinking = reply.thinking or "Simulated thinking."
            signature = signatures.sign(thinking, request.body, request.rules)
            content.append({"type": "thinking", "thinking": thinking, "signature": signature})
        if reply.text:
            content.append({"type": "text", "text": reply.text})
        for index, call in enumerate(reply.tool_calls):
            call_id = f"toolu_fake{request.number:08}{index:02}"
            content.append({"type": "tool_use", "id": call_id, "name": call.name, "input": call.input})
        return content

    def stream(self, request: ReceivedRequest, response: Json) -> Iterator[bytes]:
        return map(event, self.events(response))

    def events(self, response: Json) -> Iterator[Json]:
        usage = response["usage"]
        opening = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
        yield {"type": "message_start", "message": response | opening}
        yield {"type": "ping"}
        for index, block in enumerate(response["content"]):
            empty, deltas = _in_deltas(block)
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": response["stop_reason"], "stop_sequence": None},
            "usage": {name: count for name, count in usage.items() if name.endswith("_tokens")},
        }
        yield {"type": "message_stop"}

    def marker_error(self, reason: str, request: ReceivedRequest) -> str:
        if too_many := re.match(r"(\d+) markers", reason):
            limit = request.rules.max_markers
            return f"A maximum of {limit} blocks with cache_control may be provided. Found {too_many[1]}."
        if reason.startswith("a longer lifetime"):
            return (
                "cache_control.ttl: a ttl='1h' cache_control block must not come after a ttl='5m' "
                "cache_control block. Blocks are processed in the order: `tools`, `system`, `messages`."
            )
        return super().marker_error(reason, request)

    def error(self, status: int, message: str) -> Json:
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}


def _in_deltas(block: Json) -> tuple[Json, list[Json]]:
    """The fields that a streamed block starts without, and the deltas that fill them."""
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces(block["text"])]
    if block["type"] == "tool_use":
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": as_text(block["input"])}]
    deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(block["thinking"])]
    signature = {"type": "signature_delta", "signature": block["signature"]}
    return {"thinking": "", "signature": ""}, [*deltas, signature]


def _type_of(body: Json, setting: str) -> str:
    return str((body.get(setting) or {}).get("type"))


def _check_output_limit(body: Json, streams: bool) -> None:
    limit = body.get("max_tokens")
    if not isinstance(limit, int) or limit < 0:
        raise Refused("max_tokens: Field required, as an integer of at least 0")
    if _type_of(body, "thinking") == "enabled" and limit <= body["thinking"].get("budget_tokens", 0):
        raise Refused("`max_tokens` must be greater than `thinking.budget_tokens`")
    conflicts = {
        "stream": streams,
        "output_config.format": (body.get("output_config") or {}).get("format"),
        "tool_choice": _type_of(body, "tool_choice") in ("any", "tool"),
    }
    for setting, present in conflicts.items():
        if limit == 0 and present:
            raise Refused(f"max_tokens: 0 is not supported together with this `{setting}`")


def _check_text(body: Json) -> None:
    contents = {"system": body.get("system") or []}
    for index, message in enumerate(body["messages"]):
        role, content = message.get("role"), message.get("content")
        if content:
            contents[f"messages.{index}.content"] = content
        elif role == "user" or (role == "assistant" and index < len(body["messages"]) - 1):
            raise Refused(
                f"messages.{index}: all messages must have non-empty content except for the optional final "
                "assistant message"
            )
    for path, content in contents.items():
        for place, block in enumerate(content_parts(content)):
            if block.get("type") == "text" and not block["text"].strip():
                demand = "contain non-whitespace text" if block["text"] else "be non-empty"
                raise Refused(f"{path}.{place}: text content blocks must {demand}")


def _check_roles(messages: list[Json], takes_system: bool) -> None:
    for index, message in enumerate(messages):
        role = message.get("role")
        if role not in ("user", "assistant") and not (role == "system" and takes_system):
            raise Refused(f'messages.{index}: Unexpected role "{role}" for this model.')
    # A system message without content only changes a setting, and may stand anywhere.
    turns = [(index, m) for index, m in enumerate(messages) if m["role"] != "system" or m.get("content")]
    for place, (index, message) in enumerate(turns):
        if message["role"] != "system":
            continue
        if place == 0 or not _invites_system(turns[place - 1][1]):
            raise Refused(f"messages.{index}: a system message must follow a user turn")
        if place + 1 < len(turns) and turns[place + 1][1]["role"] != "assistant":
            raise Refused(f"messages.{index}: a system message must be last or precede an assistant turn")


def _invites_system(message: Json) -> bool:
    after_server_tool = str(content_parts(message["content"])[-1].get("type")).endswith("_tool_result")
    return message["role"] == "user" or after_server_tool


def _check_tool_results(messages: list[Json]) -> None:
    """Each turn's tool calls are answered at the very start of the next turn, and only there."""
    turns: list[tuple[int, str, list[Json]]] = []
    for index, message in enumerate(messages):
        if turns and turns[-1][1] == message["role"]:
            turns[-1][2].extend(content_parts(message["content"]))
        elif message["role"] != "system":
            turns.append((index, message["role"], list(content_parts(message["content"]))))
    called: list[str] = []
    for index, _, blocks in turns:
        for block in blocks:
            if _is_result(block) and block.get("tool_use_id") not in called:
                raise Refused(
                    f"messages.{index}: unexpected `tool_use_id` found in `tool_result` blocks: "
                    f"{block.get('tool_use_id')}. Each `tool_result` block must have a corresponding "
                    "`tool_use` block in the previous message."
                )
        answered = {block["tool_use_id"] for block in takewhile(_is_result, blocks)}
        if missing := [call for call in called if call not in answered]:
            raise Refused(
                f"messages.{index - 1}: `tool_use` ids were found without `tool_result` blocks "
                f"immediately after: {', '.join(missing)}."
            )
        called = [block["id"] for block in blocks if block.get("type") == "tool_use"]


def _is_result(block: Json) -> bool:
    return block.get("type") == "tool_result"
