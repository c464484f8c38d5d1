"""Relays a reply byte for byte as it arrives, and meters it from a copy."""

from collections.abc import Sequence

from aiohttp import ClientResponse, web

from warmfront.proxy.bodies import DECODING_ERRORS, MAX_BODY_BYTES, Unpacker
from warmfront.proxy.forwarder import UPSTREAM_ERRORS
from warmfront.proxy.headers import end_to_end
from warmfront.runtime.call import Call


class MeteredCopy:
    """Gives a call its successful reply, decoded. A copy that cannot be decoded leaves the usage unknown."""

    def __init__(self, call: Call, reply: ClientResponse) -> None:
        self._call = call
        self._status = reply.status
        self._unpacker: Unpacker | None = Unpacker(reply.headers.get("Content-Encoding", ""))
        self._whole = None if _is_stream(call, reply) else bytearray()
        if self._whole is None:
            call.opened(reply.headers.get("Content-Type", ""), reply.status)

    def feed(self, chunk: bytes) -> None:
        if self._unpacker is None:
            return
        try:
            for piece in self._unpacker.pieces(chunk):
                if self._whole is None:
                    self._call.feed(piece)
                elif len(self._whole) <= MAX_BODY_BYTES:
                    self._whole += piece
        except DECODING_ERRORS:
            self._unpacker = None

    def end(self) -> None:
        if self._whole is None:
            self._call.close()
        else:
            self._call.answered(bytes(self._whole), self._status)


def _is_stream(call: Call, reply: ClientResponse) -> bool:
    content_type = reply.headers.get("Content-Type", "")
    if "json" in content_type:
        # Without `alt=sse`, Gemini streams one JSON array.
        return reply.url.raw_path.endswith(":streamGenerateContent")
    return call.streams or "stream" in content_type


async def relay_reply(
    request: web.BaseRequest,
    reply: ClientResponse,
    start: Sequence[bytes] = (),
    copy: MeteredCopy | None = None,
) -> web.StreamResponse:
    """`start` is what has been read of the reply already.

    The copy sees each chunk first, so a caller's next request always finds this one learned from and logged.
    """
    headers, content = end_to_end(reply.headers), reply.content
    if content.is_eof() and request.method != "HEAD":
        body = b"".join([*start, content.read_nowait()])
        if content.at_eof():
            if copy:
                copy.feed(body)
                copy.end()
            return web.Response(status=reply.status, reason=reply.reason, headers=headers, body=body)
        start = [body]
    response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=headers)
    try:
        await response.prepare(request)
        chunk = b"".join(start) or await content.readany()
        while chunk:
            if copy:
                copy.feed(chunk)
                if content.at_eof():
                    copy.end()
            await response.write(chunk)
            chunk = await content.readany()
        if copy:
            copy.end()
    except UPSTREAM_ERRORS:
        # A proper ending would pass a cut-off reply off as a whole one.
        if request.transport:
            request.transport.close()
    return response
