"""Intercepting twins of the clients and transports of httpx2 and httpx.

A twin plans each request and hands it to the original, so the original's proxies, mounts, hooks,
authentication and timeouts all apply, to the request as it is sent.
"""

import secrets
import weakref
from collections.abc import Awaitable, Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from warmfront.clients.responses import answer_of, async_answer_of, carry, carry_async, library_of
from warmfront.runtime.attempt import Attempt, ClientClosed
from warmfront.runtime.call import OpenCall
from warmfront.runtime.identity import credentials, is_signed
from warmfront.runtime.interceptor import CallDetails, Interceptor
from warmfront.runtime.labels import own_headers

if TYPE_CHECKING:
    from httpx2 import Request, Response

_Original = TypeVar("_Original")
# On a planned request: its OpenCall, or None for a ping. An inner twin that finds it stands aside.
CALL_EXTENSION = "warmfront_call"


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
    """A request without its body, from which each attempt is built: the first, the retry and the pings."""

    def __init__(self, request: "Request", names: Iterable[str], forward: Callable[["Request"], Any]) -> None:
        self.call: weakref.ref[OpenCall] | None = None
        self._library = library_of(request)
        self._url, self._extensions = request.url, request.extensions
        self._headers, self._header_names = request.headers.copy(), names
        self._forward = forward

    def post(self, attempt: Attempt) -> Any:
        call = self.call() if self.call and not attempt.is_ping else None
        request = self._library.Request(
            "POST",
            attempt.url if attempt.is_ping else self._url,
            headers=self._headers,
            stream=self._library.ByteStream(attempt.content),
            extensions={**self._extensions, CALL_EXTENSION: call},
        )
        for name in attempt.stale_headers.intersection(self._header_names):
            del request.headers[name]
        for name, value in {**attempt.added_headers, "Content-Length": str(len(attempt.content))}.items():
            request.headers[name] = value
        request.read()
        return self._forward(request)


class _Twin:
    __slots__ = ("_inner", "_warmfront")
    _inner: Any
    _warmfront: Interceptor

    def _exchange(
        self, request: "Request", forward: Callable[["Request"], Any], auth: object = None
    ) -> "Response | None":
        """None: this request is for the original to send as it is."""
        if (headers := _headers_if_plannable(request)) is None:
            return None
        outgoing = _Outgoing(request, headers, forward)
        send, details = partial(answer_of, outgoing.post), _details(request, headers, auth)
        details["send"] = send
        if (call := self._warmfront.begin(str(request.url), request.content, headers, **details)) is None:
            return None
        outgoing.call = weakref.ref(call)
        return cast("Response", carry(call, send))

    async def _exchange_async(
        self, request: "Request", forward: Callable[["Request"], Any], auth: object = None
    ) -> "Response | None":
        if (headers := _headers_if_plannable(request)) is None:
            return None
        outgoing = _Outgoing(request, headers, forward)
        send, details = partial(async_answer_of, outgoing.post), _details(request, headers, auth)
        details["send"] = send
        call = await self._warmfront.begin_async(str(request.url), request.content, headers, **details)
        if call is None:
            return None
        outgoing.call = weakref.ref(call)
        return cast("Response", await carry_async(call, send))

    def _auth_in(self, options: dict[str, Any]) -> object:
        auth = options.get("auth", default := library_of(self).USE_CLIENT_DEFAULT)
        return self._inner.auth if auth is default else auth

    def _send_unread(self, options: dict[str, Any], request: "Request") -> Any:
        if self._inner.is_closed:
            raise ClientClosed("Cannot send a request, as the client has been closed.")
        return self._inner.send(request, stream=True, **options)


def _headers_if_plannable(request: "Request") -> dict[str, str] | None:
    """With lower-case names. Those that are meant for warmfront are taken out of the request."""
    if CALL_EXTENSION in request.extensions:
        return None
    raw = request.headers.raw
    headers = {name.decode("latin-1").lower(): value.decode(errors="replace") for name, value in raw}
    if len(headers) < len(raw):  # `items` joins repeated headers, but takes three times as long
        headers = dict(request.headers.items())
    if (own := own_headers(tuple(headers))) and not is_signed(headers):
        for name in own:
            del request.headers[name]
    if request.method != "POST" or "content-length" not in headers:
        return None
    try:
        request.content  # noqa: B018
    except RuntimeError:  # an upload that is streamed
        return None
    return headers


def _details(request: "Request", headers: dict[str, str], auth: object) -> CallDetails:
    details = CallDetails(timeout=request.extensions.get("timeout", {}).get("read"))
    # Credentials that an SDK adds later cannot be seen: they share nothing, and may be a subscription's.
    if hasattr(auth, "auth_flow") and not credentials("", headers):
        details["credential"], details["subscription"] = _stand_in(auth), True
    return details


def _stand_in(auth: object) -> str:
    """A name for a credential that cannot be seen. `id` would pass to another once this one is freed."""
    return str(vars(auth).setdefault("_warmfront_name", secrets.token_hex(16)))


class _Client(_Twin):
    def build_request(self, *arguments: Any, **options: Any) -> Any:
        return self._inner.build_request(*arguments, **options)

    def send(self, request: "Request", *, stream: bool = False, **options: Any) -> "Response":
        response = self._exchange(request, partial(self._send_unread, options), self._auth_in(options))
        if response is None:
            return cast("Response", self._inner.send(request, stream=stream, **options))
        if not stream:
            response.read()
        return response

    def close(self) -> None:
        self._inner.close()


class _AsyncClient(_Twin):
    def build_request(self, *arguments: Any, **options: Any) -> Any:
        return self._inner.build_request(*arguments, **options)

    async def send(self, request: "Request", *, stream: bool = False, **options: Any) -> "Response":
        forward = partial(self._send_unread, options)
        if (response := await self._exchange_async(request, forward, self._auth_in(options))) is None:
            return cast("Response", await self._inner.send(request, stream=stream, **options))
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
        response = self._exchange(request, partial(self._forward, handle))
        return handle(request) if response is None else _unread(response)

    async def handle_async_request(self, request: "Request") -> "Response":
        handle: Callable[[Request], Awaitable[Response]] = self._inner.handle_async_request
        self._closed = False
        response = await self._exchange_async(request, partial(self._forward, handle))
        return await handle(request) if response is None else _unread(response)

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
