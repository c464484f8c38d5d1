"""The log's file: private, shared between processes, and rotated by size."""

import logging
import os
import re
import stat
import weakref
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from platformdirs import user_data_path

logger = logging.getLogger("warmfront")

_PRIVATE = 0o600
_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
_STAMP = "%Y%m%dT%H%M%S%fZ"


def data_folder() -> Path:
    return user_data_path("warmfront", appauthor=False)


def default_log_path() -> Path:
    """Where the proxy logs unless it is told otherwise."""
    return data_folder() / "calls.jsonl"


def log_files(path: Path) -> list[Path]:
    """A log's files that exist, oldest first: those rotated away, then the current one."""
    return [*_rotated(path), *([path] if path.is_file() else [])]


def _rotated(path: Path) -> list[Path]:
    name = re.compile(rf"{re.escape(path.stem)}\.\d{{8}}T\d{{12}}Z{re.escape(path.suffix)}")
    return sorted(found for found in path.parent.glob("*") if name.fullmatch(found.name))


def keeps_lines(path: Path) -> bool:
    """Whether a log can be read back. A pipe or a device passes its lines on."""
    return path.is_file() or not path.exists()


def is_pipe(path: Path) -> bool:
    """Whether a write would wait for someone to read it: on a pipe, or on a terminal that is paused."""
    if not path.is_char_device():
        return path.is_fifo()
    with open(os.open(path, os.O_WRONLY | getattr(os, "O_NOCTTY", 0)), "wb") as device:
        return device.isatty()


class LogFile:
    """Each line is one unbuffered append: lines of several processes never mix, and a kill loses none."""

    def __init__(self, path: Path, rotate_bytes: int | None, keep: int | None) -> None:
        self.rotated_to = ""  # the name that the last `prepare` gave to the file before this one
        self._path = path
        # /dev/stdout may lead to a plain file, but the link is not ours to rename.
        is_device_link = path.is_symlink() and path.parts[1] in ("dev", "proc")
        self._rotate_bytes = None if is_device_link else rotate_bytes
        self._keep = keep
        self._has_deleted = False
        self._open()

    def _open(self) -> None:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._descriptor = os.open(self._path, _FLAGS, _PRIVATE)
        self._closer = weakref.finalize(self, os.close, self._descriptor)
        self._closer.atexit = False  # calls may still end while the interpreter does
        self._opened = os.fstat(self._descriptor)
        mode = self._opened.st_mode
        self._others_have_access = stat.S_ISREG(mode) and bool(mode & (stat.S_IRWXG | stat.S_IRWXO))
        self._end = 0
        self._mid_line = False

    def prepare(self, private: bool) -> bool:
        """Get ready for a line, which is `private` if it holds prompt text.

        False if the earlier lines of this writer may no longer be in the file.
        """
        self.rotated_to = ""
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
        if private and self._others_have_access:
            self._others_have_access = False
            with suppress(PermissionError):  # another user owns the file, and chose to share it
                self._path.chmod(_PRIVATE)
        return intact

    def append(self, line: bytes) -> None:
        data = b"\n" + line if self._mid_line else line
        while data:
            # A short write means a full disk, whose error the next one raises.
            written = os.write(self._descriptor, data)
            self._end += written
            data = data[written:]
            self._mid_line = bool(data)

    def close(self) -> None:
        self._closer()

    def _size(self) -> int | None:
        """None once the path names another file than the open one."""
        try:
            found = os.stat(self._path)
        except FileNotFoundError:
            return None
        return found.st_size if self._closer.alive and os.path.samestat(found, self._opened) else None

    def _byte_at(self, offset: int) -> bytes:
        os.lseek(self._descriptor, offset, os.SEEK_SET)
        return os.read(self._descriptor, 1)

    def _rotate(self) -> None:
        self.close()
        name = f"{self._path.stem}.{datetime.now(UTC).strftime(_STAMP)}{self._path.suffix}"
        # Another process may get there first. At worst, that leaves one short file.
        with suppress(FileNotFoundError, PermissionError):
            self._path.rename(self._path.with_name(name))
            self.rotated_to = name
        if self._keep is not None:
            newest_first = _rotated(self._path)[::-1]
            for old in newest_first[self._keep :]:
                self._delete(old)

    def _delete(self, old: Path) -> None:
        old.unlink(missing_ok=True)
        level = logging.INFO if self._has_deleted else logging.WARNING
        logger.log(
            level, "Deleted the old log %s: only the newest %d rotated files are kept.", old, self._keep
        )
        self._has_deleted = True
