"""Seeded traffic for each shape of application, as unmarked Anthropic Messages requests.

Each call also says what its developer knows and no library is told: which prefixes will recur.
"""

import json
import lzma
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from math import log
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.prose import assistant, prose, tool_round, toolbox, user
from warmfront.wire.outline import Json

URL = "https://api.anthropic.com/v1/messages"
MODEL = "claude-sonnet-5"
START = 1_800_000_000.0
TRACES = Path(__file__).parents[2] / "shared" / "traces" / "coding-agents.jsonl.xz"
TRACE_SCALE = 10  # token counts are divided by this, which leaves the shares of the bill as they are


class Spot(NamedTuple):
    """The end of a message or of the system prompt, or a place inside its text."""

    message: int | None = None  # None: the system prompt
    offset: int = 0  # in characters; 0: the end


SYSTEM = Spot()


class Call(NamedTuple):
    time: float
    body: Json
    shared: tuple[Spot, ...]  # ends of what other conversations also send, shortest first
    own: tuple[Spot, ...]  # ends of what this conversation has sent or will send again
    person: bool  # whether a person sets the pace


def new_call(
    time: float, system: str, messages: Sequence[Json], tools: Sequence[Json] = (), *,
    shared: tuple[Spot, ...] = (SYSTEM,), own: Sequence[int] = (), person: bool = False, limit: int = 1024,
) -> Call:  # fmt: skip
    """`own` counts messages from the end: 1 is the last."""
    body: Json = {"model": MODEL, "max_tokens": limit, "system": system, "messages": list(messages)}
    if tools:
        body["tools"] = list(tools)
    spots = tuple(Spot(len(messages) - back) for back in own if back <= len(messages))
    return Call(START + time, body, shared, spots, person)


def arrivals(rng: Random, count: int, mean_gap: float, time: float = 0) -> Iterator[float]:
    for _ in range(count):
        time += rng.expovariate(1 / mean_gap)
        yield time


def pause(rng: Random, median: float, spread: float = 1.0) -> float:
    return rng.lognormvariate(log(median), spread)


def agent(rng: Random) -> Iterator[Call]:
    """Tool loops that only append, seconds apart."""
    system, tools = prose(rng, 2000), toolbox(rng, 10)
    for time in arrivals(rng, 10, 150):
        history = [user(prose(rng, 120))]
        for _ in range(rng.randint(10, 28)):
            yield new_call(time, system, history, tools, own=[1])
            history += tool_round(rng, tools, rng.randint(80, 900), rng.choice([1, 1, 1, 3]))
            time += pause(rng, 6, 0.6)


def coding(rng: Random) -> Iterator[Call]:
    """Bursts of tool calls, then a person reads and thinks for minutes."""
    system, tools = prose(rng, 3000), toolbox(rng, 10)
    for time in arrivals(rng, 6, 5000):
        history: list[Json] = []
        for _ in range(rng.randint(6, 12)):
            history.append(user(prose(rng, 60)))
            for _ in range(rng.randint(1, 6)):
                yield new_call(time, system, history, tools, own=[1], person=True)
                history += tool_round(rng, tools, rng.randint(80, 900))
                time += pause(rng, 9, 0.7)
            yield new_call(time, system, history, tools, own=[1], person=True)
            history.append(assistant(prose(rng, 200)))
            time += pause(rng, 260, 1.3)


def retrieval(rng: Random) -> Iterator[Call]:
    """Chats whose last message carries passages that the history does not keep."""
    system = prose(rng, 1800)
    for time in arrivals(rng, 40, 90):
        history: list[Json] = []
        for _ in range(rng.randint(2, 10)):
            question = prose(rng, 30)
            asked = user(f"{prose(rng, rng.randint(1500, 3000))}\n\n{question}")
            yield new_call(time, system, [*history, asked], own=[2], person=True)
            history += [user(question), assistant(prose(rng, 250))]
            time += pause(rng, 45, 0.7)


def scaffold(rng: Random) -> Iterator[Call]:
    """A webhook: long instructions and a short event in one string."""
    system, instructions = prose(rng, 40), prose(rng, 4000) + "\n"
    for number, time in enumerate(arrivals(rng, 240, 25)):
        message = user(f"{instructions}ticket={number}\n{prose(rng, rng.randint(40, 200))}")
        yield new_call(time, system, [message], shared=(Spot(0, len(instructions)),))


def one_offs(rng: Random) -> Iterator[Call]:
    """Summaries of documents that never come again."""
    system = prose(rng, 80)
    for time in arrivals(rng, 240, 15):
        yield new_call(time, system, [user(prose(rng, rng.randint(1500, 6000)))], shared=())


def tenants(rng: Random) -> Iterator[Call]:
    """One system string: common rules, then a part for each of 30 customers, a few of them busy."""
    common = prose(rng, 2500) + "\n"
    systems = [common + prose(rng, 1200) for _ in range(30)]
    weights = [1 / rank for rank in range(1, len(systems) + 1)]
    for time in arrivals(rng, 300, 30):
        system = rng.choices(systems, weights)[0]
        yield new_call(time, system, [user(prose(rng, 150))], shared=(Spot(None, len(common)), SYSTEM))


