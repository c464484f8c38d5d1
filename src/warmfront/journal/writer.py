"""Appends calls to a log. No fault of the disk reaches the call that is being logged."""

import logging
import os
import threading
from functools import lru_cache
from pathlib import Path

from warmfront.accounts.record import CallRecord
from warmfront.journal.encoder import RunEncoder
from warmfront.journal.files import LogFile, is_pipe
from warmfront.journal.keys import Keying, local_secret
from warmfront.journal.pipes import LogPipe
from warmfront.journal.records import RUN_IDLE_SECONDS

logger = logging.getLogger("warmfront")

_SCOPES = 4096  # whose keys are remembered


class Journal:
    """Writes a log. Threads and forked processes may share one, and other processes may use the same path.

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
        self.dropped = 0  # calls that could not be written
        self._memory = memory
        try:
            self._output = (
                LogPipe(self.path) if is_pipe(self.path) else LogFile(self.path, rotate_bytes, keep)
            )
        except OSError as error:
            raise type(error)(error.errno, f"Cannot open the log: {error.strerror}", str(self.path)) from None
        self._keying = lru_cache(_SCOPES)(Keying)
        self._local_secret = b""
        self._failing = False
        self._time = 0.0
        self._lock = threading.Lock()
        self._run = RunEncoder()
        self._process = os.getpid()

    def write(self, call: CallRecord, secret: bytes = b"") -> None:
        """`secret` keys the fingerprints. Where there is none, one that this machine keeps does."""
        self._leave_parent()
        with self._lock:
            try:
                self._write(call, secret)
            except BaseException as error:
                # Later lines must not build on pieces that this one failed to define.
                self._run = RunEncoder(after=self._run.run)
                if not isinstance(error, Exception):
                    raise
                self._note_dropped(error)
            else:
                self._failing = False

    def close(self) -> None:
        """Release the file. A call that ends later opens it again."""
        self._leave_parent()
        with self._lock:
            self._output.close()

    def _leave_parent(self) -> None:
        """A forked child must not continue its parent's run, nor wait for a lock that the parent held."""
        if self._process != os.getpid():
            self._lock = threading.Lock()
            self._run = RunEncoder()
            if isinstance(self._output, LogPipe):
                self._output = LogPipe(self.path)
            self._process = os.getpid()

    def _write(self, call: CallRecord, secret: bytes) -> None:
        if not secret:
            secret = self._local_secret = self._local_secret or local_secret()
        time = call.time or 0.0
        intact = self._output.prepare(private=call.body is not None)
        idle = self._run.pieces.weight and time - self._time > RUN_IDLE_SECONDS
        if not intact or idle or self._run.pieces.weight > self._memory:
            self._run = RunEncoder(after=self._run.run)
        self._time = max(self._time, time)
        self._output.append(self._run.encode(call, self._keying(secret, call.scope), self._output.rotated_to))

    def _note_dropped(self, error: Exception) -> None:
        self.dropped += 1
        if not self._failing:
            # Other errors' messages might quote a prompt.
            cause = error.strerror if isinstance(error, OSError) else type(error).__name__
            logger.warning("Cannot write to the log %s (%s). Calls go on unlogged.", self.path, cause)
        self._failing = True
