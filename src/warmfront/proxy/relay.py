"""Carries one request to its upstream, by way of the interceptor where it is a call to a model."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial

from aiohttp import ClientResponse, StreamReader, web
from multidict import CIMultiDict

from warmfront.proxy.forwarder import UPSTREAM_ERRORS, Forwarder, unreachable
from warmfront.proxy.headers import end_to_end
from warmfront.proxy.metrics import Metrics
from warmfront.proxy.replies import relay_reply
from warmfront.proxy.upstreams import Upstreams, UpstreamUrl
from warmfront.proxy.websockets import relay_websocket
from warmfront.runtime.attempt import Attempt, HostAnswer
from warmfront.runtime.budget import Reservation
from warmfront.runtime.compression import readable_encodings
from warmfront.runtime.exchange import exchange_async
from warmfront.runtime.identity import is_signed, public_url
from warmfront.runtime.interceptor import Interceptor, is_plannable
from warmfront.runtime.labels import own_headers
from warmfront.runtime.openings import is_whole_opening, read_opening_async

SUMMARY_HEADER = "x-warmfront"  # of a reply: what was done to its request
_MAX_READ_REPLY = 2**20  # of an error, or of the answer to a ping
_OPENING_SECONDS = 2.0  # the longest that a reply is held back to see whether it opens with a refusal


class Relay:
    def __init__(
        self, interceptor: Interceptor, upstreams: Upstreams, forwarder: Forwarder, metrics: Metrics
    ) -> None:
        self._interceptor = interceptor
        self._upstreams = upstreams
        self._forwarder = forwarder
        self._metrics = metrics

    async def handle(self, request: web.BaseRequest, to: UpstreamUrl) -> web.StreamResponse:
        headers = end_to_end(request.headers)
        if not is_signed(headers):  # an AWS signature covers the host, and any header that the caller chose
            for name in ["Host", *own_headers(tuple(headers))]:
                headers.popall(name, None)
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            if request.method == "POST" and is_plannable(public_url(to.url)):
                return await self._intercept(request, to, headers)
            if request.headers.get("Upgrade", "").lower() == "websocket":
                self._metrics.passed_through("websocket")
                reply_headers = partial(self._reply_headers, request, to)
                return await relay_websocket(request, to.url, headers, self._forwarder, reply_headers)
            self._metrics.passed_through("other_path")
            return await self._pass_through(request, to, headers, [])
        except UPSTREAM_ERRORS as error:
            self._metrics.upstream_failed(to.upstream)
            return unreachable(to.upstream, error)

    def _reply_headers(
        self, request: web.BaseRequest, to: UpstreamUrl, reply: ClientResponse
    ) -> CIMultiDict[str]:
        headers = end_to_end(reply.headers)
        location = headers.get("Location")
        # A whole URL that is no redirect, as for an upload, is called anew and with the caller's key.
        if location and (300 <= reply.status < 400 or not location.startswith(("http:", "https:"))):
            headers["Location"] = self._upstreams.location(to, location, request.headers)
        return headers

    async def _pass_through(
        self, request: web.BaseRequest, to: UpstreamUrl, headers: CIMultiDict[str], start: list[bytes]
    ) -> web.StreamResponse:
        content = _chained(start, request.content) if request.body_exists else None
        async with await self._forwarder.send(request.method, to.url, headers, content) as reply:
            return await relay_reply(request, reply, self._reply_headers(request, to, reply))

    async def _intercept(
        self, request: web.BaseRequest, to: UpstreamUrl, headers: CIMultiDict[str]
    ) -> web.StreamResponse:
        memory = Reservation(self._interceptor.services.budget)
        if not await memory.make_room_async(request.content_length or 0):
            self._metrics.passed_through("over_budget")
            return await self._pass_through(request, to, headers, [])
        try:
            return await self._plan_and_relay(request, to, headers, memory)
        finally:
            memory.release()

    async def _plan_and_relay(
        self, request: web.BaseRequest, to: UpstreamUrl, headers: CIMultiDict[str], memory: Reservation
    ) -> web.StreamResponse:
        # This list is the relay's only reference to the body: emptying it frees that before a long stream.
        content = await _read(request.content, memory.make_room_async)
        if not request.content.at_eof():
            self._metrics.passed_through("over_budget")
            return await self._pass_through(request, to, headers, content)
        content[:] = [b"".join(content)]
        send = partial(self._send, headers)
        call = await self._interceptor.begin_async(
            to.url, content[0], request.headers, send=send, memory=memory
        )
        if call is None:
            self._metrics.passed_through("unreadable")
            memory.resize(len(content[0]))
            return await self._pass_through(request, to, headers, content)
        content.clear()
        if "Accept-Encoding" in headers and not is_signed(headers):
            headers["Accept-Encoding"] = readable_encodings(headers["Accept-Encoding"])
        try:
            answer = await exchange_async(call, send)
            async with answer.response as reply:
                start = answer.body or answer.opening or b""
                reply_headers = self._reply_headers(request, to, reply)
                reply_headers[SUMMARY_HEADER] = call.summary
                return await relay_reply(request, reply, reply_headers, start, call)
        finally:
            await call.run(call.close)

    async def _send(self, headers: CIMultiDict[str], attempt: Attempt) -> HostAnswer:
        outgoing = CIMultiDict(attempt.headers(headers.items()))
        reply = await self._forwarder.send("POST", attempt.url, outgoing, attempt.content)
        answer = HostAnswer(
            status=reply.status,
            body=None,
            is_stream=attempt.is_stream(reply.headers.get("Content-Type", "")),
            encoding=reply.headers.get("Content-Encoding", ""),
            response=reply,
            discard=reply.release,
        )
        try:
            if attempt.is_ping or not answer.succeeded:
                answer.body = b"".join(await _read(reply.content, _is_short))
            elif attempt.may_be_refused:
                await _read_opening(reply.content, answer)
        except BaseException:
            reply.close()
            raise
        if attempt.is_ping:
            reply.release()
        return answer


async def _read_opening(stream: StreamReader, answer: HostAnswer) -> None:
    """Not for long, since a host may send comments or blanks only to keep the caller from timing out."""
    answer.opening = stream.read_nowait()
    if stream.is_eof() or is_whole_opening(answer.opening, answer):
        return
    with suppress(*UPSTREAM_ERRORS):  # a broken reply raises again when it is relayed
        async with asyncio.timeout(_OPENING_SECONDS):
            await read_opening_async(stream.iter_any(), answer)


async def _is_short(size: int) -> bool:
    return size <= _MAX_READ_REPLY


async def _read(stream: StreamReader, fits: Callable[[int], Awaitable[bool]]) -> list[bytes]:
    """To the end, or until what has been read no longer fits."""
    chunks, size = [], 0
    while await fits(size) and (chunk := await stream.readany()):
        chunks.append(chunk)
        size += len(chunk)
    return chunks


async def _chained(start: list[bytes], rest: StreamReader) -> AsyncIterator[bytes]:
    while start:
        yield start.pop(0)
    async for chunk in rest.iter_any():
        yield chunk
