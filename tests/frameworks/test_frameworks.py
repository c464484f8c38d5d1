import re
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from random import Random
from statistics import median

import pytest

import warmfront
from benchmarks.prose import prose
from tests.frameworks.agents import CLAUDE, GPT, Setup, agents_sdk, langchain, litellm, pydantic_ai
from warmfront.testing import FakeProvider, Reply, ToolCall
from warmfront.wire import SegmentMemo, detect_format

# LiteLLM's own types make pydantic warn.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Item.* using the `ReadOnly` qualifier", "ignore::pydantic.warnings.PydanticDeprecationWarning"
)

SYSTEM, SCAFFOLD = prose(Random(1), 1500), prose(Random(2), 3000)
TICKETS = [f"{SCAFFOLD}\nticket={number} {prose(Random(number), 30)}" for number in range(12)]
CASES = [
    pytest.param(
        framework, model, markers, id=f"{framework.__name__}-{model}-markers-{'on' if markers else 'off'}"
    )
    for framework, model, switches in [
        (langchain, CLAUDE, (False, True)),
        (langchain, GPT, (False,)),
        (pydantic_ai, CLAUDE, (False, True)),
        (pydantic_ai, GPT, (False, True)),
        (agents_sdk, GPT, (False, True)),
        (litellm, CLAUDE, (False, True)),
        (litellm, GPT, (False,)),
    ]
    for markers in switches
]
every_case = pytest.mark.parametrize(("framework", "model", "markers"), CASES)


async def run(framework, model, markers, questions, *, options=None, stream=False, script=()):
    """The provider afterwards, the answers, and warmfront's totals. Without `options` nothing is wrapped."""
    provider, wrapped = FakeProvider(now=1_800_000_000), []
    provider.script(*script)

    def wrap(client):
        if options is not None:
            wrapped.append(client := warmfront.wrap(client, clock=provider.clock, **options))
        return client

    with provider.serve() as url:
        async with AsyncExitStack() as stack:
            ask = framework(Setup(url, model, SYSTEM, wrap, markers, stream, stack))
            answers = []
            for question in questions:
                answers.append(await ask(question))
                provider.advance(20)
    assert [call.error for call in provider.calls if call.status != 200] == []
    return provider, answers, warmfront.stats(wrapped[0]).total if wrapped else None


def words(call):
    """Each message's text, however it is cut into blocks."""
    format = detect_format(call.url)
    segments = range(len(format.outline(call.body, SegmentMemo()).segments))
    return ["".join(part.get("text", "") for part in format.parts(call.body, index)) for index in segments]


def marked(call):
    """How far into the prompt each marker stands, in bytes."""
    outline, size, found = detect_format(call.url).outline(call.body, SegmentMemo()), 0, set()
    for block in (block for segment in outline.segments for block in segment.blocks):
        size += block.size
        found |= {size} if block.marker else set()
    return found | ({size} if outline.tail_marker else set())


@every_case
async def test_one_line_cuts_the_bill_and_keeps_the_words(framework, model, markers):
    alone, *_ = await run(framework, model, markers, TICKETS)
    ours, *_ = await run(framework, model, markers, TICKETS, options={})

    assert ours.bill().input_usd < 0.5 * alone.bill().input_usd
    assert [words(call) for call in ours.calls] == [words(call) for call in alone.calls]
    assert all(marked(theirs) <= marked(sent) for theirs, sent in zip(alone.calls, ours.calls, strict=True))
    if model == CLAUDE:
        assert bool(marked(alone.calls[0])) == markers


@every_case
@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
async def test_a_tool_loop_is_cached_and_metered(framework, model, markers, stream):
    script = [*(Reply(tool_calls=[ToolCall("look_up", {"order": str(n)})]) for n in range(3)), "In Leeds."]
    provider, answers, totals = await run(
        framework, model, markers, ["Where are my orders?"], options={}, stream=stream, script=script
    )

    bill = provider.bill()
    assert answers == ["In Leeds."]
    assert [bool(call.body.get("stream")) for call in provider.calls] == [stream] * 4
    assert all(call.usage.hit_rate > 0.9 for call in provider.calls[1:])
    assert (totals.requests, totals.read, totals.write, totals.fresh) == (
        4,
        bill.read,
        bill.write,
        bill.fresh,
    )


@pytest.mark.parametrize("framework", [langchain, pydantic_ai, litellm])
async def test_override_stops_a_frameworks_unread_writes(framework):
    # These take two lifetimes, since a write counts as unread only once it has expired.
    documents = [prose(Random(100 + number), 3000) for number in range(30)]
    kept, *_ = await run(framework, CLAUDE, True, documents, options={})
    replaced, *_ = await run(framework, CLAUDE, True, documents, options={"override": True})

    assert kept.calls[-1].usage.write > 2500
    assert median(call.usage.write for call in replaced.calls[-5:]) == 0  # one in a hundred is still written
    assert replaced.calls[-1].usage.read > 1400


async def test_repair_lets_the_agents_sdk_share_its_instructions():
    questions = [f"Where is order {number}?" for number in range(8)]
    plain, *_ = await run(agents_sdk, GPT, False, questions, options={})
    repaired, *_ = await run(agents_sdk, GPT, False, questions, options={"repair": True})

    assert plain.calls[-1].usage.read == 0
    assert repaired.calls[-1].usage.hit_rate > 0.9


# The examples leave their clients open, as short programs do, so they get a process of their own.
_WATCH = """
wrap, clients = warmfront.wrap, []
warmfront.wrap = lambda client: clients.append(wrap(client)) or clients[-1]
"""
_TELL = "print([warmfront.stats(client).total.requests for client in clients])"


def test_each_line_in_the_docs_sends_its_call_through_warmfront(monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "frameworks.md").read_text()
    imports, *examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    provider = FakeProvider()
    with provider.serve() as url:
        for vendor, base in (("ANTHROPIC", url), ("OPENAI", f"{url}/v1")):
            monkeypatch.setenv(f"{vendor}_BASE_URL", base)
            monkeypatch.setenv(f"{vendor}_API_KEY", "dummy")
        program = "\n".join([imports, _WATCH, *examples, _TELL])
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stderr
    assert len(provider.calls) == len(examples) == 5
    assert done.stdout.splitlines()[-1] == str([1] * 5)
