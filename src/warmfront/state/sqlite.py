"""The state in a SQLite file, which processes on one machine may share."""

import errno
import os
import sqlite3
import threading
import weakref
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from warmfront.state import saved_lines
from warmfront.state.backend import StateWrite
from warmfront.state.store import Stored

VERSION = 1
MAX_BYTES = 2 << 30
_APPLICATION_ID = int.from_bytes(b"wrmf")
_BUSY_SECONDS = 0.25
_SWEEP_SECONDS = 60
_SWEEP_ROWS = 1000  # at a time, so that no call waits for a large deletion
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS state (key BLOB PRIMARY KEY, value BLOB NOT NULL, expiry REAL NOT NULL);
    CREATE INDEX IF NOT EXISTS state_by_expiry ON state (expiry);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
_IDENTITY = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
# Python hands its lock to other threads for each statement, which takes longer than the query. So one
# statement serves many keys.
_READ = "SELECT key, value, expiry FROM state WHERE key IN ({}) AND expiry > ?"
_WRITE = """
    INSERT INTO state VALUES {}
    ON CONFLICT (key) DO UPDATE SET value = excluded.value, expiry = excluded.expiry
"""
_MOST_KEYS = 256  # in one statement, since an old SQLite takes only 999 parameters
# So that few statements are ever compiled, a read is padded to a multiple of keys, and a write has few rows.
_KEYS_STEP, _MOST_ROWS = 16, 32
_SWEEP = f"DELETE FROM state WHERE rowid IN (SELECT rowid FROM state WHERE expiry <= ? LIMIT {_SWEEP_ROWS})"
_SAVED_LINES = "FROM state WHERE key BETWEEN ? AND ? AND holds_saved_lines(value)"
_OLD_REPAIR_KEYS = (saved_lines.KEY_PREFIX, saved_lines.KEY_PREFIX + b"\xff" * 32)

# SQLite has locks of its own for the whole process, and a connection must not cross a fork. So a fork
# takes this lock, which every use of SQLite holds, and closes the connections. They reopen when needed.
_sqlite_lock = threading.RLock()
_backends: "weakref.WeakSet[SqliteBackend]" = weakref.WeakSet()


class SqliteBackend:
    """One table of keys, values and expiry times, in a file that only its owner can read."""

    is_remote = False
    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError, ValueError)

    def __init__(self, path: Path, max_bytes: int = MAX_BYTES) -> None:
        self.name = str(path)
        self._path = path.absolute()
        self._max_bytes = max_bytes
        self._connection: sqlite3.Connection | None = None
        self._next_sweep = 0.0
        self._journal_has_erased_text = False
        try:
            with _sqlite_lock:
                _backends.add(self)
                self._connect()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise ValueError(f"cannot keep the state in {path}: {error.strerror}") from error
        except sqlite3.OperationalError:
            pass  # full or busy: the first use tries again, and warns
        except sqlite3.DatabaseError as error:
            raise ValueError(f"{path} is not a warmfront state file: {error}") from error

    def trip(self, writes: Sequence[StateWrite], keys: Collection[bytes], now: float) -> dict[bytes, Stored]:
        with _sqlite_lock:
            connection = self._connection or self._connect()
            if now >= self._next_sweep:
                self._sweep(connection, now)
            if writes:
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    _write(connection, writes, now)
            return _read(connection, list(keys), now)

    def close(self) -> None:
        with _sqlite_lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    def _sweep(self, connection: sqlite3.Connection, now: float) -> None:
        self._next_sweep = now + _SWEEP_SECONDS
        with suppress(sqlite3.OperationalError):  # a full disk can still be read
            if connection.execute(_SWEEP, (now,)).rowcount == _SWEEP_ROWS:
                self._next_sweep = now
            self._empty_journal(connection)

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Closing a descriptor of a file that is open elsewhere in this process would drop SQLite's locks.
        if not self._path.is_file():
            os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
        if not os.access(self._path, os.R_OK | os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        connection = sqlite3.connect(
            self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            self._prepare(connection)
            self._erase_saved_lines(connection)
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        application, version, tables = connection.execute(_IDENTITY).fetchone()
        if tables and application != _APPLICATION_ID:
            raise ValueError(f"{self.name} is another program's database, not a warmfront state file")
        if tables and version != VERSION:
            raise ValueError(f"{self.name} has state version {version}; this warmfront reads {VERSION}")
        self._path.chmod(0o600)  # before the journal files are made, which take the same mode
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = NORMAL")  # with WAL, a killed process loses no write
        connection.execute("PRAGMA secure_delete = ON")  # what is deleted is overwritten with zeros
        (page_size,) = connection.execute("PRAGMA page_size").fetchone()
        connection.execute(f"PRAGMA max_page_count = {self._max_bytes // page_size}")
        if not tables:
            connection.executescript(_SCHEMA)

    def _erase_saved_lines(self, connection: sqlite3.Connection) -> None:
        connection.create_function("holds_saved_lines", 1, saved_lines.holds_saved_lines)
        if connection.execute(f"SELECT 1 {_SAVED_LINES} LIMIT 1", _OLD_REPAIR_KEYS).fetchone():
            connection.execute(f"DELETE {_SAVED_LINES}", _OLD_REPAIR_KEYS)
            self._journal_has_erased_text = True
            connection.execute("VACUUM")  # rows that once moved between pages may have left copies
            self._empty_journal(connection)

    def _empty_journal(self, connection: sqlite3.Connection) -> None:
        """Another process's read can prevent this, in which case each sweep tries again."""
        if self._journal_has_erased_text:
            busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            self._journal_has_erased_text = bool(busy)


def _read(connection: sqlite3.Connection, keys: list[bytes], now: float) -> dict[bytes, Stored]:
    found = {}
    for start in range(0, len(keys), _MOST_KEYS):
        some = keys[start : start + _MOST_KEYS]
        some += some[:1] * (-len(some) % _KEYS_STEP)
        for key, value, expiry in connection.execute(_READ.format(",".join("?" * len(some))), (*some, now)):
            found[key] = Stored(value, expiry)
    return found


def _write(connection: sqlite3.Connection, writes: Sequence[StateWrite], now: float) -> None:
    held = _read(connection, [write.key for write in writes if write.kind != "put"], now)
    changed: dict[bytes, Stored] = {}
    for write in writes:
        before = held.get(write.key)
        stored = write.applied_to(before if before and before.expiry > now else None)
        if stored and stored is not before:
            held[write.key] = changed[write.key] = stored
    rows = [(key, *stored) for key, stored in changed.items()]
    for start in range(0, len(rows), _MOST_ROWS):
        some = rows[start : start + _MOST_ROWS]
        connection.execute(_WRITE.format(",".join(["(?, ?, ?)"] * len(some))), list(chain(*some)))


def _before_fork() -> None:
    _sqlite_lock.acquire()
    for backend in list(_backends):
        backend.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_sqlite_lock.release, after_in_child=_sqlite_lock.release
    )
