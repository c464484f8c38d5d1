"""Content parts in another spelling than the conversation's: MCP's, or another API's.

Taken for data, an image would reach the model as its base64 text.
"""

from warmfront.wire import Json
from warmfront.wire.content import PDF, Media, Part, json_text
from warmfront.wire.dialect import Dialect
from warmfront.wire.dialects import DIALECTS

_MCP_RESULT_FIELDS = {"content", "isError", "structuredContent", "resultType", "_meta"}
_MCP_TEXT_FIELDS = {"type", "text", "annotations", "_meta"}


def is_mcp_result(given: object) -> bool:
    """Whether this is all that an MCP server answered, and not only its `content`."""
    if not isinstance(given, dict) or not given.keys() <= _MCP_RESULT_FIELDS:
        return False
    content = given.get("content")
    return isinstance(content, list) and bool(content) and all(_from_mcp(part) for part in content)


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
    written = dialect.media(found) if found.is_image or found.type == PDF else None
    return written or f"[An attachment of type {found.type} was left out: this API does not take it.]"


def _from_another_api(part: Json) -> Media | None:
    return next(filter(None, (dialect.read_media(part) for dialect in DIALECTS.values())), None)


def _from_mcp(part: object) -> Media | str | None:
    match part:
        case {"type": "text", "text": str(text)} if (
            isinstance(part, dict) and part.keys() <= _MCP_TEXT_FIELDS
        ):
            return text or " "
        case {"type": "image" | "audio", "data": str(data), "mimeType": str(kind)}:
            return Media(kind, data)
        case {"type": "image" | "audio", "data": str(data), "mime_type": str(kind)}:
            return Media(kind, data)
        case {"type": "resource", "resource": {"blob": str(data), **rest}}:
            return Media(str(rest.get("mimeType") or rest.get("mime_type") or "unknown"), data)
        case {"type": "resource", "resource": {"text": str(text), "uri": str(uri)}}:
            return f"{uri}\n{text}"
        case {"type": "resource_link", "uri": str()}:
            return json_text(part)
    return None
