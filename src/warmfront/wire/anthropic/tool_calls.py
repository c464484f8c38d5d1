"""Tool calls and results in Anthropic Messages."""

from collections.abc import Iterator
from typing import Any

from warmfront.wire.outline import Json
from warmfront.wire.tool_calls import CallPart, ResultPart, ToolCalls, is_made_by_code


class AnthropicToolCalls(ToolCalls):
    def _parts_field(self, message: Json) -> str:
        return "content"

    def _read(self, part: Json) -> Iterator[CallPart | ResultPart]:
        # The results of the provider's other tools are encrypted or typed, and have no room for a note.
        if part.get("type") in ("tool_use", "mcp_tool_use"):
            yield CallPart(part["id"], part["name"], part.get("input"), fixed=is_made_by_code(part))
        elif part.get("type") in ("tool_result", "mcp_tool_result"):
            yield self._result(part["tool_use_id"], part.get("content"), bool(part.get("is_error")))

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
