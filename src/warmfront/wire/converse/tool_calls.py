"""Tool calls and results in Bedrock's Converse."""

from collections.abc import Iterator
from typing import Any

from warmfront.wire.anthropic.tool_calls import AnthropicToolCalls
from warmfront.wire.content import json_text
from warmfront.wire.outline import Json
from warmfront.wire.tool_calls import CallPart, ResultPart, ToolCalls

_NATIVE_FIELDS = "additionalModelRequestFields"  # passed on to Claude as Anthropic's own


class ConverseToolCalls(ToolCalls):
    def _parts_field(self, message: Json) -> str:
        return "content"

    def _read(self, part: Json) -> Iterator[CallPart | ResultPart]:
        if use := part.get("toolUse"):
            served = use.get("type") == "server_tool_use"
            yield CallPart(use["toolUseId"], use["name"], use.get("input"), fixed=served)
        if not (result := part.get("toolResult")):
            return
        content = result.get("content") or ()
        texts = [
            p["text"] if "text" in p else json_text(p["json"]) for p in content if p.keys() & {"text", "json"}
        ]
        images = sum("image" in inner for inner in content)
        error, fixed = result.get("status") == "error", len(texts) + images < len(content)
        yield ResultPart(result["toolUseId"], "\n".join(texts), images, error, fixed)

    def _with_input(self, call: Json, given: Any) -> Json:
        return {**call, "toolUse": {**call["toolUse"], "input": given}}

    def _with_text(self, result: Json, text: str) -> Json:
        return {**result, "toolResult": {**result["toolResult"], "content": [{"text": text}]}}

    def provider_edits_history(self, body: Json) -> bool:
        return AnthropicToolCalls().provider_edits_history(body.get(_NATIVE_FIELDS) or {})

    def needs_thinking_of_turn(self, body: Json) -> bool:
        return AnthropicToolCalls().needs_thinking_of_turn(body.get(_NATIVE_FIELDS) or {})
