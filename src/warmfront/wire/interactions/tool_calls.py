"""Tool calls and results in Gemini's Interactions API, as steps of their own or inside a turn."""

from collections.abc import Iterator
from typing import Any

from warmfront.wire.gemini.tool_calls import data_text
from warmfront.wire.outline import Json
from warmfront.wire.tool_calls import CallPart, ResultPart, ToolCalls


class InteractionsToolCalls(ToolCalls):
    def _parts_field(self, message: Json) -> str:
        return "content" if "content" in message else ""

    def _read(self, part: Json) -> Iterator[CallPart | ResultPart]:
        if part.get("type") == "function_call":
            yield CallPart(part.get("id") or "", part["name"], part.get("arguments"))
        elif part.get("type") == "function_result":
            result = part.get("result")
            content = data_text(result) if isinstance(result, dict) else result
            yield self._result(part.get("call_id") or "", content, bool(part.get("is_error")))

    def _with_input(self, call: Json, given: Any) -> Json:
        return {**call, "arguments": given}

    def _with_text(self, result: Json, text: str) -> Json:
        return {**result, "result": self._content(result["result"], text)}
