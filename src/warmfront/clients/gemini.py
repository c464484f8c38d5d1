"""`wrap` for google-genai's client, on the Gemini API and on Google Cloud."""

import copy
import weakref
from typing import Any

from warmfront.clients import http
from warmfront.clients.gemini_objects import CacheObjects
from warmfront.clients.twins import keep_additions, sdk_class
from warmfront.engine.faults import logger
from warmfront.runtime.interceptor import Interceptor

OPTIONS = ("cache_objects",)


def attach(client: Any, interceptor: Interceptor, cache_objects: bool | None = None) -> Any:
    """A twin that shares the client's settings, credentials and connections.

    `cache_objects` lets it store prefixes with Google, which bills them by the hour, where that pays.
    """
    if not hasattr(client._api_client, "_use_google_auth_sync"):
        raise TypeError("wrap() needs google-genai 1.69 or later: pip install -U google-genai")
    if cache_objects is None:
        same = getattr(client, "_warmfront", None) is interceptor
        cache_objects = same and client._api_client.warmfront_objects is not None
    # The original closes its connections when it is collected, so the twin holds on to it.
    original = getattr(client._api_client, "warmfront_original", client)
    inner = original._api_client
    api = copy.copy(inner)
    api.warmfront_original, api.aclose = original, inner.aclose
    api.warmfront_objects = objects = CacheObjects(interceptor, original) if cache_objects else None
    if objects:
        api.close = objects.delete_all
        weakref.finalize(api, objects.delete_all)

    # Naming HTTP clients in the options is also what keeps asynchronous calls from going through aiohttp.
    twins = {}
    for option, attribute, bypassed in (
        ("httpx_client", "_httpx_client", inner._use_google_auth_sync()),
        ("httpx_async_client", "_async_httpx_client", _needs_aiohttp(inner)),
    ):
        if bypassed:
            logger.warning("warmfront cannot see the calls that google-genai makes without its %s", option)
            continue
        sender = getattr(inner, attribute)
        twins[option] = http.intercept(objects.beneath(sender) if objects else sender, interceptor)
        setattr(api, attribute, twins[option])
    api._http_options = inner._http_options.model_copy(update=twins)

    twin = object.__new__(type(original))
    twin._get_api_client = lambda **_: api
    sdk_class(original).__init__(twin)
    del twin._get_api_client
    keep_additions(original, twin)
    twin._warmfront = interceptor
    return twin


def _needs_aiohttp(api: Any) -> bool:
    return bool(api._use_aiohttp() and (api._http_options.aiohttp_client or api._use_google_auth_async()))
