"""Tool calls and results in OpenAI Responses, where each is an item of its own."""

from typing import Any

from warmfront.wire.outline import Json
from warmfront.wire.tool_calls import CallPart, ResultPart, ToolCalls, read_arguments, write_arguments

_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_NEEDS_NO_ID = ("function_call", "custom_tool_call", "message")


class ResponsesToolCalls(ToolCalls):
    text_type = "input_text"

    def _parts_field(self, message: Json) -> str:
        return ""

    def _read(self, part: Json) -> CallPart | ResultPart | None:
        kind, call_id = part.get("type") or "", part.get("call_id")
        if not call_id:
            return None
        if kind == "function_call":
            return CallPart(call_id, part["name"], read_arguments(part.get("arguments")))
        if kind.endswith("_call"):
            given = part.get("input") or part.get("action") or part.get("operation")
            return CallPart(call_id, part.get("name") or kind, given)
        if kind in _TEXT_OUTPUTS or isinstance(part.get("output"), str):
            return self._result(call_id, part.get("output"), part.get("status") == "failed")
        return ResultPart(call_id, "", fixed=True)  # such as a screenshot, which the API demands

    def _with_input(self, call: Json, given: Any) -> Json:
        if call["type"] == "function_call":
            return {**call, "arguments": write_arguments(given, call["arguments"])}
        field = next(field for field in ("input", "action", "operation") if call.get(field))
        return {**call, field: given}

    def _with_text(self, result: Json, text: str) -> Json:
        return {**result, "output": self._content(result["output"], text)}

    def provider_edits_history(self, body: Json) -> bool:
        return bool(body.get("context_management"))

    def may_lose_thinking(self, message: Json) -> bool:
        return (message.get("type") or "message") in (*_NEEDS_NO_ID, "reasoning")

    def detached_from_thinking(self, message: Json) -> Json:
        # The API refuses an item that has its id but not the reasoning item that came before it.
        if "id" in message and message.get("type") in _NEEDS_NO_ID:
            return {field: value for field, value in message.items() if field != "id"}
        return message
