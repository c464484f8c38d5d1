import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import pytest

from tests.clients.helpers import CLAUDE, GPT, HANDBOOK, KEY, START, answer, chat, question, through
from tests.journal.helpers import read
from warmfront.clients import prewarm, stats, wrap
from warmfront.runtime import holds
from warmfront.testing import Failure, FakeProvider

DOCUMENT = "".join(
    f"Clause {number:04}: the parties agree to this.\n" for number in range(2000)
)  # 20,000 tokens


def in_system(number):
    return question(f"What does clause {number} say?", system=DOCUMENT)


def as_block(number):
    blocks = [{"type": "text", "text": text} for text in (DOCUMENT, f"What does clause {number} say?")]
    return question(blocks, system="You read contracts.")


def in_one_string(number):
    # By default a text is cut only where no thinking can be bound to it.
    text = f"{DOCUMENT}\nWhat does clause {number} say?"
    return question(text, system="You read contracts.", thinking={"type": "disabled"})


@pytest.fixture
def slow():
    return FakeProvider(latency=0.4)


@pytest.mark.parametrize("shape", [in_system, as_block, in_one_string])
async def test_sixteen_cold_tasks_pay_for_few_writes(slow, log, shape):
    client = wrap(slow.async_anthropic(), log=log, max_wait=60)
    await asyncio.gather(*(client.messages.create(**shape(number)) for number in range(16)))
    assert slow.bill().share <= 0.3
    first, *_, last = read(log)
    assert first.waited is None
    assert last.time >= first.time + first.duration - 0.05


def test_sixteen_cold_threads_over_a_real_socket(slow):
    together = threading.Barrier(16)
    with slow.serve() as url, wrap(anthropic.Anthropic(api_key=KEY, base_url=url), max_wait=60) as client:

        def ask(number):
            together.wait()
            client.messages.create(**in_system(number))

        with ThreadPoolExecutor(16) as pool:
            list(pool.map(ask, range(16)))
    assert slow.bill().share <= 0.3


async def test_openai_tasks_wait_for_the_end_of_the_first_reply():
    provider = FakeProvider(latency=0.1, duration=0.3)
    client = wrap(provider.async_openai(), max_wait=60)

    async def ask(number):
        async for _ in await client.chat.completions.create(**chat(f"{number}?", stream=True)):
            pass

    await asyncio.gather(*map(ask, range(16)))
    assert provider.bill().share <= 0.3


async def test_without_fan_out_every_call_writes():
    provider, together = FakeProvider(now=START, latency=0.01), asyncio.Barrier(4)

    async def handle(request):
        await together.wait()
        return await provider.transport().handle_async_request(request)

    plain = provider.async_anthropic(http_client=through(handle, asynchronous=True))
    client = wrap(plain, fan_out=False, max_wait=600)
    calls = asyncio.gather(*(client.messages.create(**in_system(number)) for number in range(4)))
    await asyncio.wait_for(calls, 60)
    assert [(call.usage.read, call.usage.write > 19_000) for call in provider.calls] == [(0, True)] * 4


async def test_streams_that_nobody_reads_yet_release_the_others(slow):
    client = wrap(slow.async_anthropic(), max_wait=600)
    opening = asyncio.gather(*(client.messages.create(**in_system(n), stream=True) for n in range(4)))
    for stream in await asyncio.wait_for(opening, 60):
        await stream.close()
    assert sum(call.usage.read > 19_000 for call in slow.calls) == 3


async def test_calls_are_held_by_default(provider, monkeypatch):
    monkeypatch.setattr(holds, "DEFAULT_SECONDS", 60)
    provider.latency = 0.05
    client = wrap(provider.async_anthropic())
    await asyncio.gather(*(client.messages.create(**in_system(number)) for number in range(4)))
    assert sum(call.usage.read > 19_000 for call in provider.calls) == 3


