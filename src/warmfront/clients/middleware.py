"""For the Anthropic clients that sign their requests for AWS: a middleware acts before the signature."""

import os
from copy import copy
from functools import partial
from typing import Any

from anthropic import APIRequest, Middleware

from warmfront.clients.exchange import exchange, exchange_async
from warmfront.runtime.call import UNDECODABLE, Call, ClientClosed, Reply, Sender, encode
from warmfront.runtime.interceptor import Interceptor
from warmfront.runtime.labels import ROUTE_HEADER
from warmfront.wire import Json


def attach(client: Any, interceptor: Interceptor) -> Any:
    """It goes last, so that it plans what the user's own middleware has made of the request."""
    others = [found for found in client.middleware if not isinstance(found, PlanningMiddleware)]
    return client.with_options(middleware=[*others, PlanningMiddleware(client, interceptor)])


class PlanningMiddleware(Middleware):
    def __init__(self, client: Any, interceptor: Interceptor) -> None:
        self._warmfront = interceptor
        self._is_closed = client.is_closed
        self._base_url = str(client.base_url).rstrip("/")
        profile = client.aws_profile
        self._credential: str = (
            client.api_key
            or client.aws_secret_key
            or (not profile and os.environ.get("AWS_SECRET_ACCESS_KEY"))
            or profile
            or os.environ.get("AWS_PROFILE", "default")
        )

    def handle(self, request: APIRequest, call_next: Any) -> Any:
        call = self._begin(request, partial(self._ping, request, call_next))
        if call is None:
            return call_next(_changed(request))
        return exchange(call, lambda call: call_next(_planned(request, call)))

    async def handle_async(self, request: APIRequest, call_next: Any) -> Any:
        call = self._begin(request, partial(self._ping_async, request, call_next))
        if call is None:
            return await call_next(_changed(request))
        return await exchange_async(call, lambda call: call_next(_planned(request, call)))

    def _begin(self, request: APIRequest, ping: Sender) -> Call | None:
        if request.method.lower() != "post":
            return None
        try:
            # Encoding makes a copy, which a ping can rely on while the caller goes on changing its lists.
            content = encode(request.json)
        except (TypeError, *UNDECODABLE):
            return None
        headers = {name: value for name, value in request.headers.items() if isinstance(value, str)}
        url = self._base_url + request.url
        return self._warmfront.begin(url, content, headers, credential=self._credential, send=ping)

    def _as_ping(self, request: APIRequest, body: Json, headers: dict[str, str]) -> APIRequest:
        if self._is_closed():
            raise ClientClosed
        ping = _changed(request, body, headers)
        ping.stream, ping.options.idempotency_key = False, None
        return ping

    def _ping(self, request: APIRequest, call_next: Any, body: Json, headers: dict[str, str]) -> Reply:
        response = call_next(self._as_ping(request, body, headers)).http_response
        return response.status_code, response.read()

    async def _ping_async(
        self, request: APIRequest, call_next: Any, body: Json, headers: dict[str, str]
    ) -> Reply:
        response = (await call_next(self._as_ping(request, body, headers))).http_response
        return response.status_code, await response.aread()


def _planned(request: APIRequest, call: Call) -> APIRequest:
    return _changed(request, call.body if call.changed else None, call.headers)


def _changed(
    request: APIRequest, body: Json | None = None, added: dict[str, str] | None = None
) -> APIRequest:
    """`APIRequest.copy` would deep-copy the whole body only to replace it."""
    changed = copy(request)
    changed.options = copy(request.options)
    kept = {name: value for name, value in request.headers.items() if name.lower() != ROUTE_HEADER}
    changed.options.headers = {**kept, **(added or {})}
    if body is not None:
        changed.options.json_data = body
    return changed
