"""Passes a stream's chunks from the upstream's socket straight to the caller's.

A reply can be thousands of small events, and waking the relay's task for each takes longer than sending it.
"""

import asyncio

from aiohttp import ClientConnectionError, ClientResponse, web
from aiohttp.client_proto import ResponseHandler

from warmfront.runtime.call import OpenCall

_LONGEST_SECONDS = 1.0  # then the task looks in, so a silent upstream is noticed at most this late


class Shortcut(asyncio.Protocol):
    """Stands between the upstream's socket and aiohttp's parser, and takes what that has parsed.

    It leaves all else to the task: the end of the reply, an error, a silence, and a caller that reads slowly.
    """

    def __init__(
        self, reply: ClientResponse, parser: ResponseHandler, caller: asyncio.Transport, call: OpenCall | None
    ) -> None:
        self._content, self._parser, self._caller, self._call = reply.content, parser, caller, call
        self._upstream, self._timeout = parser.transport, parser.read_timeout
        self._left: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()

    async def follow(self) -> bytes:
        """Gives the chunk with a stream's last event, if it came: that one is metered, and not yet sent."""
        if self._upstream is None or self._needs_task():
            return b""
        seconds = min(_LONGEST_SECONDS, self._timeout or _LONGEST_SECONDS)
        timer = asyncio.get_running_loop().call_later(seconds, self._leave)
        self._parser.read_timeout = None  # it would set a new timer for each chunk
        self._upstream.set_protocol(self)
        try:
            self._relay()
            last_chunk = await self._left
        finally:
            timer.cancel()
            self._leave()
        if not (last_chunk or self._parser.connected or self._content.is_eof()):
            raise ClientConnectionError("the upstream's connection was closed")
        return last_chunk

    def data_received(self, data: bytes) -> None:
        self._parser.data_received(data)
        self._relay()

    def eof_received(self) -> None:
        self._leave()
        self._parser.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._leave()
        self._parser.connection_lost(exc)

    def pause_writing(self) -> None:
        self._parser.pause_writing()

    def resume_writing(self) -> None:
        self._parser.resume_writing()

    def _needs_task(self) -> bool:
        content, caller = self._content, self._caller
        return bool(
            content.is_eof() or content.exception() or caller.is_closing() or caller.get_write_buffer_size()
        )

    def _relay(self) -> None:
        if self._left.done() or self._needs_task():
            self._leave()
        elif chunk := self._content.read_nowait():
            if self._call and self._call.feed(chunk):
                self._leave(chunk)
            else:
                self._caller.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def _leave(self, last_chunk: bytes = b"") -> None:
        """At once, since at a reply's end its connection goes back to the pool."""
        upstream, self._upstream = self._upstream, None
        if upstream and not upstream.is_closing():
            upstream.set_protocol(self._parser)
            if not self._content.is_eof():
                self._parser.read_timeout = self._timeout
                self._parser.start_timeout()
        if not self._left.done():
            self._left.set_result(last_chunk)


def shortcut_for(
    request: web.BaseRequest, response: web.StreamResponse, reply: ClientResponse, call: OpenCall | None
) -> Shortcut | None:
    """None unless both connections are open, and the caller is sent chunks."""
    parser = reply.connection.protocol if reply.connection else None
    if parser is None or request.transport is None or "Transfer-Encoding" not in response.headers:
        return None
    return Shortcut(reply, parser, request.transport, call)
