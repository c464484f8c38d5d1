"""How documents, notices and long tool results read in a prompt."""

import re
from collections.abc import Iterable, Mapping
from html import escape

from warmfront.prompt.serializer import as_json, serialize
from warmfront.prompt.tokens import Calibration, size_of_text
from warmfront.wire.content import Part

_NOT_A_NAME = re.compile(r"[^\w-]")
_HEAD_SHARE = 0.7  # a result's end holds its errors and totals, so some of that is kept as well


def tagged(tag: str, text: str, attributes: Mapping[str, object] | None = None) -> str:
    """`text` in an element that the text itself cannot close."""
    opening = tag
    for name, value in sorted((attributes or {}).items()):
        opening += f' {_NOT_A_NAME.sub("_", name)}="{escape(as_text(value))}"'
    inner = re.sub(rf"<(?=\s*/?\s*{tag}\b)", "&lt;", text, flags=re.IGNORECASE)
    return f"<{opening}>\n{inner}\n</{tag}>"


def as_text(value: object) -> str:
    return str(as_json(value)) if isinstance(value, str) else serialize(value)


def listed(given: object) -> list[object]:
    """One item or several. A set has no order of its own, so it gets one."""
    if isinstance(given, set | frozenset):
        return sorted(given, key=serialize)
    if (
        isinstance(given, str | bytes | Mapping)
        or not isinstance(given, Iterable)
        or hasattr(given, "model_dump")
    ):
        return [] if given is None else [given]
    return list(given)


def document(given: object) -> str:
    """Text; or a mapping with `text`, whose other fields become attributes; or any other data."""
    plain = as_json(given)
    if isinstance(plain, dict) and isinstance(plain.get("text"), str):
        return tagged("document", plain.pop("text"), plain)
    return tagged("document", as_text(plain))


def capped(parts: list[Part], limit: int, calibration: Calibration, call_id: str) -> list[Part]:
    """`parts` itself if its text is within `limit` tokens. Otherwise its two ends, and a note."""
    text = "\n".join(part for part in parts if isinstance(part, str))
    if calibration.text(size_of_text(text)) <= limit:
        return parts
    head = _within(text, limit * _HEAD_SHARE, calibration)
    tail = _within(text[::-1], limit * (1 - _HEAD_SHARE), calibration)[::-1]
    note = (
        f"[{len(text) - len(head) - len(tail):,} of {len(text):,} characters are left out here. "
        f"The application has the full result of call {call_id}.]"
    )
    shown = "\n".join((head.removesuffix("\n"), note, tail.removeprefix("\n")))
    return [shown, *(part for part in parts if not isinstance(part, str))]


def _within(text: str, tokens: float, calibration: Calibration) -> str:
    """A start of `text` that fits, ending with a line where one ends near."""
    while (found := calibration.text(size_of_text(text))) > tokens:
        text = text[: int(len(text) * tokens / found)]
    line_end = text.rfind("\n") + 1
    return text[:line_end] if line_end > 0.9 * len(text) else text
