"""The fake provider as an HTTP server, with endpoints under /_mock/ that tests in any language can drive."""

import asyncio
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

import msgspec
from aiohttp import web

from warmfront.proxy.guard import refusal
from warmfront.proxy.listener import listening
from warmfront.runtime.compression import MAX_BODY_BYTES, decompress
from warmfront.testing.answer import Answer
from warmfront.testing.clock import FakeClock
from warmfront.testing.ledger import Bill, Call
from warmfront.testing.replies import Failure, Reply

_CONTROLS = "POST /_mock/advance, /_mock/script and /_mock/reset; GET /_mock/calls and /_mock/bill"


class Served(Protocol):
    """What the server needs of a `FakeProvider`."""

    clock: FakeClock

    @property
    def handle(self) -> Callable[..., Answer]: ...

    @property
    def calls(self) -> list[Call]: ...

    def bill(self) -> Bill: ...

    def advance(self, seconds: float) -> None: ...

    def script(self, *replies: str | Reply | Failure) -> None: ...

    def reset(self) -> None: ...


class _Advance(msgspec.Struct, forbid_unknown_fields=True):
    seconds: float


class MockServer:
    def __init__(self, provider: Served, allowed_hosts: Collection[str] = ()) -> None:
        self._provider = provider
        self._allowed_hosts = allowed_hosts

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if reason := refusal(request.headers, self._allowed_hosts):
            return _json({"error": reason}, 403)
        content = await request.clone(client_max_size=MAX_BODY_BYTES).read()
        if request.path.startswith("/_mock/"):
            try:
                return self._control(request.method, request.path.removeprefix("/_mock/"), content)
            except ValueError as error:
                return _json({"error": str(error)}, 400)
        content = decompress(content, request.headers.get("Content-Encoding", "")) or content
        answer = self._provider.handle(
            f"http://{request.host}{request.raw_path}", content, request.headers, method=request.method
        )
        chunks = await answer.start_async(self._provider.clock)
        if len(answer.chunks) == 1:
            return web.Response(status=answer.status, headers=answer.headers, body=answer.chunks[0])
        response = web.StreamResponse(status=answer.status, headers=answer.headers)
        with suppress(ConnectionError):
            await response.prepare(request)
            async for chunk in chunks:
                await response.write(chunk)
        return response

    def _control(self, method: str, name: str, content: bytes) -> web.Response:
        provider = self._provider
        match method, name:
            case "GET", "calls":
                # The headers hold the caller's credential.
                return _json([msgspec.structs.replace(call, headers={}) for call in provider.calls])
            case "GET", "bill":
                bill = provider.bill()
                return _json(msgspec.structs.asdict(bill) | {"hit_rate": bill.hit_rate, "simulated": True})
            case "POST", "advance":
                provider.advance(msgspec.json.decode(content, type=_Advance).seconds)
            case "POST", "script":
                provider.script(
                    *map(_scripted, msgspec.json.decode(content, type=list[str | dict[str, object]]))
                )
            case "POST", "reset":
                provider.reset()
            case _:
                return _json({"error": f"No such control. There are: {_CONTROLS}."}, 404)
        return _json({"now": provider.clock()})


def _scripted(item: str | dict[str, object]) -> str | Reply | Failure:
    if isinstance(item, str):
        return item
    return msgspec.convert(item, Failure) if "status" in item else msgspec.convert(item, Reply)


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=msgspec.json.encode(value), content_type="application/json")


@contextmanager
def serve_in_thread(provider: Served, port: int) -> Iterator[str]:
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="warmfront-mock", daemon=True)
    thread.start()
    server = listening(MockServer(provider).handle, "127.0.0.1", port, grace=0.1)
    try:
        url = asyncio.run_coroutine_threadsafe(server.__aenter__(), loop).result()
        try:
            yield url
        finally:
            asyncio.run_coroutine_threadsafe(server.__aexit__(None, None, None), loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
