import os
import sqlite3
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import redis

from warmfront.journal.state import open_state
from warmfront.state.redis import RedisBackend
from warmfront.state.shared import SharedStore
from warmfront.state.sqlite import SqliteBackend
from warmfront.state.store import MemoryStore

NOW = 1_800_000_000.0


@pytest.fixture(params=["sqlite", "redis"])
def location(request, tmp_path):
    return (
        request.getfixturevalue("redis_server").url if request.param == "redis" else tmp_path / "a" / "state"
    )


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def check_contract(one, other):
    assert one.get(b"k", NOW) is None
    assert one.put_if_absent(b"k", b"\x00first", 60, NOW) == b"\x00first"
    assert other.put_if_absent(b"k", b"second", 60, NOW + 59) == b"\x00first"
    assert other.get(b"k", NOW + 60) is None
    assert other.put_if_absent(b"k", b"third", 60, NOW + 60) == b"third"
    one.put(b"k", b"", 60, NOW + 61)
    assert other.get(b"k", NOW + 62) == b""
    one.swap(b"log", b"", b"nothing to swap", 60, NOW)
    one.append(b"log", b"ab", 60, NOW)
    other.append(b"log", b"c\x00", 60, NOW + 30)
    one.swap(b"log", b"ab", b"A", 60, NOW + 70)
    other.swap(b"log", b"ab", b"too late", 60, NOW + 70)
    assert other.get_many([b"log", b"k", b"absent"], NOW + 100) == {b"log": b"Ac\x00", b"k": b""}
    one.append(b"log", b"anew", 60, NOW + 130)
    assert other.get(b"log", NOW + 131) == b"anew"


def test_memory_keeps_the_contract():
    store = MemoryStore()
    check_contract(store, store)


def test_memory_forgets_what_was_used_longest_ago():
    store = MemoryStore(max_bytes=10_000)
    for number in range(100):
        store.put(b"%d" % number, bytes(1000), 60, NOW)
        assert store.get(b"0", NOW) is not None
    assert 5 < sum(store.get(b"%d" % number, NOW) is not None for number in range(100)) < 10


def test_two_stores_on_one_location_keep_the_contract(location):
    with closing(open_state(location)) as one, closing(open_state(location)) as other:
        check_contract(one, other)


def test_rivals_agree_on_one_winner(location):
    def claim(name):
        with closing(open_state(location)) as store:
            return [store.put_if_absent(b"%d" % key, name, 60, NOW) for key in range(20)]

    claim(b"")  # creates the file
    with closing(open_state(location)) as store:
        for key in range(20):
            store.put(b"%d" % key, b"", 0.001, NOW - 1)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(claim, [b"a", b"b", b"c", b"d"])
    assert all(first) and others == [first] * 3


def test_the_file_is_private(tmp_path):
    path = tmp_path / "data" / "state"
    with closing(open_state(path)) as store:
        store.put(b"k", b"value", 60, NOW)
        assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700


def test_processes_that_never_close_their_store_lose_no_append(location):
    program = f"""
import sys
from warmfront.journal.state import open_state
from warmfront.state import sqlite
sqlite._BUSY_SECONDS = 60  # a rival may lose the processor while it holds the file's lock
store = open_state(sys.argv[1])
for _ in range(50):
    with store.batch():
        store.get(b"log", {NOW})
        store.append(b"log", sys.argv[2].encode(), 60, {NOW})
"""
    with closing(open_state(location)) as store:
        children = [subprocess.Popen([sys.executable, "-c", program, location, name]) for name in "abc"]
        assert [child.wait() for child in children] == [0] * 3
        assert bytes(sorted(store.get(b"log", NOW))) == b"a" * 50 + b"b" * 50 + b"c" * 50


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_while_threads_use_the_store_can_use_it(location):
    program = f"""
import os, signal, sys, threading
from warmfront.journal.state import open_state
store, done = open_state(sys.argv[1]), threading.Event()
def busy():
    while not done.is_set():
        store.put(b"parent", b"1", 60, {NOW})
for _ in range(2):
    threading.Thread(target=busy).start()
for _ in range(20):
    if not os.fork():
        signal.alarm(20)
        store.put(b"%d" % os.getpid(), b"1", 60, {NOW})
        os._exit(store.get(b"%d" % os.getpid(), {NOW}) != b"1")
    print(os.wait()[1], end="", flush=True)
done.set()
"""
    assert subprocess.run([sys.executable, "-c", program, location], capture_output=True).stdout == b"0" * 20


