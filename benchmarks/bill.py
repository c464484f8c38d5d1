"""The simulated input bill, as a percentage of the same traffic with no caching: lower is better.
The fake provider bills every column. Within 2% is a tie.

- LangChain (`AnthropicPromptCachingMiddleware`), pydantic-ai (`cache=True`) and LiteLLM
  (`enable_anthropic_prompt_caching`) are the real packages: the request that each sends is billed.
  The newer Claude is billed for the same requests, once a sample has shown that they mark it alike.
  "Frameworks, 1h" is the cheapest of the three with its markers set to an hour.
- hearth-ai's `wrap` raised an error with both vendors' SDKs (see the last table), and it puts no marker in a
  request. So on Claude its column bills the markers that its planner chooses, and on GPT the request that
  it had sent before the error.
- Hermes Agent's policy is rebuilt from its description. It is told the stable prefix, and whether a person
  is typing.
- "By hand" knows exactly what will recur, and has its lifetimes picked with hindsight.
- warmfront is `Engine()`, told nothing, starting cold. "With pings" is `keep_alive=True`, pings paid for.
  On a model with bound thinking it splits no text by itself, so "Told the prefix" gives `stable=` what
  Hermes is told.

The traffic is generated, 150 to 300 calls a shape, from a seed that the planner was not tuned on. The shapes
marked † (`benchmarks/unseen_traffic.py`) were not used in tuning at all; the others (`benchmarks/traffic.py`)
were. The mix is a choice, so read the rows rather than a mean. "Real coding timings" replays the times and
token counts (divided by ten) of 14 conversations from callanjfox/kv-cache-tester, whose publisher dropped
conversations with low hit rates; the row is there only where those traces stand beside the checkout.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from math import inf
from pathlib import Path

from benchmarks import hearth_peer, policies, traffic, unseen_traffic
from benchmarks.figures import Figure
from benchmarks.frameworks import Frameworks
from benchmarks.prose import as_chat
from benchmarks.traffic import Call
from benchmarks.verdicts import BOUND_CLAUDE, CLAUDE, GPT, UNSEEN, verdict
from warmfront import Engine
from warmfront.testing import FakeProvider
from warmfront.wire import Json

GPT_URL = "https://api.openai.com/v1/chat/completions"
SEED = 4111
SAMPLED_ONE_IN = 50
_CACHED_FIELDS = ("tools", "system", "messages", "cache_control")
SHAPES = traffic.SHAPES | {f"{name} {UNSEEN}": shape for name, shape in unseen_traffic.SHAPES.items()}

Row = dict[str, float | str]


def billed(url: str, calls: list[Call], bodies: Iterable[Json]) -> float:
    provider = FakeProvider(now=traffic.START, history=0)
    for call, body in zip(calls, bodies, strict=True):
        provider.send(url, body, now=call.time)
    return 100 * provider.bill().share


def planned(url: str, calls: list[Call], bodies: Iterable[Json], **options: object) -> float:
    provider, engine = FakeProvider(now=traffic.START, history=1), Engine(**options)
    uncached = 0.0

    def ping_until(time: float) -> None:
        while (due := engine.next_due()) is not None and due < time:
            for ping in engine.due(now=due):
                engine.observe(ping, provider.send(url, ping.body, now=due), now=due)

    for call, body in zip(calls, bodies, strict=True):
        ping_until(call.time)
        plan = engine.plan(url, body, now=call.time)
        engine.observe(plan, provider.send(url, plan.body, now=call.time), now=call.time)
        uncached += provider.calls[-1].cost.uncached_usd
    ping_until(inf)  # the pings that follow the last call are paid for too
    return 100 * provider.bill().input_usd / uncached


def _sent_by(send: Callable[[Json], Json], calls: list[Call]) -> list[Json]:
    """Frameworks are slow, so each is run for one Claude model. A sample checks that it marks both alike."""
    sent = [send(call.body) for call in calls]
    for call, first in list(zip(calls, sent, strict=True))[::SAMPLED_ONE_IN]:
        second = send(call.body | {"model": BOUND_CLAUDE})
        if any(first.get(name) != second.get(name) for name in _CACHED_FIELDS):
            raise RuntimeError(f"{send.__name__} marks the two models differently")
    return sent


def _peers_on_claude(model: str, calls: list[Call], sent: dict[str, list[Json]]) -> Row:
    bill, row, hourly = partial(billed, traffic.URL, calls), {}, []
    for name, bodies in sent.items():
        renamed = [body | {"model": model} for body in bodies]
        row[name] = bill(renamed)
        hourly.append(bill(map(policies.for_an_hour, renamed)))
    row["Frameworks, 1h"] = min(hourly)
    row["hearth-ai"] = bill(hearth_peer.with_planned_markers(calls))
    row["Hermes"] = bill(map(policies.hermes, calls))
    return row


def on_claude(model: str, calls: list[Call], sent: dict[str, list[Json]]) -> Row:
    """`sent` holds each framework's requests."""
    calls = [call._replace(body=call.body | {"model": model}) for call in calls]
    ours = partial(planned, traffic.URL, calls, [call.body for call in calls])
    peers = _peers_on_claude(model, calls, sent)
    most = max(len(call.shared) + len(call.own) for call in calls)
    by_hand = min(
        billed(traffic.URL, calls, (policies.by_hand(call, long) for call in calls))
        for long in range(most + 1)
    )
    row = peers | {"By hand": by_hand, "warmfront": ours(), "With pings": ours(keep_alive=True)}
    if model == BOUND_CLAUDE:
        stable = policies.stable_prefixes(calls)
        row["Told the prefix"] = ours(stable=stable) if stable else row["warmfront"]
    return row | _verdicts(row, peers)


