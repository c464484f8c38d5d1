"""The engine's work, through the proxy, with the real SDKs and the fake provider's simulated bill."""

import asyncio
import json
import lzma

import anthropic
import msgspec
import openai
import pytest

from tests.proxy.support import GPT, KEY, MANUAL, Upstream, logged, proxied, request, until
from warmfront import Engine, strip
from warmfront.testing import FakeProvider
from warmfront.testing.server import MockServer
from warmfront.wire import detect_format

QUESTIONS = [f"Where is order {number}?" for number in range(6)]


async def use_messages(url, question, stream):
    async with anthropic.AsyncAnthropic(base_url=url, api_key=KEY) as client:
        reply = await client.messages.create(**request(question), stream=stream)
        return [event async for event in reply] if stream else reply


async def use_chat(url, question, stream):
    messages = [{"role": "developer", "content": MANUAL}, {"role": "user", "content": question}]
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
        reply = await client.chat.completions.create(model=GPT, messages=messages, **options)
        return [event async for event in reply] if stream else reply


async def use_responses(url, question, stream):
    items = [{"role": "developer", "content": MANUAL}, {"role": "user", "content": question}]
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
        reply = await client.responses.create(model=GPT, input=items, stream=stream)
        return [event async for event in reply] if stream else reply


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("use", [use_messages, use_chat, use_responses])
async def test_an_unmarked_application_pays_less_and_the_log_agrees(use, stream, tmp_path):
    provider, log = FakeProvider(), tmp_path / "calls.jsonl"
    async with proxied(provider, log=log) as proxy:
        for question in QUESTIONS[:4]:
            assert await use(proxy.url, question, stream)
    assert provider.bill().share < 0.4
    counts = [
        [(c.usage.read, c.usage.write, c.usage.fresh) for c in calls]
        for calls in (logged(log), provider.calls)
    ]
    assert counts[0] == counts[1]
    assert not any(secret in log.read_text() for secret in (KEY, "orders with care", "Where is"))


async def test_the_model_reads_the_same_words_and_keys_share_nothing():
    provider = FakeProvider()
    async with proxied(provider) as proxy:
        for key in ("first", "second", "first"):
            await proxy.call(request(), headers={"x-api-key": key})
    assert [strip(call.body) for call in provider.calls] == [request()] * 3
    assert [done.plan.expected_read > 0 for done in proxy.completed] == [False, False, True]


async def test_observing_changes_no_request():
    upstream, body = Upstream(), json.dumps(request(), indent=3).encode()
    async with proxied(upstream, observe_only=True) as proxy:
        for _ in range(2):
            await proxy.call(body)
    assert ([received.body for received in upstream.received], len(proxy.completed)) == ([body] * 2, 2)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("fan_out", "low", "high"), [(True, 0, 0.3), (False, 1, 1.3)])
async def test_sixteen_parallel_calls_on_one_cold_document(fan_out, low, high, stream):
    provider = FakeProvider(now=1_800_000_000, latency=0.4)
    document = {"type": "text", "text": MANUAL * 8}
    server, arrived = MockServer(provider), []

    async def answer(incoming):
        """Calls that are not held all arrive before the first is answered, however slow the machine."""
        arrived.append(incoming)
        await until(lambda: fan_out or len(arrived) == 16)
        return await server.handle(incoming)

    async with proxied(answer, fan_out=fan_out, max_wait=60) as proxy:
        bodies = [
            request([document, {"type": "text", "text": f"Part {n}?"}], stream=stream) for n in range(16)
        ]
        assert {status for status, _ in await asyncio.gather(*map(proxy.call, bodies))} == {200}
    assert provider.calls[0].usage.input > 20_000
    assert low < provider.bill().share <= high


async def idle_conversation(proxy, provider, headers, turns=6, gap=400):
    """A person who answers a little after the five minutes are up."""
    messages = []
    for number in range(turns):
        messages.append({"role": "user", "content": f"Question {number}?"})
        await proxy.call(request(system=MANUAL * 8, messages=messages, stream=True), headers=headers)
        messages.append({"role": "assistant", "content": "OK."})
        for _ in range(gap // 10):
            provider.advance(10)
            await asyncio.to_thread(proxy.interceptor.send_due)
    return [call for call in provider.calls if call.body["max_tokens"] < 50]


async def test_pings_carry_the_callers_headers_and_are_logged(tmp_path):
    provider, log = FakeProvider(now=1_800_000_000), tmp_path / "calls.jsonl"
    async with proxied(provider, keep_alive=True, clock=provider.clock, log=log) as proxy:
        pings = await idle_conversation(proxy, provider, {"anthropic-beta": "b", "idempotency-key": "once"})
    assert len(pings) == sum(entry.ping for entry in logged(log)) > 0
    for ping in pings:
        assert (ping.status, ping.usage.write, ping.usage.read > 20_000) == (200, 0, True)
        assert (ping.headers["x-api-key"], ping.headers["anthropic-beta"]) == (KEY, "b")
        assert "idempotency-key" not in ping.headers


@pytest.mark.parametrize(
    ("keep_alive", "headers"), [(False, {}), (True, {"x-api-key": "sk-ant-oat01-dummy"})]
)
async def test_no_ping_is_sent_unasked_or_on_a_subscription(keep_alive, headers):
    provider = FakeProvider(now=1_800_000_000)
    async with proxied(provider, keep_alive=keep_alive, clock=provider.clock) as proxy:
        assert await idle_conversation(proxy, provider, headers) == []


@pytest.mark.parametrize("options", [{}, {"override": True, "keep_alive": True}])
def test_leaving_messages_undecoded_changes_no_plan(shared, options):
    eager, lazy, changed = Engine(**options), Engine(**options), 0
    with lzma.open(shared / "recorded" / "cache-hits.jsonl.xz") as lines:
        for now, row in enumerate(map(json.loads, lines)):
            if format := detect_format(row["url"]):
                body = format.decode(json.dumps(row["request"]).encode())
                expected = eager.plan(row["url"], row["request"], now, row["scope"])
                plan = lazy.plan(row["url"], body, now, row["scope"])
                assert (json.loads(msgspec.json.encode(plan.body)), plan.notes) == (
                    expected.body,
                    expected.notes,
                )
                changed += plan.changed
    assert changed > 20


async def test_history_that_needs_no_marker_keeps_its_very_bytes():
    turns = [
        {"role": role, "content": f"é {n}"} for n, role in enumerate(["user", "assistant"] * 3 + ["user"])
    ]
    upstream = Upstream()
    async with proxied(upstream) as proxy:
        await proxy.call(request(messages=turns))
    [received] = upstream.received
    assert b"cache_control" in received.body
    assert json.dumps(turns[1]).encode() in received.body
    assert strip(json.loads(received.body)) == request(messages=turns)


@pytest.mark.parametrize(
    "action", ["generateContent?", "streamGenerateContent?", "streamGenerateContent?alt=sse&"]
)
async def test_gemini_is_metered_and_a_key_in_the_query_stays_out_of_the_log(action, tmp_path):
    provider, log = FakeProvider(), tmp_path / "calls.jsonl"
    body = {"contents": [{"role": "user", "parts": [{"text": MANUAL * 2}]}]}
    async with proxied(provider, log=log, record=True) as proxy:
        for _ in range(2):
            await proxy.call(body, f"/v1beta/models/gemini-2.5-flash:{action}key=AIzaDummy")
    assert [entry.usage.read for entry in logged(log)] == [0, provider.calls[1].usage.read] != [0, 0]
    assert ("AIzaDummy" in provider.calls[1].url, "AIzaDummy" in log.read_text()) == (True, False)
