"""Writes a prompt to the provider's cache before the first real call needs it."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from warmfront.clients.interceptor import interceptor_of
from warmfront.clients.wrapping import kind_of
from warmfront.runtime.call import OpenCall
from warmfront.runtime.interceptor import NothingToWarm, warming
from warmfront.wire import Usage

_PLACEHOLDER = "."


def prewarm(client: Any, **request: Any) -> Any:
    """Send the request with no room for an answer, so that later calls can read its prefix.

    Returns its `Usage`, to be awaited for an asynchronous client. Returns None, and sends nothing, where
    the prompt is too short to cache, the provider would refuse, or the login is a subscription.
    """
    interceptor_of(client)
    create, defaults = _endpoint(client, request)
    request = {**defaults, **request}
    request.pop("stream", None)
    if hasattr(client, "__aenter__"):
        return _prewarm_async(create, request)
    with _warming() as calls:
        create(**request)
    return _usage(calls)


async def _prewarm_async(create: Callable[..., Awaitable[object]], request: dict[str, Any]) -> Usage | None:
    with _warming() as calls:
        await create(**request)
    return _usage(calls)


def _endpoint(client: Any, request: dict[str, Any]) -> tuple[Callable[..., Any], dict[str, Any]]:
    messages = [{"role": "user", "content": _PLACEHOLDER}]
    match kind_of(client):
        case "anthropic":
            resource = client.beta.messages if "betas" in request else client.messages
            # The SDK refuses a high limit without streaming, and the pre-warm sets its own.
            request["max_tokens"] = 1
            return resource.create, {"messages": messages}
        case "openai" if "messages" in request:
            return client.chat.completions.create, {}
        case "openai":
            return client.responses.create, {"input": messages}
        case "bedrock":
            return client.converse, {"messages": [{"role": "user", "content": [{"text": _PLACEHOLDER}]}]}
    raise TypeError("prewarm() takes a wrapped client of anthropic, openai or boto3.")


@contextmanager
def _warming() -> Iterator[list[OpenCall]]:
    calls: list[OpenCall] = []
    token = warming.set(calls)
    try:
        yield calls
    except NothingToWarm:
        pass
    finally:
        warming.reset(token)


def _usage(calls: list[OpenCall]) -> Usage | None:
    return calls[-1].usage if calls else None
