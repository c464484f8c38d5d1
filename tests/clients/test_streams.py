import asyncio
import gc
import gzip
import subprocess
import sys
from pathlib import Path

import anthropic
import httpx2
import openai
import pytest

from tests.clients.helpers import GPT, HOST, KEY, chat, question, through
from tests.journal.helpers import read
from warmfront.clients import interceptor_of, stats, wrap
from warmfront.testing import FakeProvider

EVENTS = {"content-type": "text/event-stream"}


@pytest.fixture
def provider():
    return FakeProvider(reply="A reply that takes a good many events to arrive. " * 5)


def chunks_of(provider, request):
    return provider.handle(str(request.url), request.content, request.headers).chunks


def test_streams_of_each_api_are_metered_once(provider, log):
    with (
        provider.serve() as url,
        wrap(anthropic.Anthropic(api_key=KEY, base_url=url), log=log) as claude,
        wrap(openai.OpenAI(api_key=KEY, base_url=url + "/v1"), log=log) as gpt,
    ):
        for text in "ab":
            with claude.messages.stream(**question(text)) as stream:
                assert "".join(stream.text_stream) == provider.reply
            list(
                gpt.chat.completions.create(**chat(text, stream=True, stream_options={"include_usage": True}))
            )
            list(gpt.responses.create(model=GPT, input=chat(text)["messages"], stream=True))
    entries = read(log)
    for entry, call in zip(entries, provider.calls, strict=True):
        assert (entry.usage.read, entry.usage.write, entry.usage.output) == (
            call.usage.read, call.usage.write, call.usage.output,
        )  # fmt: skip
        assert 0 < entry.ttft <= entry.duration
        assert not entry.partial


async def test_async_streams(provider, log):
    with provider.serve() as url:
        async with wrap(anthropic.AsyncAnthropic(api_key=KEY, base_url=url), log=log) as client:
            for text in "ab":
                async with client.messages.stream(**question(text)) as stream:
                    assert await stream.get_final_text() == provider.reply
    assert [entry.usage.read for entry in read(log)] == [call.usage.read for call in provider.calls]


def test_a_chat_stream_without_usage_is_unknown_and_not_zero(provider, log):
    client = wrap(provider.openai(), log=log)
    list(client.chat.completions.create(**chat(stream=True)))
    assert "stream_options" not in provider.calls[0].body
    assert [(entry.usage, entry.partial) for entry in read(log)] == [(None, False)]
    assert (stats(client).total.no_usage, stats(client).total.hit_rate) == (1, None)


def test_each_chunk_is_handed_on_unchanged_before_the_next_is_asked_for(provider):
    order = []

    def handle(request):
        def body():
            for chunk in chunks_of(provider, request):
                order.append(chunk)
                yield chunk

        return httpx2.Response(200, headers=EVENTS, content=body())

    with wrap(through(handle)).stream("POST", f"{HOST}/v1/messages", json=question(stream=True)) as response:
        order.extend(response.iter_raw())
    assert len(order) > 10
    assert order[::2] == order[1::2]


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_a_compressed_stream_is_metered(provider, asynchronous):
    def handle(request):
        packed = gzip.compress(b"".join(chunks_of(provider, request)))
        stream = httpx2.ByteStream(packed)
        return httpx2.Response(200, headers=EVENTS | {"content-encoding": "gzip"}, stream=stream)

    client = wrap(through(handle, asynchronous))
    response = client.post(f"{HOST}/v1/messages", json=question(stream=True))
    assert "message_stop" in (await response if asynchronous else response).text
    assert stats(client).total.write == provider.bill().write > 0


def test_a_stream_that_is_closed_early_is_logged_as_partial(provider, log):
    client = wrap(provider.anthropic(), log=log)
    with client.messages.stream(**question()) as stream:
        next(iter(stream.text_stream))
    assert (stats(client).total.partial, stats(client).total.write) == (1, provider.bill().write)
    assert [(entry.partial, entry.status) for entry in read(log)] == [(True, 200)]


@pytest.mark.parametrize("events_read", [0, 3])
def test_a_dropped_stream_may_be_collected_while_the_engine_is_busy(provider, events_read):
    client = wrap(provider.anthropic())
    stream = client.messages.create(**question(stream=True))
    for _ in range(events_read):
        next(stream)
    with interceptor_of(client).engine._lock:
        del stream
        gc.collect()
    assert stats(client).total.partial == 1


def test_a_stream_that_breaks_raises_as_before_and_keeps_its_counts(provider):
    def handle(request):
        def body():
            yield from chunks_of(provider, request)[:3]
            raise httpx2.ReadError("reset")

        return httpx2.Response(200, headers=EVENTS, content=body())

    plain = provider.anthropic(http_client=through(handle))
    client, errors = wrap(plain), []
    for each in (client, plain):
        with pytest.raises((httpx2.ReadError, anthropic.APIConnectionError)) as raised:
            list(each.messages.create(**question(stream=True)))
        errors.append(raised.type)
    assert errors[0] is errors[1]
    assert (stats(client).total.partial, stats(client).total.write) == (1, provider.calls[0].usage.write)


async def test_a_task_that_is_cancelled_before_the_reply_is_logged(provider, log):
    arrived = asyncio.Event()

    async def stall(request):
        arrived.set()
        await asyncio.Event().wait()

    client = wrap(provider.async_anthropic(http_client=through(stall, asynchronous=True)), log=log)
    task = asyncio.create_task(client.messages.create(**question()))
    await arrived.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [(entry.status, entry.partial) for entry in read(log)] == [(0, True)]


def test_a_program_that_ends_with_streams_cancelled_or_open_logs_them_and_is_not_held_by_pings(log):
    script = f"""
from tests.clients.helpers import question
from warmfront import wrap
from warmfront.clients import interceptor_of
from warmfront.testing import FakeProvider
client = wrap(FakeProvider().anthropic(), log={str(log)!r}, keep_alive=True)
for _ in range(2):
    client.messages.create(**question())
assert interceptor_of(client).engine.next_due()
left_open = client.messages.create(**question(stream=True))
next(left_open)
with client.messages.create(**question(stream=True)) as cancelled:
    next(cancelled)
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert [entry.partial for entry in read(log)] == [False, False, True, True]