def test_a_thread_never_waits_for_its_own_stream(provider, log):
    client = wrap(provider.openai(), log=log, max_wait=30)
    streams = [client.chat.completions.create(**chat(text, stream=True)) for text in "ab"]
    for stream in streams:
        list(stream)
    assert all((entry.waited or 0) < 20 for entry in read(log))


def stalling_first(provider):
    """A client whose first request hangs until it is released."""
    arrived, release = asyncio.Event(), asyncio.Event()

    async def handle(request):
        if not arrived.is_set():
            arrived.set()
            await release.wait()
        return answer(provider, request)

    return provider.async_anthropic(http_client=through(handle, asynchronous=True)), arrived, release


@pytest.mark.parametrize("ending", ["fails", "is cancelled", "takes too long"])
async def test_the_rest_go_when_the_first_call(provider, ending):
    plain, arrived, release = stalling_first(provider)
    client = wrap(plain, max_wait=1 if ending == "takes too long" else 600)
    first = asyncio.create_task(client.messages.create(**in_system(0)))
    await arrived.wait()
    rest = asyncio.gather(*(client.messages.create(**in_system(number)) for number in (1, 2, 3)))
    if ending != "takes too long":
        await asyncio.sleep(0.2)
        assert provider.calls == []
    if ending == "fails":
        provider.script(Failure(529))
        release.set()
    elif ending == "is cancelled":
        first.cancel()
    assert len(await asyncio.wait_for(rest, 60)) == 3
    release.set()
    await asyncio.gather(first, return_exceptions=True)
    assert stats(client).total.requests == 4


async def test_short_prompts_and_other_credentials_never_wait(provider):
    plain, arrived, release = stalling_first(provider)
    client = wrap(plain, max_wait=600)
    first = asyncio.create_task(client.messages.create(**in_system(0)))
    await arrived.wait()
    await asyncio.wait_for(client.with_options(api_key=KEY).messages.create(**in_system(1)), 60)
    await asyncio.wait_for(client.messages.create(**question(system="Short.")), 60)
    release.set()
    await first


def test_a_prewarm_makes_the_first_real_call_a_hit(provider, log):
    client = wrap(provider.anthropic(), log=log)
    usage = prewarm(client, model=CLAUDE, system=HANDBOOK)
    assert (usage.output, provider.calls[0].body["max_tokens"]) == (0, 0)
    assert client.messages.create(**question()).usage.cache_read_input_tokens > 0.99 * usage.write > 3000
    assert [entry.ping for entry in read(log)] == [True, False]
    total = stats(client).total
    assert total.uncached_usd == pytest.approx(provider.calls[1].cost.uncached_usd)


async def test_prewarming_openai(provider):
    client = wrap(provider.async_openai())
    usage = await prewarm(client, model=GPT, messages=chat()["messages"][:1])
    reply = await client.chat.completions.create(**chat())
    assert reply.usage.prompt_tokens_details.cached_tokens > 0.99 * usage.write > 3000


@pytest.mark.parametrize(
    ("key", "request_"),
    [
        (KEY, question(system="Too short to cache.")),
        (KEY, question(thinking={"type": "enabled", "budget_tokens": 2000})),
        ("sk-ant-oat01-dummy", question()),
    ],
    ids=["short", "refused", "subscription"],
)
def test_a_prewarm_that_cannot_help_sends_nothing(provider, key, request_):
    client = wrap(provider.anthropic(api_key=key, max_retries=2))
    assert prewarm(client, **request_) is None
    assert provider.calls == []
    assert client.messages.create(**question()).content[0].text == "OK."


def test_prewarm_refuses_a_client_that_would_send_the_whole_request(provider):
    with pytest.raises(ValueError, match="not wrapped"):
        prewarm(provider.anthropic(), **question())
    with pytest.raises(TypeError, match="anthropic, openai or boto3"):
        prewarm(wrap(httpx2.Client(transport=provider.transport())), **question())
