import asyncio
import threading

import pytest

from tests.clients.helpers import KEY, question
from tests.clients.test_wrap import cloud_client
from tests.journal.helpers import read
from warmfront.clients import interceptor_of, stats, wrap
from warmfront.testing import Failure

PAUSE = 420  # just past the default lifetime


def turn(number, **more):
    texts = [f"Message {index}. " * 20 for index in range(2 * number + 1)]
    messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
    return question(messages=messages, **more)


def idle(provider, client, seconds):
    interceptor, until = interceptor_of(client), provider.clock() + seconds
    while (due := interceptor.engine.next_due()) is not None and due < until:
        provider.clock.reach(due)
        interceptor.send_due()
    provider.clock.reach(until)


def converse(provider, client, turns=8, **more):
    for number in range(turns):
        idle(provider, client, PAUSE)
        client.messages.create(**turn(number, **more))


def pings(provider):
    return [call for call in provider.calls if call.body["max_tokens"] == 0]


def test_pings_keep_a_slow_conversation_warm_and_are_in_every_figure(frozen, log):
    client = wrap(frozen.anthropic(), keep_alive=True, clock=frozen.clock, log=log)
    converse(frozen, client, extra_headers={"anthropic-beta": "some-beta"})
    sent, total = pings(frozen), stats(client).total
    assert len(sent) == total.pings == sum(entry.ping for entry in read(log)) >= 4
    assert all(call.usage.read and not call.usage.write for call in sent)
    assert {call.headers["anthropic-beta"] for call in sent} == {"some-beta"}
    assert frozen.calls[-1].usage.read > 3000
    assert total.input_usd == pytest.approx(frozen.bill().input_usd)
    real = [call for call in frozen.calls if call not in sent]
    assert total.uncached_usd == pytest.approx(sum(call.cost.uncached_usd for call in real))


@pytest.mark.parametrize("kind", ["Bedrock", "Vertex"])
def test_pings_follow_streams_on_the_clouds(frozen, kind):
    client = wrap(cloud_client(kind, frozen), keep_alive=True, clock=frozen.clock)
    model = "anthropic.claude-sonnet-5-5" if kind == "Bedrock" else "claude-sonnet-5-5"
    for number in range(6):
        idle(frozen, client, PAUSE)
        list(client.messages.create(**turn(number, model=model, stream=True)))
    sent = [call for call in frozen.calls if "stream" not in call.url]
    assert len(sent) == stats(client).total.pings > 0
    assert all(call.usage.read for call in sent)


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": "sk-ant-oat01-dummy"},
        {"default_headers": {"anthropic-beta": "oauth-2025-04-20"}},
        {"default_headers": {"chatgpt-account-id": "1"}},
    ],
)
def test_a_subscription_login_is_never_pinged(frozen, options):
    converse(frozen, wrap(frozen.anthropic(**options), keep_alive=True, clock=frozen.clock))
    assert len(frozen.calls) == 8


def test_a_login_that_the_sdk_adds_later_is_never_pinged(frozen):
    from anthropic.lib.credentials import StaticToken

    plain = frozen.anthropic(api_key=None, credentials=StaticToken(KEY))
    converse(frozen, wrap(plain, keep_alive=True, clock=frozen.clock))
    assert len(frozen.calls) == 8
    assert frozen.calls[-1].usage.read


def test_nothing_is_sent_unless_asked_for(frozen):
    converse(frozen, wrap(frozen.anthropic(), clock=frozen.clock))
    assert len(frozen.calls) == 8


@pytest.mark.parametrize("stop", ["rate limit", "closed client", "closed interceptor", "overslept"])
def test_pinging_stops(frozen, stop):
    client = wrap(frozen.anthropic(max_retries=2), keep_alive=True, clock=frozen.clock)
    converse(frozen, client)
    interceptor, before = interceptor_of(client), len(frozen.calls)
    assert interceptor.engine.next_due()
    if stop == "rate limit":
        frozen.script(Failure(429))
    elif stop == "overslept":
        frozen.advance(7200)
    else:
        (client if stop == "closed client" else interceptor).close()
    for _ in range(400):  # past the longest lifetime
        frozen.advance(10)
        interceptor.send_due()
    assert [call.status for call in frozen.calls[before:]] == [429] * (stop == "rate limit")
    assert stats(client).total.requests == len(frozen.calls)


def test_the_timer_sends_a_ping_by_itself(frozen, monkeypatch):
    monkeypatch.setattr("warmfront.runtime.keepalive._LONGEST_NAP", 0.01)
    pinged = threading.Event()
    client = wrap(frozen.anthropic(), keep_alive=True, clock=frozen.clock)
    converse(frozen, client)
    interceptor = interceptor_of(client)
    interceptor.listeners.append(lambda done: done.plan.is_ping and pinged.set())
    frozen.clock.reach(interceptor.engine.next_due())
    assert pinged.wait(60)
    interceptor.close()


async def test_an_async_clients_pings_run_on_its_own_loop(frozen):
    threads = []
    client = wrap(
        frozen.async_anthropic(),
        keep_alive=True,
        clock=frozen.clock,
        listeners=[lambda done: threads.append(threading.get_ident())],
    )
    for number in range(6):
        await asyncio.to_thread(idle, frozen, client, PAUSE)
        await client.messages.create(**turn(number))
    assert pings(frozen)
    assert threads == [threading.get_ident()] * len(frozen.calls)


def test_a_loop_that_has_ended_gets_no_ping(frozen):
    client = wrap(frozen.async_anthropic(), keep_alive=True, clock=frozen.clock)
    for number in range(3):
        asyncio.run(client.messages.create(**turn(number)))
        assert number or interceptor_of(client).engine.next_due()
        idle(frozen, client, PAUSE)
    assert len(frozen.calls) == 3
