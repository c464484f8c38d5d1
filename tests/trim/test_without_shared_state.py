"""Workers that share no state must trim alike, or each would miss what the others have cached."""

from itertools import pairwise
from random import Random

import pytest

from tests.trim.support import TARGETS, Agent, notes_in, text
from warmfront import Engine


def spread(agent, workers, pages, seed=0, **more):
    """Each call goes to any of the workers. The first go to each in turn, so that all meet the others."""
    rng = Random(seed)
    for page in pages:
        agent.engine = workers[page % len(workers)] if page < 8 else rng.choice(workers)
        agent.read([page], **more)
        if page % 6 == 5:
            agent.come_back(after=5)


def breaks(agent, plans):
    return sum(not agent.extends(later, earlier) for earlier, later in pairwise(plans))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("count", [2, 5])
def test_workers_send_one_history_and_pay_less_than_without_trimming(target, count):
    trimmed, whole = Agent(target), Agent(target)
    spread(trimmed, [Engine(trim=True) for _ in range(count)], range(70), thinking="Let me see.")
    spread(whole, [Engine()], range(70), thinking="Let me see.")
    assert 1 <= breaks(trimmed, trimmed.plans) == trimmed.trims() <= 5 and not trimmed.refusals
    assert trimmed.provider.bill().input_usd < 0.95 * whole.provider.bill().input_usd


def test_a_worker_that_joins_late_works_out_the_trims_that_it_missed():
    agent = Agent()
    workers = [Engine(trim=True) for _ in range(3)]
    spread(agent, workers, range(4))
    spread(agent, workers[:2], range(4, 150))
    last = agent.plans[-1]
    agent.engine = workers[2]
    assert notes_in(last.body) > 100
    assert agent.messages_sent(workers[2].plan(agent.url, last.original, last.time)) == agent.messages_sent(
        last
    )


def test_a_new_worker_gives_up_its_own_trims_once_it_has_met_the_others():
    agent = Agent()
    workers = [Engine(trim=True) for _ in range(2)]
    spread(agent, workers, range(40))
    workers.append(Engine(trim=True))
    for page in range(40, 52):
        agent.engine = workers[-1 - page % 3]
        agent.read([page])
    assert breaks(agent, agent.plans[-12:-6]) > 1 >= breaks(agent, agent.plans[-6:])


def test_a_process_that_serves_every_turn_trims_at_a_cold_cache_although_it_has_met_others():
    first = Agent(task="Count the stock.")
    first.read(range(3))
    second = Agent(provider=first.provider)
    second.read(range(14))
    assert second.provider.calls[3].usage.read and notes_in(second.come_back().body) == 4


def test_workers_stop_trimming_a_conversation_that_fetches_it_all_again():
    def trims(pages):
        agent, workers = Agent(), [Engine(trim=True, trim_keep_calls=3) for _ in range(2)]
        for number, page in enumerate(pages):
            agent.engine = workers[number % 2]
            agent.call("read_page", {"page": page}, text(page, 5_000))
        assert breaks(agent, agent.plans) == agent.trims()
        return agent.trims()

    assert (trims([page % 12 for page in range(36)]), trims(range(36))) == (1, 3)


@pytest.mark.parametrize("seed", range(15, 19))
def test_no_mix_of_workers_pauses_and_rewinds_invalidates_thinking(seed):
    rng, workers = Random(seed), [Engine(trim=True, trim_keep_calls=4) for _ in range(3)]
    agent, turns = Agent("binding"), []
    spread(agent, workers, range(4))
    for page in range(4, 80):
        agent.engine = rng.choice(workers)
        if rng.random() < 0.2:
            agent.come_back(after=rng.choice([5, 400, 4_000]))
            turns.append(len(agent.history))
        if turns and rng.random() < 0.05:
            del turns[rng.randrange(len(turns)) + 1 :]
            del agent.history[turns[-1] :]
        agent.read([page], thinking=rng.choice(["", f"About {page}."]))
    assert agent.trims() and not agent.refusals
