"""Appends entries to a log. No fault of the disk reaches the call that is being logged."""

import logging
import os
import threading
from functools import lru_cache
from pathlib import Path

from warmfront.accounts.record import CallRecord
from warmfront.journal.encoder import RunEncoder
from warmfront.journal.files import LogFile
from warmfront.journal.keys import Keying, local_secret
from warmfront.journal.records import RUN_IDLE_SECONDS

logger = logging.getLogger("warmfront")


class Journal:
    """Threads may share one, and so may forked processes. Other processes may write to the same path.

    With `rotate_bytes`, a file of that size is renamed and a new one begun; `keep` limits how many
    renamed files stay. `memory` bounds what the writer, and so a reader, remembers of earlier lines.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        rotate_bytes: int | None = None,
        keep: int | None = None,
        memory: int = 32_000_000,
    ) -> None:
        if (rotate_bytes is not None and rotate_bytes <= 0) or (keep is not None and keep < 0):
            raise ValueError("A log rotates at a size above zero, and keeps zero or more old files.")
        self.path = Path(path).expanduser().absolute()
        self.dropped = 0  # entries that could not be written
        self._memory = memory
        try:
            self._file = LogFile(self.path, rotate_bytes, keep)
        except OSError as error:
            raise type(error)(error.errno, f"Cannot open the log: {error.strerror}", str(self.path)) from None
        self._keying = lru_cache(4096)(Keying)
        self._local_secret = b""
        self._failing = False
        self._time = 0.0
        self._own()

    def _own(self) -> None:
        """A forked child must not continue its parent's run, nor wait for a lock that the parent held."""
        self._lock = threading.Lock()
        self._run = RunEncoder()
        self._process = os.getpid()

    def write(self, entry: CallRecord, secret: bytes = b"") -> None:
        """`secret` keys the fingerprints. Where there is none, one that this machine keeps does."""
        if self._process != os.getpid():
            self._own()
        with self._lock:
            try:
                self._write(entry, secret)
            except Exception as error:
                self._run = RunEncoder(after=self._run.run)
                self.dropped += 1
                if not self._failing:
                    cause = error.strerror if isinstance(error, OSError) else type(error).__name__
                    logger.warning("Cannot write to the log %s (%s). Calls go on unlogged.", self.path, cause)
                self._failing = True
            except BaseException:
                self._run = RunEncoder(after=self._run.run)
                raise
            else:
                self._failing = False

    def _write(self, entry: CallRecord, secret: bytes) -> None:
        if not secret:
            secret = self._local_secret = self._local_secret or local_secret()
        intact = self._file.prepare()
        idle = self._run.weight and (entry.time or 0.0) - self._time > RUN_IDLE_SECONDS
        if not intact or idle or self._run.weight > self._memory:
            self._run = RunEncoder(after=self._run.run)
        self._time = max(self._time, entry.time or 0.0)
        self._file.append(self._run.encode(entry, self._keying(secret, entry.scope)))

    def close(self) -> None:
        """Release the file. A call that ends later opens it again."""
        with self._lock:
            self._file.close()
