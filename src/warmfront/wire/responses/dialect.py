"""How a conversation is written in OpenAI Responses."""

from collections.abc import Iterator, Sequence

from warmfront.wire.content import (
    Media,
    Part,
    Piece,
    ToolChange,
    ToolResult,
    ToolUse,
    joined_text,
)
from warmfront.wire.definitions import FunctionTool, name_of
from warmfront.wire.dialect import HostRules
from warmfront.wire.openai_dialect import (
    OpenAIDialect,
    as_url,
    flagged,
    function_call,
    input_of,
    media_at,
)
from warmfront.wire.outline import Json

_LEAST_OUTPUT = 16  # the API refuses a lower limit


class ResponsesDialect(OpenAIDialect):
    name = "responses"
    path = "/v1/responses"
    system_role = "developer"
    shaping_options = ("stream", "stream_options", "background", "text.format", "max_output_tokens")

    def body(self, rules: HostRules, system: Sequence[str], tools: list[Json], messages: list[Json]) -> Json:
        # `instructions` takes no breakpoint, so the system prompt is the first message.
        return {**({"tools": tools} if tools else {}), "input": self._head(rules, system) + messages}

    def unstored(self, body: Json) -> Json:
        return {**body, "store": False}

    def spelled_out(self, message: Json) -> Json:
        return {"type": "message", **message}  # llama.cpp refuses an assistant's message without it

    def limit(self, rules: HostRules, options: Json, tokens: int | None) -> Json:
        return options if tokens is None else {"max_output_tokens": max(tokens, _LEAST_OUTPUT), **options}

    def function(self, function: FunctionTool) -> Json:
        # Here alone `strict` is on unless it is stated.
        extras = ("defer_loading", "strict")
        return {"type": "function", "strict": False, **function.spelled("parameters", extras)}

    def owns(self, tool: Json) -> bool:
        return tool.get("type") == "function" and "name" in tool

    def result(self, result: ToolResult) -> Json:
        if result.parts == [{"type": result.fields.get("type")}]:
            return result.fields
        text, rest = joined_text(result.parts), [part for part in result.parts if isinstance(part, dict)]
        parts: list[Part] = [flagged(text, result.error), *rest] if text or result.error else [*rest]
        output = self.content(parts or [""])
        return {"type": "function_call_output", "call_id": result.id, "output": output} | result.fields

    def assistant(self, text: str, calls: Sequence[ToolUse]) -> list[Json]:
        said = [{"role": "assistant", "content": text}] if text else []
        return said + [{"type": "function_call", "call_id": call.id, **function_call(call)} for call in calls]

    def media(self, media: Media) -> Json | None:
        if media.is_image:
            return {"type": "input_image", "image_url": as_url(media), "detail": "auto"}
        if media.url:
            return {"type": "input_file", "file_url": media.url}
        return {"type": "input_file", "filename": "document.pdf", "file_data": as_url(media)}

    def read_media(self, part: Json) -> Media | None:
        match part:
            case {"type": "input_image", "image_url": str(url)}:
                return media_at(url, None)
            case {"type": "input_file", "file_data": str(url)} | {"type": "input_file", "file_url": str(url)}:
                return media_at(None, url)
        return None

    def read_reply(self, response: Json) -> list[Json] | None:
        if isinstance(response.get("output"), list) and "call_id" not in response:
            return [_without_parsed(item) for item in response["output"]]
        return [_without_parsed(response)] if self.role(response) == "assistant" else None

    def role(self, message: Json) -> str:
        return str(
            message.get("role") or (message.get("type") and ("tool" if _answers(message) else "assistant"))
        )

    def pieces(self, message: Json) -> Iterator[Piece]:
        kind = message.get("type") or "message"
        if kind == "function_call":
            yield ToolUse(message["call_id"], message["name"], input_of(message))
        elif kind == "function_call_output":
            yield ToolResult(
                message["call_id"], "", list(map(self.read_part, self.format.message_parts(message)))
            )
        elif call_id := _answers(message):
            # An output that is not text, such as a screenshot, goes out as it came.
            output = message.get("output")
            fields = {
                name: value
                for name, value in message.items()
                if name != "output" or not isinstance(output, str)
            }
            yield ToolResult(
                call_id, "", [output if isinstance(output, str) else {"type": kind}], fields=fields
            )
        elif (message.get("call_id") and kind.endswith("_call")) or kind == "mcp_approval_request":
            given = message.get("input", message)
            call_id, name = message.get("call_id") or message["id"], message.get("name") or kind
            yield ToolUse(call_id, name, given, {"type": f"{kind}_output"})
        else:
            yield from map(self.read_part, self.format.message_parts(message))

    def appends(self, rules: HostRules, change: ToolChange) -> bool:
        return rules.provider == "openai" and (not change.added or rules.style == "breakpoints")

    def tool_change(self, change: ToolChange, known: set[str]) -> list[Json]:
        new = [tool for tool in change.added if name_of(tool) not in known]
        return [{"type": "additional_tools", "role": "developer", "tools": new}] if new else []

    def is_cut_short(self, response: Json) -> bool:
        return response.get("status") in ("incomplete", "failed", "cancelled")

    def _allowed(self, mode: str, tools: list[Json]) -> Json:
        naming = ("type", "name", "server_label")
        named = [{field: tool[field] for field in naming if field in tool} for tool in tools]
        return {"type": "allowed_tools", "mode": mode, "tools": named}


def _answers(item: Json) -> str:
    """The id of the call that a Responses item is the result of, if it is one."""
    is_output = str(item.get("type")).endswith("_output")
    return (item.get("call_id") if is_output else item.get("approval_request_id")) or ""


def _without_parsed(item: Json) -> Json:
    kept = {
        name: value for name, value in item.items() if value is not None and not name.startswith("parsed")
    }
    if isinstance(kept.get("content"), list):
        kept["content"] = [_without_parsed(part) for part in kept["content"]]
    return kept