def test_every_acknowledged_write_survives_kill_9(tmp_path):
    program = f"""
import itertools, sys
from warmfront.journal.state import open_state
store = open_state(sys.argv[1])
for number in itertools.count():
    store.put(b"%d" % number, bytes(3000), 60, {NOW})
    print(number, flush=True)
"""
    with subprocess.Popen(
        [sys.executable, "-c", program, tmp_path / "state"], stdout=subprocess.PIPE
    ) as child:
        written = [child.stdout.readline().strip() for _ in range(500)]
        child.kill()
    with closing(open_state(tmp_path / "state")) as store:
        assert all(store.get(key, NOW) == bytes(3000) for key in written)


def test_a_full_file_is_still_read_and_new_decisions_stay_in_memory(tmp_path, caplog):
    with closing(open_state(tmp_path / "state")) as store:
        store.put(b"old", b"kept", 60, NOW)
    with closing(SharedStore(SqliteBackend(tmp_path / "state", max_bytes=40_000))) as store:
        for number in range(50):
            store.put(b"%d" % number, bytes(3000), 60, NOW)
        assert all(store.get(b"%d" % number, NOW) == bytes(3000) for number in range(50))
        assert store.put_if_absent(b"old", b"new", 60, NOW) == b"kept"
    assert caplog.text.count("disk is full") == 1


def test_a_disk_that_takes_no_byte_does_not_stop_the_start(tmp_path):
    program = f"""
import resource, sys
from warmfront.journal.state import open_state
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
store = open_state(sys.argv[1])
print(store.put_if_absent(b"k", b"first", 60, {NOW}), store.put_if_absent(b"k", b"second", 60, {NOW}))
"""
    done = subprocess.run([sys.executable, "-B", "-c", program, tmp_path / "state"], capture_output=True)
    assert done.stdout == b"b'first' b'first'" + os.linesep.encode()
    assert b"keeping it in memory" in done.stderr


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("CREATE TABLE orders (id)", "another program's database"),
        (
            "CREATE TABLE state (key); PRAGMA application_id = 2003987814; PRAGMA user_version = 9",
            "version 9",
        ),
    ],
)
def test_a_database_that_is_not_ours_is_refused_and_left_alone(tmp_path, script, message):
    path = tmp_path / "state"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    before = path.read_bytes(), path.stat().st_mode
    with pytest.raises(ValueError, match=message):
        open_state(path)
    assert (path.read_bytes(), path.stat().st_mode) == before


