"""The state on a Redis or Valkey server, which processes on several machines share."""

import logging
import math
import struct
import threading
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from redis import Redis, RedisError, exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from warmfront.state import saved_lines
from warmfront.state.backend import StateWrite
from warmfront.state.forks import without_forks
from warmfront.state.store import Stored

logger = logging.getLogger("warmfront")

PREFIX = b"warmfront:1:"  # the format's version is part of every key
TIMEOUT = 0.25  # seconds; `?socket_timeout=` and `?socket_connect_timeout=` in the URL override it

# A search that finds no saved lines leaves this key, which spares other processes the search for a day.
_NO_SAVED_LINES, _NO_SAVED_LINES_SECONDS = b"warmfront:no-saved-lines", 86_400
_SCAN_KEYS = 1000
_CLOSING_SECONDS = 2.0

# A value starts with its expiry on the callers' clock, so that every store means the same by "absent".
_EXPIRY = struct.Struct(">d")
# KEYS: the keys to write, then those to read. ARGV: now, then each write's kind, value, old and milliseconds.
_TRIP = """
local now, writes, found = tonumber(ARGV[1]), (#ARGV - 1) / 4, {}
local function is_live(key)
  local expiry = redis.call('GETRANGE', key, 0, 7)
  return #expiry == 8 and struct.unpack('>d', expiry) > now
end
for n = 1, writes do
  local key, kind, value, old, milliseconds = KEYS[n], unpack(ARGV, 4 * n - 2, 4 * n + 1)
  local live = kind ~= 'put' and is_live(key)
  if kind == 'swap' then
    local held = live and redis.call('GET', key)
    if held and held:sub(9, 8 + #old) == old then
      redis.call('SET', key, value .. held:sub(9 + #old), 'PX', milliseconds)
    end
  elseif not live then
    redis.call('SET', key, value, 'PX', milliseconds)
  elseif kind == 'append' then
    redis.call('SETRANGE', key, 0, value:sub(1, 8))
    redis.call('APPEND', key, value:sub(9))
    redis.call('PEXPIRE', key, milliseconds)
  end
end
for n = writes + 1, #KEYS do found[n - writes] = is_live(KEYS[n]) and redis.call('GET', KEYS[n]) or '' end
return found
"""


class RedisBackend:
    """Each trip is one script, which the server runs atomically."""

    is_remote = True
    errors: tuple[type[Exception], ...] = (RedisError, OSError, struct.error, TypeError, ValueError)

    def __init__(self, url: str) -> None:
        address = urlsplit(url)
        if not address.hostname:
            raise ValueError("the state's URL names no host")
        self.name = f"{address.scheme}://{address.netloc.rpartition('@')[2]}"
        try:
            self._client: Any = Redis.from_url(
                url, socket_timeout=TIMEOUT, socket_connect_timeout=TIMEOUT, retry=Retry(NoBackoff(), 0)
            )
        except ValueError:
            # The parser's own message can quote part of a password.
            raise ValueError("the state's URL should read redis://[:password@]host[:port][/db]") from None
        self._needs_erasing = True
        self._start_erasing()

    def trip(self, writes: Sequence[StateWrite], keys: Collection[bytes], now: float) -> dict[bytes, Stored]:
        names = [PREFIX + write.key for write in writes] + [PREFIX + key for key in keys]
        arguments: list[object] = [now]
        for write in writes:
            milliseconds = max(1, math.ceil((write.expiry - now) * 1000))
            arguments += (write.kind, _EXPIRY.pack(write.expiry) + write.value, write.old, milliseconds)
        # Sent whole: asking for it by its hash would take three trips on a server that has not seen it.
        found = self._run("eval", _TRIP, len(names), *names, *arguments)
        if self._needs_erasing and not self._eraser.is_alive():
            self._start_erasing()
        return {key: _unpack(packed) for key, packed in zip(keys, found, strict=True) if packed}

    def close(self) -> None:
        if self._eraser.is_alive() and self._eraser is not threading.current_thread():
            self._eraser.join(_CLOSING_SECONDS)
        self._client.close()

    def _run(self, command: str, *arguments: object) -> Any:
        with without_forks():
            return getattr(self._client, command)(*arguments)

    def _start_erasing(self) -> None:
        """In a thread, since the search takes as long as the server has keys, ours or not."""
        self._eraser = threading.Thread(target=self._erase_saved_lines, name="warmfront erase", daemon=True)
        with suppress(RuntimeError):  # the interpreter is shutting down
            self._eraser.start()

    def _erase_saved_lines(self) -> None:
        try:
            if not self._run("get", _NO_SAVED_LINES) and not self._delete_saved_lines():
                self._run("set", _NO_SAVED_LINES, b"1", _NO_SAVED_LINES_SECONDS)
        except (exceptions.ConnectionError, exceptions.TimeoutError):
            return  # the server is away: the first trip that works tries again
        except self.errors as error:
            logger.warning("Cannot erase old prompt lines from the state at %s (%s).", self.name, error)
        self._needs_erasing = False

    def _delete_saved_lines(self) -> int:
        deleted = cursor = 0
        while True:
            cursor, keys = self._run("scan", cursor, PREFIX + saved_lines.KEY_PREFIX + b"*", _SCAN_KEYS)
            for key, packed in zip(keys, self._run("mget", keys) if keys else [], strict=True):
                if packed and saved_lines.holds_saved_lines(_unpack(packed).value):
                    deleted += self._run("delete", key)
            if not cursor:
                return deleted


def _unpack(packed: bytes) -> Stored:
    return Stored(packed[_EXPIRY.size :], *_EXPIRY.unpack_from(packed))
