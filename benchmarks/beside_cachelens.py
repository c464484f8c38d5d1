"""CPU that a wrapper adds to a call through the Anthropic SDK, whose transport answers from memory. Each
request is the next turn of an agent conversation, as new objects. warmfront plans, meters and writes its log;
cachelens meters and keeps hashes in memory. The clients take turns, and each figure is the median over the
rounds of the difference from the bare SDK.
"""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import median

import anthropic
import cache_lens
import httpx2

import warmfront
from benchmarks.figures import Figure
from benchmarks.prose import prose, tool_round, toolbox, user
from benchmarks.traffic import MODEL
from warmfront.testing import FakeProvider
from warmfront.wire import Json

_TURNS = 20
_BASE = "http://127.0.0.1:9"


def conversation(rng: Random, head: Json, kilobytes: int) -> list[str]:
    """Successive requests, as JSON, whose mean size is that many kilobytes."""
    body, requests = head | {"messages": [user(prose(rng, 50))]}, []
    step = min(kilobytes * 4, 400)  # tokens a turn
    missing = kilobytes * 1000 - _TURNS * (step * 4 + 300) // 2 - len(json.dumps(body))
    while missing > 0:
        body["messages"] += (added := tool_round(rng, head["tools"], 400))
        missing -= len(json.dumps(added))
    for _ in range(_TURNS):
        requests.append(json.dumps(body))
        body["messages"] += tool_round(rng, head["tools"], step)
    return requests


class Replay:
    """Answers with replies worked out beforehand, so that their usage is what the planner expects."""

    def __init__(self) -> None:
        self._provider, self._engine = FakeProvider(), warmfront.Engine()
        self._replies: list[bytes] = []
        self.next = 0

    def prepare(self, requests: list[str]) -> None:
        url, self._replies = f"{_BASE}/v1/messages", []
        for request in requests:
            plan = self._engine.plan(url, json.loads(request))
            self._engine.observe(plan, reply := self._provider.send(url, plan.body))
            self._replies.append(json.dumps(reply).encode())

    def client(self) -> anthropic.Anthropic:
        def answer(request: httpx2.Request) -> httpx2.Response:
            self.next += 1
            headers = {"content-type": "application/json"}
            return httpx2.Response(200, content=self._replies[self.next - 1], headers=headers)

        http = httpx2.Client(transport=httpx2.MockTransport(answer))
        return anthropic.Anthropic(api_key="dummy", base_url=_BASE, http_client=http)


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    for kilobytes, rounds in ((37, 40), (370, 6)):
        rng, replay, log = Random(kilobytes), Replay(), scratch / f"{kilobytes}.jsonl"
        head = {"model": MODEL, "max_tokens": 1024, "system": prose(rng, 1500), "tools": toolbox(rng, 8)}
        clients = {
            "bare": replay.client(),
            "cachelens": cache_lens.wrap(replay.client(), terminal_report=False),
            "warmfront": warmfront.wrap(replay.client(), log=log),
        }
        spent: dict[str, list[float]] = {name: [] for name in clients}
        for _ in range(rounds):
            replay.prepare(requests := conversation(rng, head, kilobytes))
            for name in rng.sample(list(clients), len(clients)):
                bodies, replay.next = [json.loads(request) for request in requests], 0
                start = time.process_time()
                for body in bodies:
                    clients[name].messages.create(**body)
                spent[name].append((time.process_time() - start) / _TURNS * 1000)
        ours, theirs = (
            median(wrapped - bare for wrapped, bare in zip(spent[name], spent["bare"], strict=True))
            for name in ("warmfront", "cachelens")
        )
        row = f"{kilobytes} KB"
        yield Figure(row, "Bare SDK, ms", median(spent["bare"]))
        yield Figure(row, "cachelens adds, ms", theirs)
        yield Figure(row, "warmfront adds, ms", ours)
        yield Figure(row, "Ratio", ours / theirs)
