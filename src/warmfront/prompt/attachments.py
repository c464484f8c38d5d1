"""Content parts in another spelling than the conversation's: MCP's, or another API's.

Taken for data, an image would reach the model as its base64 text.
"""

from warmfront.prompt.material import as_text
from warmfront.wire import Json
from warmfront.wire.content import Media, Part, json_text
from warmfront.wire.dialect import Dialect
from warmfront.wire.dialects import DIALECTS

_MCP_RESULT_FIELDS = {"content", "isError", "structuredContent", "resultType", "_meta"}
_MCP_TEXT_FIELDS = {"type", "text", "annotations", "_meta"}
# `model_dump()` gives the Python SDK's names for MCP's fields, and not those on the wire.
_MCP_WIRE_NAMES = {
    "is_error": "isError",
    "structured_content": "structuredContent",
    "result_type": "resultType",
    "mime_type": "mimeType",
    "meta": "_meta",
}


def read_mcp_result(given: object) -> tuple[list[object], bool] | None:
    """The content and the error flag, if this is all that an MCP server answered."""
    result = _on_the_wire(given)
    content = result.get("content")
    if not (isinstance(content, list) and result.keys() <= _MCP_RESULT_FIELDS):
        return None
    if not all(map(_from_mcp, content)) or result == {"content": []}:
        return None
    # A server should repeat its structured result as text, but need not.
    if "structuredContent" in result and not any(part["type"] == "text" for part in content):
        content = [as_text(result["structuredContent"]), *content]
    return content, bool(result.get("isError"))


def result_parts(items: list[object], dialect: Dialect) -> list[Part] | None:
    """None if the items are data. Data that stands beside an attachment becomes text."""
    parts = [native_part(item, dialect) for item in items]
    objects = [item for item in items if isinstance(item, dict)]
    if not objects or (None in parts and not any(_is_attachment(item, dialect) for item in objects)):
        return None
    return [_as_words(item) if part is None else part for item, part in zip(items, parts, strict=True)]


def native_part(part: object, dialect: Dialect) -> Part | None:
    """`part` as this API spells it, or None if it is data and no content part."""
    if not isinstance(part, dict):
        return part if isinstance(part, str) else None
    own = dialect.read_part(part)
    if isinstance(own, str) or dialect.is_attachment(part):
        return own
    found = _from_mcp(part) or _from_another_api(part)
    if not isinstance(found, Media):
        return found
    left_out = f"[An attachment of type {found.type} was left out: this API does not take it.]"
    return dialect.attachment(found) or left_out


def _is_attachment(part: Json, dialect: Dialect) -> bool:
    return dialect.is_attachment(part) or isinstance(_from_mcp(part) or _from_another_api(part), Media)


def _as_words(item: object) -> str:
    """The text of any API's text part, or else JSON."""
    readings = [dialect.read_part(item) for dialect in DIALECTS.values()] if isinstance(item, dict) else []
    return next((text for text in readings if isinstance(text, str)), None) or as_text(item)


def _from_another_api(part: Json) -> Media | None:
    return next(filter(None, (dialect.read_media(part) for dialect in DIALECTS.values())), None)


def _on_the_wire(given: object) -> Json:
    """An MCP object's fields by their names in the protocol, without the empty ones."""
    fields: Json = given if isinstance(given, dict) else {}
    return {_MCP_WIRE_NAMES.get(name, name): value for name, value in fields.items() if value is not None}


def _from_mcp(given: object) -> Media | str | None:
    match part := _on_the_wire(given):
        case {"type": "text", "text": str(text)} if part.keys() <= _MCP_TEXT_FIELDS:
            return text or " "
        case {"type": "image" | "audio", "data": str(data), "mimeType": str(kind)}:
            return Media(kind, data)
        case {"type": "resource", "resource": {"blob": str(data), **rest}}:
            return Media(str(_on_the_wire(rest).get("mimeType", "unknown")), data)
        case {"type": "resource", "resource": {"text": str(text), "uri": str(uri)}}:
            return f"{uri}\n{text}"
        case {"type": "resource_link", "uri": str()}:
            return json_text(part)
    return None
