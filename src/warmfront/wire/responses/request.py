"""OpenAI Responses."""

from typing import Any

from warmfront.wire import blocks, openai
from warmfront.wire.format import Format
from warmfront.wire.outline import SYSTEM, Json, Outline, Segment, segment
from warmfront.wire.responses.usage import ResponsesUsage

_CLIENT_TOOLS = frozenset({"function", "custom", "namespace", "computer", "local_shell", "apply_patch"})
_KINDS = {"reasoning": "thinking", "function_call": "tool_use", "custom_tool_call": "tool_use"}
_RESULTS_WITH_PARTS = ("function_call_output", "custom_tool_call_output")
_FEWEST_OUTPUT_TOKENS = 16


class Responses(Format):
    name = "responses"
    vendor = "openai"
    usage_reader = ResponsesUsage()
    path = "/v1/responses"
    system_takes_markers = False
    text_type = "input_text"
    system_field = "instructions"
    messages_field = "input"
    instruction_role = "developer"
    results_take_text = False

    def serves(self, path: str) -> bool:
        return path.endswith("/responses")

    def recognises(self, body: Json) -> bool:
        return "input" in body or "instructions" in body

    def stores_request(self, body: Json) -> bool:
        return body.get("store") is not False

    def messages(self, body: Json) -> list[Json]:
        items = body.get("input") or []
        return [{"role": "user", "content": items}] if isinstance(items, str) else list(items)

    def message_parts(self, message: Json) -> list[Json]:
        field = _content_field(message)
        return self.content_parts(message.get(field)) if field else [message]

    def message_with(self, message: Json, parts: list[Json]) -> Json:
        field = _content_field(message)
        if message.get("role") == "assistant":
            parts = [
                {**part, "type": "output_text"} if part["type"] == "input_text" else part for part in parts
            ]
        return {**message, field: parts} if field else parts[0]

    def with_parts(self, body: Json, segment: int, parts: list[Json]) -> Json:
        if segment == SYSTEM:
            return {**body, "instructions": "".join(part["text"] for part in parts)}
        return super().with_parts(body, segment, parts)

    def _read_tools(self, tools: Any) -> Segment:
        return segment("tools", [blocks.tool_block(t, t.get("name") or t.get("type"), False) for t in tools])

    def _read_system(self, system: Any) -> Segment:
        return segment("system", [blocks.text_block(system, "system", markable=False)] if system else [])

    def _read_message(self, message: Json) -> Segment:
        kind, field = message.get("type") or "message", _content_field(message)
        header = None
        if field:
            role = message["role"] if field == "content" else "tool"
            found = [
                openai.part_block(part, role, role != "assistant") for part in self.message_parts(message)
            ]
            header = blocks.digest_of(blocks.fields(message, field, "type", "id", "status"))
        elif kind == "computer_call_output":
            role, found = "tool", [blocks.media_block("image", message, markable=False)]
        else:
            role = "tool" if kind.endswith("_output") else "assistant"
            found = [blocks.data_block(_KINDS.get(kind, kind), message, markable=False)]
        return segment(role, [blocks.for_call(block, message.get("call_id")) for block in found], header)

    def _describe(self, body: Json, segments: list[Segment], url: str) -> Outline:
        text, effort = body.get("text") or {}, (body.get("reasoning") or {}).get("effort")
        return openai.describe(
            self.name,
            body,
            segments,
            [
                ("text.format", None if text.get("format") == {"type": "text"} else text.get("format")),
                ("text.verbosity", text.get("verbosity")),
                ("reasoning.effort", effort),
            ],
            partial=any(body.get(name) for name in ("previous_response_id", "conversation", "prompt")),
            may_think=effort != "none" or any(each.has_thinking for each in segments),
            output_limit=int(body.get("max_output_tokens") or 0),
        )

    def _is_server_tool(self, tool: Json) -> bool:
        return tool.get("type") not in _CLIENT_TOOLS

    def ping(self, body: Json, tokens: int) -> Json | None:
        # Even a few tokens can call a tool that the provider runs, which may be billed or change something.
        may_call_tools = tokens and any(map(self._is_server_tool, self.tools(body)))
        if body.get("conversation") or body.get("background") or may_call_tools:
            return None
        kept = {key: value for key, value in body.items() if key not in ("stream", "stream_options")}
        if tokens:
            return {**kept, "max_output_tokens": max(tokens, _FEWEST_OUTPUT_TOKENS)}
        return {**kept, "prompt_cache_options": {**(body.get("prompt_cache_options") or {}), "prewarm": True}}


def _content_field(item: Json) -> str:
    """The field that holds an item's parts; empty where the item is one block in itself."""
    kind = item.get("type") or "message"
    if kind == "message" and "role" in item:
        return "content"
    return "output" if kind in _RESULTS_WITH_PARTS else ""
