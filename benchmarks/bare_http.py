"""Callers and a provider that take next to no CPU, for a proxy that has to share their cores.

They speak only as much HTTP as the proxy does to them: every message has a Content-Length.
"""

import asyncio
import re
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from itertools import chain
from typing import cast

from yarl import URL

_LENGTH = re.compile(rb"content-length: *(\d+).*?\r\n\r\n", re.IGNORECASE | re.DOTALL)


def message(first_line: str, headers: Mapping[str, str], body: bytes) -> bytes:
    fields = [f"{name}: {value}" for name, value in {**headers, "content-length": len(body)}.items()]
    return "\r\n".join([first_line, *fields, "", ""]).encode() + body


class _Connection(asyncio.Protocol):
    """Calls `received` with each whole message."""

    def __init__(self, received: Callable[["_Connection", bytes], object]) -> None:
        self._received, self._data = received, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._data += data
        head = _LENGTH.search(self._data)
        if head and len(self._data) >= head.end() + int(head[1]):
            whole, self._data = self._data, b""
            self._received(self, whole)


@asynccontextmanager
async def answering(body: bytes) -> AsyncIterator[str]:
    """Gives the URL of a server that answers every request with this JSON."""
    reply = message("HTTP/1.1 200 OK", {"content-type": "application/json"}, body)
    server = await asyncio.get_running_loop().create_server(
        lambda: _Connection(lambda connection, _: connection.transport.write(reply)), "127.0.0.1", 0
    )
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()


class Callers:
    """Each sends one conversation after another, and waits for each reply.

    With `scatter`, a call takes the connection that has been idle longest, and not that of the call before.
    """

    def __init__(self, conversations: Iterable[Iterable[bytes]], count: int, scatter: bool) -> None:
        self._waiting, self._count, self._scatter = iter(conversations), count, scatter
        self._idle: deque[_Connection] = deque()
        self._busy: dict[_Connection, Iterator[bytes]] = {}  # with its caller's further requests
        self._ended = asyncio.get_running_loop().create_future()

    async def send_all(self, url: str) -> None:
        address, loop = URL(url), asyncio.get_running_loop()
        for _ in range(self._count * 3 // 2 if self._scatter else self._count):
            _, opened = await loop.create_connection(
                lambda: _Connection(self._replied), address.host, address.port
            )
            self._idle.append(opened)
        connections = list(self._idle)
        try:
            for _ in range(self._count):
                self._send_next(chain.from_iterable(self._waiting), self._idle.popleft())
            await self._ended
        finally:
            for connection in connections:
                connection.transport.close()

    def _send_next(self, requests: Iterator[bytes], connection: _Connection) -> None:
        if request := next(requests, None):
            self._busy[connection] = requests
            connection.transport.write(request)

    def _replied(self, connection: _Connection, reply: bytes) -> None:
        if self._ended.done():
            return
        if not reply.startswith(b"HTTP/1.1 200"):
            self._ended.set_exception(RuntimeError(f"the proxy answered {reply[:300]!r}"))
            return
        self._idle.append(connection)
        self._send_next(
            self._busy.pop(connection), self._idle.popleft() if self._scatter else self._idle.pop()
        )
        if not self._busy:
            self._ended.set_result(None)
