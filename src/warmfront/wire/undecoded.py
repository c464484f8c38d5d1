"""A request whose messages stay JSON text until they are read, since most have been seen before."""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw, ValidationError
from msgspec.json import Decoder, decode

from warmfront.wire.outline import Json

_fields, _items = Decoder(dict[str, Raw]).decode, Decoder(list[Raw]).decode


class Undecoded(list[Any]):
    """Indexing and iterating decode the items. msgspec's encoders and `copy` take them as they are held."""

    def __iter__(self) -> Iterator[Any]:
        return map(decoded, super().__iter__())

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Undecoded(found) if isinstance(index, slice) else decoded(found)


def decoded(item: Any) -> Any:
    return decode(item) if type(item) is Raw else item


def decode_except(data: bytes, field: str) -> Json:
    """Raises what msgspec does for anything but a JSON object."""
    return {name: _listed(raw) if name == field else decode(raw) for name, raw in _fields(data).items()}


def _listed(raw: Raw) -> Any:
    try:
        return Undecoded(_items(raw))
    except ValidationError:
        return decode(raw)
