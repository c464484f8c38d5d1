"""Logs that warmfront wrote with its switches on: what it did itself is no fault of the application."""

import random

import pytest

from benchmarks.planted.traffic import CHAT, plain, usual
from benchmarks.prose import as_chat, prose, user
from tests.diagnosis.support import (
    CLOCK,
    SHUFFLED,
    bill,
    causes,
    diagnosed,
    log_of,
    planted,
    wrapped_log,
)
from warmfront.audit import audit
from warmfront.clients import Interceptor
from warmfront.testing import FakeProvider

NAME_FIRST = "the user's name ahead of the instructions"


def log_of_workers(path, records, **options):
    """The calls of four processes, among which the requests are spread at random."""
    provider, chance = FakeProvider(now=records[0]["time"]), random.Random(1)
    workers = [Interceptor(log=path, clock=provider.clock, warn=False, **options) for _ in range(4)]
    for record in records:
        provider.advance(record["time"] - provider.clock())
        call = chance.choice(workers).begin(record["url"], record["request"], {"x-api-key": "dummy"})
        call.answered(provider.send(record["url"], call.plan.body))
    for worker in workers:
        worker.close()
    return path


def shuffled(turn):
    tools = list(turn.tools)
    turn.rng().shuffle(tools)
    return tools


@pytest.mark.parametrize("name", [CLOCK, NAME_FIRST])
def test_the_calls_from_which_a_repair_is_learned_are_no_fault(tmp_path, name):
    assert causes(diagnosed(wrapped_log(tmp_path / "log", planted(name), repair=True)[0])) == []


def test_an_edited_tool_is_quoted_although_a_repair_has_moved_it(tmp_path):
    name = ""

    def build(turn, broken):
        nonlocal name
        name = turn.tools[1]["name"]
        note = {"description": f"Quota: {'xyz'[turn.step // 4 % 3] * 3}"}
        return usual(turn, tools=[tool | note if tool["name"] == name else tool for tool in shuffled(turn)])

    report = diagnosed(wrapped_log(tmp_path / "log", log_of(build), repair=True, record=True)[0])
    [edited] = [finding for finding in report.findings if finding.cause == "tools-changed"]
    assert edited.where == f"tool {name}, description"


def test_workers_that_have_come_to_repair_alike_need_do_nothing(tmp_path):
    report = audit(log_of_workers(tmp_path / "apart", planted(NAME_FIRST), repair=True))
    _, together = wrapped_log(tmp_path / "together", planted(NAME_FIRST), repair=True)
    assert {finding.status for finding in report.findings} == {"resolved"} and report.next_step is None
    assert bill(report, "fix:separate-processes") == pytest.approx(together, rel=0.1)


def test_workers_that_repair_apart_are_told_to_share_a_state(tmp_path):
    report = audit(log_of_workers(tmp_path / "apart", planted(SHUFFLED), repair=True))
    _, together = wrapped_log(tmp_path / "together", planted(SHUFFLED), repair=True)
    assert causes(report)[0] == report.next_step.cause == "separate-processes"
    assert "state=" in report.next_step.how
    assert bill(report, report.next_step.bill) == pytest.approx(together, rel=0.1)


def test_markers_that_warmfront_gave_up_for_a_fault_are_not_missed(tmp_path):
    def build(turn, broken):
        clocked = plain(turn, system=f"It is {turn.clock:%H:%M:%S.%f}.\n{turn.system}")
        return as_chat(clocked) | {"model": "gpt-6.1-sol"}

    assert causes(diagnosed(wrapped_log(tmp_path / "log", log_of(build, url=CHAT))[0])) == ["timestamp"]


def test_a_log_that_warmfront_only_observed_has_the_faults_of_any_other(tmp_path):
    records = log_of(lambda turn, _: plain(turn, tools=shuffled(turn)))
    observed = diagnosed(wrapped_log(tmp_path / "log", records, observe_only=True)[0])
    assert sorted(causes(observed)) == sorted(causes(diagnosed(records))) == ["tool-order", "unmarked"]


@pytest.mark.parametrize("state", [False, True])
def test_repairs_are_advised_with_a_state_where_several_processes_need_one(tmp_path, state):
    def logged(name, shared, **options):
        options |= {"state": tmp_path / f"{name}.db"} if shared else {}
        return log_of_workers(tmp_path / name, planted(SHUFFLED), **options)

    step = (report := audit(logged("before", state))).next_step
    assert (step.bill, "state=" in step.how) == ("repair", not state)
    after = diagnosed(logged("after", True, repair=True))
    assert bill(report, "repair") == pytest.approx(after.input_usd, rel=0.1)


def long_sessions(broken):
    def build(turn, broken):
        return plain(
            turn, tools=shuffled(turn) if broken else turn.tools, messages=history[: 2 * turn.step + 1]
        )

    history = [user("Find the fault.")]
    for step in range(40):
        call = {"type": "tool_use", "id": f"call_{step}", "name": "read", "input": {"page": step}}
        result = {
            "type": "tool_result",
            "tool_use_id": call["id"],
            "content": prose(random.Random(step), 2_000),
        }
        history += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return log_of(build, broken, people=1, steps=40)


def test_trims_that_a_fault_made_free_do_not_hide_what_its_fix_saves(tmp_path):
    log, before = wrapped_log(tmp_path / "faulty", long_sessions(True), trim=True)
    _, after = wrapped_log(tmp_path / "fixed", long_sessions(False), trim=True)
    report = audit(log)
    assert causes(report) == ["tool-order"]
    assert report.lost_usd == pytest.approx(before - after, rel=0.2)
    for name in ("fix:tool-order", "repair"):
        assert bill(report, name) == pytest.approx(after, rel=0.1)


def test_trimming_is_simulated_on_top_of_the_repairs_that_were_on(tmp_path):
    log, _ = wrapped_log(tmp_path / "whole", long_sessions(True), repair=True, record=True)
    _, trimmed = wrapped_log(tmp_path / "trimmed", long_sessions(True), repair=True, trim=True)
    assert bill(audit(log), "trim") == pytest.approx(trimmed, rel=0.1)
