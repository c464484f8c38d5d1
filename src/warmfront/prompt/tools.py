"""A prompt's tool definitions, in one order and one spelling of their JSON."""

from collections.abc import Iterable, Mapping
from typing import Any

from warmfront.prompt.serializer import canonical, from_sdk, serialize
from warmfront.wire import Json
from warmfront.wire.blocks import unmarked
from warmfront.wire.definitions import definitions_in, name_of

_DATA_KEYWORDS = ("const", "default", "enum", "examples")  # their values are data, not schemas


def in_order(tools: Iterable[object] | None) -> list[Json]:
    """Canonical copies without markers, sorted by name."""
    if isinstance(tools, Mapping | str):
        raise TypeError("tools must be a list of definitions")
    found: dict[str, Json] = {}
    for given in tools or ():
        group = from_sdk(given) if hasattr(given, "to_dict") or not callable(given) else None
        if not isinstance(group, dict) or not group:
            raise TypeError(
                f"a tool must be a definition such as {{'name': ..., 'input_schema': ...}}, not {given!r:.60}"
            )
        for listed in definitions_in(group):
            tool = _with_required_sorted(canonical(unmarked(listed)))
            if found.setdefault(name_of(tool), tool) != tool:
                raise ValueError(f"two different tools are named {name_of(tool)!r}")
    return [found[name] for name in sorted(found)]


def _with_required_sorted(node: Any, key: str = "") -> Any:
    """`required` is a set written as a list, and is often built from one."""
    if isinstance(node, dict):
        return {name: _with_required_sorted(value, name) for name, value in node.items()}
    if not isinstance(node, list) or key in _DATA_KEYWORDS:
        return node
    if key == "required":
        return sorted(node, key=serialize)
    return [_with_required_sorted(item) for item in node]
