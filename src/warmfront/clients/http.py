"""Intercepting twins of the clients and transports of httpx2 and httpx.

A twin plans each request and hands it to the original, so the original's proxies, mounts, hooks,
authentication and timeouts all apply, to the request as it is sent.
"""

import secrets
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from warmfront.clients.exchange import exchange, exchange_async, library_of
from warmfront.runtime.call import Call, ClientClosed, Reply, Sender, encode
from warmfront.runtime.identity import has_credential, is_signed
from warmfront.runtime.interceptor import Interceptor
from warmfront.runtime.labels import ROUTE_HEADER
from warmfront.wire import Json

if TYPE_CHECKING:
    from httpx2 import Headers, Request, Response

_Original = TypeVar("_Original")
# On a planned request: its Call, or None for a ping. An inner twin that finds it stands aside.
CALL_EXTENSION = "warmfront_call"
# With these, a gateway could answer a different body with its stored reply to the first.
_ONE_BODY_ONLY = ("idempotency-key", "x-idempotency-key")


def is_http_object(candidate: object) -> bool:
    return _bases(candidate) is not None


def intercept(original: _Original, interceptor: Interceptor) -> _Original:
    """A twin of a client or a transport. The twin of a twin replaces it."""
    inner = original._inner if isinstance(original, _Twin) else original
    bases = _bases(inner)
    if bases is None:
        raise TypeError(f"{type(original).__name__} is no client or transport of httpx2 or httpx.")
    twin: Any = object.__new__(_twin_class(bases))
    twin._inner, twin._warmfront = inner, interceptor
    if not isinstance(twin, _Transport):
        # One set of settings and one open or closed state, whichever of the two is asked.
        twin.__dict__ = inner.__dict__
    return cast(_Original, twin)


def _bases(original: object) -> tuple[type, ...] | None:
    if (library := library_of(original)) is None:
        return None
    if isinstance(original, library.Client):
        return _Client, library.Client
    if isinstance(original, library.AsyncClient):
        return _AsyncClient, library.AsyncClient
    kinds = [
        kind for kind in (library.BaseTransport, library.AsyncBaseTransport) if isinstance(original, kind)
    ]
    return (_Transport, *kinds) if kinds else None


@cache
def _twin_class(bases: tuple[type, ...]) -> type["_Twin"]:
    return type(f"Intercepting{bases[0].__name__.lstrip('_')}", bases, {})


class _Outgoing:
    """A request without its body, from which the planned one, the retry and the pings are built."""

    def __init__(self, request: "Request", forward: Callable[["Request"], Any]) -> None:
        self._library = library_of(request)
        self._url, self._headers = request.url, request.headers
        self._extensions = request.extensions
        self._forward = forward
        self._sent = False

    def send(self, content: bytes, call: Call) -> Any:
        return self._post(self._url, call.content if call.changed else content, call.headers, call)

    def _post(self, url: Any, content: bytes, added: dict[str, str], call: Call | None = None) -> Any:
        body = self._library.ByteStream(content)
        request = self._library.Request(
            "POST", url, headers=self._headers, stream=body, extensions=self._extensions
        )
        request.extensions[CALL_EXTENSION] = call
        request.read()
        request.headers["Content-Length"] = str(len(content))
        if added:
            request.headers.update(added)
        for name in _ONE_BODY_ONLY if self._sent else ():
            request.headers.pop(name, None)
        self._sent = True
        return self._forward(request)

    def _post_ping(self, body: Json, added: dict[str, str]) -> Any:
        # Google Cloud has an address of its own for streams, and a ping is none.
        return self._post(str(self._url).replace(":streamRawPredict", ":rawPredict"), encode(body), added)

    def ping(self, body: Json, added: dict[str, str]) -> Reply:
        response = self._post_ping(body, added)
        try:
            return response.status_code, response.read()
        finally:
            response.close()

    async def ping_async(self, body: Json, added: dict[str, str]) -> Reply:
        response = await self._post_ping(body, added)
        try:
            return response.status_code, await response.aread()
        finally:
            await response.aclose()


