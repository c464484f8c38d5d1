"""The same audit in one process, on a pool and on a real Dask cluster."""

import json
import subprocess
import sys
from functools import partial

import pytest

from tests.diagnosis.support import CLOCK, PAUSES, causes, planted
from warmfront.audit import audit, run, workers
from warmfront.audit.readers import open_logs

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def log(tmp_path, monkeypatch):
    """Two faults, in about twenty chunks."""
    monkeypatch.setattr(run, "open_logs", partial(open_logs, chunk_bytes=150_000))
    path = tmp_path / "calls.jsonl"
    with path.open("w") as file:
        for name in (CLOCK, PAUSES):
            for record in planted(name):
                reply = {**record["response"], "id": f"{name} {record['time']}"}
                print(json.dumps({**record, "scope": name, "route": name, "response": reply}), file=file)
    return path


@pytest.fixture
def alone(log, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(workers, "cores", lambda: 1)
        report = audit(log)
    assert causes(report) == ["timestamp", "expired"]
    return report


def test_a_pool_gives_the_same_report(log, alone, monkeypatch):
    monkeypatch.setattr(workers, "cores", lambda: 3)
    assert audit(log) == alone


@pytest.fixture
def cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    contact, processes = tmp_path / "scheduler.json", []

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK, "--scheduler-file", contact]
        processes.append(
            subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        )

    try:
        start("scheduler", "--port", "0")
        for _ in range(2):
            start("worker", "--no-nanny", "--nthreads", "1", "--local-directory", tmp_path)
        with distributed.Client(scheduler_file=str(contact), timeout=90, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
            yield client, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_same_report_even_if_a_worker_dies(log, alone, cluster):
    client, (doomed, _) = cluster
    address = client.scheduler.address
    assert audit(log, scheduler=address) == alone
    assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    def kill_midway(done, total):
        if done > total / 3:
            doomed.kill()

    assert audit(log, scheduler=address, progress=kill_midway) == alone
    assert doomed.wait() != 0
    assert len(client.nthreads()) == 1
