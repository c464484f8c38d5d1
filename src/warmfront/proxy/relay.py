"""Carries one request to its upstream, by way of the interceptor where it is a call to a model."""

from collections.abc import AsyncIterator
from functools import partial

from aiohttp import ClientResponse, StreamReader, web
from msgspec.json import encode
from multidict import CIMultiDict

from warmfront.proxy.bodies import MAX_BODY_BYTES, decompress, readable_encodings
from warmfront.proxy.forwarder import UPSTREAM_ERRORS, Forwarder, unreachable
from warmfront.proxy.headers import end_to_end
from warmfront.proxy.metrics import Metrics
from warmfront.proxy.replies import MeteredCopy, relay_reply
from warmfront.proxy.websockets import relay_websocket
from warmfront.runtime.call import UNDECODABLE, Call, decode
from warmfront.runtime.identity import public_url
from warmfront.runtime.interceptor import Interceptor
from warmfront.runtime.labels import ROUTE_HEADER
from warmfront.wire import Format, Json, detect_format

_MAX_ERROR_BYTES = 2**20
# These describe the caller's bytes, and are wrong for any others.
_BODY_HEADERS = ("Content-Length", "Content-Encoding", "Content-MD5", "Content-Digest", "Digest")


class Relay:
    def __init__(self, interceptor: Interceptor, forwarder: Forwarder, metrics: Metrics) -> None:
        self._interceptor = interceptor
        self._forwarder = forwarder
        self._metrics = metrics

    async def handle(self, request: web.BaseRequest, upstream: str, url: str) -> web.StreamResponse:
        headers = end_to_end(request.headers)
        if not _is_signed(headers):
            headers.popall("Host", None)
            headers.popall(ROUTE_HEADER, None)
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            if request.method == "POST" and (format := detect_format(public_url(url))):
                return await self._intercept(request, url, headers, format)
            if request.headers.get("Upgrade", "").lower() == "websocket":
                self._metrics.passed_through("websocket")
                return await relay_websocket(request, url, headers, self._forwarder)
            self._metrics.passed_through("other_path")
            return await self._pass_through(request, url, headers, [])
        except UPSTREAM_ERRORS as error:
            self._metrics.upstream_failed(upstream)
            return unreachable(upstream, error)

    async def _pass_through(
        self, request: web.BaseRequest, url: str, headers: CIMultiDict[str], start: list[bytes]
    ) -> web.StreamResponse:
        content = _chained(start, request.content) if request.body_exists else None
        async with await self._forwarder.send(request.method, url, headers, content) as reply:
            return await relay_reply(request, reply)

    async def _intercept(
        self, request: web.BaseRequest, url: str, headers: CIMultiDict[str], format: Format
    ) -> web.StreamResponse:
        # This list is the only lasting reference to the body: emptying it frees that before a long stream.
        content = await _read(request.content, MAX_BODY_BYTES)
        content[:] = [b"".join(content)]
        call = self._begin(request, url, headers, format, content[0]) if request.content.at_eof() else None
        if call is None:
            self._metrics.passed_through("unreadable")
            return await self._pass_through(request, url, headers, content)
        if "Accept-Encoding" in headers and not _is_signed(headers):
            headers["Accept-Encoding"] = readable_encodings(headers["Accept-Encoding"])
        try:
            await call.wait_async()
            reply, start = await self._send(call, url, headers, content)
            async with reply:
                content.clear()
                call.release()
                copy = MeteredCopy(call, reply) if 200 <= reply.status < 300 else None
                return await relay_reply(request, reply, start, copy)
        finally:
            call.close()

    def _begin(
        self, request: web.BaseRequest, url: str, headers: CIMultiDict[str], format: Format, content: bytes
    ) -> Call | None:
        plain = decompress(content, headers.get("Content-Encoding", "")) or b""
        try:
            # Repairs read every message, and more than once.
            body = decode(plain) if self._interceptor.engine.repair else format.decode(plain)
        except UNDECODABLE:
            return None
        send = partial(self._ping, url, headers) if self._interceptor.keep_alive else None
        return self._interceptor.begin(url, body, request.headers, send=send)

    async def _send(
        self, call: Call, url: str, headers: CIMultiDict[str], content: list[bytes]
    ) -> tuple[ClientResponse, list[bytes]]:
        """The reply to relay, with what has been read of it. The call decides on a second attempt."""
        while True:
            reply = None
            try:
                reply = await self._forwarder.send(
                    "POST",
                    url,
                    _outgoing(headers, call.headers, call.changed),
                    partial(encode, call.body) if call.changed else partial(bytes, content[0]),
                )
                if 200 <= reply.status < 300:
                    return reply, []
                start = await _read(reply.content, _MAX_ERROR_BYTES)
            except BaseException as error:
                if reply is not None:
                    reply.close()
                if isinstance(error, UPSTREAM_ERRORS) and call.failed(0, type(error).__name__):
                    continue
                raise
            text = decompress(b"".join(start), reply.headers.get("Content-Encoding", "")) or b""
            if not call.failed(reply.status, text.decode(errors="replace")):
                return reply, start
            reply.release()

    async def _ping(
        self, url: str, headers: CIMultiDict[str], body: Json, added: dict[str, str]
    ) -> tuple[int, bytes]:
        headers = _outgoing(headers, added, new_body=True)
        # A gateway would answer a repeated key with the stored reply, and refresh nothing.
        headers.popall("Idempotency-Key", None)
        async with await self._forwarder.send("POST", url, headers, partial(encode, body)) as reply:
            return reply.status, decompress(
                await reply.read(), reply.headers.get("Content-Encoding", "")
            ) or b""


def _is_signed(headers: CIMultiDict[str]) -> bool:
    """An AWS signature covers the host and any header that the caller chose."""
    return headers.get("Authorization", "").startswith("AWS4-")


def _outgoing(headers: CIMultiDict[str], added: dict[str, str], new_body: bool) -> CIMultiDict[str]:
    outgoing = headers.copy()
    outgoing.update(added)
    for name in _BODY_HEADERS if new_body else ():
        outgoing.popall(name, None)
    return outgoing


async def _read(stream: StreamReader, limit: int) -> list[bytes]:
    """To the end, or until the limit is passed."""
    chunks, size = [], 0
    while size <= limit and (chunk := await stream.readany()):
        chunks.append(chunk)
        size += len(chunk)
    return chunks


async def _chained(start: list[bytes], rest: StreamReader) -> AsyncIterator[bytes]:
    while start:
        yield start.pop(0)
    async for chunk in rest.iter_any():
        yield chunk
