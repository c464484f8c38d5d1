"""Repairs through the vendors' SDKs, against a provider that signs thinking and bills the cache."""

import random
from contextlib import closing
from functools import partial

import anthropic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import warmfront
from tests.repair.support import APIS, LOCAL, NAMES, POLICY, START, histories, prose, request, stamp, tools
from tests.repair.test_conversations import TEMPLATES, rendered
from tests.repair.test_lines import MARKER, clock, named, text
from warmfront.journal.state import open_state
from warmfront.testing import FakeProvider

TOOLS = tools(5)


class Chat:
    def __init__(self, provider, system, name="Zoe", opening=None, shuffle=False, stream=False, ticks=False):
        """The system prompt shows the time at which the chat began, or with `ticks` that of each call."""
        self._began = None if ticks else provider.clock()
        self._provider, self._system, self._name = provider, system, name
        self._rng, self._stream = random.Random(name) if shuffle else None, stream
        self.messages = [{"role": "user", "content": opening or f"I am {name}."}]

    def turn(self, client):
        self._provider.advance(10)
        arguments = {
            "model": "claude-sonnet-5-5",
            "max_tokens": 500,
            "thinking": {"type": "adaptive"},
            "system": self._system(self._name, self._began or self._provider.clock()),
            "tools": self._rng.sample(TOOLS, len(TOOLS)) if self._rng else TOOLS,
            "messages": self.messages,
        }
        if self._stream:
            with client.messages.stream(**arguments) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.messages.create(**arguments)
        assert reply.content[0].type == "thinking"
        self.messages += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": "Go on."},
        ]
        return reply.usage


def refusals(provider):
    return sum(call.status != 200 for call in provider.calls)


def is_warm(usage):
    return usage.cache_read_input_tokens > 10 * (usage.cache_creation_input_tokens + usage.input_tokens)


@pytest.fixture
def provider():
    return FakeProvider(now=START)


@pytest.fixture
def start(provider):
    """Each call is a process of its own, as far as memory goes."""
    stores = []

    def start(state=None):
        stores.extend([open_state(state)] if state else [])
        return warmfront.wrap(provider.anthropic(), repair=True, state=stores[-1] if state else None)

    yield start
    for store in stores:
        store.close()


def teach(provider, client, system):
    for name in NAMES[:3]:
        Chat(provider, system, name).turn(client)


@pytest.mark.parametrize(
    "options", [{"system": clock, "ticks": True}, {"system": lambda *_: POLICY, "shuffle": True}]
)
def test_without_repair_the_provider_refuses_these_applications(provider, options):
    chat, client = Chat(provider, **options), provider.anthropic()
    chat.turn(client)
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        chat.turn(client)


@pytest.mark.parametrize("system", [clock, named])
def test_signed_thinking_survives_a_restart_on_every_turn(provider, start, tmp_path, system):
    teach(provider, start(tmp_path / "state"), system)
    chat = Chat(provider, system, shuffle=True)
    assert all(is_warm(chat.turn(start(tmp_path / "state"))) for _ in range(5))
    assert refusals(provider) == 0


@pytest.mark.parametrize("system", [clock, named])
def test_lost_state_costs_one_retry_without_thinking(provider, start, system, caplog):
    teach(provider, client := start(), system)
    chat = Chat(provider, system)
    chat.turn(client), chat.turn(client)
    client = start()
    if system is clock:
        teach(provider, client, system)
    *_, usage = [chat.turn(client) for _ in range(5)]
    assert refusals(provider) == 1 and "retrying without it" in caplog.text
    assert is_warm(usage)
    assert str(provider.calls[-1].body).count("'signature'") == 4


def test_thinking_under_a_clock_that_ticks_is_left_out_after_two_refusals(provider, start):
    chat, client = Chat(provider, clock, ticks=True), start()
    *_, usage = [chat.turn(client) for _ in range(8)]
    assert refusals(provider) == 2 and is_warm(usage)


@pytest.mark.parametrize("stream", [False, True])
def test_conversations_that_open_alike_keep_their_own_lines(provider, start, stream):
    teach(provider, client := start(), clock)
    chats = []
    for _ in range(3):
        provider.advance(1)
        chats.append(Chat(provider, clock, opening="hi", stream=stream))
    assert all(is_warm(chat.turn(client)) for _ in range(4) for chat in chats)
    assert refusals(provider) == 0


def test_a_conversation_alternates_between_processes_and_outlasts_their_server(provider, start, redis_server):
    clients = [start(redis_server.url), start(redis_server.url)]
    for number, name in enumerate(NAMES[:3]):
        Chat(provider, clock, name).turn(clients[number % 2])
    chat = Chat(provider, clock, shuffle=True)
    assert all(is_warm(chat.turn(clients[number % 2])) for number in range(6))
    redis_server.stop()
    assert all(is_warm(chat.turn(clients[1])) for _ in range(2))
    assert is_warm(chat.turn(clients[0]))  # although this process has missed some turns
    assert refusals(provider) == 0


def send(client, api, body):
    if api == "responses":
        return client.responses.create(**body)
    return (client.chat.completions if "chat" in api else client.messages).create(**body)


