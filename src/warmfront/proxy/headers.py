"""Which headers cross the proxy, and the errors that it answers with itself."""

import msgspec
from aiohttp import web
from multidict import CIMultiDict, MultiMapping

_HOP_BY_HOP = (
    "connection", "expect", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection",
    "te", "trailer", "transfer-encoding", "upgrade",
)  # fmt: skip
_ERROR_TYPES = {403: "permission_error", 404: "not_found_error", 504: "timeout_error"}


def end_to_end(headers: MultiMapping[str]) -> CIMultiDict[str]:
    """A copy without the headers that concern one connection only."""
    kept = CIMultiDict(headers)
    for name in (*_HOP_BY_HOP, *headers.get("connection", "").split(",")):
        kept.popall(name.strip(), None)
    return kept


def own_error(status: int, message: str) -> web.Response:
    """In a shape from which both Anthropic's and OpenAI's SDKs show the message."""
    error = {"type": _ERROR_TYPES.get(status, "api_error"), "message": f"warmfront: {message}"}
    body = msgspec.json.encode({"type": "error", "error": error})
    return web.Response(status=status, body=body, content_type="application/json")
