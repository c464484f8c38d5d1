"""What one process learns, all know."""

import json
import os
import subprocess
import sys
from functools import partial
from itertools import permutations

import pytest

from tests.engine.support import MESSAGES, RESPONSES, START, Rig, claude, marker_count, responses, text
from warmfront import Engine
from warmfront.journal.state import open_state
from warmfront.state.store import MemoryStore
from warmfront.testing import FakeProvider

SYSTEM, SCAFFOLD = text(2_000, "system"), text(3_000, "scaffold")

# It closes nothing, as a function on a serverless platform would not.
ONE_CALL = """
import json, sys, httpx2, warmfront
url, state, body = sys.argv[1], sys.argv[2], json.load(sys.stdin)
client = warmfront.wrap(httpx2.Client(headers={"x-api-key": "dummy"}), state=state, warn=False)
client.post(url + "/v1/messages", json=body).raise_for_status()
"""


class PerCall(Rig):
    """A new engine for every call."""

    def __init__(self, url=MESSAGES, state=None):
        super().__init__(url)
        self.state = state or MemoryStore()

    def send(self, body, after=10, **options):
        self.engine = Engine(state=self.state)
        return super().send(body, after, **options)


class Spy(MemoryStore):
    def __init__(self):
        super().__init__()
        self.reads = []

    def get_many(self, keys, now):
        self.reads.append(super().get_many(keys, now))
        return self.reads[-1]


def ticket(number):
    return claude("Triage.", f"{SCAFFOLD}\nticket={number}\n{text(50, number)}")


@pytest.fixture(params=["sqlite", "valkey"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "state.sqlite")
    return request.getfixturevalue("redis_server").url


def test_processes_that_make_one_call_each_find_a_scaffold_together(location):
    provider = FakeProvider()
    with provider.serve() as url:
        for number in range(3):
            environment = {**os.environ, "PYTHONHASHSEED": str(number + 1)}
            command = [sys.executable, "-c", ONE_CALL, url, location]
            subprocess.run(command, input=json.dumps(ticket(number)), text=True, env=environment, check=True)
    assert [call.usage.read >= 3_000 for call in provider.calls] == [False, False, True]


def test_counts_and_lifetimes_outlive_every_process(location):
    rig = PerCall(state=open_state(location))
    usages = [rig.send(claude(SYSTEM, text(2_000, number)), after=900) for number in range(25)]
    rig.state.close()
    assert all(usage.read >= 2_000 for usage in usages[3:])
    assert sum(usage.write > 0 for usage in usages[12:]) <= 1


def test_calls_go_on_with_what_the_process_knows_while_the_state_is_away(redis_server):
    state = open_state(redis_server.url)
    rig = Rig(state=state)
    for number in range(3):
        rig.send(ticket(number))
    redis_server.stop()
    assert all(rig.send(ticket(number)).read >= 3_000 for number in range(3, 6))
    state.close()


def test_a_conversation_keeps_its_split_from_process_to_process():
    rig = PerCall()
    for number in range(3):
        first = rig.send(claude("Triage.", f"{SCAFFOLD}\nticket={number}"))
    second = rig.send(claude("Triage.", f"{SCAFFOLD}\nticket=2", "Which queue?", "Billing."))
    assert second.read == first.input
    assert rig.plan.expected_read == pytest.approx(second.read, rel=0.1)


def test_no_count_is_lost_when_processes_plan_at_the_same_moment():
    class Delayed(MemoryStore):
        """Every process reads the counts before any has added to them."""

        def append(self, *given):
            waiting.append(partial(super().append, *given))

    waiting, rig = [], PerCall(state=Delayed())
    for number in range(20):
        rig.send(claude("Summarise.", text(2_000, number)), after=0)
    for append in waiting:
        append()
    assert rig.send(claude("Summarise.", text(2_000, "next")), after=400).write == 0


def test_a_call_reads_the_state_once_and_finds_it_small_and_without_text():
    rig = PerCall(state=Spy())
    for number in range(300):
        rig.send(ticket(number), after=number % 90)
    assert len(rig.state.reads) == 300
    stored = [b"".join([*found, *found.values()]) for found in rig.state.reads]
    assert max(map(len, stored)) < 20_000
    assert not any(word.encode() in value for word in ("ticket", SCAFFOLD[:12]) for value in stored)


def test_a_damaged_state_is_learned_again():
    rig = PerCall(state=Spy())
    for number in range(3):
        rig.send(ticket(number))
    for key in rig.state.reads[-1]:
        rig.state.put(key, b"\xc1 not what was written", 3_600, rig.now)
    rig.send(ticket(3))
    assert marker_count(rig.plan.body)
    assert [rig.send(ticket(number)) for number in (4, 5)][-1].read >= 3_000


def test_one_credential_teaches_nothing_about_another_through_the_state():
    rig = PerCall()
    for number in range(5):
        rig.send(ticket(number), scope="a")
    other = Engine(state=rig.state).plan(MESSAGES, ticket(9), now=rig.now, scope="b")
    assert other.body == Engine().plan(MESSAGES, ticket(9)).body


def test_a_reply_that_another_process_continues_on_the_server_counts_as_reuse():
    rig = PerCall(RESPONSES)
    for number in range(20):
        usage = rig.send(responses("Help.", text(3_000, number)), after=600)
        rig.send({"model": "gpt-6.1-sol", "previous_response_id": rig.reply["id"], "input": "And then?"})
    assert usage.write > 3_000


def test_a_worker_does_not_ping_for_a_conversation_that_went_on_elsewhere():
    rig, state = Rig(), MemoryStore()
    first, second = (Engine(keep_alive=True, state=state) for _ in range(2))
    for rig.engine, history in ((first, ["Hi"]), (second, ["Hi", "Hello.", "Bye"])):
        rig.send(claude(text(6_000, 0), *history, model="claude-sonnet-5-5"))
    assert first.due(now=first.next_due()) == []
    assert len(second.due(now=second.next_due())) == 1


def test_a_routes_name_does_not_depend_on_which_request_came_first():
    systems = [
        f"Time: 10:00\n{SYSTEM}",
        f"You are talking to Ada.\n{SYSTEM}\n{text(900, 'notes')}",
        f"{SYSTEM}\n{text(3_000, 'tenant')}",
    ]
    names = set()
    for order in permutations(systems):
        engine = Engine()
        names.update(engine.plan(MESSAGES, claude(system, "Hi"), now=START).route for system in order)
    assert len(names) == 1