@pytest.mark.parametrize("api", ["claude", "binding", "chat", "responses"])
def test_repair_cuts_a_faulty_applications_bill_to_a_quarter(api):
    def bill(system, shuffle, repair):
        provider, rng = FakeProvider(now=START), random.Random(0)
        client = provider.openai() if api in ("chat", "responses") else provider.anthropic()
        with closing(client):
            client = warmfront.wrap(client, repair=repair)
            for number in range(30):
                for turns in histories(number, 5):
                    provider.advance(10)
                    declared = rng.sample(TOOLS, len(TOOLS)) if shuffle else TOOLS
                    send(client, api, request(api, system(number, provider.clock()), turns, declared))
        assert refusals(provider) == 0
        return provider.bill().input_usd

    def faulty(name, now):
        return f"User: {name}\nTime: {stamp(now)}\n{POLICY}"

    assert bill(faulty, shuffle=True, repair=True) < bill(faulty, shuffle=True, repair=False) / 4


@pytest.mark.parametrize("reply", ["OK.", prose(3)], ids=["curt", "wordy"])
@pytest.mark.parametrize("api", ["claude", "binding", "chat"])
def test_a_repaired_application_costs_little_more_than_its_healthy_twin(api, reply):
    faults = {
        "timestamp": lambda name, now, rng: (clock(name, now), TOOLS),
        "user name": lambda name, now, rng: (named(name, now), TOOLS),
        "shuffled tools": lambda name, now, rng: (POLICY, rng.sample(TOOLS, len(TOOLS))),
    }

    def bill(head, policy):
        provider, rng = FakeProvider(now=START), random.Random(0)
        url = LOCAL + APIS[api][0]
        for number in range(30):
            turns = [("user", prose(3, number))]
            for step in range(rng.randint(3, 9)):
                provider.advance(15)
                system, declared = head(f"Customer {number}", provider.clock(), rng)
                provider.script(answer := f"{reply} ({number}, {step})")
                policy(provider, url, request(api, system, turns, declared))
                turns += [("assistant", answer), ("user", prose(6, rng.random()))]
        return provider.bill().input_usd

    def usual(provider, url, body):
        """Markers on the system prompt and on the end, which OpenAI marks by default."""
        if api == "chat":
            system = body["messages"][0]
            system["content"] = [text(system["content"], prompt_cache_breakpoint={"mode": "explicit"})]
        else:
            body |= {"system": [text(body["system"], **MARKER)], **MARKER}
        provider.send(url, body)

    def repaired(engine, provider, url, body):
        plan = engine.plan(url, body, now=provider.clock())
        engine.observe(plan, provider.send(url, plan.body))

    twin = bill(lambda *_: (POLICY, TOOLS), usual)
    for fault, head in faults.items():
        assert bill(head, usual) > 1.25 * twin, fault
        assert bill(head, partial(repaired, warmfront.Engine(repair=True))) <= 1.25 * twin, fault


def test_an_automatic_cache_reads_nine_tenths_of_a_prompt_with_a_clock():
    provider = FakeProvider(now=START, provider="vllm")
    client = warmfront.wrap(provider.openai(), repair=True, provider="vllm")
    for turns in histories("a", 5):
        provider.advance(10)
        usage = send(client, "local-chat", request("local-chat", clock("", provider.clock()), turns)).usage
    assert usage.prompt_tokens_details.cached_tokens > 0.9 * usage.prompt_tokens


@pytest.mark.parametrize(
    "system", [clock, named, lambda name, now: f"Hi.\n\n{name}\n{now}\n\n{POLICY}\n{name}!"]
)
@pytest.mark.parametrize("api", ["claude", "binding", "chat", "responses"])
def test_planning_a_repaired_request_again_changes_nothing(api, system):
    engine = warmfront.Engine(repair=True)
    url = LOCAL + {"chat": "/v1/chat/completions", "responses": "/v1/responses"}.get(api, "/v1/messages")
    for number, name in enumerate(NAMES[:6]):
        for step, turns in enumerate(histories(name, 3)):
            now = START + 60 * number + step
            plan = engine.plan(url, request(api, system(name, now), turns, TOOLS), now=now)
    assert plan.repairs
    assert engine.plan(url, plan.body, now=now).body == plan.body


@given(TEMPLATES, st.integers(0, 999))
def test_no_conversation_that_works_without_repair_is_refused_with_it(blocks, seed):
    provider, engine, rng = FakeProvider(now=START), warmfront.Engine(repair=True), random.Random(seed)
    url, bodies = LOCAL + "/v1/messages", []
    for _ in range(6):
        system = rendered(blocks, "binding", rng.choice(NAMES[:4]), rng.randrange(9))
        opening = rng.choice(["hi", f"{POLICY}\nTicket {rng.randrange(3)}"])
        body = request("binding", system, [("user", opening)], rng.sample(TOOLS[:2], 2))
        bodies.append(body | {"thinking": {"type": "adaptive"}})
    for body in rng.sample(bodies * 3, 18):
        provider.advance(5)
        plan = engine.plan(url, body, now=provider.clock())
        answer = provider.handle(url, plan.body)
        assert answer.status == 200, answer.error
        engine.observe(plan, answer.body)
        reply = {"role": "assistant", "content": answer.body["content"]}
        body["messages"] = [*body["messages"], reply, {"role": "user", "content": "More"}]


@pytest.mark.parametrize("kept", [1, 2])
def test_a_client_that_sends_only_its_latest_thinking_is_never_refused(provider, start, kept):
    teach(provider, client := start(), clock)
    chat = Chat(provider, clock)
    for _ in range(6):
        assert is_warm(chat.turn(client))
        for message in chat.messages[1 : -2 * kept : 2]:
            message["content"] = [part for part in message["content"] if part.type != "thinking"]
    assert refusals(provider) == 0
