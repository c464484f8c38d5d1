"""google-genai's real client, through `wrap`, against the fake provider on loopback."""

import gc
import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from google.genai import errors
from google.oauth2.credentials import Credentials

from tests.providers.support import gemini, manual
from warmfront import Rulebook, stats, wrap
from warmfront.audit import audit
from warmfront.clients import interceptor_of
from warmfront.testing import Failure

MODEL = "gemini-3.5-flash"
CONFIG = {"system_instruction": manual(), "automatic_function_calling": {"disable": True}}


def ask(client, text="Where is my order?", model=MODEL, **config):
    return client.models.generate_content(model=model, contents=text, config=CONFIG | config).text


def ask_every(seconds, count, client, provider, **options):
    for number in range(count):
        assert ask(client, f"Order {number}?", **options) == "OK."
        provider.advance(seconds)


def upkeep(provider):
    return [call for call in provider.calls if "cachedContents" in call.url]


def assert_metered(client, provider):
    total, bill = stats(client).total, provider.bill()
    assert (total.requests, total.read, total.fresh) == (bill.requests, bill.read, bill.fresh)
    assert (total.input_usd, total.uncached_usd) == pytest.approx((bill.input_usd, bill.uncached_usd))


@pytest.fixture
def storing(provider, url):
    with wrap(gemini(url), cache_objects=True, clock=provider.clock) as client:
        yield client


async def test_every_way_to_call_is_metered_and_nothing_is_changed(provider, url):
    plain = gemini(url)
    client = wrap(plain, clock=provider.clock)
    request = {"model": MODEL, "contents": "Hello", "config": CONFIG}
    provider.reply = "Two words."
    texts = [
        client.models.generate_content(**request).text,
        "".join(chunk.text for chunk in client.models.generate_content_stream(**request)),
        (await client.aio.models.generate_content(**request)).text,
        "".join([chunk.text async for chunk in await client.aio.models.generate_content_stream(**request)]),
        client.chats.create(model=MODEL, config=CONFIG).send_message("Hello").text,
    ]
    await client.aio.aclose()
    assert texts == ["Two words."] * 5 and type(client) is type(plain)
    assert_metered(client, provider)
    assert provider.bill().hit_rate > 0.75
    plain.models.generate_content(**request)
    assert provider.calls[-1].body == provider.calls[0].body and stats(client).total.requests == 5


def test_either_client_outlives_the_other(url):
    plain = gemini(url)
    wrap(plain)
    client = wrap(wrap(gemini(url)))
    gc.collect()
    assert ask(plain) == ask(client) == "OK." and stats(client).total.requests == 1


def test_interactions_are_metered_with_their_stored_history(provider, url):
    client = wrap(gemini(url), clock=provider.clock)
    request = {"model": "gemini-4-neon", "system_instruction": manual()}
    first = client.interactions.create(input="Hello", **request)
    events = list(
        client.interactions.create(input="And?", previous_interaction_id=first.id, stream=True, **request)
    )
    assert events[-1].event_type == "interaction.completed"
    assert_metered(client, provider)
    before, after = (call.usage for call in provider.calls)
    assert after.read == pytest.approx(before.input - 2050, abs=2)


@pytest.mark.parametrize("query", ["?alt=sse&key=dummy", "?key=dummy"])
def test_rest_streams_in_both_framings(provider, url, query):
    provider.reply = "Three short words."
    body = {"system_instruction": {"parts": {"text": manual()}}, "contents": {"parts": [{"text": "Hello"}]}}
    with wrap(httpx2.Client(trust_env=False), clock=provider.clock) as client:
        for _ in range(2):
            assert (
                "words."
                in client.post(f"{url}/v1beta/models/{MODEL}:streamGenerateContent{query}", json=body).text
            )
    assert_metered(client, provider)
    assert stats(client).total.read and not stats(client).total.partial


def test_the_audit_names_a_timestamp(provider, url, tmp_path):
    client = wrap(gemini(url), log=tmp_path / "log", record=True, clock=provider.clock, warn=False)
    for minute in range(12):
        ask(client, f"Order {minute}?", system_instruction=f"Time: 2027-01-15 08:{minute:02}:00\n{manual()}")
        provider.advance(60)
    interceptor_of(client).close()
    assert audit([tmp_path / "log"]).findings[0].cause == "timestamp"


def test_no_object_without_opting_in(provider, url):
    ask_every(600, 10, wrap(gemini(url), clock=provider.clock), provider)
    assert not upkeep(provider)


@pytest.mark.parametrize(
    ("seconds", "model"), [(30, MODEL), (7200, MODEL), (1500, "gemini-2.5-flash"), (600, "gemini-4-neon")]
)
def test_no_object_where_it_would_not_pay_or_does_not_exist(provider, storing, seconds, model):
    ask_every(seconds, 15, storing, provider, model=model)
    assert not upkeep(provider)


