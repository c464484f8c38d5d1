"""Tool calls and results in OpenAI Responses, where each is an item of its own."""

from collections.abc import Iterator, Sequence
from typing import Any

from warmfront.wire.outline import Json
from warmfront.wire.tool_calls import (
    CallPart,
    ResultPart,
    ToolCalls,
    is_made_by_code,
    read_arguments,
    write_arguments,
)

_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_PAIRED_BY_ID = ("local_shell_call_output", "mcp_call")  # these have no `call_id`
_NEEDS_NO_ID = ("function_call", "custom_tool_call", "message")


class ResponsesToolCalls(ToolCalls):
    text_type = "input_text"

    def _parts_field(self, message: Json) -> str:
        return ""

    def _read(self, part: Json) -> Iterator[CallPart | ResultPart]:
        kind = part.get("type") or ""
        call_id = part.get("id") if kind in _PAIRED_BY_ID and not part.get("call_id") else part.get("call_id")
        if not call_id:
            return
        if kind.endswith("_call"):
            given = read_arguments(part["arguments"]) if "arguments" in part else part.get(_input_field(part))
            yield CallPart(call_id, part.get("name") or kind, given, fixed=is_made_by_code(part))
        if kind == "mcp_call" or not kind.endswith("_call"):
            yield self._output(call_id, part)

    def _output(self, call_id: str, item: Json) -> ResultPart:
        output = item.get("output")
        if item.get("type") == "shell_call_output" and isinstance(output, list | tuple):
            return _shell_result(call_id, output)
        if item.get("type") in _TEXT_OUTPUTS or isinstance(output, str):
            return self._result(call_id, output, item.get("status") == "failed" or bool(item.get("error")))
        return ResultPart(call_id, "", fixed=True)  # such as a screenshot, which the API demands

    def _with_input(self, call: Json, given: Any) -> Json:
        if "arguments" in call:
            return {**call, "arguments": write_arguments(given, call["arguments"])}
        return {**call, _input_field(call): given}

    def _with_text(self, result: Json, text: str) -> Json:
        if result["type"] == "shell_call_output" and not isinstance(result["output"], str):
            # Each command keeps its outcome.
            first, *others = ({**chunk, "stdout": "", "stderr": ""} for chunk in result["output"])
            return {**result, "output": [{**first, "stdout": text}, *others]}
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


def _input_field(call: Json) -> str:
    return next((field for field in ("action", "operation") if call.get(field)), "input")


def _shell_result(call_id: str, chunks: Sequence[Json]) -> ResultPart:
    """There is one chunk for each command."""
    texts = [text for chunk in chunks for name in ("stdout", "stderr") if (text := chunk.get(name))]
    outcomes = [chunk.get("outcome") or {} for chunk in chunks]
    timed_out = any(outcome.get("type") == "timeout" for outcome in outcomes)
    code = next((outcome["exit_code"] for outcome in outcomes if outcome.get("exit_code")), 0)
    return ResultPart(call_id, "\n".join(texts), error=timed_out, exit_code=code)
