"""Tool calls and results in OpenAI Chat Completions."""

from typing import Any

from warmfront.wire.anthropic.tool_calls import AnthropicToolCalls
from warmfront.wire.outline import Json
from warmfront.wire.tool_calls import CallPart, ResultPart, ToolCalls, read_arguments, write_arguments


class ChatToolCalls(ToolCalls):
    def _parts_field(self, message: Json) -> str:
        return "" if message.get("role") == "tool" else "tool_calls"

    def _read(self, part: Json) -> CallPart | ResultPart | None:
        if part.get("role") == "tool":
            return self._result(part.get("tool_call_id") or "", part.get("content"))
        if custom := part.get("custom"):
            return CallPart(part.get("id") or "", custom["name"], custom.get("input"))
        function = part["function"]
        return CallPart(part.get("id") or "", function["name"], read_arguments(function.get("arguments")))

    def _with_input(self, call: Json, given: Any) -> Json:
        if call.get("custom"):
            return {**call, "custom": {**call["custom"], "input": given}}
        arguments = write_arguments(given, call["function"]["arguments"])
        return {**call, "function": {**call["function"], "arguments": arguments}}

    def _with_text(self, result: Json, text: str) -> Json:
        return {**result, "content": self._content(result["content"], text)}

    def provider_edits_history(self, body: Json) -> bool:
        # Gateways pass the field on to Claude.
        asked = body.get("context_management")
        return AnthropicToolCalls().provider_edits_history(body) if isinstance(asked, dict) else bool(asked)

    def needs_thinking_of_turn(self, body: Json) -> bool:
        return True  # a gateway may turn `reasoning` into a budget, and the request does not say
