"""Tool calls and results in Gemini's generateContent. Without an id, a result is known by its tool's name."""

from collections.abc import Iterator
from typing import Any

from warmfront.wire.content import json_text
from warmfront.wire.gemini.request import is_image
from warmfront.wire.gemini.spelling import camel, field, listed
from warmfront.wire.outline import Json
from warmfront.wire.tool_calls import CallPart, ResultPart, ToolCalls


class GeminiToolCalls(ToolCalls):
    def _parts_field(self, message: Json) -> str:
        return "parts"

    def _read(self, part: Json) -> Iterator[CallPart | ResultPart]:
        if call := field(part, "functionCall"):
            yield CallPart(call.get("id") or call["name"], call["name"], call.get("args"))
        elif result := field(part, "functionResponse"):
            data, media = result.get("response") or {}, listed(result.get("parts"))
            images = sum(map(is_image, media))
            call_id = result.get("id") or result["name"]
            yield ResultPart(call_id, data_text(data), images, bool(data.get("error")), images < len(media))

    def _with_input(self, call: Json, given: Any) -> Json:
        name = _spelling(call, "functionCall")
        return {**call, name: {**call[name], "args": given}}

    def _with_text(self, result: Json, text: str) -> Json:
        name = _spelling(result, "functionResponse")
        kept = {key: value for key, value in result[name].items() if key != "parts"}
        return {**result, name: {**kept, "response": {"output": text}}}


def data_text(data: Json) -> str:
    """A result that is an object, as text. One that only wraps a string is that string."""
    only = next(iter(data.values())) if len(data) == 1 else None
    return only if isinstance(only, str) else json_text(data)


def _spelling(part: Json, name: str) -> str:
    return next(key for key, value in part.items() if value and camel(key) == name)
