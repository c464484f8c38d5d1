"""Worker processes, and what is left of an audit that is stopped."""

import json
import os
import pickle
import signal
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from tests.diagnosis.support import CLOCK, planted
from warmfront.audit.processes import ProcessPool, pickled

# Has no `if __name__ == "__main__":`, and makes a small log worth two workers.
SCRIPT = """
import functools, multiprocessing, sys
from warmfront.audit import audit, readers, run, workers

multiprocessing.set_start_method("spawn")
workers.cores = lambda: 2
run._READING_ALONE = 0
run.open_logs = functools.partial(readers.open_logs, chunk_bytes=150_000)
print("started", flush=True)

def progress(done, total):
    if done and "stall" in sys.argv:
        print("reading", flush=True)
        sys.stdin.read()

print(audit(sys.argv[1], progress=progress, replay=False).findings[0].cause)
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    (tmp_path / "calls.jsonl").write_text("\n".join(map(json.dumps, planted(CLOCK))))
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    return [sys.executable, tmp_path / "script.py", tmp_path / "calls.jsonl"]


def test_a_script_needs_no_guard_and_runs_once(command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.stdout.split(), done.stderr) == (["started", "timestamp"], "")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_audit_leaves_no_workers(command, tmp_path, stop):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, "stall"], text=True, **pipes) as audit:
        assert [audit.stdout.readline(), audit.stdout.readline()] == ["started\n", "reading\n"]
        assert len(psutil.Process(audit.pid).children()) == 2
        assert list((tmp_path / "scratch").iterdir())
        audit.send_signal(stop)
        assert audit.wait(timeout=60) == -stop
        # The workers share this pipe, so it ends only when they all have.
        assert audit.communicate(timeout=60)[1] == ""
    if stop == signal.SIGTERM:
        assert not list((tmp_path / "scratch").iterdir())


def test_a_worker_whose_reply_nobody_reads_ends_in_silence():
    serve = [sys.executable, "-c", "from warmfront.audit.processes import serve; serve()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(serve, **pipes) as worker:
        worker.stdout.close()
        pickle.dump(pickled(abs, -1), worker.stdin)
        worker.stdin.flush()
        assert (worker.stderr.read(), worker.wait(timeout=60)) == (b"", 0)


def test_a_worker_that_dies_is_replaced():
    with closing(ProcessPool(1)) as pool:
        first = pool.submit(eval, "__import__('os').getpid()").result()
        os.kill(first, signal.SIGKILL)
        assert pool.submit(eval, "__import__('os').getpid()").result() not in (first, os.getpid())


def test_an_error_in_a_worker_reaches_the_caller():
    with closing(ProcessPool(1)) as pool, pytest.raises(ValueError, match="invalid literal"):
        pool.submit(int, "many").result()
