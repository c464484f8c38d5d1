"""How a conversation is written in OpenAI Chat Completions."""

from collections.abc import Iterator, Sequence

from warmfront.wire.content import (
    Media,
    Piece,
    ToolResult,
    ToolUse,
    joined_text,
)
from warmfront.wire.definitions import FunctionTool, name_of
from warmfront.wire.dialect import HostRules
from warmfront.wire.openai_dialect import (
    OWN_HOSTS,
    OpenAIDialect,
    as_url,
    flagged,
    function_call,
    input_of,
    media_at,
)
from warmfront.wire.outline import Json

_NOT_SENT_BACK = ("annotations", "audio", "parsed", "parsed_arguments")


class ChatDialect(OpenAIDialect):
    name = "chat"
    path = "/v1/chat/completions"
    system_role = "system"
    shaping_options = ("stream", "stream_options", "stop", "n", "response_format", "max_completion_tokens")
    results_hold_media = False

    def body(self, rules: HostRules, system: Sequence[str], tools: list[Json], messages: list[Json]) -> Json:
        return {**({"tools": tools} if tools else {}), "messages": self._head(rules, system) + messages}

    def streamed(self, body: Json) -> Json:
        return {**super().streamed(body), "stream_options": {"include_usage": True}}

    def limit(self, rules: HostRules, options: Json, tokens: int | None) -> Json:
        field = "max_completion_tokens" if rules.provider in OWN_HOSTS else "max_tokens"
        return options if tokens is None else {field: tokens, **options}

    def function(self, function: FunctionTool) -> Json:
        return {"type": "function", "function": function.spelled("parameters", ["strict"])}

    def owns(self, tool: Json) -> bool:
        return "function" in tool

    def result(self, result: ToolResult) -> Json:
        text = joined_text(result.parts)
        return {"role": "tool", "tool_call_id": result.id, "content": flagged(text, result.error)}

    def with_media_in_results(self) -> "ChatDialect":
        return _ChatWithMediaInResults()

    def assistant(self, text: str, calls: Sequence[ToolUse]) -> list[Json]:
        message: Json = {"role": "assistant", "content": text or None}
        if calls:
            message["tool_calls"] = [
                {"id": c.id, "type": "function", "function": function_call(c)} for c in calls
            ]
        return [message]

    def media(self, media: Media) -> Json | None:
        if media.is_image:
            return {"type": "image_url", "image_url": {"url": as_url(media)}}
        file = {"filename": "document.pdf", "file_data": as_url(media)}
        return None if media.url else {"type": "file", "file": file}

    def read_media(self, part: Json) -> Media | None:
        match part:
            case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
                return media_at(url, None)
            case {"type": "file", "file": {"file_data": str(url)}}:
                return media_at(None, url)
        return None

    def read_reply(self, response: Json) -> list[Json] | None:
        message = response["choices"][0].get("message") if response.get("choices") else response
        if not message or message.get("role") != "assistant" or message.get("type") == "message":
            return None
        kept = _sent_back(message)
        if "tool_calls" in kept:
            kept["tool_calls"] = [_sent_back(call) for call in kept["tool_calls"]]
        if "refusal" in kept and not kept.get("content"):
            kept["content"] = kept.pop("refusal")
        return [kept] if kept.get("content") or "tool_calls" in kept else []

    def pieces(self, message: Json) -> Iterator[Piece]:
        parts = [self.read_part(part) for part in self.format.content_parts(message.get("content") or None)]
        if message.get("role") == "tool":
            yield ToolResult(message["tool_call_id"], "", parts)
            return
        if any(message.get(field) for field in ("reasoning", "reasoning_content", "reasoning_details")):
            yield {"type": "reasoning"}
        yield from parts
        for call in message.get("tool_calls") or ():
            called = call.get("function") or call["custom"]
            yield ToolUse(call["id"], called["name"], input_of(called))

    def is_cut_short(self, response: Json) -> bool:
        reasons = [choice.get("finish_reason") for choice in response.get("choices") or ()]
        return "length" in reasons or "content_filter" in reasons

    def _allowed(self, mode: str, tools: list[Json]) -> Json:
        named = [{"type": tool["type"], tool["type"]: {"name": name_of(tool)}} for tool in tools]
        return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": named}}


class _ChatWithMediaInResults(ChatDialect):
    results_hold_media = True

    def result(self, result: ToolResult) -> Json:
        message, media = super().result(result), [part for part in result.parts if isinstance(part, dict)]
        return {**message, "content": self.parts([message["content"], *media])} if media else message


def _sent_back(message: Json) -> Json:
    """Without what the SDK adds to a reply, and the empty fields that some hosts refuse in a request."""
    return {
        field: _sent_back(value) if field == "function" else value
        for field, value in message.items()
        if field not in _NOT_SENT_BACK and value is not None and value != []
    }
