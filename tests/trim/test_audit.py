"""What the audit says about trimming, before it is on and afterwards."""

import json
from datetime import UTC, datetime
from random import Random

import httpx2
import pytest

import warmfront
from tests.trim.support import START, SYSTEM
from warmfront.audit import audit
from warmfront.cli.demo_agent import TOOLS, CodingSession
from warmfront.cli.demo_apps import with_usual_markers
from warmfront.testing import FakeProvider

URL, MODEL = "http://127.0.0.1:9/v1/messages", "claude-sonnet-4-6"
UNUSED = {"name": "deploy", "description": "Ship it. " * 300, "input_schema": {"type": "object"}}


def work(provider, seed=1, tasks=5, client=None):
    """Gives the steps. Without a wrapped `client`, requests carry the usual markers."""
    session, start = CodingSession(Random(seed)), provider.clock()
    history, steps = [session.opening], list(session.steps(tasks))
    for step in steps:
        provider.advance(max(start + step.time - provider.clock(), 0))
        body = {
            "model": MODEL,
            "max_tokens": 99,
            "system": SYSTEM,
            "tools": [*TOOLS, UNUSED],
            "messages": list(history),
        }
        if client:
            client.post(URL, json=body).raise_for_status()
        else:
            provider.send(URL, with_usual_markers(body))
        history += [step.reply, step.answer]
    return session.opening, steps


def wrapped(provider, **options):
    return warmfront.wrap(httpx2.Client(transport=provider.transport()), clock=provider.clock, **options)


def rows(provider):
    return [{"time": c.time, "url": URL, "request": c.body, "response": c.response} for c in provider.calls]


def bill(report, name):
    return next((each for each in report.bills if each.name == name), None)


@pytest.fixture(scope="module")
def logged():
    provider = FakeProvider(now=START)
    return provider, work(provider)


def test_the_simulated_bill_is_what_trimming_then_costs(logged):
    trimmed = FakeProvider(now=START)
    work(trimmed, client=wrapped(trimmed, trim=True, override=True))
    report = audit(rows(logged[0]))
    assert bill(report, "trim").input_usd < 0.95 * report.input_usd
    assert bill(report, "trim").input_usd == pytest.approx(trimmed.bill().input_usd, rel=0.2)
    assert 0.1 < bill(report, "trim").break_even < 2 and "fetch" in bill(report, "trim").note


def test_the_parts_of_a_bill_add_up_to_it(logged):
    report = audit(rows(logged[0]))
    parts = {each.kind: each for each in report.composition.ingredients}
    assert sum(each.input_usd for each in parts.values()) == pytest.approx(report.input_usd)
    assert next(iter(parts)) == "tool results" and next(iter(parts["tool results"].tools)) == "read_file"
    assert list(parts["unused tool definitions"].tools) == ["deploy"]
    assert {"system prompt", "tool definitions", "tool inputs", "talk"} < parts.keys()


def test_a_transcript_gets_a_trim_bill_too(logged, tmp_path):
    provider, (opening, steps) = logged
    lines, parent = [], None

    def add(time, message):
        nonlocal parent
        stamp = datetime.fromtimestamp(time, UTC).isoformat()
        row = {"type": message["role"], "uuid": f"u{len(lines)}", "parentUuid": parent, "sessionId": "s"}
        lines.append(json.dumps(row | {"timestamp": stamp, "cwd": "/shop", "message": message}))
        parent = row["uuid"]

    for call, step, asked in zip(provider.calls, steps, [opening, *(s.answer for s in steps)], strict=False):
        add(call.time, asked)
        content = step.reply["content"]
        add(
            call.time + 1,
            call.response
            | {"content": [{"type": "text", "text": content}] if isinstance(content, str) else content},
        )
    (tmp_path / "session.jsonl").write_text("\n".join(lines))
    from_transcript, from_requests = audit(tmp_path), audit(rows(provider))
    assert bill(from_transcript, "trim").input_usd == pytest.approx(
        bill(from_requests, "trim").input_usd, rel=0.2
    )
    assert "system prompt and tools" in [each.kind for each in from_transcript.composition.ingredients]


def test_short_conversations_get_no_trim_bill():
    provider = FakeProvider(now=START)
    work(provider, tasks=1)
    assert bill(audit(rows(provider)[:10]), "trim") is None


@pytest.mark.parametrize("record", [False, True])
def test_our_own_trimming_is_no_fault_and_its_figures_reach_the_log_and_stats(tmp_path, record):
    provider = FakeProvider(now=START)
    client = wrapped(provider, trim=True, log=tmp_path / "log.jsonl", record=record)
    work(provider, client=client)
    figures, report = warmfront.stats(client).total.figures, audit(tmp_path / "log.jsonl")
    assert {finding.cause for finding in report.findings} <= {"expired"} and bill(report, "trim") is None
    assert report.trimming.trims == figures["trims"] > 0
    assert (
        report.trimming.saved_usd == pytest.approx(figures["trim_saved_usd"])
        and report.trimming.saved_usd > 0
    )


def test_the_holdout_is_compared_once_there_are_enough_conversations(tmp_path):
    provider, log = FakeProvider(now=START, history=1), tmp_path / "log.jsonl"
    client = wrapped(provider, trim=True, trim_keep_calls=1, holdout=0.5, log=log)

    def converse(seeds):
        for seed in seeds:
            session = CodingSession(Random(seed))
            history = [session.opening]
            for step in list(session.steps(1))[:7]:
                provider.advance(2 * 86_400)
                client.post(URL, json={"model": MODEL, "max_tokens": 99, "messages": history})
                history += [step.reply, step.answer]
        return audit(log, replay=False).holdout

    few = converse(range(10))
    assert few.verdict == "too few" and few.usd_per_turn.low is None and "too few" in few.summary
    enough = converse(range(10, 60))
    cost, calls = enough.usd_per_turn, enough.calls_per_turn
    assert enough.trimmed + enough.held_out == 60 and enough.verdict == "cheaper"
    assert cost.low < cost.change < cost.high < 0 and calls.change == 0
