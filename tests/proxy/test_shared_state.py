"""Two proxies behind a load balancer, with a real Redis or Valkey server between them."""

import asyncio
import json
import threading
from contextlib import AsyncExitStack, ExitStack
from itertools import cycle

import pytest

from tests.proxy.support import MANUAL, proxied, request, serving, started, until
from tests.proxy.test_process import Chat, has_thinking, repaired_chat
from tests.repair.redis_server import redis_server  # noqa: F401
from warmfront.testing import FakeProvider


@pytest.fixture
def redis(request):
    return request.getfixturevalue("redis_server")


def alternating_bill(count, state):
    """One long conversation's bill, once the proxies have learned the application's repair."""
    provider = FakeProvider()
    with provider.serve() as upstream, ExitStack() as stack:
        command = ["proxy", "--upstream", upstream, "--repair", "--state", state]
        urls = [stack.enter_context(started(*command))[1] for _ in range(count)]
        chat = repaired_chat(urls[0])
        before = provider.bill().input_usd
        for _, url in zip(range(12), cycle(reversed(urls))):
            chat.turn(url)
    assert ({call.status for call in provider.calls}, has_thinking(provider.calls[-1])) == ({200}, True)
    return provider.bill().input_usd - before


def test_a_conversation_that_alternates_bills_as_with_one_proxy(redis):
    assert alternating_bill(2, redis.url_with(database=0)) == pytest.approx(
        alternating_bill(1, redis.url_with(database=1)), rel=0.05
    )


def test_requests_go_through_when_the_server_goes_away(redis):
    provider = FakeProvider()
    with provider.serve() as upstream:
        command = ["proxy", "--upstream", upstream, "--repair", "--state", redis.url]
        with started(*command) as (_, first), started(*command) as (_, second):
            chat = repaired_chat(first)
            chat.turn(second)
            redis.stop()
            for url in (first, second) * 2:
                chat.turn(url)
            Chat("Grace").turn(second)
    # The proxies no longer agree on the repair, so bound thinking can take a second attempt.
    assert all("bound to a different" in call.error for call in provider.calls if call.status != 200)
    assert sum(call.status == 200 for call in provider.calls) == 12


async def let_writes_arrive():
    """Writes leave for Redis within milliseconds, in which the test's clock could run on for minutes."""
    senders = {thread for thread in threading.enumerate() if thread.name == "warmfront state"}
    await until(lambda: senders.isdisjoint(threading.enumerate()))


async def idle_conversation(count, state):
    """A person who answers a little after the five minutes are up. Gives the bill, and the pings' times."""
    provider, messages = FakeProvider(now=1_800_000_000), []
    async with serving(provider) as upstream, AsyncExitStack() as stack:
        options = {"keep_alive": True, "clock": provider.clock, "state": state}
        proxies = [await stack.enter_async_context(proxied(upstream, **options)) for _ in range(count)]
        for number, proxy in zip(range(12), cycle(proxies)):
            messages.append({"role": "user", "content": f"Question {number}?\n{MANUAL[:2000]}"})
            reply = json.loads((await proxy.call(request(system=MANUAL * 8, messages=messages)))[1])
            messages.append({"role": "assistant", "content": reply["content"]})
            for _ in range(40):
                await let_writes_arrive()
                provider.advance(10)
                await asyncio.gather(*(asyncio.to_thread(each.interceptor.send_due) for each in proxies))
    return provider.bill().input_usd, [call.time for call in provider.calls if call.body["max_tokens"] < 50]


async def test_a_conversation_that_alternates_is_pinged_once(redis):
    bill_of_one, pings_of_one = await idle_conversation(1, redis.url_with(database=0))
    bill_of_two, pings_of_two = await idle_conversation(2, redis.url_with(database=1))
    pauses = [(time - 1_800_000_000) // 400 for time in pings_of_two]
    assert 0 < len(pauses) == len(set(pauses)) <= len(pings_of_one)
    assert bill_of_two <= 1.05 * bill_of_one
