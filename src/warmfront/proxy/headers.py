"""Which headers cross the proxy, and the errors that it answers with itself."""

import msgspec
from aiohttp import http_writer, web
from multidict import CIMultiDict, MultiMapping

from warmfront.proxy.guard import TOKEN_HEADER

_HOP_BY_HOP = {
    "connection",
    "expect",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    TOKEN_HEADER,
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    504: "timeout_error",
}
_serialize_as_utf8 = http_writer._serialize_headers


def send_header_bytes_exactly() -> None:
    """aiohttp reads a header's bytes that are not UTF-8, but drops them when it writes, and has no option."""
    http_writer._serialize_headers = _serialize_exactly


def _serialize_exactly(status_line: str, headers: CIMultiDict[str]) -> bytes:
    checked = _serialize_as_utf8(status_line, headers)  # raises for a line break in a header
    if status_line.isascii() and "".join(headers.values()).isascii():
        return checked
    lines = [status_line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode(errors="surrogateescape")


def end_to_end(headers: MultiMapping[str]) -> CIMultiDict[str]:
    """A copy without the headers that concern one connection only."""
    kept = CIMultiDict(headers)
    for name in _HOP_BY_HOP.intersection(map(str.lower, headers)):
        del kept[name]
    for name in headers["connection"].split(",") if "connection" in headers else ():
        kept.popall(name.strip(), None)
    return kept


def own_error(status: int, message: str) -> web.Response:
    """In a shape from which both Anthropic's and OpenAI's SDKs show the message."""
    error = {"type": _ERROR_TYPES.get(status, "api_error"), "message": f"warmfront: {message}"}
    body = msgspec.json.encode({"type": "error", "error": error})
    return web.Response(status=status, body=body, content_type="application/json")
