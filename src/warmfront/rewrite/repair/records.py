"""Typed records in the state, as one request sees them."""

from collections.abc import Callable
from functools import cache, lru_cache
from hashlib import blake2b
from typing import Any, TypeVar

from msgspec import DecodeError
from msgspec.msgpack import Decoder, Encoder
from xxhash import xxh3_128_digest

from warmfront.state.store import StateStore

T = TypeVar("T")

HOUR, DAY = 3600, 86_400
_VERSION = b"r1"
_encode = Encoder().encode


def fingerprint(*values: object) -> bytes:
    return xxh3_128_digest(_encode(values))


@lru_cache(maxsize=4096)
def space_for(scope: str, format_name: str, model: str) -> bytes:
    """The start of every key. A cryptographic hash, so that no prompt can reach another scope's records."""
    return _VERSION + blake2b(_encode((scope, format_name, model)), digest_size=12).digest()


def _decoder_for(kind: Any) -> Decoder[Any]:
    return Decoder(tuple[float, kind])


_decoder: Callable[[Any], Decoder[Any]] = cache(_decoder_for)


class Records:
    """A record lives for `seconds` after it was written or renewed. One that cannot be read is absent."""

    __slots__ = ("now", "seconds", "space", "store")

    def __init__(self, store: StateStore, space: bytes, seconds: float, now: float) -> None:
        self.store, self.space, self.seconds, self.now = store, space, seconds, now

    def key(self, *values: object) -> bytes:
        return self.space + fingerprint(*values)

    def is_ageing(self, written: float) -> bool:
        """Renewing only now and then spares most requests a write."""
        return self.now - written > self.seconds / 8

    def get(self, key: bytes, kind: type[T], renew: bool = False) -> T | None:
        data = self.store.get(key, self.now)
        if data is None:
            return None
        value: T
        try:
            written, value = _decoder(kind).decode(data)
        except DecodeError:
            return None
        if renew and self.is_ageing(written):
            self.put(key, value)
        return value

    def put(self, key: bytes, value: object, seconds: float = 0) -> None:
        self.store.put(key, _encode((self.now, value)), seconds or self.seconds, self.now)

    def forget(self, key: bytes) -> None:
        self.store.put(key, b"", self.seconds, self.now)

    def claim(self, key: bytes, value: T) -> T:
        """Returns `value` itself if no one was first."""
        data = _encode((self.now, value))
        held = self.store.put_if_absent(key, data, self.seconds, self.now)
        if held == data:
            return value
        try:
            earlier: T = _decoder(type(value)).decode(held)[1]
        except DecodeError:
            self.put(key, value)
            return value
        return earlier
