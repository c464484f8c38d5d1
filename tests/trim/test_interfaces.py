"""Trimming through the vendors' SDKs, the proxy and its command."""

import pytest

import warmfront
from tests.proxy.support import post, proxied, samples, started
from tests.trim.support import Agent, holds, notes_in, text
from warmfront import Engine
from warmfront.testing import FakeProvider


def long_request(target="anthropic"):
    agent = Agent(target, Engine())
    agent.call("get_order", {}, text("order"))
    agent.read(range(13))
    return agent.body()


SEND = {
    "anthropic": lambda client, body: client.messages.create(**body),
    "chat": lambda client, body: client.chat.completions.create(**body),
    "responses": lambda client, body: client.responses.create(**body),
}


@pytest.mark.parametrize("target", SEND)
def test_a_wrapped_client_trims_and_sends_the_same_after_a_restart(target, tmp_path):
    provider, body = FakeProvider(), long_request(target)
    for _ in range(2):
        plain = provider.anthropic() if target == "anthropic" else provider.openai()
        client = warmfront.wrap(plain, trim=True, trim_keep_tools=["get_order"], state=tmp_path / "state")
        SEND[target](client, body)
    first, second = provider.calls
    assert notes_in(first.body) == 3 and holds(first.body, text("order")) and not notes_in(body)
    assert second.usage.read > 0.95 * first.usage.input
    assert "trims" not in warmfront.stats(client).total.figures


def test_a_ping_keeps_the_trimmed_history_warm_and_claims_no_saving():
    agent = Agent(keep_alive=True)
    pings = []
    for start in range(0, 60, 4):
        agent.read(range(start, start + 4))
        for ping in agent.engine.due(agent.provider.clock() + 286):
            pings.append(ping)
            agent.engine.observe(ping, agent.provider.send(agent.url, ping.body, now=ping.time))
        agent.provider.advance(400)
    assert pings and not any(call.usage.write for call in agent.provider.calls if not call.body["max_tokens"])


async def test_the_proxy_trims_and_counts_it():
    provider = FakeProvider()
    async with proxied(provider, trim=True) as proxy:
        assert (await proxy.call(long_request()))[0] == 200
        _, page = await proxy.get("/metrics")
    [left_out] = [
        s.value
        for s in samples(page)
        if s.name.endswith("_total") and s.value and s.labels.get("figure") == "trimmed_tokens"
    ]
    assert notes_in(provider.calls[0].body) == 4 and 2_500 < left_out < 3_500


def test_the_command_takes_the_options(tmp_path):
    provider = FakeProvider()
    options = [
        "--trim",
        "--trim-keep-calls",
        2,
        "--trim-keep-tool",
        "get_order",
        "--state",
        tmp_path / "state",
    ]
    with provider.serve() as upstream, started("proxy", "--upstream", upstream, *options) as (_, url):
        post(f"{url}/v1/messages", long_request()).raise_for_status()
    assert notes_in(provider.calls[0].body) == 11
