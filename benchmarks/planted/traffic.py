"""The healthy application that faults are planted in."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from random import Random
from typing import NamedTuple

from benchmarks.prose import assistant, prose, tool_round, toolbox, user
from warmfront.testing import FakeProvider
from warmfront.wire.outline import Json

MESSAGES = "https://api.anthropic.com/v1/messages"
CHAT = "https://api.openai.com/v1/chat/completions"
MODEL = "claude-sonnet-4-6"
MIDNIGHT = datetime(2027, 1, 5, tzinfo=UTC).timestamp()


class Turn(NamedTuple):
    """What the application knows when it builds one request."""

    person: int
    step: int
    time: float
    system: str
    tools: list[Json]
    history: list[Json]
    seed: str

    @property
    def clock(self) -> datetime:
        return datetime.fromtimestamp(self.time, UTC)

    def rng(self, *key: object) -> Random:
        """The same numbers for the same key, in a log and in its twin. No key: this request's own."""
        return Random(f"{self.seed} {key or (self.person, self.step)}")


class Plant(NamedTuple):
    name: str
    cause: str  # what the audit should put first
    build: Callable[[Turn, bool], Json]  # the request, with the fault or without
    people: int = 6
    steps: int = 10
    tools: bool = True  # tool loops, or else plain chat
    url: str = MESSAGES
    # When a request is sent, given when it would be.
    schedule: Callable[[Turn, bool], float] = lambda turn, broken: turn.time
    # Which of a gateway's upstream accounts serves it. The log does not say.
    account: Callable[[Turn, bool], str] = lambda turn, broken: "main"
    latency: float = 0.0


def text(content: str, ttl: str | None = None) -> Json:
    """A text block; `ttl` marks it, with "" for the default lifetime."""
    block = {"type": "text", "text": content}
    return block if ttl is None else mark(block, ttl)


def mark(block: Json, ttl: str = "") -> Json:
    return {**block, "cache_control": {"type": "ephemeral", **({"ttl": ttl} if ttl else {})}}


def parts(message: Json) -> list[Json]:
    return [text(message["content"])] if isinstance(message["content"], str) else message["content"]


def mark_last(messages: Sequence[Json], ttl: str = "") -> list[Json]:
    *kept, last = parts(messages[-1])
    return [*messages[:-1], {**messages[-1], "content": [*kept, mark(last, ttl)]}]


def plain(turn: Turn, **changes: object) -> Json:
    body = {"model": MODEL, "max_tokens": 1024, "system": turn.system, "messages": turn.history}
    return {**body, **({"tools": turn.tools} if turn.tools else {}), **changes}


def usual(turn: Turn, ttl: str = "", **changes: object) -> Json:
    """The request with the markers that most frameworks place: last tool, system and last message."""
    body = plain(turn, **changes)
    if "tools" in body:
        body["tools"] = [*body["tools"][:-1], mark(body["tools"][-1], ttl)]
    if isinstance(body["system"], str):
        body["system"] = [text(body["system"], ttl)]
    return {**body, "messages": mark_last(body["messages"], ttl)}


def _turns(plant: Plant, seed: int) -> Iterator[Turn]:
    rng = Random(seed)
    system, tools = prose(rng, 2400), toolbox(rng, 8) if plant.tools else []
    for person in range(plant.people):
        time = MIDNIGHT - 220 + person * 15 + rng.uniform(0, 5)
        history = [user(prose(rng, 80))]
        for step in range(plant.steps):
            yield Turn(person, step, time, system, tools, list(history), str(seed))
            if tools and step % 4 != 3:
                history += tool_round(rng, tools, rng.randint(200, 700))
            else:
                history += [assistant(prose(rng, rng.randint(200, 400))), user(prose(rng, 60))]
            time += rng.uniform(15, 40)


def exchanges(plant: Plant, broken: bool = True, seed: int = 0) -> list[Json]:
    """The records of an exchange log, in time order."""
    provider = FakeProvider(now=MIDNIGHT, latency=plant.latency)
    turns = [turn._replace(time=plant.schedule(turn, broken)) for turn in _turns(plant, seed)]
    records = []
    for turn in sorted(turns, key=lambda turn: turn.time):
        body = plant.build(turn, broken)
        reply = provider.send(plant.url, body, {"x-api-key": plant.account(turn, broken)}, now=turn.time)
        records.append({"time": turn.time, "url": plant.url, "request": body, "response": reply})
    return records
