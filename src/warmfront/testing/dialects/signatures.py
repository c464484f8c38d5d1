"""Signed thinking: a signature records its own text, the prompt before it and the thinking before it.

This reads the request itself and not its outline, so that it can catch a fault in the outline.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from xxhash import xxh3_64, xxh3_64_hexdigest

from warmfront.rules.model import Rules
from warmfront.testing.dialects.base import content_parts
from warmfront.testing.replies import Refused
from warmfront.wire.outline import Json

_OURS = "fake"
_THINKING = ("thinking", "redacted_thinking")


def sign(thinking: str, body: Json, rules: Rules) -> str:
    """The signature of a thinking block in the reply to `body`."""
    *_, prompt = _prompts(body, rules)
    blocks = [block for message in body["messages"] for _, block in _thinking_in(message)]
    return ".".join((_OURS, _digest(thinking), prompt, _name(blocks[-1]) if blocks else ""))


def verify(body: Json, rules: Rules) -> None:
    """Signatures made elsewhere pass, so that recorded conversations can be replayed."""
    messages = body["messages"]
    if not any(_thinking_in(message) for message in messages):
        return
    last = ""
    for index, (message, prompt) in enumerate(zip(messages, _prompts(body, rules), strict=False)):
        for place, block in _thinking_in(message):
            match str(block.get("signature")).split("."):
                case [maker, text, signed_prompt, previous] if maker == _OURS:
                    invalid = f"messages.{index}.content.{place}: Invalid `signature` in `thinking` block"
                    if text != _digest(str(block.get("thinking"))):
                        raise Refused(invalid)
                    gap = last and previous and last != previous
                    if rules.binds_thinking and (gap or signed_prompt != prompt):
                        raise Refused(f"{invalid}. The block is bound to a different conversation.")
            last = _name(block)


def _thinking_in(message: Json) -> list[tuple[int, Json]]:
    blocks = content_parts(message.get("content"))
    return [(place, block) for place, block in enumerate(blocks) if block.get("type") == "thinking"]


def _prompts(body: Json, rules: Rules) -> Iterator[str]:
    """A digest of everything before each message, and then of the whole request."""
    tools = [_plain(tool) for tool in body.get("tools") or () if not tool.get("defer_loading")]
    system = _blocks(body.get("system") or [])
    if rules.ignores_attribution and system and system[0]["text"].startswith("x-anthropic-billing-header"):
        del system[0]
    running = xxh3_64(_canonical([tools, system]))
    for message in body["messages"]:
        yield running.hexdigest()
        running.update(_canonical(_plain(message)))
    yield running.hexdigest()


def _blocks(content: Any) -> list[Json]:
    return [_plain(block) for block in content_parts(content) if block.get("type") not in _THINKING]


def _plain(node: Json) -> Json:
    """Markers, and the nulls that an SDK's own objects carry, are not content."""
    plain = {name: value for name, value in node.items() if name != "cache_control" and value is not None}
    if isinstance(plain.get("content"), str | list):
        plain["content"] = _blocks(plain["content"])
    return plain


def _canonical(value: Any) -> bytes:
    return msgspec.json.encode(value, order="sorted")


def _digest(text: str) -> str:
    return xxh3_64_hexdigest(text.encode())


def _name(block: Json) -> str:
    return _digest(str(block.get("signature")))
