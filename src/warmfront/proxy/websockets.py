"""Passes a WebSocket through, message by message. Its traffic is neither planned nor metered."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import aiohttp
from aiohttp import WSCloseCode, WSMsgType, web
from multidict import CIMultiDict
from yarl import URL

from warmfront.proxy.forwarder import Forwarder, outbound_proxy
from warmfront.runtime.compression import MAX_BODY_BYTES

Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


class _Declined(Exception):
    def __init__(self, response: web.Response) -> None:
        self.response = response


async def relay_websocket(
    request: web.BaseRequest,
    url: str,
    headers: CIMultiDict[str],
    forwarder: Forwarder,
    reply_headers: Callable[[aiohttp.ClientResponse], CIMultiDict[str]],
) -> web.StreamResponse:
    accepted: CIMultiDict[str] = CIMultiDict()

    # aiohttp would follow a redirect, drop a refusal's body and hide the handshake's headers.
    async def watch(sent: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        reply = await send(sent)
        if reply.status != 101:
            body = await reply.read()
            raise _Declined(web.Response(status=reply.status, headers=reply_headers(reply), body=body))
        accepted.extend(_without_handshake(reply_headers(reply)))
        return reply

    offered = ",".join(headers.getall("Sec-WebSocket-Protocol", ())).replace(",", " ").split()
    target = URL(url, encoded=True)
    async with forwarder.session(watch) as session:
        try:
            upstream = await session.ws_connect(
                target,
                headers=_without_handshake(headers),
                protocols=offered,
                autoping=False,
                autoclose=False,
                max_msg_size=MAX_BODY_BYTES,
                proxy=outbound_proxy(target),
            )
        except _Declined as declined:
            return declined.response
        try:
            chosen = [upstream.protocol] if upstream.protocol else []
            caller = web.WebSocketResponse(
                protocols=chosen, autoping=False, autoclose=False, compress=False, max_msg_size=MAX_BODY_BYTES
            )
            caller.headers.extend(accepted)
            await caller.prepare(request)
            await asyncio.gather(_pump(caller, upstream), _pump(upstream, caller))
            return caller
        finally:
            await upstream.close(code=WSCloseCode.GOING_AWAY)


async def _pump(source: Socket, sink: Socket) -> None:
    with suppress(ConnectionError):
        while True:
            message = await source.receive()
            match message.type:
                case WSMsgType.TEXT:
                    await sink.send_str(message.data)
                case WSMsgType.BINARY | WSMsgType.PING | WSMsgType.PONG:
                    await sink.send_frame(message.data, message.type)
                case WSMsgType.CLOSE:
                    # The far side comes first: answering the caller ends its connection, and so this task.
                    for socket in (sink, source):
                        code, reason = message.data or WSCloseCode.OK, message.extra or ""
                        await socket.close(code=code, message=reason.encode())
                    return
                case WSMsgType.CLOSING:
                    return
                case _:
                    await sink.close(code=WSCloseCode.GOING_AWAY)
                    return


def _without_handshake(headers: CIMultiDict[str]) -> CIMultiDict[str]:
    return CIMultiDict((k, v) for k, v in headers.items() if not k.lower().startswith("sec-websocket-"))
