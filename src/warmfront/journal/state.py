"""Opens the state that outlives a process: a SQLite file, or a Redis or Valkey server."""

import os
from pathlib import Path

from platformdirs import user_data_path

from warmfront.state.shared import SharedStore
from warmfront.state.store import StateStore


def default_state_path() -> Path:
    return user_data_path("warmfront") / "state.sqlite"


def open_state(location: str | os.PathLike[str]) -> StateStore:
    """Raises ValueError for a location that can never work. One that is down or full only logs a warning."""
    text = os.fspath(location)
    scheme, separator, rest = text.partition("://")
    if not separator or scheme == "sqlite":
        from warmfront.state.sqlite import SqliteBackend

        return SharedStore(SqliteBackend(Path(rest if separator else text).expanduser()))
    if scheme not in ("redis", "rediss", "valkey", "valkeys"):
        raise ValueError(f"the state must be a file path or a redis:// or rediss:// URL, not {scheme}://")
    try:
        from warmfront.state.redis import RedisBackend
    except ModuleNotFoundError as error:
        raise ValueError(f"{scheme}:// needs the redis extra: pip install 'warmfront[redis]'") from error
    return SharedStore(RedisBackend(f"{scheme.replace('valkey', 'redis')}://{rest}"))
