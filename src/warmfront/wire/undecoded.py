"""Request bodies from and to bytes, so that what is not edited goes out as the caller wrote it."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from msgspec import Raw
from msgspec.json import Decoder, encode

from warmfront.wire.outline import Json


def _exact_number(text: str) -> float | Raw:
    """A float where that is written back the same, and otherwise the digits themselves."""
    number, digits = float(text), text.encode()
    return number if encode(number) == digits else Raw(digits)


_decode = Decoder(float_hook=_exact_number).decode
_fields = Decoder(dict[str, Raw]).decode
_items = Decoder(list[Raw]).decode
_FEW = 4


class Undecoded(list[Any]):
    """Messages or tools that stay JSON text until they are read, since most of them have been seen before.

    Indexing and iterating decode the items. msgspec's encoder and `copy` take them as they are held.
    """

    def __iter__(self) -> Iterator[Any]:
        return map(decoded, super().__iter__())

    def __reversed__(self) -> Iterator[Any]:
        return map(decoded, super().__reversed__())

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Undecoded(found) if isinstance(index, slice) else decoded(found)


class _Parsed(dict[str, Any]):
    """A body that remembers the text of its fields, so that writing it back need not parse that again."""

    __slots__ = ("sources",)
    sources: dict[str, Raw]


def decoded(item: Any) -> Any:
    return _decode(item) if type(item) is Raw else item


def decode_body(data: bytes, *lazy_fields: str) -> Json:
    """Raises `ValueError` for anything but a JSON object. Lists under `lazy_fields` stay `Undecoded`."""
    sources = _fields(data)
    fields = {
        name: Undecoded(_items(raw)) if name in lazy_fields and _opens(raw, b"[") else _decode(raw)
        for name, raw in sources.items()
    }
    if not lazy_fields:
        return fields  # which, unlike a lazy body, does not keep `data` alive
    parsed = _Parsed(fields)
    parsed.sources = sources
    return parsed


def encode_body(body: Json, source: bytes = b"", original: Json | None = None) -> bytes:
    """The body as JSON. Each value that it shares with `source`, the bytes that it came from, keeps those.

    `original`, which is `source` decoded, spares the comparison of fields that are still its very objects.
    """
    if not source:
        return encode(body)
    sources = original.sources if isinstance(original, _Parsed) else _fields(source)
    kept, original = dict(body), original or {}
    for name in body.keys() & sources.keys():
        value, before = body[name], original.get(name, ...)
        if value is before:
            kept[name] = sources[name]
        elif type(value) is Undecoded and type(before) is Undecoded:
            kept[name] = _keep_items(value.copy(), before.copy())
        else:
            kept[name] = _keep(value, sources[name])
    return encode(kept)


def _keep(value: Any, source: Raw) -> Any:
    """The value, with its unchanged parts replaced by their text in `source`."""
    if type(value) is Raw or (isinstance(value, list) and not _opens(source, b"[")):
        return value
    if type(value) is not Undecoded:
        our_spelling = encode(_decode(source))
        if Raw(our_spelling) == source:
            return value  # as with most SDKs, there is no other spelling to keep
        if encode(value) == our_spelling:
            return source
    if isinstance(value, dict) and _opens(source, b"{"):
        return _keep_fields(value, _fields(source))
    if isinstance(value, list):
        return _keep_items(value.copy(), _items(source))
    return value


def _keep_fields(fields: Json, sources: dict[str, Raw]) -> Json:
    return {name: _keep(value, sources[name]) if name in sources else value for name, value in fields.items()}


def _keep_items(items: list[Any], sources: list[Raw]) -> list[Any]:
    """An item may have moved, so it is looked for by its value first, and then at its own place."""
    if set(map(type, items)) <= {Raw}:
        return items
    displaced = [
        raw for raw, item in zip_longest(sources, items) if raw is not item and raw not in (None, item)
    ]
    if len(displaced) > _FEW:  # messages were added or removed, and those behind them only shifted
        still_text = {bytes(item) for item in items if type(item) is Raw}
        displaced = [raw for raw in displaced if bytes(raw) not in still_text]
    by_value = {encode(_decode(raw)): raw for raw in displaced}
    if all(Raw(our_spelling) == raw for our_spelling, raw in by_value.items()):
        return items  # as with most SDKs, there is no other spelling to keep
    kept = []
    for index, item in enumerate(items):
        if type(item) is Raw:
            kept.append(item)
        elif (text := encode(item)) in by_value:
            kept.append(by_value[text])
        else:
            kept.append(_keep(item, sources[index]) if index < len(sources) else item)
    return kept


def _opens(raw: Raw, bracket: bytes) -> bool:
    return memoryview(raw)[:1] == bracket
