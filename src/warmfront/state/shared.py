"""The store that processes share. It keeps calls flowing while its file or server is slow, full or away."""

import logging
import os
import threading
import time
import weakref
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from warmfront.bounded import BoundedMap
from warmfront.state.backend import Backend, StateWrite
from warmfront.state.store import MemoryStore, Stored, running_late

logger = logging.getLogger("warmfront")

_MAX_UNSENT = 100_000
# After a trip that only writes, the next one waits this long. In busy traffic a read comes first, and
# carries the writes.
_REST_SECONDS = 0.02
_CLOSING_SECONDS = 2.0
_SLOW_TRIP_SECONDS = 0.05
# A server can run an empty trip and still refuse a real one, as a cluster does with two keys at once.
_PROBE_KEYS, _PROBE_SECONDS = (b"probe", b"second probe"), 60


class _ThreadBatch(threading.local):
    """What the current thread has read since its batch began. None outside a batch."""

    known: dict[bytes, bytes | None] | None = None


class SharedStore:
    """A backend, with a queue of unsent writes and a copy in memory of what passed through.

    Every read carries the unsent writes with it. After one failure no call waits for the backend again:
    a thread retries it, and sends what was written meanwhile. One that only refuses writes, such as a
    full disk, is still read. A server that is only slow is passed over by the calls that queue behind it.
    """

    def __init__(self, backend: Backend, retry_seconds: float = 1.0) -> None:
        self._backend = backend
        self._retry_seconds = retry_seconds
        self._now = 0.0
        self._start()
        _stores.add(self)

    def _start(self) -> None:
        """Runs again in a forked child, which has none of its parent's threads, and owes no writes."""
        self._copies = MemoryStore()
        self._unsent: BoundedMap[bytes, StateWrite] = BoundedMap(_MAX_UNSENT)
        self._unsent_edits: list[StateWrite] = []  # appends and swaps, in order
        self._puts_on_their_way: dict[bytes, StateWrite] = {}
        self._readable = self._writable = True
        self._is_slow = self._has_warned_of_slowness = False
        self._batch = _ThreadBatch()
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._sender: threading.Thread | None = None

    def get(self, key: bytes, now: float) -> bytes | None:
        return self.get_many([key], now).get(key)

    def get_many(self, keys: Iterable[bytes], now: float) -> dict[bytes, bytes]:
        keys = list(keys)
        known = {} if self._batch.known is None else self._batch.known
        if missing := {key for key in keys if key not in known}:
            known.update(self._read(missing, now))
        return {key: value for key in keys if (value := known[key]) is not None}

    def put(self, key: bytes, value: bytes, seconds: float, now: float) -> None:
        self._write(StateWrite("put", key, value, now + seconds), now)

    def put_if_absent(self, key: bytes, value: bytes, seconds: float, now: float) -> bytes:
        known = {} if self._batch.known is None else self._batch.known
        if known.get(key) is None:
            # A value that this process holds goes first, in case the backend has lost it.
            claim = self._copies.stored(key, now) or Stored(value, now + seconds)
            known.update(self._read([key], now, [StateWrite("claim", key, *claim)]))
        held = known[key]
        return value if held is None else held

    def append(self, key: bytes, value: bytes, seconds: float, now: float) -> None:
        self._write(StateWrite("append", key, value, now + seconds), now)

    def swap(self, key: bytes, old: bytes, new: bytes, seconds: float, now: float) -> None:
        self._write(StateWrite("swap", key, new, now + seconds, old), now)

    @contextmanager
    def batch(self) -> Iterator[None]:
        if self._batch.known is not None:
            yield
            return
        self._batch.known = {}
        try:
            yield
        finally:
            self._batch.known = None
            if not self._backend.is_remote:
                self._trip([])
            self._send_rest_soon()

    def close(self) -> None:
        self._closed.set()
        if (sender := self._sender) and sender is not threading.current_thread():
            sender.join(_CLOSING_SECONDS)
        self._readable = self._writable = False
        self._backend.close()

    def _write(self, write: StateWrite, now: float) -> None:
        self._now, known = now, self._batch.known
        with self._lock:
            copy = None
            if write.kind == "put":
                self._queue(write)
                copy = Stored(write.value, write.expiry)
            elif self._writable and not self._is_passed_over() and len(self._unsent_edits) < _MAX_UNSENT:
                self._unsent_edits.append(write)
            self._copy(write.key, copy)
        if known is None:
            self._trip([])
            self._send_rest_soon()
        elif copy:
            known[write.key] = copy.value

    def _read(
        self, keys: Collection[bytes], now: float, claims: Sequence[StateWrite] = ()
    ) -> dict[bytes, bytes | None]:
        self._now = now
        was_writable = self._writable
        found = self._trip(keys, claims)
        if found is None and was_writable and not self._backend.is_remote:
            found = self._trip(keys)  # a full disk can still be read
        with self._lock:
            values = {key: self._reconcile(key, found, now) for key in keys}
        if self._batch.known is None:
            self._send_rest_soon()
        return values

    def _reconcile(self, key: bytes, found: dict[bytes, Stored] | None, now: float) -> bytes | None:
        """A key's value, from the backend's answer (None: there was none) and this process's own writes."""
        unsent = self._unsent.get(key)
        if found and key in found:
            stored: Stored | None = unsent.applied_to(found[key]) if unsent else found[key]
        elif stored := self._copies.stored(key, now):
            if found is not None and not unsent and self._backend.is_remote:
                self._queue(StateWrite("claim", key, *stored))  # a restarted server has lost it
        elif unsent:
            stored = unsent.applied_to(None)
        if stored is None or stored.expiry <= now:
            return None
        self._copy(key, stored)
        return stored.value

    def _queue(self, write: StateWrite) -> None:
        """A later put replaces an unsent write, and a later claim loses to it."""
        earlier = self._unsent.get(write.key)
        if write.kind == "put" or earlier is None or earlier.expiry <= self._now:
            self._unsent[write.key] = write

    def _copy(self, key: bytes, stored: Stored | None) -> None:
        if stored is None:
            self._copies.forget(key)
        else:
            self._copies.put(key, stored.value, stored.expiry - self._now, self._now)

    def _trip(self, keys: Collection[bytes], claims: Sequence[StateWrite] = ()) -> dict[bytes, Stored] | None:
        """Send the unsent writes and read `keys`, as far as the backend works. None: nothing was read."""
        is_passed_over = self._is_passed_over()
        with self._lock:
            overtaken = [self._puts_on_their_way[key] for key in keys if key in self._puts_on_their_way]
            if self._writable and not is_passed_over:
                writes = [*self._take_unsent(), *claims]
            else:
                writes = []
                for claim in claims:
                    self._queue(claim)
        if is_passed_over or not (self._readable and (keys or writes)):
            return None
        found = self._ask_backend(writes, keys)
        if found is not None:
            found.update({put.key: Stored(put.value, put.expiry) for put in overtaken})
        return found

    def _is_passed_over(self) -> bool:
        """Whether the call at hand does without the backend, so that the queue of calls cannot grow."""
        if not (self._is_slow and self._backend.is_remote and running_late.get()):
            return False
        if not self._has_warned_of_slowness:
            self._has_warned_of_slowness = True
            logger.warning("The state at %s is slow, so calls that queue do without it.", self._backend.name)
        return True

    def _take_unsent(self) -> list[StateWrite]:
        """A write stays behind while another thread's put of the same key could still overwrite it."""
        free = [key for key in self._unsent if key not in self._puts_on_their_way]
        writes = [self._unsent.pop(key) for key in free]
        self._puts_on_their_way.update({write.key: write for write in writes if write.kind == "put"})
        edits, self._unsent_edits = self._unsent_edits, []
        return writes + edits

    def _ask_backend(self, writes: list[StateWrite], keys: Collection[bytes]) -> dict[bytes, Stored] | None:
        started = time.monotonic()
        try:
            return self._backend.trip(writes, keys, self._now)
        except self._backend.errors as error:
            self._failed(writes, error)
            return None
        finally:
            self._is_slow = time.monotonic() - started > _SLOW_TRIP_SECONDS
            with self._lock:
                for write in writes:
                    if write.kind == "put":
                        self._puts_on_their_way.pop(write.key, None)

    def _failed(self, writes: list[StateWrite], error: Exception) -> None:
        with self._lock:
            if self._writable:
                logger.warning(
                    "The state at %s failed (%s); keeping it in memory.", self._backend.name, error
                )
            self._writable = False
            if self._backend.is_remote or not writes:
                self._readable = False
            # Appends are dropped: a server that hangs may still apply them, and they would count twice.
            later = list(self._unsent.values())
            self._unsent.clear()
            for write in writes + later:
                if write.kind in ("put", "claim"):
                    self._queue(write)

    def _has_unsent(self) -> bool:
        return bool(self._unsent or self._unsent_edits)

    def _send_rest_soon(self) -> None:
        with self._lock:
            if self._sender or self._closed.is_set() or (self._writable and not self._has_unsent()):
                return
            # Not a daemon: a process that makes one call and exits still sends what it learned.
            sender = threading.Thread(target=self._send_rest, name="warmfront state", daemon=False)
            with suppress(RuntimeError):  # the interpreter is shutting down
                sender.start()
                self._sender = sender
                return
        self._trip([])

    def _send_rest(self) -> None:
        running_late.set(False)  # a thread may inherit the context of the call that started it
        while True:
            self._trip([])
            is_closed = self._closed.wait(_REST_SECONDS if self._writable else self._retry_seconds)
            if not self._writable:
                self._try_again()
            is_last_try = is_closed or not threading.main_thread().is_alive()
            with self._lock:
                is_done = not self._has_unsent() if self._writable else is_last_try
                if is_done:
                    self._sender = None
                    return

    def _try_again(self) -> None:
        if self._ask_backend([], _PROBE_KEYS) is None:
            return
        with self._lock:
            self._readable = True
            self._queue(StateWrite("put", _PROBE_KEYS[0], b"1", self._now + _PROBE_SECONDS))
            writes = self._take_unsent()
        if self._ask_backend(writes, _PROBE_KEYS) is not None:
            self._writable = True
            logger.warning("The state at %s works again.", self._backend.name)


_stores: weakref.WeakSet[SharedStore] = weakref.WeakSet()


def _start_afresh() -> None:
    for store in _stores:
        store._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