class _Twin:
    __slots__ = ("_inner", "_warmfront")
    _inner: Any
    _warmfront: Interceptor

    def _begin(
        self, request: "Request", forward: Callable[["Request"], Any], asynchronous: bool, auth: object = None
    ) -> tuple[Call, Callable[[Call], Any]] | None:
        if CALL_EXTENSION in request.extensions:
            return None
        headers = _as_dict(request.headers)
        if ROUTE_HEADER in headers and not is_signed(headers):
            del request.headers[ROUTE_HEADER]
        if request.method != "POST" or "content-length" not in headers:
            return None
        try:
            content = request.content
        except RuntimeError:  # an upload that is streamed
            return None
        outgoing = _Outgoing(request, forward)
        ping: Sender = outgoing.ping_async if asynchronous else outgoing.ping
        # Credentials that an SDK adds later cannot be seen: they share nothing, and may be a subscription's.
        hidden = hasattr(auth, "auth_flow") and not has_credential(headers)
        call = self._warmfront.begin(
            str(request.url), content, headers,
            credential=_stand_in(auth) if hidden else None, subscription=hidden, send=ping,
        )  # fmt: skip
        return None if call is None else (call, partial(outgoing.send, content))

    def _auth_in(self, options: dict[str, Any]) -> object:
        auth = options.get("auth", default := library_of(self).USE_CLIENT_DEFAULT)
        return self._inner.auth if auth is default else auth

    def _send_unread(self, options: dict[str, Any], request: "Request") -> Any:
        if self._inner.is_closed:
            raise ClientClosed("Cannot send a request, as the client has been closed.")
        return self._inner.send(request, stream=True, **options)


def _as_dict(headers: "Headers") -> dict[str, str]:
    """With lower-case names. `items` takes three times as long, and is needed only to join repeated ones."""
    raw = headers.raw
    found = {name.lower().decode("latin-1"): value.decode("latin-1") for name, value in raw}
    return (
        found if len(found) == len(raw) and found.get(ROUTE_HEADER, "").isascii() else dict(headers.items())
    )


def _stand_in(auth: object) -> str:
    """A name for a credential that cannot be seen. `id` would pass to another once this one is freed."""
    return str(vars(auth).setdefault("_warmfront_name", secrets.token_hex(16)))


class _Client(_Twin):
    def build_request(self, *arguments: Any, **options: Any) -> Any:
        return self._inner.build_request(*arguments, **options)

    def send(self, request: "Request", *, stream: bool = False, **options: Any) -> "Response":
        begun = self._begin(request, partial(self._send_unread, options), False, self._auth_in(options))
        if begun is None:
            return cast("Response", self._inner.send(request, stream=stream, **options))
        response: Response = exchange(*begun)
        if not stream:
            response.read()
        return response

    def close(self) -> None:
        self._inner.close()


class _AsyncClient(_Twin):
    def build_request(self, *arguments: Any, **options: Any) -> Any:
        return self._inner.build_request(*arguments, **options)

    async def send(self, request: "Request", *, stream: bool = False, **options: Any) -> "Response":
        begun = self._begin(request, partial(self._send_unread, options), True, self._auth_in(options))
        if begun is None:
            return cast("Response", await self._inner.send(request, stream=stream, **options))
        response: Response = await exchange_async(*begun)
        if not stream:
            await response.aread()
        return response

    async def aclose(self) -> None:
        await self._inner.aclose()


def _unread(response: "Response") -> "Response":
    """A client times a response by closing it, so a transport must not return one that is read already."""
    if not response.is_stream_consumed:
        return response
    library, headers = library_of(response), response.headers
    if headers.pop("content-encoding", None):
        headers["Content-Length"] = str(len(response.content))
    body = library.ByteStream(response.content)
    fresh: Response = library.Response(
        response.status_code, headers=headers, stream=body, extensions=response.extensions
    )
    return fresh


class _Transport(_Twin):
    _closed = False

    def _forward(self, handle: Callable[["Request"], Any], request: "Request") -> Any:
        # A closed transport would open new connections for a ping.
        if self._closed:
            raise ClientClosed("Cannot send a request, as the transport has been closed.")
        return handle(request)

    def handle_request(self, request: "Request") -> "Response":
        handle: Callable[[Request], Response] = self._inner.handle_request
        self._closed = False
        begun = self._begin(request, partial(self._forward, handle), False)
        return handle(request) if begun is None else _unread(exchange(*begun))

    async def handle_async_request(self, request: "Request") -> "Response":
        handle: Callable[[Request], Awaitable[Response]] = self._inner.handle_async_request
        self._closed = False
        begun = self._begin(request, partial(self._forward, handle), True)
        return await handle(request) if begun is None else _unread(await exchange_async(*begun))

    def __enter__(self) -> "_Transport":
        self._inner.__enter__()
        return self

    async def __aenter__(self) -> "_Transport":
        await self._inner.__aenter__()
        return self

    def close(self) -> None:
        self._closed = True
        self._inner.close()

    async def aclose(self) -> None:
        self._closed = True
        await self._inner.aclose()
