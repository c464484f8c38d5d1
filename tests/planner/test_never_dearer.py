"""However it is deployed, the planner costs no more than the usual markers, and pings no more than none."""

from functools import partial
from random import Random

import pytest

from benchmarks.deployments import fleet_bill, usual_bill
from tests.engine.support import START, Rig, claude, text
from warmfront import Engine
from warmfront.planner.budget import long_lived_tokens
from warmfront.planner.experience import Experience
from warmfront.state.store import MemoryStore
from warmfront.testing import FakeProvider


def random_traffic(seed):
    """People who bring a document or none, and go on or ask again, at a pace that the seed picks."""
    random = Random(seed)
    model = random.choice(["claude-sonnet-4-6", "claude-sonnet-5-5"])
    arrival, pause = random.choice([0.5, 20, 400]), random.choice([20, 200, 600, 2_500])
    stay, repeats = random.choice([0, 0.4, 0.8]), random.random() < 0.3
    head, opening = random.choice([(200, 1_500), (1_500, 100), (1_200, 1_200)])
    own_system = random.random() < 0.25
    calls, start = [], START
    while len(calls) < 150:
        start += random.expovariate(1 / arrival)
        time, history = start, [text(opening, (seed, start))]
        system = text(head, start if own_system else seed)
        for turn in range(8):
            calls.append((time, claude(system, *history, model=model)))
            if random.random() >= stay:
                break
            time += pause * random.lognormvariate(0, 0.5)
            history = history if repeats else [*history, text(100, (start, turn)), text(60, (turn, start))]
    return sorted(calls, key=lambda call: call[0])


@pytest.mark.parametrize("seed", range(8))
def test_no_deployment_costs_more_than_the_usual_markers(seed):
    calls = random_traffic(seed)
    usual, alone = usual_bill(calls), fleet_bill(calls, Engine, 1)
    assert alone <= 1.03 * usual
    assert fleet_bill(calls, Engine, 2 + seed) <= 1.03 * usual
    assert fleet_bill(calls, partial(Engine, state=MemoryStore()), None) == pytest.approx(alone, rel=0.02)
    # The first pings are sent on trust, which weighs in a run as short as this.
    assert fleet_bill(calls, partial(Engine, keep_alive=True), 1) <= 1.02 * alone + usual_bill(calls[:1]) / 2


def test_a_second_pass_reads_all_of_the_first():
    rig, prompts = Rig(), [text(1_500, number) for number in range(60)]
    _, second = ([rig.send(claude("Grade.", prompt), after=4) for prompt in prompts] for _ in range(2))
    assert all(usage.read == usage.input for usage in second)


@pytest.mark.parametrize("passes", [2, 3, 4])
def test_slow_passes_that_end_do_not_leave_a_whole_pass_paid_for_an_hour(passes):
    prompts = [claude("Grade.", text(1_500, number)) for number in range(60)]
    calls = [(START + 8 * number, body) for number, body in enumerate(prompts * passes)]
    assert fleet_bill(calls, Engine, 1) <= 1.03 * usual_bill(calls)


def test_a_conversation_is_still_written_when_the_hour_is_wanted_but_cannot_be_afforded():
    rig = Rig()
    for name in range(6):  # each returns late once, is paid for an hour, and ends
        rig.send(claude(text(6_000, name), "Hi"), route="chat")
        rig.send(claude(text(6_000, name), "Hi", "Hello.", "Bye"), after=900, route="chat")
    history = ["Hi"]
    for turn in range(5):
        usage = rig.send(claude(text(6_000, "last"), *history), route="chat")
        history += [text(100, turn), "Go on."]
    assert usage.hit_rate > 0.95


def test_a_conversation_that_goes_on_without_its_prefix_is_evidence_at_once():
    rig, history = Rig(), ["Hi"]
    for turn in range(14):
        usage = rig.send(claude(f"Time: {turn}\n{text(2_000, 'system')}", *history), after=5)
        history += [text(100, turn), text(30, (turn, ""))]
    assert usage.write == 0


