"""Opens the state that outlives a process: a SQLite file, or a Redis or Valkey server."""

import os
import re
from pathlib import Path

from platformdirs import user_data_path

from warmfront.state.shared import SharedStore
from warmfront.state.store import StateStore

# A server's address without its scheme, as in `cache:6379/0`, or with its slashes mistyped.
_MEANT_FOR_A_SERVER = re.compile(r"[^/\\]{2,}:\d{1,5}(?:/\d*)?|(?:redis|valkey)s?:.*")


def default_state_path() -> Path:
    return user_data_path("warmfront") / "state.sqlite"


def open_state(location: str | os.PathLike[str]) -> StateStore:
    """Raises ValueError for a location that can never work. One that is down or full only logs a warning."""
    text = os.fspath(location)
    scheme, separator, rest = text.partition("://")
    if not separator or scheme == "sqlite":
        from warmfront.state.sqlite import SqliteBackend

        return SharedStore(SqliteBackend(_file_in_url(rest) if separator else _file_named(location)))
    if scheme not in ("redis", "rediss", "valkey", "valkeys"):
        raise ValueError(f"the state must be a file path or a redis:// or rediss:// URL, not {scheme}://")
    try:
        from warmfront.state.redis import RedisBackend
    except ModuleNotFoundError as error:
        raise ValueError(f"{scheme}:// needs the redis extra: pip install 'warmfront[redis]'") from error
    return SharedStore(RedisBackend(f"{scheme.replace('valkey', 'redis')}://{rest}"))


def _file_named(location: str | os.PathLike[str]) -> Path:
    """Refuses the names that would quietly make a file where something else was meant."""
    text = os.fspath(location)
    if _MEANT_FOR_A_SERVER.fullmatch(text):  # not quoted, since it may hold a password
        raise ValueError("the state looks like a server: write redis://host:port, or ./name for a file")
    if text == ":memory:":
        raise ValueError("the state cannot be :memory:. Leave it out, and each process keeps its own")
    return Path(text).expanduser()


def _file_in_url(path: str) -> Path:
    """All that follows `sqlite://` is the path. SQLAlchemy takes a third slash to start a relative one."""
    if path.rfind("/") == 0:
        raise ValueError(f"sqlite://{path} would be in the root folder: give a plain path, as in .{path}")
    return Path(path).expanduser()
