"""Trimming and lifetimes are priced together, so trimming must not cost an agent the hour that it needs."""

from random import Random

import pytest

from tests.trim.support import Agent, text
from warmfront import Engine

TOOLS = [{"name": "read_page", "description": "Reads a page.", "input_schema": {"type": "object"}}]


def bills(target, work):
    """The bill with trimming, that without, and the saving that trimming has reported."""
    trimmed, whole = Agent(target), Agent(target, Engine())
    for agent in (trimmed, whole):
        work(agent)
    reported = sum(plan.figures.get("trim_saved_usd", 0) for plan in trimmed.plans)
    return trimmed.provider.bill().input_usd, whole.provider.bill().input_usd, reported


@pytest.mark.parametrize("slow_every", [5, 8, 15])
def test_an_agent_that_pauses_only_in_mid_thought_keeps_the_hour(slow_every):
    def work(agent):
        for page in range(1, 60):
            agent.read([page], thinking="Let me see.", after=5 if page % slow_every else 400)

    trimmed, whole, _ = bills("binding", work)
    assert trimmed <= 1.03 * whole


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("target", ["anthropic", "binding"])
def test_an_agent_that_pauses_every_few_calls_is_not_dearer_and_is_told_no_more_than_it_saved(target, seed):
    def work(agent):
        random = Random(seed)
        for page in range(90):
            agent.read([page], after=random.choice([10, 10, 10, 500, 900]))

    trimmed, whole, reported = bills(target, work)
    assert trimmed <= 1.03 * whole
    assert reported <= whole - trimmed + 0.15 * whole


def test_short_conversations_do_not_go_on_buying_the_hour_because_another_agent_paused():
    def support_bill(engine):
        coder = Agent(engine=engine)
        for start in (0, 15):
            coder.read(range(start, start + 15))
            coder.come_back(after=900)
        before = coder.provider.bill().input_usd
        for customer in range(80):
            support = Agent(engine=engine, provider=coder.provider, task=f"Where is order {customer}?")
            support.system = f"{text('support rules', 1_500)}\n{text(f'customer {customer}', 1_500)}"
            support.fields = {"tools": TOOLS}
            support.read(range(3), after=20)
        return coder.provider.bill().input_usd - before

    assert support_bill(Engine(trim=True)) <= 1.03 * support_bill(Engine())


def test_a_new_head_gets_the_hour_only_once_it_has_come_back():
    earlier = Agent()
    for start in range(0, 45, 15):
        earlier.read(range(start, start + 15))
        earlier.come_back(after=900)
    agent = Agent(engine=earlier.engine, provider=earlier.provider, task="Count the stock.")
    agent.system = text("another system prompt", 4_000)
    agent.fields = {"tools": TOOLS}
    before = len(agent.provider.calls)

    def hours_bought():
        return sum(call.usage.write_by_ttl.get("1h", 0) for call in agent.provider.calls[before:])

    agent.read(range(100, 104))
    assert hours_bought() == 0
    agent.come_back(after=900)
    assert hours_bought() > 3_000
    assert agent.come_back(after=900).decision.outcome.read > 3_000