@pytest.mark.parametrize("workers", [2, 6])
def test_workers_do_not_ping_conversations_that_move_between_them(workers):
    calls = []
    for name in range(12):
        history = [text(3_000, name)]
        for turn in range(15):
            body = claude(text(1_500, "system"), *history, model="claude-sonnet-5-5")
            calls.append((START + 400 * name + 120 * turn, body))
            history = [*history, text(100, (name, turn)), text(60, (turn, name, ""))]
    calls.sort(key=lambda call: call[0])
    assert fleet_bill(calls, partial(Engine, keep_alive=True), workers) <= 1.02 * usual_bill(calls)


def test_every_worker_picks_the_same_small_sample_to_write():
    bodies = [claude("Summarise.", text(1_100, number)) for number in range(450)]

    def sample(order):
        rig = Rig()
        for number in range(30):
            rig.send(claude("Summarise.", text(1_100, (number, "earlier"))), after=60)
        return {number for number in order if rig.send(bodies[number], after=60).write}

    picked = sample(range(450))
    assert picked == sample(reversed(range(450))) and 1 <= len(picked) <= 15


def test_workers_keep_writing_where_each_conversation_has_its_own_system_prompt():
    rig, workers, random, reads = Rig(), [Engine() for _ in range(8)], Random(2), []
    for name in range(60):
        history = ["Hi"]
        for turn in range(3):
            rig.engine = random.choice(workers)
            usage = rig.send(claude(text(1_500, name), *history), after=60)
            reads += [usage.read > 0] * bool(turn)
            history += [text(100, (name, turn)), "Go on."]
    assert sum(reads) >= 0.95 * len(reads)


def test_prefixes_that_were_forgotten_for_want_of_memory_are_not_taken_for_one_offs():
    rig, prompts = Rig(memory=1_000_000), [claude("Grade.", text(1_100, number)) for number in range(80)]
    for _ in range(5):
        usages = [rig.send(prompt, after=3) for prompt in prompts]
    fresh = [rig.send(claude("Grade.", text(1_100, (number, "new"))), after=3) for number in range(20)]
    assert all(usage.read for usage in usages) and all(usage.write for usage in fresh)


def test_many_workers_with_few_calls_each_do_not_give_up_before_they_notice_each_other():
    random, calls, time = Random(3), [], START
    for name in range(120):
        time, history = time + random.expovariate(1 / 900), ["Hi"]
        for turn in range(random.randint(1, 3)):
            calls.append((time + 20 * turn, claude(text(3_000, "system"), *history)))
            history = [*history, text(50, (name, turn)), "Go on."]
    calls.sort(key=lambda call: call[0])
    assert fleet_bill(calls, Engine, 32) <= 1.03 * usual_bill(calls)


@pytest.mark.parametrize("has_state", [False, True])
def test_a_host_that_bills_the_hour_and_keeps_nothing_so_long_is_soon_asked_no_more(has_state):
    rig, state, usages = Rig(), MemoryStore(), []
    for turn in range(40):
        rig.provider = FakeProvider(now=rig.now)
        if has_state:
            rig.engine = Engine(state=state)
        usages.append(rig.send(claude(text(3_000, 0), "Hi", *["Hello.", "Go on."] * turn), after=900))
        rig.engine.flush()
    assert 1 <= sum("1h" in usage.write_by_ttl for usage in usages) <= 4


def test_a_large_prompt_raises_the_stake_only_while_bets_are_not_losing():
    def long_lived(saved):
        return long_lived_tokens(Experience(300, lifetime_budget=saved, largest_prompt=5_000), 60_000, 0.75)

    assert long_lived(saved=0) >= 60_000 and long_lived(saved=-4_000) < 2_000


def test_pings_that_find_their_entries_gone_use_up_the_budget():
    rig = Rig(keep_alive=True)
    for name in range(30):
        rig.send(claude(text(6_000, name), "Hi", model="claude-sonnet-5-5"))
        rig.provider = FakeProvider(now=rig.now)
        rig.wait(600)
    assert [usage.write > 0 for usage in rig.pings] == [True]
