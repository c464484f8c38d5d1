"""A log that is a pipe or a terminal, whose reader may stall or go away."""

import atexit
import errno
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

CAN_BE_SHARED = sys.platform == "linux"  # other systems cannot lock a pipe
BACKLOG_BYTES = 8_000_000  # lines that wait for a slow reader; later ones are dropped
_CLOSING_SECONDS = 1.0  # how long closing waits for the reader to take the backlog
_RETRY_SECONDS = 1.0  # a named pipe may get a new reader

_open_pipes: "weakref.WeakSet[LogPipe]" = weakref.WeakSet()


class LogPipe:
    """Hands lines to a thread that writes them, so that no call waits for the reader."""

    rotated_to = ""  # a pipe is never rotated

    def __init__(self, path: Path) -> None:
        self._path = path
        self._process = os.getpid()
        self._descriptor: int | None = None
        self._lock = threading.Lock()
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        self._thread: threading.Thread | None = None  # runs while there is a backlog
        self._error: OSError | None = None  # of the last write
        _open_pipes.add(self)

    def prepare(self, private: bool) -> bool:
        """A pipe needs nothing done before a line. See `LogFile.prepare`."""
        return True

    def append(self, line: bytes) -> None:
        """Raises OSError where the line is dropped."""
        with self._lock:
            if self._error:
                raise OSError(self._error.errno, self._error.strerror)
            if self._backlog_bytes > BACKLOG_BYTES:
                raise BlockingIOError(errno.EAGAIN, "its reader does not keep up")
            if self._thread is None:
                thread = threading.Thread(target=self._write_backlog, name="warmfront log", daemon=True)
                thread.start()
                self._thread = thread
            self._backlog.append(line)
            self._backlog_bytes += len(line)

    def close(self) -> None:
        if self._process != os.getpid():
            return  # a forked child has neither the thread nor a lock that it can trust
        if (thread := self._thread) and not self._error:
            thread.join(_CLOSING_SECONDS)
        with self._lock:
            if self._thread is None:
                self._release()

    def _write_backlog(self) -> None:
        while line := self._next_line():
            try:
                self._write(line)
            except OSError as error:
                self._error = error
                self._release()
                time.sleep(_RETRY_SECONDS)
                continue
            with self._lock:
                self._error = None
                self._backlog_bytes -= len(self._backlog.popleft())

    def _next_line(self) -> bytes | None:
        with self._lock:
            if self._backlog:
                return self._backlog[0]
            self._thread = None
            return None

    def _write(self, line: bytes) -> None:
        if self._descriptor is None:
            # For writing only: a pipe that this process could also read would never report a lost reader.
            self._descriptor = os.open(self._path, os.O_WRONLY)
        with _sole_writer(self._descriptor):
            while line:
                line = line[os.write(self._descriptor, line) :]

    def _release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


@contextmanager
def _sole_writer(descriptor: int) -> Iterator[None]:
    """A pipe takes only 4 KB at a stroke, so longer lines mix unless their writers take turns."""
    if not CAN_BE_SHARED:
        yield
        return
    import fcntl

    with suppress(OSError):  # a sandbox may not have locks, and most logs have one writer
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)


def _release_all() -> None:
    """A child's copy of a descriptor would keep the lock of a parent that died in mid-line."""
    for pipe in list(_open_pipes):
        pipe._release()


if CAN_BE_SHARED:
    os.register_at_fork(after_in_child=_release_all)


@atexit.register
def _close_all() -> None:
    for pipe in list(_open_pipes):
        pipe.close()
