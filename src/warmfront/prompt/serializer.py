"""Python values to JSON whose bytes depend on nothing but the data."""

from base64 import b64encode
from collections.abc import Mapping, Set
from dataclasses import asdict, is_dataclass
from typing import Any

import msgspec


def serialize(value: object) -> str:
    """Compact JSON with sorted keys and sorted sets: equal data gives equal text in every process.

    Lists keep their order. Dataclasses, pydantic models, dates, decimals, enums and UUIDs are taken.
    """
    return msgspec.json.encode(canonical(value)).decode()


def canonical(value: object) -> Any:
    """A copy in JSON's own types, with its keys sorted."""
    return msgspec.json.decode(msgspec.json.encode(as_json(value), order="sorted"))


def copied(value: object) -> Any:
    """A deep copy of what is JSON already."""
    return msgspec.json.decode(msgspec.json.encode(value))


def as_json(value: object) -> Any:
    """A copy in JSON's own types. Keys keep their order, since a model's own tool input is cached so."""
    match value:
        case None | bool() | int() | float() | str() if type(value) in _SCALARS:
            return _encodable(value) if isinstance(value, str) else value
        case Mapping():
            return {_key(key): as_json(item) for key, item in value.items()}
        case list() | tuple():
            return [as_json(item) for item in value]
        case Set():
            return sorted(map(as_json, value), key=serialize)
        case bytes():
            return b64encode(value).decode()
        case msgspec.Struct():
            return as_json(msgspec.structs.asdict(value))
    if is_dataclass(value) and not isinstance(value, type):
        return as_json(asdict(value))
    if dump := getattr(value, "model_dump", None):
        return as_json(dump(by_alias=True))
    return msgspec.to_builtins(value, enc_hook=_subclass_of_scalar)


def from_sdk(value: Any) -> Any:
    """An SDK's object as the JSON that the SDK would send for it. Plain data is only copied."""
    if isinstance(value, Mapping):
        return {_key(key): from_sdk(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [from_sdk(item) for item in value]
    if hasattr(value, "model_dump"):
        return as_json(value.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False))
    return as_json(value.to_dict() if hasattr(value, "to_dict") else value)


_SCALARS = (type(None), bool, int, float, str)


def _encodable(text: str) -> str:
    """A lone surrogate, as in the output of a tool that read bad bytes, would fail every later request."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _key(key: object) -> str:
    plain = as_json(key)
    return plain if isinstance(plain, str) else serialize(plain)


def _subclass_of_scalar(value: object) -> object:
    for scalar in (str, int, float):
        if isinstance(value, scalar):
            return scalar(value)
    # Falling back on repr() would put a memory address in the prompt.
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
