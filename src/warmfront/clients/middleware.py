"""For the Anthropic clients that sign their requests for AWS: a middleware acts before the signature."""

import os
from collections.abc import Iterable
from copy import copy
from functools import partial
from typing import Any

from anthropic import APIRequest, Middleware
from msgspec.json import decode, encode

from warmfront.clients.responses import answer_of, async_answer_of, carry, carry_async
from warmfront.clients.twins import with_options
from warmfront.runtime.attempt import Attempt, ClientClosed
from warmfront.runtime.interceptor import CallDetails, Interceptor
from warmfront.runtime.labels import is_own_header
from warmfront.runtime.replies import UNDECODABLE


def attach(client: Any, interceptor: Interceptor) -> Any:
    """It goes last, so that it plans what the user's own middleware has made of the request."""
    others = [found for found in client.middleware if not isinstance(found, PlanningMiddleware)]
    return with_options(client, middleware=[*others, PlanningMiddleware(client, interceptor)])


class PlanningMiddleware(Middleware):
    def __init__(self, client: Any, interceptor: Interceptor) -> None:
        self._warmfront = interceptor
        self._is_closed = client.is_closed
        self._timeout = client.timeout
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
        send = partial(answer_of, partial(self._post, request, call_next))
        call = None
        if content := _content(request):
            url, details = self._base_url + request.url, self._details(request, send)
            call = self._warmfront.begin(url, content, _text_headers(request), **details)
        if call is None:
            return call_next(_with_headers(request, request.headers.items()))
        return carry(call, send)

    async def handle_async(self, request: APIRequest, call_next: Any) -> Any:
        send = partial(async_answer_of, partial(self._post, request, call_next))
        call = None
        if content := _content(request):
            url, details = self._base_url + request.url, self._details(request, send)
            call = await self._warmfront.begin_async(url, content, _text_headers(request), **details)
        if call is None:
            return await call_next(_with_headers(request, request.headers.items()))
        return await carry_async(call, send)

    def _details(self, request: APIRequest, send: Any) -> CallDetails:
        # A timeout is a number or an object with one for each phase.
        stated = request.options.timeout or self._timeout
        seconds = getattr(stated, "read", stated)
        timeout = seconds if isinstance(seconds, int | float) else None
        return CallDetails(send=send, credential=self._credential, timeout=timeout)

    def _post(self, request: APIRequest, call_next: Any, attempt: Attempt) -> Any:
        if attempt.is_ping and self._is_closed():
            raise ClientClosed
        outgoing = _with_headers(request, attempt.headers(request.headers.items()))
        if attempt.is_changed:
            outgoing.options.json_data = decode(attempt.content)
        if not attempt.is_first:
            outgoing.options.idempotency_key = None
        if attempt.is_ping:
            outgoing.stream = False
        return call_next(outgoing)


def _content(request: APIRequest) -> bytes:
    """Empty for a request that cannot be planned."""
    try:
        return encode(request.json) if request.method.lower() == "post" else b""
    except (TypeError, *UNDECODABLE):
        return b""


def _text_headers(request: APIRequest) -> dict[str, str]:
    return {name: value for name, value in request.headers.items() if isinstance(value, str)}


def _with_headers(request: APIRequest, headers: Iterable[tuple[str, Any]]) -> APIRequest:
    """`APIRequest.copy` would deep-copy the whole body only to replace it."""
    changed = copy(request)
    changed.options = copy(request.options)
    changed.options.headers = {name: value for name, value in headers if not is_own_header(name)}
    return changed
