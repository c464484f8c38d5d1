"""What every store offers, and the store that lives in one process's memory."""

from collections import OrderedDict
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from threading import Lock
from typing import NamedTuple, Protocol, runtime_checkable

_ITEM_OVERHEAD = 200  # bytes that Python spends on one item, beyond its key and value

# True for a call that has queued for a thread. If a slow server caused the queue, the call does without it.
running_late: ContextVar[bool] = ContextVar("warmfront_running_late", default=False)


@runtime_checkable
class StateStore(Protocol):
    """Byte values that expire. Thread-safe, and never raises: a store that is down acts as an empty one.

    `now` is the caller's clock, and `seconds` is how long a value is kept from then.
    """

    def get(self, key: bytes, now: float) -> bytes | None: ...

    def get_many(self, keys: Iterable[bytes], now: float) -> dict[bytes, bytes]:
        """The values of the keys that have one, in one round trip."""

    def put(self, key: bytes, value: bytes, seconds: float, now: float) -> None: ...

    def put_if_absent(self, key: bytes, value: bytes, seconds: float, now: float) -> bytes:
        """Returns the value that the key holds afterwards: `value`, or an earlier writer's."""

    def append(self, key: bytes, value: bytes, seconds: float, now: float) -> None:
        """Add to the end of a key's value, atomically. A store that is down drops it."""

    def swap(self, key: bytes, old: bytes, new: bytes, seconds: float, now: float) -> None:
        """If the value still starts with `old`, put `new` in its place, and keep what was appended since."""

    def batch(self) -> AbstractContextManager[None]:
        """Inside it, this thread's writes go out together at the end, and no key is read twice."""

    def close(self) -> None: ...


class Stored(NamedTuple):
    """A value, and the time from which it counts as absent."""

    value: bytes
    expiry: float


class MemoryStore:
    """A store for one process. Past `max_bytes` it forgets what was used longest ago."""

    def __init__(self, max_bytes: int = 64 << 20) -> None:
        self._items: OrderedDict[bytes, Stored] = OrderedDict()
        self._room = max_bytes
        self._lock = Lock()

    def stored(self, key: bytes, now: float) -> Stored | None:
        with self._lock:
            return self._live(key, now)

    def get(self, key: bytes, now: float) -> bytes | None:
        stored = self.stored(key, now)
        return stored.value if stored else None

    def get_many(self, keys: Iterable[bytes], now: float) -> dict[bytes, bytes]:
        return {key: stored.value for key in keys if (stored := self.stored(key, now))}

    def put(self, key: bytes, value: bytes, seconds: float, now: float) -> None:
        with self._lock:
            self._keep(key, Stored(value, now + seconds), now)

    def put_if_absent(self, key: bytes, value: bytes, seconds: float, now: float) -> bytes:
        with self._lock:
            if earlier := self._live(key, now):
                return earlier.value
            self._keep(key, Stored(value, now + seconds), now)
            return value

    def append(self, key: bytes, value: bytes, seconds: float, now: float) -> None:
        with self._lock:
            earlier = self._live(key, now)
            self._keep(key, Stored(earlier.value + value if earlier else value, now + seconds), now)

    def swap(self, key: bytes, old: bytes, new: bytes, seconds: float, now: float) -> None:
        with self._lock:
            if (earlier := self._live(key, now)) and earlier.value.startswith(old):
                self._keep(key, Stored(new + earlier.value[len(old) :], now + seconds), now)

    def forget(self, key: bytes) -> None:
        with self._lock:
            if key in self._items:
                self._drop(key)

    def batch(self) -> AbstractContextManager[None]:
        return nullcontext()

    def close(self) -> None:
        pass

    def _live(self, key: bytes, now: float) -> Stored | None:
        stored = self._items.get(key)
        if stored is None:
            return None
        if stored.expiry <= now:
            self._drop(key)
            return None
        self._items.move_to_end(key)
        return stored

    def _keep(self, key: bytes, stored: Stored, now: float) -> None:
        items = self._items
        if key in items:
            self._drop(key)
        items[key] = stored
        self._room -= len(key) + len(stored.value) + _ITEM_OVERHEAD
        while items:
            oldest = next(iter(items))
            if self._room >= 0 and items[oldest].expiry > now:
                break
            self._drop(oldest)

    def _drop(self, key: bytes) -> None:
        self._room += len(key) + len(self._items.pop(key).value) + _ITEM_OVERHEAD
