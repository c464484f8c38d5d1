"""Typed records in the state, as one request's stages see them. They hold positions and fingerprints."""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from hashlib import blake2b
from typing import Any, TypeVar

from msgspec import DecodeError
from msgspec.msgpack import Decoder, Encoder
from xxhash import xxh3_128_digest

from warmfront.rewrite.stage import StageInput
from warmfront.state.store import StateStore

Value = TypeVar("Value")

HOUR, DAY = 3600, 86_400
# A decision matters while the provider's cache lasts, or while thinking that is bound to it may return.
_KEPT, _KEPT_WHERE_BOUND = DAY, 8 * DAY
_RENEW_AFTER = 1 / 8  # of a record's life; renewing only now and then spares most requests a write
_VERSION = b"r2"
_encode = Encoder().encode


def fingerprint(*values: object) -> bytes:
    return xxh3_128_digest(_encode(values))


class Records:
    """The records of one scope and model. One that has expired or cannot be read is absent."""

    def __init__(self, store: StateStore, request: StageInput) -> None:
        self._store, self.now = store, request.now
        self._space = _space(request.scope, request.format.name, request.outline.model)
        self._seconds = _KEPT_WHERE_BOUND if request.rules.binds_thinking else _KEPT

    def key(self, *values: object) -> bytes:
        return self._space + fingerprint(*values)

    def fetch(self, keys: Iterable[bytes]) -> None:
        """Read these records in one round trip, so that `get` needs none for them during this call."""
        self._store.get_many(keys, self.now)

    def get(self, key: bytes, kind: type[Value], renew: bool = False) -> Value | None:
        data = self._store.get(key, self.now)
        if data is None:
            return None
        value: Value
        try:
            written, value = _decoder(kind).decode(data)
        except DecodeError:
            return None
        if renew and self.now - written > self._seconds * _RENEW_AFTER:
            self.put(key, value)
        return value

    def put(self, key: bytes, value: object, seconds: float = 0) -> None:
        self._store.put(key, _encode((self.now, value)), seconds or self._seconds, self.now)

    def claim(self, key: bytes, value: Value, kind: type[Value]) -> Value:
        """Store `value` unless another request was first. Gives what the key then holds."""
        data = _encode((self.now, value))
        held = self._store.put_if_absent(key, data, self._seconds, self.now)
        try:
            first: Value = value if held == data else _decoder(kind).decode(held)[1]
        except DecodeError:
            self.put(key, value)
            return value
        return first


@lru_cache(maxsize=4096)
def _space(scope: str, format_name: str, model: str) -> bytes:
    """The start of every key. A cryptographic hash, so that no prompt can reach another scope's records."""
    return _VERSION + blake2b(_encode((scope, format_name, model)), digest_size=12).digest()


def _new_decoder(kind: Any) -> Decoder[Any]:
    return Decoder(tuple[float, kind])


_decoder: Callable[[Any], Decoder[Any]] = cache(_new_decoder)
