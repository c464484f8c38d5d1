"""Finds signed thinking, and takes it out when a provider refuses it as bound to another conversation."""

from typing import Any

from warmfront.wire.format import Format
from warmfront.wire.outline import FIRST_MESSAGE, Json, Outline

_BLOCK_TYPES = ("thinking", "redacted_thinking")
# Gateways that serve Claude through Chat Completions carry its thinking in fields of the message.
_SIGNED_FIELDS = ("reasoning_details", "thinking_blocks")
_FIELDS = (*_SIGNED_FIELDS, "reasoning", "reasoning_content")


def thinking_messages(format: Format, body: Json, outline: Outline) -> list[int]:
    """The indexes of the messages that hold signed thinking."""
    if format.name == "chat":
        return [n for n, message in enumerate(format.messages(body)) if any(map(message.get, _SIGNED_FIELDS))]
    return [n for n, segment in enumerate(outline.segments[FIRST_MESSAGE:]) if segment.has_thinking]


def message_without_thinking(message: Json) -> Json | None:
    """`message` itself if it has no thinking, and None if it has nothing else."""
    if message.get("type") == "reasoning":
        return None
    if any(map(message.get, _SIGNED_FIELDS)):
        message = {key: value for key, value in message.items() if key not in _FIELDS}
    content = message.get("content")
    if not isinstance(content, list | tuple) or not any(map(_is_thinking, content)):
        return message
    rest = [part for part in content if not _is_thinking(part)]
    return {**message, "content": rest} if rest or message.get("tool_calls") else None


def without_thinking(format: Format, body: Json) -> Json:
    """A copy with no thinking blocks, or `body` itself if it has none."""
    messages = format.messages(body)
    kept = [bare for message in messages if (bare := message_without_thinking(message)) is not None]
    return body if kept == messages else {**body, format.messages_field: kept}


def _is_thinking(part: Any) -> bool:
    return part.get("type") in _BLOCK_TYPES or "reasoningContent" in part