def test_an_object_is_made_used_extended_and_deleted(provider, storing):
    tools = [{"function_declarations": [{"name": "look"}]}]
    ask_every(
        600, 30, storing, provider, tools=tools, tool_config={"function_calling_config": {"mode": "ANY"}}
    )
    made, *extended = upkeep(provider)
    assert {"systemInstruction", "tools", "toolConfig"} <= made.body.keys()
    assert extended and all(list(call.body) == ["ttl"] for call in extended)
    assert all(call.status == 200 for call in provider.calls)
    assert provider.bill().share < 0.45
    assert_metered(storing, provider)
    assert len(storing.caches.list()) == 1
    storing.close()
    assert len(storing.caches.list()) == 0


def test_an_idle_object_runs_out_and_is_not_named_again(provider, storing):
    ask_every(600, 8, storing, provider)
    name = provider.calls[-1].body["cachedContent"]
    provider.advance(3600)
    assert ask(storing) == "OK." and provider.calls[-1].body.get("cachedContent") != name
    assert all(call.status == 200 for call in provider.calls)


def test_a_shared_document_goes_into_the_object_and_the_model_reads_the_same(provider, storing):
    def turn(role, text):
        return {"role": role, "parts": [{"text": text}]}

    for number in range(8):
        contents = [turn("user", manual(topic="Clause")), turn("model", "Read."), turn("user", f"{number}?")]
        storing.models.generate_content(model=MODEL, contents=contents, config=CONFIG)
        provider.advance(600)
    made = upkeep(provider)[0].body
    assert made["contents"] + provider.calls[-1].body["contents"] == contents
    assert made["systemInstruction"] == provider.calls[0].body["systemInstruction"]
    assert provider.calls[-1].usage.fresh < 10


def test_another_system_prompt_never_gets_the_object(provider, storing):
    ask_every(600, 8, storing, provider)
    ask(storing, system_instruction=manual() + "Answer in French.")
    assert ["cachedContent" in call.body for call in provider.calls[-2:]] == [True, False]
    assert "French" in json.dumps(provider.calls[-1].body)


def test_an_object_that_someone_deleted_costs_one_retry(provider, storing):
    ask_every(600, 8, storing, provider)
    storing.caches.delete(name=storing.caches.list()[0].name)
    ask_every(60, 3, storing, provider)
    assert [call.status for call in provider.calls if call.status != 200] == [403]


def test_the_callers_own_error_comes_back_and_the_object_stays(provider, storing):
    ask_every(600, 8, storing, provider)
    provider.script(Failure(400, "Bad schema."), Failure(400, "Bad schema."))
    with pytest.raises(errors.ClientError, match="Bad schema"):
        ask(storing)
    assert ask(storing) == "OK." and "cachedContent" in provider.calls[-1].body


def test_a_refusal_to_make_an_object_breaks_no_call(provider, url, caplog):
    generous = Rulebook({"models": {MODEL: {"minimum": 100}}})
    with wrap(gemini(url), cache_objects=True, clock=provider.clock, rules=generous) as client:
        ask_every(600, 9, client, provider, system_instruction=manual(20))
    assert [call.status for call in upkeep(provider)] == [400]
    assert "refused to make a cache object" in caplog.text


def test_parallel_calls_make_one_object(provider, storing):
    while not upkeep(provider):
        provider.advance(600)
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(lambda number: ask(storing, f"{number}?"), range(4))) == {"OK."}
        assert len(provider.calls) < 200
    assert len(upkeep(provider)) == 1


async def test_objects_on_google_cloud_from_asynchronous_streams(provider, url, tmp_path):
    cloud = gemini(
        url, api_key=None, vertexai=True, project="p", location="global", credentials=Credentials("dummy")
    )
    client = wrap(cloud, cache_objects=True, clock=provider.clock, log=tmp_path / "log")
    for number in range(10):
        stream = await client.aio.models.generate_content_stream(
            model=MODEL, contents=f"{number}?", config=CONFIG
        )
        assert [chunk.text async for chunk in stream] == ["OK."]
        provider.advance(600)
    await client.aio.aclose()
    made = upkeep(provider)[0]
    assert made.url.endswith("/projects/p/locations/global/cachedContents")
    assert made.body["model"] == f"projects/p/locations/global/publishers/google/models/{MODEL}"
    assert_metered(client, provider)
    interceptor_of(client).close()
    assert audit([tmp_path / "log"]).input_usd == pytest.approx(provider.bill().input_usd)
    client.close()
    assert upkeep(provider)[-1].usage.stored < 0
