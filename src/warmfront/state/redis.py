"""The state on a Redis or Valkey server, which proxies on several machines share."""

import math
import struct
from urllib.parse import urlsplit

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from warmfront.state.mirror import Entry

PREFIX = b"warmfront:1:"  # the format's version is part of every key
TIMEOUT = 0.25  # seconds; `?socket_timeout=` and `?socket_connect_timeout=` in the URL override it

# A value starts with its expiry on the callers' clock, so that every store means the same by "absent".
_EXPIRY = struct.Struct(">d")
_WRITE_IF_ABSENT = """
    local held = redis.call('GET', KEYS[1])
    if held and struct.unpack('>d', held) > tonumber(ARGV[3]) then return held end
    redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
    return ARGV[1]
"""


class RedisBackend:
    errors: tuple[type[Exception], ...] = (RedisError, OSError, struct.error)

    def __init__(self, url: str) -> None:
        address = urlsplit(url)
        if not address.hostname:
            raise ValueError("the state's URL names no host")
        self.name = f"{address.scheme}://{address.netloc.rpartition('@')[2]}"
        try:
            self._client = Redis.from_url(
                url, socket_timeout=TIMEOUT, socket_connect_timeout=TIMEOUT, retry=Retry(NoBackoff(), 0)
            )
        except ValueError:
            # The parser's own message can quote part of a password.
            raise ValueError("the state's URL should read redis://[:password@]host[:port][/db]") from None
        self._write_if_absent = self._client.register_script(_WRITE_IF_ABSENT)

    def read(self, key: bytes, now: float) -> Entry | None:
        packed = self._client.get(PREFIX + key)
        if not isinstance(packed, bytes):
            return None
        entry = _unpack(packed)
        return entry if entry.expiry > now else None

    def write(self, key: bytes, entry: Entry, now: float, replace: bool) -> Entry:
        packed = _EXPIRY.pack(entry.expiry) + entry.value
        milliseconds = max(1, math.ceil((entry.expiry - now) * 1000))
        if replace:
            self._client.set(PREFIX + key, packed, px=milliseconds)
            return entry
        return _unpack(self._write_if_absent([PREFIX + key], [packed, milliseconds, now]))

    def close(self) -> None:
        self._client.close()


def _unpack(packed: bytes) -> Entry:
    return Entry(packed[_EXPIRY.size :], *_EXPIRY.unpack_from(packed))