def sparse(rng: Random) -> Iterator[Call]:
    """A long system prompt, called about four times an hour."""
    system = prose(rng, 5000)
    for time in arrivals(rng, 150, 900):
        yield new_call(time, system, [user(prose(rng, 120))])


def shared_document(rng: Random) -> Iterator[Call]:
    """Several separate questions about each document, which stands ahead of the question."""
    system = prose(rng, 300)
    for time in arrivals(rng, 32, 200):
        document = prose(rng, rng.randint(3000, 8000)) + "\n"
        for _ in range(rng.randint(3, 11)):
            yield new_call(time, system, [user(document + prose(rng, 30))], shared=(Spot(0, len(document)),))
            time += pause(rng, 15, 0.6)


def edited(rng: Random) -> Iterator[Call]:
    """Chats in which people regenerate answers and go back to edit a question."""
    system = prose(rng, 1500)
    for time in arrivals(rng, 18, 300):
        history = [user(prose(rng, 400))]
        for _ in range(rng.randint(6, 20)):
            yield new_call(time, system, history, own=[2, 1], person=True)
            time += pause(rng, 50, 0.8)
            choice = rng.random()
            if choice < 0.2:
                del history[-rng.choice([1, 1, 3, 5]) :]
                history.append(user(prose(rng, rng.randint(50, 600))))
            elif choice < 0.85:  # otherwise the same request goes again
                history += [assistant(prose(rng, 400)), user(prose(rng, rng.randint(50, 600)))]


def mixed(rng: Random) -> Iterator[Call]:
    """Chats, and one-off classifications of long texts, under the same system prompt."""
    system = prose(rng, 1800)
    for time in arrivals(rng, 130, 25):
        yield new_call(time, system, [user(prose(rng, rng.randint(1500, 4000)))], limit=16)
    for time in arrivals(rng, 16, 200):
        history = [user(prose(rng, 500))]
        for _ in range(rng.randint(4, 12)):
            yield new_call(time, system, history, own=[1], person=True)
            history += [assistant(prose(rng, 350)), user(prose(rng, 200))]
            time += pause(rng, 40, 0.6)


def changing(rng: Random) -> Iterator[Call]:
    """One application in three phases: one-off documents, chats about documents, a quiet night."""
    system, time = prose(rng, 2000), 0.0
    for time in arrivals(rng, 90, 20):
        yield new_call(time, system, [user(prose(rng, 3000))])
    for time in arrivals(rng, 15, 120, time):  # noqa: B020
        history = [user(prose(rng, 3000))]
        for _ in range(rng.randint(4, 10)):
            yield new_call(time, system, history, own=[1], person=True)
            history += [assistant(prose(rng, 300)), user(prose(rng, 80))]
            time += pause(rng, 35, 0.6)
    for late in arrivals(rng, 60, 1000, time):
        yield new_call(late, system, [user(prose(rng, 200))])


def traced(rng: Random, conversations: int = 14) -> Iterator[Call]:
    """Real coding-agent times and token counts, filled with made-up text."""
    with lzma.open(TRACES, "rt") as lines:
        traces = [json.loads(line)["requests"] for line in lines]
    for requests in rng.sample(traces, conversations):
        # The traces do not say what conversations share, or when they ran, so each stands alone.
        start, tools = rng.uniform(0, 30 * 86400), toolbox(rng, 2, 40)
        first = requests[0]["in"] // TRACE_SCALE
        system, history = prose(rng, first // 2), [user(prose(rng, first // 2))]
        yield new_call(start, system, history, tools, own=[1], person=True)
        sizes = [first]  # of the prompt, after each user message in the history
        for before, request in pairwise(requests):
            # Shared prefixes are recorded in blocks of 64 tokens, so a little less than all is all.
            if request["prefix"] < before["in"] - 256:
                while sizes and sizes[-1] > request["prefix"] // TRACE_SCALE:
                    sizes.pop()
                del history[max(2 * len(sizes) - 1, 0) :]
            size = request["in"] // TRACE_SCALE
            if not sizes:
                history.append(user(prose(rng, size - first // 2)))
            elif before["stop"] == "tool_use":
                history += tool_round(rng, tools, size - sizes[-1])
            else:
                history.append(assistant(prose(rng, (size - sizes[-1]) // 2)))
                history.append(user(prose(rng, (size - sizes[-1]) // 2)))
            sizes.append(size)
            yield new_call(start + request["t"], system, history, tools, own=[1], person=True)


Shape = Callable[[Random], Iterator[Call]]

SHAPES: dict[str, Shape] = {
    "agent": agent,
    "coding with pauses": coding,
    "retrieval tail": retrieval,
    "scaffold in one string": scaffold,
    "one-offs": one_offs,
    "tenants": tenants,
    "sparse": sparse,
    "shared document": shared_document,
    "edited and regenerated": edited,
    "mixed calls": mixed,
    "changing traffic": changing,
}
if TRACES.exists():
    SHAPES["real coding timings"] = traced


def calls(shape: str, seed: int = 0, shapes: Mapping[str, Shape] = SHAPES) -> list[Call]:
    """A shape's calls in the order that they are sent."""
    return sorted(shapes[shape](Random(f"{shape} {seed}")), key=lambda call: call.time)
