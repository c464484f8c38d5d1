import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from tests.journal.helpers import SECRET, entry, read, request
from warmfront.journal import BadRecord, Decoder, Journal, log_files
from warmfront.journal.pipes import CAN_BE_SHARED, LogPipe

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and resource limits")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "logs" / "calls.jsonl"


def converse(journal, topic, turns):
    for turn in turns:
        journal.write(entry(request(turn, topic=topic), route=topic), SECRET)


def assert_whole(entries, topics, turns):
    for topic in topics:
        lengths = [len(found.outline.segments) for found in entries if found.route == topic]
        assert lengths == [2 * turn + 1 for turn in turns]
    assert len({found.identity for found in entries}) == len(entries) == len(topics) * len(turns)


def run(path, script):
    opening = "import os, sys\nfrom tests.journal.test_log_file import *\npath = Path(sys.argv[1])\n"
    root = Path(__file__).parents[2]
    return subprocess.run(
        [sys.executable, "-c", opening + script, str(path)],
        cwd=root,
        capture_output=True,
        text=True,
        timeout=120,
    )


@posix_only
def test_the_log_and_its_folder_are_private(path):
    Journal(path)
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_a_path_that_cannot_work_is_refused_at_once(tmp_path):
    with pytest.raises(OSError, match="Cannot open the log"):
        Journal(tmp_path)


def test_threads_share_a_journal(path):
    journal = Journal(path)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda topic: converse(journal, topic, range(1, 20)), "abcdef"))
    assert_whole(read(path), "abcdef", range(1, 20))


@posix_only
@pytest.mark.parametrize("rotate_bytes", [None, 30_000])
def test_forked_processes_share_a_file_and_lose_nothing_to_a_kill(path, rotate_bytes):
    done = run(
        path,
        f"""
journal = Journal(path, rotate_bytes={rotate_bytes})
converse(journal, "p", [1])
journal._lock.acquire()  # as another thread might hold it
children = []
for topic in "abc":
    if not (pid := os.fork()):
        converse(journal, topic, range(1, 40))
        os.kill(os.getpid(), 9)
    children.append(pid)
journal._lock.release()
converse(journal, "p", range(2, 40))
for pid in children:
    os.waitpid(pid, 0)
""",
    )
    assert done.stderr == ""
    entries = [found for file in log_files(path) for found in read(file)]
    assert_whole(sorted(entries, key=lambda found: len(found.outline.segments)), "pabc", range(1, 40))


def test_each_rotated_file_reads_alone(path):
    converse(Journal(path, rotate_bytes=12_000), "a", range(1, 30))
    files = log_files(path)
    assert len(files) > 3
    assert files[-1] == path
    assert_whole([found for file in files for found in read(file)], "a", range(1, 30))


def test_only_the_newest_rotated_files_are_kept(path):
    journal = Journal(path, rotate_bytes=1, keep=2)
    neighbour = path.with_name("calls.backup.jsonl")
    neighbour.write_text("mine")
    converse(journal, "a", range(1, 8))
    assert_whole([found for file in log_files(path) for found in read(file)], "a", range(5, 8))
    assert neighbour.read_text() == "mine"


@pytest.mark.parametrize(
    "disturb",
    [Path.unlink, lambda path: path.rename(path.with_suffix(".1")), lambda path: path.write_bytes(b"")],
    ids=["deleted", "renamed", "emptied"],
)
def test_a_log_that_another_program_rotates_starts_afresh(path, disturb):
    journal = Journal(path)
    converse(journal, "a", [1, 2])
    disturb(path)
    converse(journal, "a", [3, 4])
    assert_whole(read(path), "a", [3, 4])


def readable(path):
    decoder, entries = Decoder(), []
    for line in path.read_bytes().splitlines():
        with suppress(BadRecord):
            entries.append(decoder.decode(line))
    return entries


def test_a_line_that_another_process_left_unfinished_spoils_no_other(path):
    journal = Journal(path)
    converse(journal, "a", [1])
    with path.open("ab") as file:
        file.write(b'{"warmfront":1,"run":"cut off')
    converse(journal, "a", [2, 3])
    assert_whole(readable(path), "a", [1, 2, 3])


@posix_only
def test_a_full_disk_warns_once_and_logging_resumes(path):
    done = run(
        path,
        """
import resource
journal = Journal(path)
converse(journal, "a", [1])
_, most = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 100, most))
converse(journal, "a", [2, 3, 4])
resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
converse(journal, "a", [5, 6])
print(journal.dropped)
""",
    )
    assert done.stdout == "3\n"
    assert done.stderr.count("Cannot write to the log") == 1
    assert_whole(readable(path), "a", [1, 5, 6])


