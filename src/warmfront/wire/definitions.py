"""Tool definitions, whichever API's spelling they come in."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from warmfront.wire.outline import Json

_SCHEMA_FIELDS = (
    "input_schema",
    "parameters",
    "parametersJsonSchema",
    "parameters_json_schema",
    "inputSchema",
)
_DECLARATIONS = ("functionDeclarations", "function_declarations")


class FunctionTool(NamedTuple):
    """A tool that the application runs. Every API has these."""

    name: str
    description: str
    schema: Json
    extras: Json  # such as `strict` or `defer_loading`

    def spelled(self, schema_field: str, extras: Iterable[str] = ()) -> Json:
        described = {"description": self.description} if self.description else {}
        kept = {name: self.extras[name] for name in extras if name in self.extras}
        return {"name": self.name, **described, schema_field: self.schema, **kept}


def definitions_in(group: Json) -> list[Json]:
    """Gemini lists several functions in one entry of `tools`. Any other entry is one definition."""
    return next((group[field] for field in _DECLARATIONS if group.get(field)), [group])


def name_of(tool: Json) -> str:
    """A provider's own tool may have no name, and then goes by its server or its type."""
    inner = _unwrapped(tool)
    names = ("name", "server_label", "mcp_server_name", "type")
    return str(next((inner[field] for field in names if inner.get(field)), next(iter(tool))))


def as_function(tool: Json) -> FunctionTool | None:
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
    return FunctionTool(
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