def test_locations_that_cannot_work_are_named(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database\n" * 20)
    for location, message in [
        (tmp_path / "notes.txt", "not a warmfront state file"),
        (tmp_path, "Is a directory"),
        ("postgres://127.0.0.1/db", "not postgres://"),
        ("redis://", "names no host"),
        ("redis://:secret@127.0.0.1:port", "should read"),
    ]:
        with pytest.raises(ValueError, match=message):
            open_state(location)


class Counted(RedisBackend):
    """Counts the trips that the test's own thread waits for."""

    calls = 0

    def trip(self, *arguments):
        self.calls += threading.current_thread() is threading.main_thread()
        return super().trip(*arguments)


def test_a_batch_waits_for_one_trip_and_sees_its_own_writes(redis_server):
    backend = Counted(redis_server.url)
    with closing(SharedStore(backend)) as store:
        for number in range(20):
            with store.batch():
                before = store.get_many([b"last", b"log"], NOW)
                assert (
                    before.get(b"last")
                    == store.get(b"last", NOW)
                    == (b"%d" % (number - 1) if number else None)
                )
                store.put(b"last", b"%d" % number, 60, NOW)
                store.append(b"log", b".", 60, NOW)
                assert store.put_if_absent(b"last", b"other", 60, NOW) == b"%d" % number
        assert backend.calls == 20
    with closing(open_state(redis_server.url)) as other:
        assert other.get_many([b"last", b"log"], NOW) == {b"last": b"19", b"log": b"." * 20}


def test_only_one_call_waits_for_a_server_that_hangs(redis_server):
    backend = Counted(redis_server.url_with(timeout=3))
    with closing(SharedStore(backend, retry_seconds=600)) as store:
        store.put(b"k", b"before", 60, NOW)
        with redis_server.frozen():
            for number in range(100):
                assert store.get(b"k", NOW) == b"before"
                assert store.put_if_absent(b"%d" % number, b"mine", 60, NOW) == b"mine"
        assert backend.calls == 2


def test_a_server_that_comes_back_empty_gets_the_decisions_again(redis_server):
    with closing(SharedStore(RedisBackend(redis_server.url), retry_seconds=0.02)) as store:
        store.put(b"before", b"1", 60, NOW)
        redis_server.stop()
        store.put(b"during", b"2", 60, NOW)
        redis_server.start()
        with closing(open_state(redis_server.url)) as other:
            eventually(lambda: other.get(b"during", NOW) == b"2")
            eventually(lambda: store.get(b"before", NOW) == other.get(b"before", NOW) == b"1")


def test_every_key_on_the_server_expires(redis_server):
    with closing(open_state(redis_server.url.replace("redis", "valkey"))) as store:
        store.put(b"a", b"1", 60, NOW)
        store.put_if_absent(b"b", b"1", 60, NOW)
    with redis.Redis.from_url(redis_server.url) as client:
        assert [0 < client.ttl(key) <= 60 for key in client.keys("warmfront:1:*")] == [True, True]


def test_a_warning_never_shows_the_password(redis_server, caplog):
    with closing(open_state(redis_server.url.replace("://", "://nobody:secret@"))) as store:
        assert store.get(b"k", NOW) is None
    assert redis_server.address in caplog.text and "secret" not in caplog.text


@pytest.mark.parametrize("command", ["eval", "getrange", "set"])
def test_a_server_that_refuses_a_command_is_reported_once_until_it_takes_it(redis_server, command, caplog):
    backend = Counted(redis_server.url)
    with redis.Redis.from_url(redis_server.url) as admin, closing(SharedStore(backend, 0.01)) as store:
        admin.execute_command("ACL", "SETUSER", "default", f"-{command}")
        for _ in range(10):
            store.append(b"log", b".", 60, NOW)
            time.sleep(0.03)
        assert (caplog.text.count("keeping it in memory"), caplog.text.count("works again")) == (1, 0)
        admin.execute_command("ACL", "SETUSER", "default", f"+{command}")
        eventually(lambda: "works again" in caplog.text)


@pytest.mark.parametrize(
    ("location", "message"),
    [
        *[(address, "redis://") for address in ("127.0.0.1:6379", ":secret@127.0.0.1:6379/0", "[::1]:6379")],
        ("redis:/127.0.0.1", "redis://"),
        (":memory:", "Leave it out"),
        ("sqlite:///state.db", r"root folder.*\./state\.db"),
    ],
)
def test_a_slip_makes_no_file(monkeypatch, location, message):
    monkeypatch.setattr("warmfront.state.sqlite.SqliteBackend", lambda path: pytest.fail(f"opened {path}"))
    with pytest.raises(ValueError, match=message) as refusal:
        open_state(location)
    assert "secret" not in str(refusal.value)


def test_a_path_is_a_file_whatever_its_name(tmp_path):
    for location in (f"{tmp_path}/worker:1", f"sqlite://{tmp_path}/state"):
        open_state(location).close()
    assert (tmp_path / "worker:1").is_file() and (tmp_path / "state").is_file()
