"""Keeps what an application has added to its SDK client, such as a subclass, or says why it cannot.

`wrap` never changes the client that it is given. It returns a *twin*: a copy whose calls are planned.
"""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from inspect import isfunction
from types import MethodType
from typing import Any

_SDKS = ("anthropic.", "openai.", "google.genai.")


def with_options(client: Any, **options: Any) -> Any:
    """As the SDK's method, which calls the client's class with arguments that a subclass may not take."""
    kind, sdk = type(client), sdk_class(client)
    if kind is sdk:
        twin = client.with_options(**options)
        keep_additions(client, twin)
    else:
        twin = sdk.with_options(_stand_in(client), **options)
        twin.__class__ = kind
    return twin


def sdk_class(client: object) -> Any:
    """The client's class, or the SDK's class that it extends."""
    return next(base for base in type(client).__mro__ if _is_from_sdk(base))


def _is_from_sdk(kind: type) -> bool:
    return f"{kind.__module__}.".startswith(_SDKS)


def _stand_in(client: object) -> object:
    """The same client, in a class whose constructor is the SDK's."""

    def construct(twin: object, **options: Any) -> None:
        keep_additions(client, twin)  # first, since the SDK may call a method of the subclass
        sdk_class(client).__init__(twin, **options)

    kind = type(client)
    stand_in: object = object.__new__(type(kind.__name__, (kind,), {"__init__": construct, "__slots__": ()}))
    vars(stand_in).update(vars(client))
    return stand_in


def keep_additions(client: object, twin: object) -> None:
    """Give the twin the attributes that it lacks, except those that it makes for itself when asked."""
    for name, value in vars(client).items():
        if name not in vars(twin) and not isinstance(getattr(type(client), name, None), cached_property):
            vars(twin)[name] = _rebound(value, client, twin)


def _rebound(value: Any, client: object, twin: object) -> Any:
    """A method or a resource of the client would make its calls past the twin."""
    if isinstance(value, MethodType) and value.__self__ is client:
        return MethodType(value.__func__, twin)
    if _is_resource(value) and _attributes(value).get("_client") is client:
        resource = copy(value)
        vars(resource).update({name: _rebound(inner, client, twin) for name, inner in vars(value).items()})
        return resource
    return twin if value is client else value


def refuse_patches(client: object) -> None:
    """A patch holds on to the method that it replaced, so a twin could keep the patch or plan, not both."""
    if path := next(_patches(client, "client", set()), None):
        raise TypeError(
            f"wrap() cannot keep the function that was put in place of {path}. Wrap the client first, and "
            "give the wrapped client to whatever patches it, such as a tracing library."
        )


def _patches(holder: object, path: str, seen: set[int]) -> Iterator[str]:
    """The public methods that are replaced on a client, or on a resource that is reached through it."""
    seen.add(id(holder))
    for name, value in list(_attributes(holder).items()):
        if not name.startswith("_") and isfunction(getattr(type(holder), name, None)):
            yield f"{path}.{name}"
        elif id(value) not in seen and _is_resource(value):
            yield from _patches(value, f"{path}.{name.lstrip('_')}", seen)


def _is_resource(value: object) -> bool:
    """Such as `client.messages`."""
    is_sdks = any(map(_is_from_sdk, type(value).__mro__))
    return is_sdks and not _attributes(value).keys().isdisjoint(("_client", "_api_client"))


def _attributes(value: object) -> dict[str, Any]:
    return getattr(value, "__dict__", {})
