"""Where decisions that must outlive a process, or agree between processes, are kept."""

from collections import OrderedDict
from threading import Lock
from typing import Protocol, runtime_checkable

_ENTRY_OVERHEAD = 200  # bytes that Python spends on one entry, beyond its key and value


@runtime_checkable
class StateStore(Protocol):
    """Byte values that expire. Thread-safe, and never raises: a store that is down acts as an empty one."""

    def get(self, key: bytes, now: float) -> bytes | None: ...

    def put(self, key: bytes, value: bytes, seconds: float, now: float) -> None: ...

    def put_if_absent(self, key: bytes, value: bytes, seconds: float, now: float) -> bytes:
        """Returns the value that the key holds afterwards: `value`, or an earlier writer's."""

    def close(self) -> None: ...


class MemoryStore:
    """A store for one process. Past `max_bytes` it forgets what was used longest ago."""

    def __init__(self, max_bytes: int = 64 << 20) -> None:
        self._entries: OrderedDict[bytes, tuple[bytes, float]] = OrderedDict()
        self._room = max_bytes
        self._lock = Lock()

    def get(self, key: bytes, now: float) -> bytes | None:
        with self._lock:
            return self._live(key, now)

    def put(self, key: bytes, value: bytes, seconds: float, now: float) -> None:
        with self._lock:
            self._add(key, value, now + seconds, now)

    def put_if_absent(self, key: bytes, value: bytes, seconds: float, now: float) -> bytes:
        with self._lock:
            earlier = self._live(key, now)
            if earlier is not None:
                return earlier
            self._add(key, value, now + seconds, now)
            return value

    def close(self) -> None:
        pass

    def _live(self, key: bytes, now: float) -> bytes | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        if entry[1] <= now:
            self._drop(key)
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def _add(self, key: bytes, value: bytes, expiry: float, now: float) -> None:
        entries = self._entries
        if key in entries:
            self._drop(key)
        entries[key] = (value, expiry)
        self._room -= len(key) + len(value) + _ENTRY_OVERHEAD
        while entries:
            oldest = next(iter(entries))
            if self._room >= 0 and entries[oldest][1] > now:
                break
            self._drop(oldest)

    def _drop(self, key: bytes) -> None:
        value, _ = self._entries.pop(key)
        self._room += len(key) + len(value) + _ENTRY_OVERHEAD
