"""Gemini's Interactions API. It has no markers."""

import re
from functools import cached_property
from typing import Any

from warmfront.wire import blocks
from warmfront.wire.format import Format
from warmfront.wire.interactions.usage import InteractionsUsage
from warmfront.wire.outline import SYSTEM, Block, Json, Outline, Segment, segment

_PATH = re.compile(r"/v1\w*(?:/projects/[^/]+/locations/[^/]+)?/interactions$")
_OWN_FIELDS = ("generation_config", "system_instruction", "previous_interaction_id")
_MEDIA = ("image", "audio", "video", "document")
_KINDS = {"thought": "thinking", "function_call": "tool_use", "function_result": "tool_result"}


class Interactions(Format):
    name = "interactions"
    vendor = "gemini"
    usage_reader = InteractionsUsage()
    system_takes_markers = False
    system_field = "system_instruction"
    messages_field = "input"
    results_take_text = False

    def serves(self, path: str) -> bool:
        return _PATH.search(path) is not None

    def recognises(self, body: Json) -> bool:
        return "input" in body and any(name in body for name in _OWN_FIELDS)

    def stores_request(self, body: Json) -> bool:
        return body.get("store") is not False

    @cached_property
    def prompt_fields(self) -> tuple[str, ...]:
        return (self.tools_field,)  # the input's items may be the parts of one step

    def messages(self, body: Json) -> list[Json]:
        """The steps. A string, a part or a list of parts is one step by the user."""
        given = body["input"]
        items = [given] if isinstance(given, dict) else self.content_parts(given)
        if items and items[0].get("type") in ("text", *_MEDIA):
            return [{"type": "user_input", "content": items}]
        return items

    def message_parts(self, message: Json) -> list[Json]:
        return self.content_parts(message["content"]) if "content" in message else [message]

    def message_with(self, message: Json, parts: list[Json]) -> Json:
        return {**message, "content": parts} if "content" in message else parts[0]

    def with_parts(self, body: Json, segment: int, parts: list[Json]) -> Json:
        if segment == SYSTEM:
            return {**body, self.system_field: "".join(part["text"] for part in parts)}
        return super().with_parts(body, segment, parts)

    def new_message(self, role: str, parts: list[Json], as_string: bool = False) -> Json:
        return {"type": "user_input", "content": parts}

    def unmark(self, body: Json) -> Json:
        return dict(body)

    def with_plain_texts(self, body: Json) -> Json:
        return dict(body)

    def _read_tools(self, tools: Any) -> Segment:
        return segment("tools", [blocks.tool_block(t, t.get("name") or t.get("type"), False) for t in tools])

    def _is_server_tool(self, tool: Json) -> bool:
        return tool.get("type") != "function"

    def _read_system(self, system: Any) -> Segment:
        return segment("system", [_block(part, "system") for part in self.content_parts(system or None)])

    def _read_message(self, message: Json) -> Segment:
        kind = message.get("role") or message["type"]
        role = (
            "user" if kind in ("user", "user_input") else "tool" if kind == "function_result" else "assistant"
        )
        return segment(role, [_block(part, role) for part in self.message_parts(message)])

    def _describe(self, body: Json, segments: list[Segment], url: str) -> Outline:
        return Outline(
            self.name,
            body.get("model") or body.get("agent") or "",
            segments,
            partial=bool(body.get("previous_interaction_id") or body.get("agent")),
            output_limit=int((body.get("generation_config") or {}).get("max_output_tokens") or 0),
        )


def _block(part: Json, role: str) -> Block:
    kind: str = part["type"]
    if kind == "text":
        return blocks.text_block(part["text"], role, markable=False)
    if kind in _MEDIA:
        return blocks.media_block(kind, part, markable=False)
    block = blocks.data_block(_KINDS.get(kind, kind), part, markable=False)
    return blocks.for_call(block, part.get("call_id") or part.get("id"))
