"""Shapes of traffic that the planner was not tuned on.

They were written apart from the planner and after it, to show how it does on applications that nobody had in
mind. Once a change to the planner is guided by one of them, move that shape to `traffic.py`.
"""

from collections.abc import Iterator
from random import Random

from benchmarks.prose import assistant, prose, tool_round, toolbox, user
from benchmarks.traffic import SYSTEM, Call, Shape, Spot, arrivals, new_call, pause
from warmfront.wire.outline import Json


def subagents(rng: Random) -> Iterator[Call]:
    """A lead agent that waits, often for minutes, while a helper with another prompt does each task."""
    lead_system, lead_tools = prose(rng, 2600), toolbox(rng, 4)
    helper_system, helper_tools = prose(rng, 1400), toolbox(rng, 8)
    for time in arrivals(rng, 4, 2400):
        lead = [user(prose(rng, 900))]
        for _ in range(rng.randint(4, 8)):
            yield new_call(time, lead_system, lead, lead_tools, own=[1])
            helper = [user(prose(rng, 250))]
            for _ in range(rng.randint(3, 10)):
                time += pause(rng, 35, 0.9)
                yield new_call(time, helper_system, helper, helper_tools, own=[1])
                helper += tool_round(rng, helper_tools, rng.randint(100, 700))
            lead += tool_round(rng, lead_tools, rng.randint(500, 1500))
            time += pause(rng, 10, 0.4)


def tree_search(rng: Random) -> Iterator[Call]:
    """A solver that takes any of its recent partial answers one step further."""
    system = prose(rng, 1300)
    for time in arrivals(rng, 7, 500):
        branches: list[list[Json]] = [[user(prose(rng, 1500))]]
        for _ in range(rng.randint(15, 35)):
            branch = rng.choice(branches[-6:])
            yield new_call(time, system, branch, own=[3, 1])
            branches.append([*branch, assistant(prose(rng, 350)), user(prose(rng, 90))])
            time += pause(rng, 8, 0.5)


def redeployed(rng: Random) -> Iterator[Call]:
    """A classifier whose worked examples stand before each question, and change with each release."""
    system, time = prose(rng, 250), 0.0
    for _release in range(5):
        examples = [turn(prose(rng, 170)) for _ in range(9) for turn in (user, assistant)]
        for _ in range(rng.randint(25, 55)):
            time += rng.expovariate(1 / 70)
            messages = [*examples, user(prose(rng, rng.randint(100, 500)))]
            yield new_call(time, system, messages, shared=(Spot(len(examples) - 1),), limit=16)


def scheduled(rng: Random) -> Iterator[Call]:
    """A job that wakes every 20 minutes, takes a snapshot, and runs six checks against it."""
    system = prose(rng, 3200)
    checks = [prose(rng, 120) for _ in range(6)]
    for run in range(30):
        time = run * 1200 + rng.uniform(0, 20)
        snapshot = [user(prose(rng, rng.randint(1200, 2400))), assistant("I have read the snapshot.")]
        for check in checks:
            yield new_call(time, system, [*snapshot, user(check)], shared=(SYSTEM, Spot(1)))
            time += pause(rng, 5, 0.4)


SHAPES: dict[str, Shape] = {
    "subagents": subagents,
    "tree search": tree_search,
    "examples, redeployed": redeployed,
    "scheduled checks": scheduled,
}
