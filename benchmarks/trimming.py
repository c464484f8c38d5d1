"""One conversation of 300 turns through the fake provider, under `Conversation` with a budget of 40,000
tokens and under other ways of trimming a history. The others are written from their projects' published
rules, with their token sizes scaled as the window is, and carry the usual markers. Each one's window is
set so that its mean context matches that of the `Conversation` row above it. Bills are simulated, and
include the input and the output of every summary. The others' summary requests get the benefit of the
doubt: they read the warm prefix too. With pauses, where they fall in a cycle moves a bill by several
percent either way.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

from benchmarks.figures import Figure
from benchmarks.prose import assistant, prose, user
from warmfront import Conversation, Prompt
from warmfront.cli.demo_apps import with_usual_markers
from warmfront.testing import FakeProvider
from warmfront.wire import Json
from warmfront.wire.outline import BYTES_PER_TOKEN

URL, START = "/v1/messages", 1_800_000_000.0
TURNS, BUDGET = 300, 40_000
SYSTEM = prose(Random(0), 3_000)
SUMMARY_TOKENS = 1_000
USUAL_WINDOW = 200_000  # the window for which the other projects state their sizes


class Turn(NamedTuple):
    time: float
    question: str
    answer: str


class Result(NamedTuple):
    context: float
    usd: float
    compactions: int
    least: int  # the smallest context once the history has been compacted
    most: int


class Policy(NamedTuple):
    trigger: float  # as a share of the window
    keep: Callable[[list[Json], int], list[Json]]  # the history and the window, to what stays
    summarizes: bool = True


def script(seed: int, pauses: bool) -> list[Turn]:
    """With `pauses`, one gap in ten lasts from ten minutes to three hours."""
    rng, time, turns = Random(seed), START, []
    for _ in range(TURNS):
        time += rng.uniform(600, 10_800) if pauses and rng.random() < 0.1 else rng.uniform(10, 90)
        turns.append(Turn(time, prose(rng, rng.randint(40, 300)), prose(rng, rng.randint(100, 600))))
    return turns


def _tokens(messages: list[Json]) -> int:
    return sum(len(message["content"]) for message in messages) // BYTES_PER_TOKEN


def _newest(history: list[Json], tokens: float) -> list[Json]:
    """Whole turns, and at least the question that is being asked."""
    start, size = len(history) - 1, _tokens(history[-1:])
    while start >= 2 and (size := size + _tokens(history[start - 2 : start])) <= tokens:
        start -= 2
    return history[start:]


def _slide(history: list[Json], window: int) -> list[Json]:
    return _newest(history, window - len(SYSTEM) // BYTES_PER_TOKEN)


def _tail(history: list[Json], window: int, tokens: int = 20_000) -> list[Json]:
    return _newest(history, tokens * window / USUAL_WINDOW)


def _head_and_tail(history: list[Json], window: int) -> list[Json]:
    return history[:2] + _tail(history[2:], window, 17_500)


def _user_messages(history: list[Json], window: int) -> list[Json]:
    return _tail([message for message in history if message["role"] == "user"], window)


SLIDING = Policy(1.0, _slide, summarizes=False)
SUMMARIZING = {
    "Hermes: at 75%; head, summary and tail": Policy(0.75, _head_and_tail),
    "pi: 8% short of the window; summary and tail": Policy(1 - 16_000 / USUAL_WINDOW, _tail),
    "Codex CLI: at 90%; summary and user messages": Policy(0.9, _user_messages),
}


def _result(provider: FakeProvider, contexts: list[int], compactions: int, summaries_usd: float) -> Result:
    least = min(later for earlier, later in pairwise(contexts) if later < earlier)
    return Result(
        fmean(contexts), provider.bill().input_usd + summaries_usd, compactions, least, max(contexts)
    )


def _summarize(provider: FakeProvider, spent: list[float], request: Json) -> Json:
    provider.script(prose(Random(len(spent)), SUMMARY_TOKENS))
    response = provider.send(URL, request)
    spent.append(provider.calls[-1].cost.output_usd)
    return response


def ours(model: str, turns: list[Turn], summarizes: bool) -> Result:
    provider, contexts, spent = FakeProvider(now=START, history=1), [], []
    summarize = partial(_summarize, provider, spent) if summarizes else None
    chat = Conversation(Prompt(stable=[SYSTEM]), model, BUDGET, summarize)
    for turn in turns:
        provider.advance(turn.time - provider.clock())
        chat.user(turn.question)
        request = chat.request(now=provider.clock())
        provider.script(turn.answer)
        chat.add(provider.send(URL, request))
        contexts.append(provider.calls[-1].usage.input)
    return _result(provider, contexts, chat.compactions, sum(spent))


def _histories(policy: Policy, window: int, turns: list[Turn]) -> Iterator[tuple[list[Json], list[Json]]]:
    """For each turn, the history that is sent, and the one that was compacted just before it, if any."""
    history: list[Json] = []
    summary: list[Json] = []
    for number, turn in enumerate(turns):
        history.append(user(turn.question))
        before = []
        if _tokens(summary + history) + len(SYSTEM) // BYTES_PER_TOKEN > policy.trigger * window:
            before, history = summary + history[:-1], policy.keep(history, window)
            summary = [user(prose(Random(number), SUMMARY_TOKENS))] if policy.summarizes else []
        yield summary + history, before
        history.append(assistant(turn.answer))


def theirs(policy: Policy, model: str, turns: list[Turn], context: float) -> Result:
    def miss(window: int) -> float:
        sizes = [_tokens(history) for history, _ in _histories(policy, window, turns)]
        return abs(fmean(sizes) + len(SYSTEM) / BYTES_PER_TOKEN - context)

    # The mean context is not monotone in the window, as the last cycle is cut short.
    window = min(range(15_000, 80_000, 2_000), key=miss)
    window = min(range(window - 2_000, window + 2_000, 200), key=miss)
    provider, contexts, spent, compactions = FakeProvider(now=START, history=1), [], [], 0
    head = {"model": model, "max_tokens": 4_096, "system": SYSTEM}
    for turn, (history, before) in zip(turns, _histories(policy, window, turns), strict=True):
        provider.advance(turn.time - provider.clock())
        compactions += bool(before)
        if before and policy.summarizes:
            request = with_usual_markers({**head, "messages": [*before, user("Summarize the conversation.")]})
            _summarize(provider, spent, request)
        provider.send(URL, with_usual_markers({**head, "messages": history}))
        contexts.append(provider.calls[-1].usage.input)
    return _result(provider, contexts, compactions, sum(spent))


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    cases = [("claude-sonnet-5", False), ("claude-sonnet-5-5", False), ("claude-sonnet-5", True)]
    for model, pauses in cases:
        table = f"{model}, {'one turn in ten after a long pause' if pauses else 'turns 10 to 90 s apart'}"
        turns = script(1, pauses)
        groups = (
            ("Conversation", {"Sliding window (LangChain, Strands)": SLIDING}),
            ("Conversation, summarized", SUMMARIZING),
        )
        for name, policies in groups:
            own = ours(model, turns, summarizes=policies is SUMMARIZING)
            results = {name: own} | {n: theirs(p, model, turns, own.context) for n, p in policies.items()}
            for row, result in results.items():
                yield Figure(row, "mean context, tokens", round(result.context), table)
                yield Figure(row, "least after a compaction", result.least, table)
                yield Figure(row, "most", result.most, table)
                yield Figure(row, "compactions", result.compactions, table)
                yield Figure(row, "bill, $", result.usd, table)
                yield Figure(row, "times Conversation's", result.usd / own.usd, table)