def test_a_call_that_ends_after_close_is_still_logged(path):
    journal = Journal(path)
    converse(journal, "a", [1])
    journal.close()
    converse(journal, "a", [2])
    assert_whole(read(path), "a", [1, 2])


def test_a_reader_forgets_processes_that_have_gone_quiet_but_not_one_that_returns(path):
    steady, decoder = Journal(path), Decoder()
    steady.write(entry(request(1), time=0.0), SECRET)
    for hour in range(1, 60):
        Journal(path).write(entry(request(1, system="Short."), time=3600.0 * hour), SECRET)
    steady.write(entry(request(2), time=3600.0 * 60), SECRET)
    entries = [decoder.decode(line) for line in path.read_bytes().splitlines()]
    assert not any(found.incomplete for found in entries)
    assert len(decoder._runs) <= 16


def test_deleting_an_old_log_is_said_once(path, caplog):
    converse(Journal(path, rotate_bytes=1, keep=1), "a", range(1, 8))
    (warning,) = caplog.messages
    assert warning.startswith(f"Deleted the old log {path.with_suffix('')}.")


@posix_only
def test_an_existing_log_becomes_private_before_it_holds_a_prompt(tmp_path):
    path = tmp_path / "shared.jsonl"
    path.touch()
    path.chmod(0o644)
    journal = Journal(path)
    converse(journal, "a", [1])
    assert path.stat().st_mode & 0o777 == 0o644
    journal.write(entry(request(), record=True), SECRET)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.fixture
def pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    return tmp_path / "pipe"


@posix_only
def test_a_pipe_gets_every_line_though_its_reader_comes_late(pipe, tmp_path):
    journal = Journal(pipe)
    converse(journal, "a", range(1, 200))  # more than a pipe holds
    with pipe.open("rb") as reader:
        (tmp_path / "copy").write_bytes(b"".join(reader.readline() for _ in range(1, 200)))
    assert_whole(read(tmp_path / "copy"), "a", range(1, 200))


@pytest.mark.skipif(not CAN_BE_SHARED, reason="needs locks on pipes")
def test_long_lines_of_several_writers_do_not_mix_in_a_pipe(pipe):
    lines = [letter * 300_000 + b"\n" for letter in (b"a", b"b", b"c")]
    writers = [LogPipe(pipe) for _ in lines]
    for writer, line in list(zip(writers, lines, strict=True)) * 3:
        writer.append(line)
    with pipe.open("rb") as reader:
        read_back = [reader.readline() for _ in range(9)]
    for writer in writers:
        writer.close()
    assert [read_back.count(line) for line in lines] == [3, 3, 3]


@pytest.mark.skipif(not CAN_BE_SHARED, reason="needs locks on pipes")
def test_a_child_can_log_to_a_pipe_after_its_parent_died_in_mid_line(path):
    code = """
reading, writing = os.pipe()
parent_lives, parents_end = os.pipe()
parent = LogPipe(Path(f"/dev/fd/{writing}"))
parent.append(b"a" * 1_000_000)
os.read(reading, 1)
if os.fork():
    os._exit(0)
import signal
signal.alarm(60)
os.close(parents_end)
os.read(parent_lives, 1)
LogPipe(Path(f"/dev/fd/{writing}")).append(b"child\\n")
print(open(reading, "rb").readline().lstrip(b"a").decode(), end="")
"""
    assert run(path, code).stdout == "child\n"


@posix_only
def test_calls_go_on_unlogged_while_nobody_reads_the_pipe(pipe, monkeypatch, caplog):
    monkeypatch.setattr("warmfront.journal.pipes.BACKLOG_BYTES", 20_000)
    journal = Journal(pipe)
    converse(journal, "a", range(1, 100))
    assert len(caplog.messages) == 1
    with pipe.open("rb") as reader:
        written = [reader.readline() for _ in range(99 - journal.dropped)]
    assert 0 < len(written) < 99 and all(line.endswith(b"\n") for line in written)


@posix_only
def test_a_program_ends_although_the_reader_of_its_log_has_gone(path):
    code = """
reading, writing = os.pipe()
journal = Journal(f"/dev/fd/{writing}")
converse(journal, "a", [1])
os.read(reading, 10)
os.close(reading)
while not journal.dropped:
    converse(journal, "a", [2])
"""
    assert run(path, code).stderr.count("Calls go on unlogged") == 1
