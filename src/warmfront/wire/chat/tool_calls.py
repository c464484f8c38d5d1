"""Tool calls and results in OpenAI Chat Completions."""

from collections.abc import Iterator
from typing import Any

from warmfront.wire.anthropic.tool_calls import AnthropicToolCalls
from warmfront.wire.chat.request import calls_field
from warmfront.wire.outline import Json
from warmfront.wire.tool_calls import CallPart, ResultPart, ToolCalls, read_arguments, write_arguments

_RESULT_ROLES = ("tool", "function")


class ChatToolCalls(ToolCalls):
    def _parts_field(self, message: Json) -> str:
        return "" if message.get("role") in _RESULT_ROLES else calls_field(message)

    def _read(self, part: Json) -> Iterator[CallPart | ResultPart]:
        if part.get("role") in _RESULT_ROLES:
            yield self._result(part.get("tool_call_id") or "", part.get("content"))
        elif custom := part.get("custom"):
            yield CallPart(part.get("id") or "", custom["name"], custom.get("input"))
        else:
            function = part.get("function", part)
            yield CallPart(part.get("id") or "", function["name"], read_arguments(function.get("arguments")))

    def _with_input(self, call: Json, given: Any) -> Json:
        if call.get("custom"):
            return {**call, "custom": {**call["custom"], "input": given}}
        if "function" in call:
            return {**call, "function": self._with_input(call["function"], given)}
        return {**call, "arguments": write_arguments(given, call["arguments"])}

    def _with_text(self, result: Json, text: str) -> Json:
        return {**result, "content": self._content(result["content"], text)}

    def provider_edits_history(self, body: Json) -> bool:
        # Gateways pass the field on to Claude.
        asked = body.get("context_management")
        return AnthropicToolCalls().provider_edits_history(body) if isinstance(asked, dict) else bool(asked)

    def needs_thinking_of_turn(self, body: Json) -> bool:
        return True  # a gateway may turn `reasoning` into a budget, and the request does not say
