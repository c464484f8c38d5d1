"""OpenAI's bound reasoning: from GPT-6.2, an item is dropped once its prefix is edited or added to.

Deleting whole items is allowed. OpenAI does not say whether a split text is an edit, so here it is.
This reads the request itself and not its outline, so that it can catch a fault in the outline.
"""

from typing import Any

from msgspec import Struct
from msgspec.json import encode
from xxhash import xxh3_64_intdigest

from warmfront.bounded import BoundedMap
from warmfront.wire.outline import Json

_REMEMBERED = 10_000
_NOT_CONTENT = ("prompt_cache_breakpoint", "id", "status", "type", "annotations", "logprobs")


class _Binding(Struct):
    settings: int
    items: list[int]  # a digest of each item ahead of the reasoning, other reasoning aside

    def holds(self, settings: int, items: list[int]) -> bool:
        """Whether a prefix is this one, at most with items deleted."""
        remaining = iter(self.items)
        return settings == self.settings and all(item in remaining for item in items)


class ReasoningBindings:
    """What each reasoning item that the fake made was produced after. Items made elsewhere always pass."""

    def __init__(self) -> None:
        self._bindings: BoundedMap[str, _Binding] = BoundedMap(_REMEMBERED)

    def bind(self, reasoning_id: str, body: Json, items: list[Json]) -> None:
        ahead = [_digest(_plain(item)) for item in items if item.get("type") != "reasoning"]
        self._bindings[reasoning_id] = _Binding(_settings(body), ahead)

    def unbound(self, body: Json, items: list[Json]) -> list[str]:
        """The ids of the reasoning items whose prefix is no longer theirs."""
        settings, dropped = _settings(body), []
        ahead: list[int] = []
        for item in items:
            if item.get("type") != "reasoning":
                ahead.append(_digest(_plain(item)))
            elif (binding := self._bindings.get(str(item.get("id")))) and not binding.holds(settings, ahead):
                dropped.append(item["id"])
        return dropped


def _settings(body: Json) -> int:
    text, reasoning = body.get("text") or {}, body.get("reasoning") or {}
    tools = body.get("tools") or []
    return _digest([tools, text.get("format"), reasoning.get("effort"), body.get("safety_identifier")])


def _plain(item: Json) -> Json:
    """A string is one text part, and markers, ids and nulls are not content."""
    plain = {name: value for name, value in item.items() if name not in _NOT_CONTENT and value is not None}
    for name in plain.keys() & {"content", "output"}:
        if isinstance(plain[name], str):
            plain[name] = [{"text": plain[name]}]
        elif isinstance(plain[name], list):
            plain[name] = [_plain(part) for part in plain[name]]
    return plain


def _digest(value: Any) -> int:
    return xxh3_64_intdigest(encode(value, order="sorted"))
