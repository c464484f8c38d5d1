"""Tool definitions, whichever API's spelling they come in."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from warmfront.prompt.serializer import canonical, from_sdk, serialize
from warmfront.wire import Json
from warmfront.wire.blocks import unmarked

_SCHEMA_FIELDS = (
    "input_schema",
    "parameters",
    "parametersJsonSchema",
    "parameters_json_schema",
    "inputSchema",
)
_DECLARATIONS = ("functionDeclarations", "function_declarations")
_DATA_KEYWORDS = ("const", "default", "enum", "examples")


class Function(NamedTuple):
    """A tool that the application runs. Every API has these."""

    name: str
    description: str
    schema: Json
    extras: Json  # such as `strict` or `defer_loading`

    def spelled(self, schema_field: str, extras: Iterable[str] = ()) -> Json:
        described = {"description": self.description} if self.description else {}
        kept = {name: self.extras[name] for name in extras if name in self.extras}
        return {"name": self.name, **described, schema_field: self.schema, **kept}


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
        for listed in next((group[field] for field in _DECLARATIONS if group.get(field)), [group]):
            tool = _with_required_sorted(canonical(unmarked(listed)))
            if found.setdefault(name_of(tool), tool) != tool:
                raise ValueError(f"two different tools are named {name_of(tool)!r}")
    return [found[name] for name in sorted(found)]


def name_of(tool: Json) -> str:
    """A provider's own tool may have no name, and then goes by its server or its type."""
    inner = _unwrapped(tool)
    names = ("name", "server_label", "mcp_server_name", "type")
    return str(next((inner[field] for field in names if inner.get(field)), next(iter(tool))))


def as_function(tool: Json) -> Function | None:
    """None for a tool that the provider defines, such as its web search."""
    inner = _unwrapped(tool)
    schema = next((inner[field] for field in _SCHEMA_FIELDS if inner.get(field)), None)
    kind = tool.get("type")
    if "name" not in inner or not (kind in (None, "function") or (kind == "custom" and schema)):
        return None
    if "toolSpec" in tool and schema:
        schema = schema["json"]
    if schema and schema.get("type") == "OBJECT":
        schema = _with_lower_types(schema)
    known = ("name", "description", "type", *_SCHEMA_FIELDS)
    return Function(
        inner["name"],
        inner.get("description") or "",
        schema or {"properties": {}, "type": "object"},
        {field: value for field, value in inner.items() if field not in known and value is not None},
    )


def _unwrapped(tool: Json) -> Json:
    return tool.get("function") or tool.get("toolSpec") or tool.get("custom") or tool


def _with_lower_types(node: Any) -> Any:
    """Gemini's own schemas are JSON Schema with the types in capitals."""
    if isinstance(node, list):
        return [_with_lower_types(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: value.lower() if key == "type" and isinstance(value, str) else _with_lower_types(value)
        for key, value in node.items()
    }


def _with_required_sorted(node: Any) -> Any:
    """`required` is a set written as a list, and is often built from one."""
    if isinstance(node, list):
        return [_with_required_sorted(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: sorted(value, key=serialize)
        if key == "required" and isinstance(value, list)
        else value
        if key in _DATA_KEYWORDS and not isinstance(value, dict)
        else _with_required_sorted(value)
        for key, value in node.items()
    }
