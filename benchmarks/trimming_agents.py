"""Made-up coding sessions through the fake provider: the demo's agent, with other seeds and more tasks.
Every rule but warmfront's gets the usual markers. cliffcompaction, LangChain's `ClearToolUsesEdit` and
pydantic-ai's `ClearToolResults` are the real packages; the fixed rules are written from what their projects
publish. Where an edit copies a line that is no longer in the request, the agent first reads the file
again, and pays for that. The bill is the simulated input, as a share of that with the whole history.
The sessions hold no thinking, and no model's success at a task is measured.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from math import inf
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks import trimming_rules
from benchmarks.figures import Figure
from benchmarks.prose import prose
from benchmarks.trimming_rules import Rule
from warmfront import Engine
from warmfront.cli.demo_agent import TOOLS, AgentStep, CodingSession
from warmfront.cli.demo_apps import with_usual_markers
from warmfront.testing import FakeProvider
from warmfront.wire import Json
from warmfront.wire.tool_calls import strings_in

URL, START = "/v1/messages", 1_800_000_000.0
MODELS = ("claude-sonnet-4-6", "claude-sonnet-5-5")
SESSION_TASKS = (2, 5, 9, 14)
BETWEEN_SESSIONS = 6 * 3_600


class Played(NamedTuple):
    bills: list[float]  # of each session
    calls: int
    refetches: int


class RuleClient:
    """Sends what a rule leaves of the history. Each session gets a rule of its own."""

    def __init__(self, new_rule: Callable[[], Rule], provider: FakeProvider) -> None:
        self._new_rule, self._provider = new_rule, provider

    def begin(self) -> None:
        self._rule = self._new_rule()

    def wait_until(self, time: float) -> None:
        self._provider.advance(max(time - self._provider.clock(), 0))

    def send(self, body: Json) -> Json:
        sent = with_usual_markers(self._rule(body))
        self._provider.send(URL, sent)
        return sent


class EngineClient:
    """Sends each call through any of its engines, which share nothing, and sends their pings."""

    def __init__(self, options: Json, provider: FakeProvider, workers: int = 1) -> None:
        self._engines, self._provider = [Engine(**options) for _ in range(workers)], provider
        self._rng = Random(0)

    def begin(self) -> None:
        """The engine tells sessions apart by itself."""

    def wait_until(self, time: float) -> None:
        provider = self._provider
        while (due := min(engine.next_due() or inf for engine in self._engines)) < time:
            provider.advance(max(due - provider.clock(), 0))
            for engine in self._engines:
                for ping in engine.due(due):
                    engine.observe(ping, provider.send(URL, ping.body))
        provider.advance(max(time - provider.clock(), 0))

    def send(self, body: Json) -> Json:
        engine = self._rng.choice(self._engines)
        plan = engine.plan(URL, body, self._provider.clock())
        engine.observe(plan, self._provider.send(URL, plan.body))
        return plan.body


Client = RuleClient | EngineClient


def play(model: str, new_client: Callable[[FakeProvider], Client], seeds: range) -> Played:
    provider = FakeProvider(now=START, history=1)
    client, bills, calls, refetches = new_client(provider), [], 0, 0
    for seed in seeds:
        session, start, spent = (
            CodingSession(Random(seed)),
            provider.clock(),
            provider.bill().input_usd or 0.0,
        )
        head = {"model": model, "max_tokens": 4_096, "system": prose(Random(seed), 12_000), "tools": TOOLS}
        history = [session.opening]
        client.begin()
        for step in list(session.steps(SESSION_TASKS[seed % len(SESSION_TASKS)])):
            client.wait_until(start + step.time)
            if _lacks(client.send({**head, "messages": list(history)}), step):
                again = session.read(step.path)
                history += [again.reply, again.answer]
                client.send({**head, "messages": list(history)})
                refetches += 1
            history += [step.reply, step.answer]
            calls += 1
        client.wait_until(provider.clock() + BETWEEN_SESSIONS)
        bills.append(provider.bill().input_usd - spent)
    return Played(bills, calls, refetches)


def _lacks(sent: Json, step: AgentStep) -> bool:
    return bool(step.copies) and not any(step.copies in text for text in strings_in(sent["messages"]))


def clients() -> dict[str, Callable[[FakeProvider], Client]]:
    rules = {name: partial(RuleClient, rule) for name, rule in trimming_rules.all_rules().items()}
    return rules | {
        "warmfront": partial(EngineClient, {}),
        "warmfront, trim": partial(EngineClient, {"trim": True}),
        "warmfront, trim and keep-alive": partial(EngineClient, {"trim": True, "keep_alive": True}),
        "warmfront, trim, 8 workers with no state": partial(EngineClient, {"trim": True}, workers=8),
    }


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    seeds = range(100, 124 if full else 104)
    for model in MODELS:
        whole = play(model, partial(RuleClient, lambda: dict), seeds)
        with ProcessPoolExecutor(2) as pool:
            results = list(pool.map(partial(play, model, seeds=seeds), clients().values()))
        for name, played in zip(clients(), results, strict=True):
            dearest = max(ours / theirs for ours, theirs in zip(played.bills, whole.bills, strict=True))
            yield Figure(name, "bill", sum(played.bills) / sum(whole.bills), model)
            yield Figure(name, "dearest session", dearest, model)
            yield Figure(name, "calls that fetch again, %", 100 * played.refetches / played.calls, model)
