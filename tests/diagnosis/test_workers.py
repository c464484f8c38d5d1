"""The same audit in one process, on a pool and on a real Dask cluster."""

import json
import subprocess
import sys
from functools import partial

import pytest

from benchmarks.planted.traffic import usual
from tests.diagnosis.support import CLOCK, PAUSES, causes, log_of, planted
from warmfront import Rulebook
from warmfront.audit import audit, parts, run, survey, workers
from warmfront.audit.readers import open_logs
from warmfront.audit.replay import bills

SWITCH = "the model changes"
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def log(tmp_path, monkeypatch):
    """Three accounts, in about twenty chunks. In one, conversations go from one model to another."""
    monkeypatch.setattr(run, "open_logs", partial(open_logs, chunk_bytes=200_000))
    monkeypatch.setattr(parts, "_SMALLEST_SHARE", 50)
    other_model = log_of(lambda turn, _: usual(turn, model="claude-opus-4-8"), people=3)
    traffic = {CLOCK: planted(CLOCK), PAUSES: planted(PAUSES) + other_model, SWITCH: planted(SWITCH)}
    rows = [
        {**record, "scope": name, "response": {**record["response"], "id": f"{name} {number}"}, "route": name}
        for name, records in traffic.items()
        for number, record in enumerate(records)
    ]
    (tmp_path / "calls.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path / "calls.jsonl"


@pytest.fixture
def alone(log, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(workers, "cores", lambda: 1)
        report = audit(log, by="model")
    assert causes(report) == ["timestamp", "expired", "model-changed"]
    return report


def test_models_are_divided_unless_a_conversation_goes_between_them(log, tmp_path):
    with open_logs(log) as logs:
        timeline = logs.timeline()
        divided = parts.divide(timeline, timeline.sizes, Rulebook(), str(tmp_path / "parts"), travels=False)
    held = [sorted({(call.scope, call.model) for call in part}) for part in divided]
    assert sorted(held) == sorted(
        [
            [(CLOCK, "claude-sonnet-4-6")],
            [(PAUSES, "claude-sonnet-4-6")],
            [(PAUSES, "claude-opus-4-8")],
            [(SWITCH, "claude-sonnet-4-5"), (SWITCH, "claude-sonnet-4-6")],
        ]
    )
    times = [[call.time for call in part] for part in divided]
    assert times == [sorted(each) for each in times]


def test_dividing_changes_no_figure(log, alone, monkeypatch):
    rows = []
    audit(log, replay=False, on_call=rows.append)
    assert [row.time for row in rows] == sorted(row.time for row in rows)
    assert {strip.conversation for strip in alone.strips} == {row.conversation for row in rows}
    monkeypatch.setattr(run, "is_worth_dividing", lambda calls, sizes: False)
    whole = audit(log)
    assert (whole.tokens, whole.prediction, whole.intake) == (alone.tokens, alone.prediction, alone.intake)
    assert [each.lost_usd for each in whole.findings] == pytest.approx(
        [each.lost_usd for each in alone.findings]
    )
    assert [each.input_usd for each in whole.bills] == pytest.approx(
        [each.input_usd for each in alone.bills], rel=0.01
    )


def test_a_pool_gives_the_same_report(log, alone, monkeypatch):
    monkeypatch.setattr(workers, "cores", lambda: 3)
    monkeypatch.setattr(run, "_WORTH_WORKERS", 1)
    monkeypatch.setattr(run, "_READING_ALONE", 0)
    assert audit(log, by="model") == alone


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


def test_a_cluster_gives_the_same_report_even_if_a_worker_dies(log, alone, cluster, monkeypatch):
    client, (doomed, _) = cluster
    address = client.scheduler.address
    for module, step in ((survey, "Examiner"), (bills, "ScenarioRun")):
        monkeypatch.setattr(module, step, None)  # neither may run in this process
    assert audit(log, by="model", scheduler=address) == alone
    assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    merge = survey.PartSurvey.merge

    def kill_midway(whole, part):
        doomed.kill()
        merge(whole, part)

    monkeypatch.setattr(survey.PartSurvey, "merge", kill_midway)
    assert audit(log, by="model", scheduler=address) == alone
    assert doomed.wait() != 0
    assert len(client.nthreads()) == 1
