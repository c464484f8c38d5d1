"""Logs that this project did not write: real recordings, and traffic billed by an independent model."""

import importlib
import json
import lzma
import sys

import pytest

from benchmarks.planted.traffic import Turn, usual
from tests.diagnosis.support import bill, causes, diagnosed
from warmfront.audit import audit


def test_anthropics_follow_up_reads_are_predicted(shared):
    with lzma.open(shared / "recorded" / "cache-hits.jsonl.xz") as lines:
        records = [record for record in map(json.loads, lines) if "api.anthropic.com" in record["url"]]
    prediction = diagnosed(records).prediction
    assert prediction.compared >= 100
    assert prediction.exact >= 0.95 * prediction.compared


def test_real_requests_of_every_shape_are_audited(shared):
    report = audit(shared / "recorded" / "shapes.jsonl.xz")
    assert report.requests > 1_000
    assert report.lost_usd < 0.01 * report.input_usd


@pytest.fixture
def billed(shared, monkeypatch):
    monkeypatch.syspath_prepend(shared / "yardstick")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    workloads, providers = map(importlib.import_module, ("workloads", "providers"))

    def log(workload, model="claude-sonnet-4-6"):
        provider = providers.Provider(providers.MODELS[model])
        for time, body, reply in workloads.calls(getattr(workloads, workload), model, 11)[:150]:
            if model.startswith("claude"):
                body = usual(
                    Turn(0, 0, time, body["system"], body.get("tools", []), body["messages"], ""), **body
                )
            yield {
                "time": time,
                "url": provider.model.url,
                "request": body,
                "response": provider.send(body, time, reply),
            }

    yield log
    del sys.modules["workloads"], sys.modules["providers"]


@pytest.mark.parametrize(
    ("workload", "top"),
    [
        ("agent", []),
        ("coding", ["expired"]),
        ("retrieval", ["history-edited"]),
        ("tickets", ["misplaced-marker"]),
        ("one_offs", ["unread-writes"]),
        ("tenants", ["misplaced-marker"]),
        ("sparse", ["expired"]),
        ("documents", ["misplaced-marker"]),
        ("clock", ["timestamp"]),
        ("shuffled", ["tool-order"]),
        ("window", ["sliding-window"]),
    ],
)
def test_independently_billed_traffic(billed, workload, top):
    report = audit(billed(workload))
    assert causes(report)[:1] == top
    assert bill(report, "as-logged") == pytest.approx(report.input_usd, rel=0.03)


def test_independently_billed_openai_traffic(billed):
    assert causes(diagnosed(billed("clock", "gpt-6.1-sol"))) == ["timestamp"]
