"""Reads the looser shapes that Google's SDK takes: strings for contents, its own objects, and `config`."""

from itertools import groupby
from typing import Any

from warmfront.wire.gemini.spelling import field
from warmfront.wire.outline import Json


def body_for(arguments: Json) -> Json:
    """The prompt of `generate_content(**arguments)`, in the shape of a request's body."""
    given = _as_dict(arguments.get("config") or {}) | arguments
    system = _contents(field(given, "systemInstruction"))
    return given | {
        "contents": _contents(given["contents"]),
        "systemInstruction": {"parts": [part for content in system for part in _items(content.get("parts"))]},
        "tools": [_tool(tool) for tool in _items(given.get("tools"))],
    }


def _contents(given: Any) -> list[Json]:
    """Parts that stand by themselves make one message of the user's."""
    contents: list[Json] = []
    for is_message, items in groupby(map(_as_dict, _items(given)), lambda item: "parts" in item):
        run = list(items)
        contents += run if is_message else [{"role": "user", "parts": run}]
    return contents


def _tool(tool: Any) -> Json:
    return {"functionDeclarations": [{"name": tool.__name__}]} if callable(tool) else _as_dict(tool)


def _items(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [item for each in value for item in _items(each)]
    return [] if value is None else [value]


def _as_dict(item: Any) -> Json:
    if isinstance(item, str):
        return {"text": item}
    found: Json = item if isinstance(item, dict) else item.model_dump(exclude_none=True)
    return found
