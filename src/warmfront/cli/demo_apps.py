"""The demo's applications. Each yields its requests, unmarked, with the second at which it sends them."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from random import Random
from typing import NamedTuple

from warmfront.cli.demo_agent import TOOLS, CodingSession
from warmfront.wire import Json
from warmfront.wire.outline import BYTES_PER_TOKEN

MODEL = "claude-sonnet-5-5"
START = datetime(2027, 1, 4, 9, tzinfo=UTC).timestamp()

_WHEN = ("If", "When", "Unless", "Once", "Before")
_THINGS = ("the order", "a parcel", "the invoice", "a refund", "the account", "a return", "the payment")
_STATES = ("is late", "is damaged", "has shipped", "is disputed", "is on hold", "was cancelled", "is missing")
_STEPS = ("check", "confirm", "record", "explain", "escalate", "look up", "update")
_DETAILS = ("its status", "the address", "the amount", "the carrier's note", "the reason", "the receipt")
_TOOLS = ("find_order", "read_ticket", "refund", "search_policy", "send_email", "track_parcel")

Traffic = Iterator[tuple[float, Json]]


class Application(NamedTuple):
    name: str
    traffic: Callable[[Random], Traffic]
    shape: str
    stable: tuple[str, ...] = ()
    trim: bool = False


def _text(rng: Random, tokens: int) -> str:
    lines, size = [], 0
    while size < tokens * BYTES_PER_TOKEN:
        when, thing, state, step, detail = map(rng.choice, (_WHEN, _THINGS, _STATES, _STEPS, _DETAILS))
        lines.append(f"{when} {thing} {state}, {step} {detail}.")
        size += len(lines[-1]) + 1
    return "\n".join(lines)


def _tools(rng: Random) -> list[Json]:
    schema = {"type": "object", "properties": {"query": {"type": "string"}}}
    return [{"name": name, "description": _text(rng, 200), "input_schema": schema} for name in _TOOLS]


def _request(system: str, messages: list[Json], tools: list[Json] | None = None) -> Json:
    body: Json = {"model": MODEL, "max_tokens": 1024, "system": system, "messages": list(messages)}
    return {**body, "tools": tools} if tools else body


def _said(role: str, content: object) -> Json:
    return {"role": role, "content": content}


_SCAFFOLD = _text(Random(0), 5_000) + "\n"


def _webhook(rng: Random) -> Traffic:
    time = 0.0
    for ticket in range(50):
        time += rng.expovariate(1 / 40)
        event = f"{_SCAFFOLD}ticket={ticket}\n{_text(rng, 100)}"
        yield time, _request("You sort support tickets.", [_said("user", event)])


def _retrieval(rng: Random) -> Traffic:
    system = _text(rng, 2_000)
    for visitor in range(6):
        history: list[Json] = []
        time = visitor * 200.0
        for _ in range(8):
            question = _text(rng, 30)
            yield time, _request(system, [*history, _said("user", f"{_text(rng, 2_000)}\n\n{question}")])
            history += [_said("user", question), _said("assistant", _text(rng, 350))]
            time += rng.uniform(20, 90)


def _help_desk(rng: Random) -> Traffic:
    system = _text(rng, 4_000)
    for customer in range(4):
        history: list[Json] = []
        time = customer * 7_000.0
        for _ in range(10):
            history.append(_said("user", _text(rng, 120)))
            yield time, _request(system, history)
            history.append(_said("assistant", _text(rng, 300)))
            time += rng.uniform(120, 1_200)


def _summaries(rng: Random) -> Traffic:
    for number in range(40):
        document = f"Report {number}\n{_text(rng, rng.randint(2_000, 5_000))}"
        yield number * 45.0, _request("You summarize reports.", [_said("user", document)])


def _agent(rng: Random) -> Traffic:
    system, tools = _text(rng, 2_000), _tools(rng)
    for task in range(2):
        history = [_said("user", _text(rng, 100))]
        for step in range(15):
            yield task * 200 + step * 8.0, _request(system, history, tools)
            call = {"type": "tool_use", "id": f"toolu_{task}_{step}", "name": rng.choice(_TOOLS), "input": {}}
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": _text(rng, 500)}
            history += [_said("assistant", [call]), _said("user", [result])]


def _coding_agent(rng: Random) -> Traffic:
    system, session = _text(rng, 6_000), CodingSession(rng)
    history = [session.opening]
    for step in session.steps(tasks=7):
        yield step.time, _request(system, history, TOOLS)
        history += [step.reply, step.answer]


def _faulty_bot(rng: Random) -> Traffic:
    policy = _text(rng, 6_000)
    for customer in range(6):
        history: list[Json] = []
        for turn in range(6):
            time = customer * 170 + turn * 41.0
            clock = datetime.fromtimestamp(START + time, UTC)
            history.append(_said("user", _text(rng, 40)))
            yield time, _request(f"Current time: {clock:%Y-%m-%d %H:%M:%S}\n{policy}", history)
            history.append(_said("assistant", _text(rng, 150)))


APPLICATIONS = (
    # This model binds its thinking to the prefix, so warmfront splits a text only where it is told to.
    Application("webhook", _webhook, "one scaffold, many events", (_SCAFFOLD,)),
    Application("help desk", _help_desk, "people pause for minutes"),
    Application("retrieval chat", _retrieval, "new passages every turn"),
    Application("summaries", _summaries, "nothing ever comes back"),
    Application("tool agent", _agent, "appends, seconds apart"),
    Application("coding agent", _coding_agent, "reads, edits, tests", trim=True),
)
FAULTY = Application("support bot", _faulty_bot, "the time heads its system prompt")


def with_usual_markers(body: Json) -> Json:
    """The last tool, the system prompt and the last message, for five minutes, as most frameworks do."""
    *earlier, last = body["messages"]
    marked = {**body, "system": _marked(body["system"])}
    marked["messages"] = [*earlier, {**last, "content": _marked(last["content"])}]
    return {**marked, "tools": _marked(body["tools"])} if "tools" in body else marked


def _marked(content: str | list[Json]) -> list[Json]:
    *first, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [*first, {**last, "cache_control": {"type": "ephemeral"}}]
