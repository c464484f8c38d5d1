"""version-1.sqlite is from version 0.1 with repair=True, for prompts that begin with a private line."""

import shutil
import sqlite3
import struct
from contextlib import closing
from pathlib import Path

import pytest
import redis

from tests.state.test_stores import NOW, eventually
from warmfront.journal.state import open_state

PRIVATE = b"private number"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").mkdir()
    return Path(shutil.copy(Path(__file__).with_name("version-1.sqlite"), tmp_path / "data"))


def rows(path):
    with closing(sqlite3.connect(path)) as connection:
        found = connection.execute("SELECT key, value, expiry FROM state").fetchall()
    assert 0 < sum(PRIVATE in value for _, value, _ in found) < len(found)
    return found


def check_only_the_lines_are_gone(store, before):
    kept = {key: value for key, value, _ in before if PRIVATE not in value}
    assert store.get_many([key for key, _, _ in before], NOW) == kept


def test_an_old_file_loses_its_saved_lines_and_nothing_else(path):
    before = rows(path)
    with closing(sqlite3.connect(path, isolation_level=None)) as old_process:
        # Copies in the journal and in free pages, as a process that was killed may leave them.
        old_process.executescript(
            "PRAGMA secure_delete = OFF; CREATE TABLE t AS SELECT * FROM state; DROP TABLE t"
        )
        assert PRIVATE in Path(f"{path}-wal").read_bytes()
        with closing(open_state(path)) as store:
            assert all(PRIVATE not in file.read_bytes() for file in path.parent.iterdir())
            check_only_the_lines_are_gone(store, before)


@pytest.mark.parametrize("away_at_first", [False, True])
def test_a_server_loses_its_saved_lines_and_nothing_else(path, redis_server, away_at_first):
    before = rows(path)
    with redis.Redis.from_url(redis_server.url) as client:
        for key, value, expiry in before:
            client.set(b"warmfront:1:" + key, struct.pack(">d", expiry) + value)
        if away_at_first:
            with redis_server.frozen():
                store = open_state(redis_server.address)
                store.get(b"any", NOW)
        else:
            store = open_state(redis_server.url)

        def are_erased():
            store.get(b"any", NOW)
            return all(PRIVATE not in (value or b"") for value in client.mget(client.keys()))

        with closing(store):
            eventually(are_erased)
    with closing(open_state(redis_server.url)) as store:
        check_only_the_lines_are_gone(store, before)
