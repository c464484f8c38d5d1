"""Relays a reply byte for byte as it arrives, and meters it from a copy."""

from collections.abc import Mapping

from aiohttp import ClientResponse, web

from warmfront.proxy.forwarder import UPSTREAM_ERRORS
from warmfront.proxy.shortcut import shortcut_for
from warmfront.runtime.call import OpenCall


async def relay_reply(
    request: web.BaseRequest,
    reply: ClientResponse,
    headers: Mapping[str, str],
    start: bytes = b"",
    call: OpenCall | None = None,
) -> web.StreamResponse:
    """`headers` are those for the caller. `start` is what has been read of the reply already.

    The call sees each chunk first, so a caller's next request always finds this one learned from and logged.
    """
    content = reply.content
    if content.is_eof() and request.method != "HEAD":
        body = start + content.read_nowait()
        if content.at_eof():
            await _finish(call, body)
            return web.Response(status=reply.status, reason=reply.reason, headers=headers, body=body)
        start = body
    response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=headers)
    try:
        await response.prepare(request)
        chunk = start or await content.readany()
        while not content.at_eof():
            if call and call.feed(chunk):
                await call.finish_async()
            await response.write(chunk)
            shortcut = shortcut_for(request, response, reply, call)
            if shortcut and (last_event := await shortcut.follow()):
                await _finish(call, b"")
                await response.write(last_event)
            chunk = await content.readany()
        await _finish(call, chunk)
        await response.write_eof(chunk)
    except UPSTREAM_ERRORS:
        # A proper ending would pass a cut-off reply off as a whole one.
        if request.transport:
            request.transport.close()
    return response


async def _finish(call: OpenCall | None, last_chunk: bytes) -> None:
    if call:
        call.feed(last_chunk)
        await call.finish_async()
