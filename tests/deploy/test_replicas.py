"""The recipe for replicas: a real nginx in front of two real llama.cpp servers. The counts are theirs."""

from contextlib import contextmanager
from random import Random

import openai
import pytest

import warmfront
from benchmarks.prose import prose
from tests.deploy.servers import nginx
from tests.live.server import MODEL, llama_server
from tests.proxy.support import MANUAL, started
from warmfront.testing import FakeProvider

# An odd number, so that in rotation each conversation changes its replica on every turn.
CONVERSATIONS, TURNS = 3, 3


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas")
    with llama_server(folder / "one.log") as one, llama_server(folder / "two.log") as two:
        yield one, two


@contextmanager
def client_of(way, balancer):
    if way == "wrap":
        with warmfront.wrap(openai.OpenAI(base_url=f"{balancer}/v1", api_key="none")) as client:
            yield client
    else:
        with (
            started("proxy", "--upstream", balancer) as (_, url),
            openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client,
        ):
            yield client


def share_reused(client, seed):
    """Of the tokens that each turn shares with the one before it, the share that was read from the cache."""
    rng = Random(seed)
    histories = [[] for _ in range(CONVERSATIONS)]
    sizes, read, reusable = [0] * CONVERSATIONS, 0, 0
    for _ in range(TURNS):
        for number, messages in enumerate(histories):
            messages.append({"role": "user", "content": prose(rng, 120)})
            usage = client.chat.completions.create(model=MODEL, messages=messages, max_tokens=1).usage
            messages.append({"role": "assistant", "content": prose(rng, 10)})
            if sizes[number]:
                read += usage.prompt_tokens_details.cached_tokens
                reusable += sizes[number]
            sizes[number] = usage.prompt_tokens
    print(f"{seed}: {read:,} of {reusable:,} reusable tokens were read")
    return read / reusable


@pytest.mark.parametrize("way", ["wrap", "proxy"])
def test_a_conversation_stays_on_its_replica(way, replicas, tmp_path):
    with nginx(replicas, tmp_path) as balancer, client_of(way, balancer) as client:
        assert share_reused(client, way) > 0.95


def test_in_rotation_most_of_the_cache_is_lost(replicas, tmp_path):
    with nginx(replicas, tmp_path, in_rotation=True) as balancer, client_of("wrap", balancer) as client:
        assert share_reused(client, "rotation") < 0.5


def test_conversations_spread_over_the_replicas(tmp_path):
    one, two = FakeProvider(), FakeProvider()
    with (
        one.serve() as first,
        two.serve() as second,
        nginx([first, second], tmp_path) as balancer,
        client_of("wrap", balancer) as client,
    ):
        for number in range(40):
            messages = [
                {"role": "system", "content": MANUAL},
                {"role": "user", "content": f"Order {number}?"},
            ]
            client.chat.completions.create(model=MODEL, messages=messages)
    assert min(sum(bool(call.body) for call in each.calls) for each in (one, two)) >= 5
