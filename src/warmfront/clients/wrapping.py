"""`wrap`: finds the hook that a kind of client offers."""

from importlib import import_module
from typing import Any, Literal, TypeVar, Unpack, cast

from warmfront.clients import http
from warmfront.clients.interceptor import find_interceptor
from warmfront.clients.twins import refuse_patches, with_options
from warmfront.runtime.interceptor import Interceptor
from warmfront.runtime.options import Options

_Client = TypeVar("_Client")
Kind = Literal["anthropic", "openai", "bedrock", "gemini", "http"]
_COMMON_OPTIONS = Options.__optional_keys__ - {"cache_objects"}
_PACKAGES: dict[str, Kind] = {
    "anthropic": "anthropic",
    "openai": "openai",
    "botocore": "bedrock",
    "google.genai": "gemini",
}


def wrap(client: _Client, *, interceptor: Interceptor | None = None, **options: Unpack[Options]) -> _Client:
    """Return a client of the same kind whose calls are planned for the prompt cache, and metered.

    It takes a client of anthropic, openai, boto3 or google-genai, or a client or transport of httpx2 or
    httpx. Clients that are given the same `interceptor` share what it learns, its log and its counters.
    Wrapping again with options replaces the earlier ones, and without any changes nothing.
    """
    kind = kind_of(client)
    adapter = import_module(f"warmfront.clients.{kind}") if kind in ("bedrock", "gemini") else None
    given: dict[str, Any] = dict(options)
    own = {name: given.pop(name) for name in getattr(adapter, "OPTIONS", ()) if name in given}
    if unknown := sorted(given.keys() - _COMMON_OPTIONS):
        known = ", ".join(sorted(_COMMON_OPTIONS))
        raise TypeError(f"wrap() has no option {unknown[0]!r} for this client. It has: {known}.")
    if interceptor is not None and given:
        raise TypeError(f"With interceptor=, give {', '.join(given)} to the Interceptor and not to wrap().")
    if interceptor is None and not given:
        interceptor = find_interceptor(client)
        if interceptor and not own:
            return client
    if kind != "http":
        refuse_patches(client)
    if kind == "anthropic" and (project := getattr(client, "project_id", None)):
        given.setdefault("scope", project)  # Google Cloud caches by project, and renews its tokens hourly
    interceptor = interceptor or Interceptor(**given)
    if adapter is not None:
        return cast(_Client, adapter.attach(client, interceptor, **own))
    if kind == "http":
        return http.intercept(client, interceptor)
    return cast(_Client, _wrap_sdk(client, kind, interceptor))


def _wrap_sdk(client: Any, kind: Kind, interceptor: Interceptor) -> Any:
    if kind == "anthropic" and hasattr(client, "aws_secret_key"):
        if not hasattr(client, "middleware"):
            name = type(client).__name__
            raise TypeError(f"wrap() needs anthropic 0.108 or later for {name}: pip install -U anthropic")
        return import_module("warmfront.clients.middleware").attach(client, interceptor)
    # Both SDKs take an HTTP client in public, but show the one that they hold only under this name.
    return with_options(client, http_client=http.intercept(client._client, interceptor))


def kind_of(client: object) -> Kind:
    if isinstance(client, type):
        raise TypeError(f"wrap() takes a client, not its class: write wrap({client.__name__}()).")
    if http.is_http_object(client):
        return "http"
    for base in type(client).__mro__:
        for package, kind in _PACKAGES.items():
            if base.__module__.startswith(f"{package}.") and base.__name__ in ("BaseClient", "Client"):
                return kind
    raise TypeError(
        f"wrap() cannot take a {type(client).__name__}. It takes a client of anthropic, openai, boto3 or "
        "google-genai, or a client or transport of httpx2 or httpx."
    )
