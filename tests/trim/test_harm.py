"""Repeated calls count against the saving, and a share of conversations can be held out."""

from tests.trim.support import COLD, Agent, notes_in
from warmfront import Engine


def test_a_repeated_call_is_counted_once_against_the_saving():
    agent = Agent()
    agent.read(range(14))
    agent.come_back()
    usual, _, repeated, _, _ = agent.read([20, 0, 21, 0, 22])
    assert usual.figures["trim_saved_tokens"] > 0 > repeated.figures["trim_saved_tokens"]
    assert sum(plan.figures.get("trim_repeats", 0) for plan in agent.plans) == 1


def test_a_route_whose_agent_keeps_fetching_again_is_trimmed_less():
    def notes_after(needs_all_again):
        engine, provider = Engine(trim=True), Agent().provider
        for number in range(6):
            agent = Agent(engine=engine, provider=provider, task=f"Task {number}")
            agent.read(range(16))
            notes = notes_in(agent.read([16], after=COLD)[0].body)
            agent.read(range(6) if needs_all_again else range(20, 26))
        return notes

    assert notes_after(needs_all_again=False) == 6 and notes_after(needs_all_again=True) == 0


def test_a_held_out_conversation_is_never_trimmed_by_any_worker():
    provider, held_out = Agent().provider, 0
    for _ in range(24):
        agent = Agent(provider=provider, trim_keep_calls=1, holdout=0.3)
        agent.read(range(2))
        agent.engine = Engine(trim=True, trim_keep_calls=1, holdout=0.3)
        trimmed = bool(notes_in(agent.come_back().body))
        groups = {("trim_held_out" in p.figures, "trim_compared" in p.figures) for p in agent.plans[1:]}
        assert groups == {(not trimmed, trimmed)}
        held_out += not trimmed
    assert 3 <= held_out <= 12
