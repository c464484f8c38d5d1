"""OpenAI Responses."""

from typing import Any

from warmfront.wire import blocks, openai
from warmfront.wire.format import Format
from warmfront.wire.outline import SYSTEM, Json, Outline, Segment, segment
from warmfront.wire.usage import Usage

_CLIENT_TOOLS = frozenset({"function", "custom", "namespace", "computer", "local_shell", "apply_patch"})
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class Responses(Format):
    name = "responses"
    text_type = "input_text"
    system_field = "instructions"
    messages_field = "input"
    instruction_role = "developer"
    results_take_text = False

    def serves(self, path: str) -> bool:
        return path.endswith("/responses")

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
        if field:
            role = message["role"] if field == "content" else "tool"
            found = [
                openai.part_block(part, role, role != "assistant") for part in self.message_parts(message)
            ]
            return segment(
                role, found, blocks.digest_of(blocks.fields(message, field, "type", "id", "status"))
            )
        role = "tool" if kind.endswith("_output") else "assistant"
        kind = {"reasoning": "thinking", "function_call": "tool_use"}.get(kind, kind)
        read = blocks.media_block if kind == "computer_call_output" else blocks.data_block
        return segment(role, [read("image" if read is blocks.media_block else kind, message, False)])

    def _describe(self, body: Json, segments: list[Segment], url: str) -> Outline:
        text = body.get("text") or {}
        return openai.describe(
            self.name,
            body,
            segments,
            [
                ("text.format", None if text.get("format") == {"type": "text"} else text.get("format")),
                ("text.verbosity", text.get("verbosity")),
                ("reasoning.effort", (body.get("reasoning") or {}).get("effort")),
            ],
            partial=any(body.get(name) for name in ("previous_response_id", "conversation", "prompt")),
            server_tools=any(tool.get("type") not in _CLIENT_TOOLS for tool in self.tools(body)),
            output_limit=int(body.get("max_output_tokens") or 0),
        )

    def ping(self, body: Json, tokens: int) -> Json | None:
        if body.get("conversation") or body.get("background"):
            return None
        kept = {key: value for key, value in body.items() if key not in ("stream", "stream_options")}
        return {**kept, "prompt_cache_options": {**(body.get("prompt_cache_options") or {}), "prewarm": True}}

    def _read_usage(self, response: Json) -> Usage | None:
        return openai.read_usage(response)

    def merge_event(self, response: Json, event: Json) -> bool:
        openai.merge_counts(response, event.get("response") or {})
        return event.get("type") in _LAST_EVENTS

    def is_output(self, event: Json) -> bool:
        return str(event.get("type")).endswith(".delta")


def _content_field(item: Json) -> str:
    """The field that holds an item's parts; empty where the item is one block in itself."""
    kind = item.get("type") or "message"
    if kind == "message" and "role" in item:
        return "content"
    return "output" if kind == "function_call_output" else ""
