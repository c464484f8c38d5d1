"""Workers that share no state must come to repair a conversation alike."""

from random import Random

import pytest

from tests.trim.support import START, SYSTEM, Agent, text
from warmfront import Engine
from warmfront.testing import FakeProvider

FIRST_LINES = {"user": "You talk to customer {0}{0}{0}.", "clock": "Started at 10:{0:02}:00"}


def last_conversations(target, first_line, workers):
    """The bill and the refusals of eight conversations, after as many others."""
    rng, provider, refusals, spent = Random(0), FakeProvider(now=START), [], []
    for number in range(16):
        agent = Agent(target, workers[0], provider, task=f"Task {number}")
        agent.system = f"{first_line.format(number)}\n{SYSTEM}"
        for page in range(8):
            agent.engine = rng.choice(workers)
            agent.call("read", {}, text(number * 100 + page, 200), thinking="Hm." * (target == "binding"))
        refusals.append(agent.refusals)
        spent.append(provider.bill().input_usd)
    return spent[-1] - spent[7], sum(refusals[8:])


@pytest.mark.parametrize("target", ["anthropic", "binding", "chat"])
@pytest.mark.parametrize("first_line", FIRST_LINES.values(), ids=FIRST_LINES)
def test_workers_soon_pay_what_one_process_does_and_lose_no_thinking(target, first_line):
    unrepaired, _ = last_conversations(target, first_line, [Engine()])
    alone, _ = last_conversations(target, first_line, [Engine(repair=True)])
    spread, refusals = last_conversations(target, first_line, [Engine(repair=True) for _ in range(3)])
    assert spread <= 1.03 * alone < unrepaired and not refusals
