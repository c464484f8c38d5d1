"""The state in a SQLite file, which processes on one machine may share."""

import errno
import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from threading import Lock

from warmfront.state.mirror import Entry

VERSION = 1
MAX_BYTES = 2 << 30
_APPLICATION_ID = int.from_bytes(b"wrmf")
_BUSY_SECONDS = 0.25
_SWEEP_SECONDS = 60
_SWEEP_ROWS = 200  # at a time, so that no request waits for a large deletion
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS state (key BLOB PRIMARY KEY, value BLOB NOT NULL, expiry REAL NOT NULL);
    CREATE INDEX IF NOT EXISTS state_by_expiry ON state (expiry);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
_IDENTITY = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
_READ = "SELECT value, expiry FROM state WHERE key = ? AND expiry > ?"
_WRITE = """
    INSERT INTO state VALUES (?, ?, ?)
    ON CONFLICT (key) DO UPDATE SET value = excluded.value, expiry = excluded.expiry WHERE ? OR expiry <= ?
"""
_SWEEP = f"DELETE FROM state WHERE rowid IN (SELECT rowid FROM state WHERE expiry <= ? LIMIT {_SWEEP_ROWS})"


class SqliteBackend:
    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError, ValueError)

    def __init__(self, path: Path, max_bytes: int = MAX_BYTES) -> None:
        self.name = str(path)
        self._path = path.absolute()
        self._max_bytes = max_bytes
        self._lock = Lock()
        self._connections: dict[int, sqlite3.Connection] = {}  # by process: one must not cross a fork
        self._next_sweep = 0.0
        self._erased = False
        try:
            self._connection()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise ValueError(f"cannot keep the state in {path}: {error.strerror}") from error
        except sqlite3.OperationalError:
            pass  # full or busy: the first use tries again, and warns
        except sqlite3.DatabaseError as error:
            raise ValueError(f"{path} is not a warmfront state file: {error}") from error

    def read(self, key: bytes, now: float) -> Entry | None:
        with self._lock:
            row = self._swept(now).execute(_READ, (key, now)).fetchone()
        return None if row is None else Entry(*row)

    def write(self, key: bytes, entry: Entry, now: float, replace: bool) -> Entry:
        with self._lock:
            connection = self._swept(now)
            if connection.execute(_WRITE, (key, *entry, replace, now)).rowcount:
                return entry
            row = connection.execute(_READ, (key, now)).fetchone()
        return entry if row is None else Entry(*row)

    def close(self) -> None:
        with self._lock:
            if connection := self._connections.pop(os.getpid(), None):
                connection.close()

    def _swept(self, now: float) -> sqlite3.Connection:
        connection = self._connection()
        if now >= self._next_sweep:
            self._next_sweep = now + _SWEEP_SECONDS
            with suppress(sqlite3.OperationalError):  # a full disk can still be read
                erased = connection.execute(_SWEEP, (now,)).rowcount
                self._erased = self._erased or erased > 0
                if erased == _SWEEP_ROWS:
                    self._next_sweep = now
                elif self._erased:
                    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # the journal has old copies
                    self._erased = False
        return connection

    def _connection(self) -> sqlite3.Connection:
        process = os.getpid()
        if process not in self._connections:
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
            except BaseException:
                connection.close()
                raise
            self._connections[process] = connection
        return self._connections[process]

    def _prepare(self, connection: sqlite3.Connection) -> None:
        application, version, tables = connection.execute(_IDENTITY).fetchone()
        if tables and application != _APPLICATION_ID:
            raise ValueError(f"{self.name} is another program's database, not a warmfront state file")
        if tables and version != VERSION:
            raise ValueError(f"{self.name} has state version {version}; this warmfront reads {VERSION}")
        self._path.chmod(0o600)  # before the journal files are made, which take the same mode
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = NORMAL")  # with WAL, a killed process loses no write
        connection.execute("PRAGMA secure_delete = ON")
        (page_size,) = connection.execute("PRAGMA page_size").fetchone()
        connection.execute(f"PRAGMA max_page_count = {self._max_bytes // page_size}")
        if not tables:
            connection.executescript(_SCHEMA)
