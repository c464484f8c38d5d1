"""Several processes send the same prompts, each through an engine of its own."""

from random import Random

import pytest

from tests.engine.support import APIS, Rig, claude, text
from warmfront import Engine

SYSTEM = text(2_000, "system")


@pytest.mark.parametrize(("url", "request_of"), APIS, ids=["messages", "chat", "responses"])
def test_workers_go_on_writing_the_turns_that_others_read(url, request_of):
    rig, workers, random = Rig(url), [Engine() for _ in range(12)], Random(1)
    missed = 0
    for name in range(40):
        history, before = [text(200, name)], 0
        for turn in range(4):
            rig.engine = random.choice(workers)
            usage = rig.send(request_of(SYSTEM, *history), after=20)
            missed += usage.read < before
            history, before = [*history, text(200, (name, turn)), text(200, (turn, name, ""))], usage.input
    assert missed <= 12  # of 120 later turns; a worker that trusts only what it sees misses half


def test_a_worker_keeps_marking_a_head_that_others_keep_warm():
    rig, workers = Rig(), [Engine() for _ in range(20)]
    reads = []
    for number in range(120):
        rig.engine = workers[number % len(workers)]
        reads.append(rig.send(claude(SYSTEM, text(50, number)), after=240).read)
    assert all(reads[1:])


def test_a_restart_does_not_pass_for_a_peer_for_long():
    rig = Rig()
    rig.send(claude(SYSTEM, "Hi"))
    rig.engine = Engine()
    assert rig.send(claude(SYSTEM, "Hi", "Hello.", "Bye")).read
    usages = [rig.send(claude(SYSTEM, text(2_000, number)), after=30) for number in range(40)]
    assert sum(usage.write > 0 for usage in usages[20:]) <= 1


@pytest.mark.parametrize("seed", range(3))
def test_workers_that_have_read_nothing_of_each_other_notice_the_turns_that_they_miss(seed):
    rig, workers, random = Rig(), [Engine() for _ in range(4)], Random(seed)

    def send(name, turn, after):
        history = [text(200, (name, number)) for number in range(2 * turn + 1)]
        rig.engine = random.choice(workers)
        return rig.send(claude(SYSTEM, *history), after=after)

    for turn in range(8):
        for name in range(15):
            send(name, turn, after=270)  # each conversation pauses for over an hour
    for name in range(15, 35):
        first, second, third = (send(name, turn, after=20) for turn in range(3))
        assert (second.read, third.read) == (first.input, second.input)
