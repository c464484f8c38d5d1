"""The log's file: private, shared between processes, and rotated by size."""

import os
import re
import stat
import weakref
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from platformdirs import user_data_path

_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
_STAMP = "%Y%m%dT%H%M%S%fZ"


def data_folder() -> Path:
    return user_data_path("warmfront", appauthor=False)


def default_log_path() -> Path:
    """Where the proxy logs unless it is told otherwise."""
    return data_folder() / "calls.jsonl"


def log_files(path: Path) -> list[Path]:
    """A log's files that exist, oldest first: those rotated away, then the current one."""
    return [*_rotated(path), *([path] if path.exists() else [])]


def _rotated(path: Path) -> list[Path]:
    name = re.compile(rf"{re.escape(path.stem)}\.\d{{8}}T\d{{12}}Z{re.escape(path.suffix)}")
    return sorted(found for found in path.parent.glob("*") if name.fullmatch(found.name))


class LogFile:
    """Each line is one unbuffered append: lines of several processes never mix, and a kill loses none."""

    def __init__(self, path: Path, rotate_bytes: int | None, keep: int | None) -> None:
        self._path = path
        self._name = str(path)
        self._rotate_bytes = rotate_bytes
        self._keep = keep
        self._open()

    def _open(self) -> None:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._descriptor = os.open(self._name, _FLAGS, 0o600)
        self._closer = weakref.finalize(self, os.close, self._descriptor)
        self._closer.atexit = False  # calls may still end while the interpreter does
        self._opened = os.fstat(self._descriptor)
        self._end = 0
        self._mid_line = False

    def prepare(self) -> bool:
        """Get ready for a line. False if the earlier lines of this writer may no longer be in the file."""
        if self._closer.alive and not stat.S_ISREG(self._opened.st_mode):
            return True
        size = self._size()
        if size is not None and self._rotate_bytes is not None and size >= self._rotate_bytes:
            self._rotate()
            size = None
        intact = size is not None and size >= self._end
        if size is None:
            self.close()
            self._open()
            size = self._opened.st_size
        if size != self._end:
            # Someone else wrote last, and may have been stopped in the middle of a line.
            self._mid_line = size > 0 and self._byte_at(size - 1) != b"\n"
            self._end = size
        return intact

    def append(self, line: bytes) -> None:
        data = b"\n" + line if self._mid_line else line
        while data:
            # A short write means a full disk, whose error the next one raises, or a pipe.
            written = os.write(self._descriptor, data)
            self._end += written
            data = data[written:]
            self._mid_line = bool(data)

    def close(self) -> None:
        self._closer()

    def _size(self) -> int | None:
        """None once the path names another file than the open one."""
        try:
            found = os.stat(self._name)
        except FileNotFoundError:
            return None
        return found.st_size if self._closer.alive and os.path.samestat(found, self._opened) else None

    def _byte_at(self, offset: int) -> bytes:
        os.lseek(self._descriptor, offset, os.SEEK_SET)
        return os.read(self._descriptor, 1)

    def _rotate(self) -> None:
        self.close()
        stamp = datetime.now(UTC).strftime(_STAMP)
        # Another process may get there first. At worst, that leaves one short file.
        with suppress(FileNotFoundError, PermissionError):
            self._path.rename(self._path.with_name(f"{self._path.stem}.{stamp}{self._path.suffix}"))
        if self._keep is not None:
            for old in _rotated(self._path)[::-1][self._keep :]:
                old.unlink(missing_ok=True)