def on_gpt(calls: list[Call], frameworks: Frameworks) -> Row:
    calls = [call._replace(body=call.body | {"model": GPT}) for call in calls]
    bill, bodies = partial(billed, GPT_URL, calls), [as_chat(call.body) for call in calls]
    peers = {
        "No markers": bill(bodies),
        "pydantic-ai": bill(frameworks.pydantic_ai(call.body) for call in calls),
        "hearth-ai": bill(frameworks.hearth(call.body) for call in calls),
    }
    by_hand = min(bill(policies.breakpoints_by_hand(call, mode) for call in calls) for mode in (False, True))
    row = peers | {"By hand": by_hand, "warmfront": planned(GPT_URL, calls, bodies)}
    return row | _verdicts(row, peers)


def _verdicts(row: Row, peers: Row) -> Row:
    return {
        "Against the best peer": verdict(row["warmfront"], min(peers.values())),
        "Against by hand": verdict(row["warmfront"], row["By hand"]),
    }


def compared(shape: str) -> list[Figure]:
    calls = traffic.calls(shape, SEED, SHAPES)
    with asyncio.Runner() as runner:
        frameworks = Frameworks(runner)
        senders = {
            "LangChain": frameworks.langchain,
            "pydantic-ai": frameworks.pydantic_ai,
            "LiteLLM": frameworks.litellm,
        }
        sent = {name: _sent_by(send, calls) for name, send in senders.items()}
        rows = {model: on_claude(model, calls, sent) for model in (CLAUDE, BOUND_CLAUDE)}
        rows[GPT] = on_gpt(calls, frameworks)
    return [Figure(shape, *cell, table=model) for model, row in rows.items() for cell in row.items()]


def _hearth_outcome(model: str) -> str:
    with asyncio.Runner() as runner:
        try:
            Frameworks(runner).call_hearth(traffic.calls("agent")[0].body | {"model": model})
        except (TypeError, KeyError) as error:
            return f"`{type(error).__name__}: {error.args[0].partition('. ')[0]}`"
    return "a reply"


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    # Nothing here is timed, so every core may work. The slowest shapes are near the end, and go first.
    with ProcessPoolExecutor() as pool:
        for figures in reversed(list(pool.map(compared, reversed(SHAPES)))):
            yield from figures
    for model in (CLAUDE, GPT):
        yield Figure(model, "What the caller gets", _hearth_outcome(model), "`hearth.wrap`")
