"""Rebuilds a request from a span's attributes, as far as they hold it."""

import re
from collections import defaultdict
from typing import Any

from msgspec.json import encode

from warmfront.audit.readers.rows import embedded, objects_in
from warmfront.wire import Json

_NUMBERED = re.compile(
    r"(?:(?P<messages>gen_ai\.prompt|llm\.input_messages)|llm\.request\.functions|llm\.tools)"
    r"\.(?P<index>\d{1,9})\.(?:message\.|tool\.)?(?P<field>.+)"
)


def prompt_of(attributes: Json) -> Json | None:
    whole = embedded(attributes.get("input.value"))
    if isinstance(whole, dict) and isinstance(whole.get("messages"), list):
        messages = whole["messages"]
        if all(isinstance(message, dict) and "role" in message for message in messages):
            return whole
    numbered: dict[bool, dict[int, Json]] = {True: defaultdict(dict), False: defaultdict(dict)}
    for key, value in attributes.items():
        if found := _NUMBERED.fullmatch(key):
            numbered[bool(found["messages"])][int(found["index"])][found["field"]] = value
    messages = [_flattened(fields) for _, fields in sorted(numbered[True].items())] or _structured(attributes)
    tools = [fields for _, fields in sorted(numbered[False].items())]
    tools = tools or _objects(attributes.get("gen_ai.tool.definitions"))
    if not messages:
        return None
    return {"messages": messages, "tools": [{"type": "function", "function": _tool(tool)} for tool in tools]}


def _tool(fields: Json) -> Json:
    schema = embedded(fields.get("json_schema"))
    tool = schema if isinstance(schema, dict) else {key: embedded(value) for key, value in fields.items()}
    inner = tool.get("function")
    return inner if isinstance(inner, dict) else tool


def _flattened(fields: Json) -> Json:
    """A message from keys such as `content`, `contents.0.message_content.text` and `tool_calls.0.id`."""
    texts = [
        value if key == "content" or key.endswith(".text") else f"{key}: {value}"
        for key, value in sorted(fields.items(), key=lambda item: _natural(item[0]))
        if key != "role" and not key.endswith(".type")
    ]
    return _message(fields.get("role"), texts)


def _natural(key: str) -> list[str]:
    return [piece.zfill(9) if piece.isdigit() else piece for piece in key.split(".")]


def _structured(attributes: Json) -> list[Json]:
    system = _objects(attributes.get("gen_ai.system_instructions"))
    messages = _objects(attributes.get("gen_ai.input.messages"))
    return [
        _message(
            message.get("role"),
            [
                part.get("content") if part.get("type") == "text" else part
                for part in _objects(message.get("parts"))
            ],
        )
        for message in ([{"role": "system", "parts": system}] if system and messages else []) + messages
    ]


def _message(role: Any, contents: list[Any]) -> Json:
    texts = [content if isinstance(content, str) else encode(content).decode() for content in contents]
    return {"role": str(role or "user"), "content": [{"type": "text", "text": text} for text in texts]}


def _objects(value: Any) -> list[Json]:
    return objects_in(embedded(value))
