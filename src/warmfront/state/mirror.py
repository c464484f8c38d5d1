"""Keeps requests flowing, and this process's decisions intact, while the state is down or full."""

import logging
import struct
from collections import OrderedDict
from threading import Event, Lock, Thread
from typing import NamedTuple, Protocol

from warmfront.state.store import MemoryStore

logger = logging.getLogger("warmfront")

_EXPIRY = struct.Struct("d")
_MAX_UNSAVED = 100_000


class Entry(NamedTuple):
    value: bytes
    expiry: float


class Backend(Protocol):
    """Storage that may fail, with one of `errors`."""

    name: str  # for warnings: no password in it
    errors: tuple[type[Exception], ...]

    def read(self, key: bytes, now: float) -> Entry | None: ...

    def write(self, key: bytes, entry: Entry, now: float, replace: bool) -> Entry:
        """Returns what the key holds afterwards."""

    def close(self) -> None: ...


class MirroredStore:
    """A backend, with a copy in memory of what passed through.

    After one failure no request waits for the backend again: a thread retries it, and saves what was
    decided meanwhile. A backend that only refuses writes, such as a full disk, is still read.
    """

    def __init__(self, backend: Backend, retry_seconds: float = 1.0) -> None:
        self._backend = backend
        self._retry_seconds = retry_seconds
        self._mirror = MemoryStore()
        self._unsaved: OrderedDict[bytes, bool] = OrderedDict()  # key -> whether it replaces another's value
        self._readable = self._writable = True
        self._now = 0.0
        self._lock = Lock()
        self._closed = Event()
        self._retrier: Thread | None = None

    def get(self, key: bytes, now: float) -> bytes | None:
        self._now = now
        if self._readable and not self._unsaved.get(key):
            try:
                entry = self._backend.read(key, now)
            except self._backend.errors as error:
                self._readable = False
                self._failed(error)
            else:
                if entry is not None:
                    return self._copy(key, entry, now)
        entry = self._copied(key, now)
        if entry is not None and self._writable:  # the backend has lost it, as a restarted Redis does
            return self._write(key, entry, now, replace=False)
        return None if entry is None else entry.value

    def put(self, key: bytes, value: bytes, seconds: float, now: float) -> None:
        self._write(key, Entry(value, now + seconds), now, replace=True)

    def put_if_absent(self, key: bytes, value: bytes, seconds: float, now: float) -> bytes:
        return self._write(key, self._copied(key, now) or Entry(value, now + seconds), now, replace=False)

    def close(self) -> None:
        self._closed.set()
        if self._retrier is not None:
            self._retrier.join()
            self._catch_up()
        self._readable = self._writable = False
        self._backend.close()

    def _write(self, key: bytes, entry: Entry, now: float, replace: bool) -> bytes:
        self._now = now
        if self._writable:
            try:
                return self._copy(key, self._backend.write(key, entry, now, replace), now)
            except self._backend.errors as error:
                self._failed(error)
        if not replace and (earlier := self.get(key, now)) is not None:
            return earlier
        with self._lock:
            if not replace and (rival := self._copied(key, now)) is not None:
                return rival.value
            self._unsaved[key] = replace
            if len(self._unsaved) > _MAX_UNSAVED:
                self._unsaved.popitem(last=False)
            self._copy(key, entry, now)
        self._failed(None)
        return entry.value

    def _copy(self, key: bytes, entry: Entry, now: float) -> bytes:
        self._mirror.put(key, _EXPIRY.pack(entry.expiry) + entry.value, entry.expiry - now, now)
        return entry.value

    def _copied(self, key: bytes, now: float) -> Entry | None:
        packed = self._mirror.get(key, now)
        return None if packed is None else Entry(packed[_EXPIRY.size :], *_EXPIRY.unpack_from(packed))

    def _failed(self, error: Exception | None) -> None:
        with self._lock:
            if self._writable and error is not None:
                logger.warning(
                    "The state at %s failed (%s); keeping it in memory.", self._backend.name, error
                )
            self._writable = False
            if not self._closed.is_set() and (self._retrier is None or not self._retrier.is_alive()):
                self._retrier = Thread(target=self._retry, name="warmfront-state", daemon=True)
                self._retrier.start()

    def _retry(self) -> None:
        while not self._closed.wait(self._retry_seconds):
            if self._catch_up():
                logger.warning("The state at %s works again.", self._backend.name)
                return

    def _catch_up(self) -> bool:
        try:
            self._backend.read(b"", self._now)
            self._readable = True
            while True:
                with self._lock:
                    if not self._unsaved:
                        self._writable, self._retrier = True, None
                        return True
                    key, replace = next(iter(self._unsaved.items()))
                    entry = self._copied(key, self._now)
                if entry is not None:
                    self._backend.write(key, entry, self._now, replace)
                with self._lock:
                    if self._copied(key, self._now) in (entry, None):
                        self._unsaved.pop(key, None)
        except self._backend.errors:
            return False
