"""Tool calls and results in Anthropic Messages."""

from typing import Any

from warmfront.wire.outline import Json
from warmfront.wire.tool_calls import CallPart, ResultPart, ToolCalls


class AnthropicToolCalls(ToolCalls):
    def _parts_field(self, message: Json) -> str:
        return "content"

    def _read(self, part: Json) -> CallPart | ResultPart | None:
        if part.get("type") == "tool_use":
            # A call made by code that the provider runs answers to that code, not to the model.
            by_code = (part.get("caller") or {}).get("type", "direct") != "direct"
            return CallPart(part["id"], part["name"], part.get("input"), fixed=by_code)
        if part.get("type") == "tool_result":
            return self._result(part["tool_use_id"], part.get("content"), bool(part.get("is_error")))
        return None

    def _with_input(self, call: Json, given: Any) -> Json:
        return {**call, "input": given}

    def _with_text(self, result: Json, text: str) -> Json:
        return {**result, "content": self._content(result.get("content"), text)}

    def provider_edits_history(self, body: Json) -> bool:
        edits = (body.get("context_management") or {}).get("edits") or ()
        return bool(body.get("compaction")) or not all(map(_clears_nothing, edits))

    def needs_thinking_of_turn(self, body: Json) -> bool:
        return (body.get("thinking") or {}).get("type") == "enabled"


def _clears_nothing(edit: Json) -> bool:
    """Claude Code sends an edit that only tells the provider to keep all thinking."""
    return str(edit.get("type")).startswith("clear_thinking") and edit.get("keep") in ("all", {"type": "all"})
