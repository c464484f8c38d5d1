"""Recognises a reply when it comes back as history, in any API format.

Clients add and drop fields, and a stream comes in pieces, so only what the model said counts.
"""

import re
from typing import Any, NamedTuple

from msgspec.json import Encoder

from warmfront.rewrite.repair.records import fingerprint
from warmfront.wire.outline import Json

# Shorter answers, such as "Hello! How can I help you today?", go to many users word for word.
DISTINCT_TEXT_BYTES = 160
_RANDOM_ID = re.compile(r"[\w-]{16,}")  # and not "call_0" or "functions.search:0"
_THINKING_TYPES = ("thinking", "reasoning", "thought")
_ALTERNATIVES = frozenset({"choices", "candidates"})
_THINKING_FIELDS = frozenset({"reasoningContent", "reasoningText", "reasoning_details", "thinking_blocks"})
_HOLDERS = _THINKING_FIELDS | {
    "content", "message", "output", "outputs", "steps", "parts", "tool_calls", "toolUse",
    "delta", "content_block", "contentBlockDelta", "contentBlockStart", "start", "step",
}  # fmt: skip
_URL_SAFE = str.maketrans("+/", "-_", "=")  # Google's SDK sends a signature back in this Base64
_encode_sorted = Encoder(order="sorted").encode


class Sign(NamedTuple):
    digest: bytes
    distinct: bool  # no other conversation is expected to have got this reply


class Said:
    """Takes a reply, the events of a stream, or the assistant's messages in a request."""

    def __init__(self, source: Any = None) -> None:
        self._signature = self._call = ""
        self._texts: list[str] = []
        self._add(source, thinking=False)

    def add_event(self, event: Json) -> None:
        # A Responses stream says everything several times. Some hosts end it without the items.
        kind = str(event.get("type"))
        if not kind.startswith("response."):
            self._add(event, thinking=False)
        elif kind == "response.output_item.done":
            self._add(event.get("item"), thinking=False)
        elif not (self._texts or self._call):
            self._add(event.get("response"), thinking=False)

    def as_content(self) -> list[Json]:
        """Parts that have the same signs."""
        return [{"signature": self._signature, "call_id": self._call, "text": "".join(self._texts)}]

    def signs(self) -> list[Sign]:
        """The surest first. The others serve a client that leaves out thinking, or a server tool's blocks."""
        signs = [Sign(fingerprint("signature", self._signature), True)] if self._signature else []
        text = "".join("".join(self._texts).split()).encode(errors="replace")
        if has_id := bool(_RANDOM_ID.fullmatch(self._call)):
            signs.append(Sign(fingerprint("call", self._call), True))
        if len(text) >= DISTINCT_TEXT_BYTES:
            signs.append(Sign(fingerprint("text", text), True))
        elif not has_id:
            signs.append(Sign(fingerprint("text", text, self._call), False))
        return signs

    def _add(self, item: Any, thinking: bool) -> None:
        if isinstance(item, str) and not thinking:
            self._texts.append(item)
        elif isinstance(item, list | tuple):
            for part in item:
                self._add(part, thinking)
        elif isinstance(item, dict):
            self._add_fields(item, thinking)

    def _add_fields(self, item: Json, thinking: bool) -> None:
        kind = str(item.get("type"))
        thinking = thinking or kind.startswith(_THINKING_TYPES) or item.get("thought") is True
        is_call = "function" in item or kind.endswith(("tool_use", "function_call"))
        call = item.get("call_id") or item.get("toolUseId") or (is_call and item.get("id"))
        self._call = self._call or str(call or "")
        if signature := item.get("signature") or item.get("thoughtSignature"):
            self._signature = str(signature).translate(_URL_SAFE)
        for name, value in item.items():
            if name in _HOLDERS or (name == "text" and isinstance(value, str)):
                self._add(value, thinking or name in _THINKING_FIELDS)
            elif name in _ALTERNATIVES and isinstance(value, list):
                self._add(value[:1], thinking)
            elif name == "functionCall" and isinstance(value, dict):  # Gemini's calls need have no id
                self._texts.append(_encode_sorted([value.get("name"), value.get("args") or {}]).decode())
