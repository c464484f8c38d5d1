"""OpenAI Chat Completions."""

from typing import Any

from msgspec.structs import replace

from warmfront.wire import blocks, openai
from warmfront.wire.chat.usage import ChatUsage
from warmfront.wire.format import Format
from warmfront.wire.outline import Json, Outline, Segment, segment

_NO_SYSTEM = segment("system", [])
_SETTINGS = (
    "response_format",
    "reasoning_effort",
    "reasoning",
    "verbosity",
    "functions",
    "chat_template",  # these two are vLLM's, SGLang's and llama.cpp's
    "chat_template_kwargs",
)
# Gateways that serve Claude through this API carry its signed thinking in fields of the message.
_SIGNED_FIELDS = ("reasoning_details", "thinking_blocks")
_THINKING_FIELDS = (*_SIGNED_FIELDS, "reasoning", "reasoning_content")
_THINKING_PART = "thinking_fields"


class ChatCompletions(Format):
    name = "chat"
    vendor = "openai"
    usage_reader = ChatUsage()
    path = "/v1/chat/completions"

    def serves(self, path: str) -> bool:
        return path.endswith("/chat/completions")

    def recognises(self, body: Json) -> bool:
        return isinstance(body.get("messages"), list | tuple)

    def message_parts(self, message: Json) -> list[Json]:
        content = self.content_parts(message.get("content") or None)
        return _thinking_parts(message) + content + _calls(message)

    def message_with(self, message: Json, parts: list[Json]) -> Json:
        if _thinking_parts(message) and not (parts and parts[0].get("type") == _THINKING_PART):
            message = {name: value for name, value in message.items() if name not in _THINKING_FIELDS}
        start, stop = len(_thinking_parts(message)), len(parts) - len(_calls(message))
        edited = {"content": parts[start:stop], "tool_calls": message.get("tool_calls") and parts[stop:]}
        return {**message, **{name: value for name, value in edited.items() if value}}

    def _read_tools(self, tools: Any) -> Segment:
        names = [(tool.get(tool.get("type") or "function") or tool).get("name") for tool in tools]
        return segment("tools", [blocks.tool_block(t, name) for t, name in zip(tools, names, strict=True)])

    def _read_system(self, system: Any) -> Segment:
        return _NO_SYSTEM

    def _read_message(self, message: Json) -> Segment:
        role = "tool" if message["role"] == "function" else message["role"]
        thinking = _thinking_parts(message)
        found = [blocks.data_block("thinking", part, markable=False) for part in thinking]
        found += [
            openai.part_block(part, role) for part in self.content_parts(message.get("content") or None)
        ]
        found = [blocks.for_call(block, message.get("tool_call_id")) for block in found]
        for call in _calls(message):
            found.append(blocks.for_call(blocks.data_block("tool_use", call, markable=False), call.get("id")))
        # Gateways such as LiteLLM take a marker on the message, and mean its last part.
        if found and (marker := blocks.marker_of(message)):
            found[-1] = replace(found[-1], marker=marker)
        content_fields = (
            "content",
            "tool_calls",
            calls_field(message),
            *(_THINKING_FIELDS if thinking else ()),
        )
        return segment(role, found, blocks.header(message, *content_fields))

    def _describe(self, body: Json, segments: list[Segment], url: str) -> Outline:
        model = body.get("model") or url.partition("/deployments/")[2].partition("/")[0]
        outline = openai.describe(
            self.name,
            body,
            segments,
            [(name, body[name]) for name in _SETTINGS if name in body],
            server_tools="web_search_options" in body,
            output_limit=int(body.get("max_completion_tokens") or body.get("max_tokens") or 0),
        )
        outline.model = model
        return outline

    def ping(self, body: Json, tokens: int) -> Json | None:
        if "web_search_options" in body or body.get("plugins"):
            return None  # the search runs before the model does, and is billed each time
        dropped = ("stream", "stream_options", "max_tokens", "max_completion_tokens", "n", "store")
        limit = "max_tokens" if "max_tokens" in body else "max_completion_tokens"
        return {**{key: value for key, value in body.items() if key not in dropped}, limit: max(1, tokens)}


def calls_field(message: Json) -> str:
    """The older `function_call` holds one call, with no id. A message of the role "function" answers it."""
    return "function_call" if message.get("function_call") and not message.get("tool_calls") else "tool_calls"


def _calls(message: Json) -> list[Json]:
    held = message.get(calls_field(message))
    return [held] if isinstance(held, dict) else list(held or ())


def _thinking_parts(message: Json) -> list[Json]:
    """A message's signed thinking as a part, so that it can be left out as in other formats."""
    if not any(map(message.get, _SIGNED_FIELDS)):
        return []
    return [{"type": _THINKING_PART, **{name: message.get(name) for name in _THINKING_FIELDS}}]
