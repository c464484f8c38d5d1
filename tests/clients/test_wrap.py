import copy
import gc
import json

import anthropic
import httpx2
import openai
import pytest

from tests.clients.helpers import CLAUDE, GPT, HANDBOOK, HOST, KEY, answer, chat, is_marked, question, through
from tests.journal.helpers import read
from warmfront.clients import ROUTE_HEADER, Interceptor, interceptor_of, route, stats, wrap
from warmfront.testing import Failure


def test_one_line_cuts_the_bill_over_a_real_socket(provider):
    with provider.serve() as url, wrap(anthropic.Anthropic(api_key=KEY, base_url=url)) as client:
        gc.collect()  # the unwrapped client closes its connections when it is collected
        assert type(client) is anthropic.Anthropic
        for number in range(10):
            assert client.messages.create(**question(f"Order {number}?")).content[0].text == "OK."
    assert client.is_closed()
    bill, total = provider.bill(), stats(client).total
    assert bill.share < 0.25
    assert (total.requests, total.read, total.write, total.fresh) == (10, bill.read, bill.write, bill.fresh)
    assert total.hit_rate == bill.hit_rate
    assert total.saved_usd == pytest.approx(bill.uncached_usd - bill.input_usd)


async def test_async_clients_over_a_real_socket(provider):
    with provider.serve() as url:
        async with (
            wrap(anthropic.AsyncAnthropic(api_key=KEY, base_url=url)) as claude,
            wrap(openai.AsyncOpenAI(api_key=KEY, base_url=url + "/v1")) as gpt,
        ):
            for text in "abc":
                await claude.messages.create(**question(text))
                await gpt.chat.completions.create(**chat(text))
    assert (type(claude), type(gpt)) == (anthropic.AsyncAnthropic, openai.AsyncOpenAI)
    assert stats(claude).total.hit_rate > 0.6
    assert stats(gpt).total.hit_rate > 0.6


def test_openai_responses(provider):
    client = wrap(provider.openai())
    for text in "abc":
        reply = client.responses.create(model=GPT, input=chat(text)["messages"])
    assert reply.usage.input_tokens_details.cached_tokens > 3000
    assert stats(client).total.read == provider.bill().read


def test_azure_deployments(provider, log):
    azure = openai.AzureOpenAI(
        api_key=KEY,
        api_version="2026-10-01",
        azure_endpoint=HOST,
        http_client=through(lambda r: answer(provider, r)),
    )
    client = wrap(azure, log=log)
    for text in "abc":
        client.chat.completions.create(**chat(text))
    assert type(client) is openai.AzureOpenAI
    assert provider.calls[0].url == f"{HOST}/openai/deployments/{GPT}/chat/completions?api-version=2026-10-01"
    assert stats(client).total.read == provider.bill().read > 0


def cloud_client(kind, provider, asynchronous=False):
    http = through(lambda request: answer(provider, request), asynchronous)
    name = "Async" * asynchronous + "Anthropic" + kind
    options = (
        {"aws_access_key": "AKIADUMMY", "aws_secret_key": KEY, "aws_region": "us-east-1"}
        if kind == "Bedrock"
        else {"access_token": KEY, "region": "global", "project_id": "shop"}
    )
    base = HOST if kind == "Bedrock" else f"{HOST}/v1"
    return getattr(anthropic, name)(base_url=base, http_client=http, max_retries=0, **options)


@pytest.mark.parametrize("kind", ["Bedrock", "Vertex"])
def test_claude_on_the_clouds(provider, log, kind):
    plain = cloud_client(kind, provider)
    client = wrap(wrap(plain), log=log)
    model = "anthropic.claude-sonnet-5-5" if kind == "Bedrock" else "claude-sonnet-5-5"
    client.messages.create(**question("a", model=model), extra_headers={ROUTE_HEADER: "cloud"})
    with client.messages.stream(**question("b", model=model)) as stream:
        assert stream.get_final_text() == "OK."
    assert type(client) is type(plain)
    assert stats(client).total.requests == 2
    assert stats(client).total.read == provider.bill().read > 3000
    assert read(log)[0].route == "cloud"
    assert ROUTE_HEADER not in json.dumps(provider.calls[0].headers)


async def test_bedrock_signs_the_planned_body(provider, monkeypatch):
    from botocore.auth import SigV4Auth

    signed, sign = [], SigV4Auth.add_auth
    monkeypatch.setattr(SigV4Auth, "add_auth", lambda self, new: (signed.append(new.data), sign(self, new)))
    client = wrap(cloud_client("Bedrock", provider, asynchronous=True))
    await client.messages.create(**question(model="anthropic.claude-sonnet-5-5"))
    assert is_marked(provider.calls[0].body)
    assert [json.loads(data) for data in signed] == [provider.calls[0].body]


def test_the_callers_objects_and_client_stay_as_they_were(provider):
    plain = provider.anthropic(timeout=7, max_retries=1, default_headers={"x-team": "shop"})
    client, request = wrap(plain), question()
    before = copy.deepcopy(request)
    client.messages.create(**request)
    plain.messages.create(**request)
    assert request == before
    assert [is_marked(call.body) for call in provider.calls] == [True, False]
    assert (client.timeout, client.max_retries, provider.calls[0].headers["x-team"]) == (7, 1, "shop")
    planned, untouched = ({**call.headers, "content-length": ""} for call in provider.calls)
    assert planned == untouched


def test_raw_responses_and_other_endpoints_work_as_before(provider):
    client = wrap(provider.anthropic())
    assert client.messages.with_raw_response.create(**question()).parse().content[0].text == "OK."
    with client.messages.with_streaming_response.create(**question()) as response:
        assert json.loads(b"".join(response.iter_bytes()))["role"] == "assistant"
    assert client.beta.messages.create(**question()).usage.cache_read_input_tokens > 0
    counted = {name: value for name, value in question().items() if name != "max_tokens"}
    assert client.messages.count_tokens(**counted).input_tokens > 3000
    assert stats(client).total.requests == 3


@pytest.mark.parametrize("sdk", ["anthropic", "openai"])
def test_wrapping_twice_is_harmless(provider, log, sdk):
    once = wrap(getattr(provider, sdk)())
    assert interceptor_of(wrap(once)) is interceptor_of(once)
    twice = wrap(once, log=log).with_options(timeout=5)
    if sdk == "openai":
        twice.chat.completions.create(**chat())
    else:
        twice.messages.create(**question())
    assert (stats(once).total.requests, stats(twice).total.requests, len(read(log))) == (0, 1, 1)


def test_clients_can_share_an_interceptor(provider):
    shared = Interceptor(route="all")
    for text in "ab":
        with wrap(provider.anthropic(), interceptor=shared) as client:
            client.messages.create(**question(text))
    assert shared.stats()["all"].requests == 2


def test_route_labels_from_the_nearest_to_the_farthest(provider):
    client = wrap(provider.anthropic(), route="default")
    with route("block"):
        client.messages.create(**question(), extra_headers={ROUTE_HEADER: "header"})
        client.messages.create(**question())
    client.messages.create(**question())
    assert list(stats(client)) == ["header", "block", "default"]
    assert ROUTE_HEADER not in provider.calls[0].headers


@pytest.mark.parametrize("hooks", [[], [httpx2.Response.raise_for_status]], ids=["plain", "raising hook"])
def test_a_host_that_refuses_markers_gets_the_original_and_is_remembered(provider, log, hooks):
    sent = []

    def gateway(request):
        sent.append(request)
        if is_marked(json.loads(request.content)):
            return httpx2.Response(
                400, json={"error": {"message": "cache_control: extra inputs not permitted"}}
            )
        return answer(provider, request)

    http = through(gateway)
    http.event_hooks["response"] = hooks
    client = wrap(provider.anthropic(http_client=http), log=log)
    for _ in range(2):
        reply = client.messages.create(**question(), extra_headers={"Idempotency-Key": "one"})
        assert reply.content[0].text == "OK."
    assert [is_marked(json.loads(request.content)) for request in sent] == [True, False, False]
    assert [request.headers.get("idempotency-key") for request in sent] == ["one", None, "one"]
    assert [entry.status for entry in read(log)] == [400, 200, 200]


async def test_a_request_that_is_wrong_in_itself_raises_the_sdks_error(provider):
    provider.script(Failure(400, "first"), Failure(400, "prompt is too long"))
    client = wrap(provider.async_anthropic())
    with pytest.raises(anthropic.BadRequestError, match="too long"):
        await client.messages.create(**question())
    await client.messages.create(**question())
    assert [is_marked(call.body) for call in provider.calls] == [True, False, True]


@pytest.mark.parametrize("status", [429, 500])
def test_the_sdks_own_retries_are_planned_and_counted(provider, status):
    provider.script(Failure(status, headers={"retry-after-ms": "1"}))
    client = wrap(provider.openai(max_retries=1))
    client.chat.completions.create(**chat())
    assert [call.status for call in provider.calls] == [status, 200]
    assert (stats(client).total.requests, stats(client).total.failed) == (2, 1)


def test_a_broken_connection_raises_the_sdks_error_and_is_logged(provider, log):
    def refuse(request):
        raise httpx2.ConnectError("refused")

    client = wrap(provider.anthropic(http_client=through(refuse)), log=log)
    with pytest.raises(anthropic.APIConnectionError):
        client.messages.create(**question())
    assert [(entry.status, entry.usage) for entry in read(log)] == [(0, None)]


@pytest.mark.parametrize("method", ["plan", "observe", "sent_outline"])
def test_a_fault_of_our_own_never_fails_a_call(provider, log, caplog, monkeypatch, method):
    def fail(*arguments, **options):
        raise ValueError(HANDBOOK)

    client = wrap(provider.anthropic(), log=log, listeners=[fail])
    monkeypatch.setattr(interceptor_of(client).engine, method, fail)
    assert client.messages.create(**question()).content[0].text == "OK."
    assert "warmfront met a ValueError" in caplog.text
    assert "Rule 1" not in caplog.text


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda client: wrap("sk-key"), TypeError, "cannot take a str"),
        (lambda client: wrap(anthropic.Anthropic), TypeError, r"write wrap\(Anthropic\(\)\)"),
        (lambda client: wrap(client.messages), TypeError, "cannot take a Messages"),
        (lambda client: wrap(client, keepalive=True), TypeError, "no option 'keepalive'.*keep_alive"),
        (lambda client: wrap(client, record=True), ValueError, "needs log="),
        (lambda client: wrap(client, route="a\nb"), ValueError, "printable"),
        (lambda client: wrap(client, max_wait=-1), ValueError, "max_wait"),
        (lambda client: wrap(client, interceptor=Interceptor(), route="a"), TypeError, "to the Interceptor"),
        (lambda client: stats(client), ValueError, "not wrapped"),
    ],
)
def test_mistakes_are_named(provider, call, error, message):
    with pytest.raises(error, match=message):
        call(provider.anthropic())


def test_thinking_that_was_bound_to_a_lost_repair_is_dropped_once(provider, log):
    def ask(client, number, messages):
        system = f"The time is 2027-01-04 10:{number:02}:00.\n{HANDBOOK}"
        return client.messages.create(
            **question(system=system, messages=messages, thinking={"type": "adaptive"})
        )

    first = wrap(provider.anthropic(), repair=True, warn=False)
    for number in range(6):
        opening = [{"role": "user", "content": f"Order {number}?"}]
        reply = ask(first, number, opening)
    history = [
        *opening,
        {"role": "assistant", "content": reply.content},
        {"role": "user", "content": "More."},
    ]
    restarted = wrap(provider.anthropic(), repair=True, log=log)
    assert ask(restarted, 6, history).content[-1].text == "OK."
    refused, accepted = read(log)
    assert (refused.status, accepted.status) == (400, 200)
    assert [entry.sent.segments[3].has_thinking for entry in (refused, accepted)] == [True, False]
    assert accepted.outline.segments[3].has_thinking


@pytest.mark.parametrize(
    "option",
    [
        {"keep_alive": "false"},
        {"scope": 5},
        {"state": 5},
        {"max_wait": "3"},
        {"listeners": print},
        {"rules": {}},
        {"otel": "yes"},
    ],
    ids=lambda option: next(iter(option)),
)
def test_an_option_of_the_wrong_type_is_refused_by_name(provider, option):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(option))}= takes"):
        wrap(provider.anthropic(), **option)


def test_rules_can_be_given_as_a_file(provider, tmp_path):
    (path := tmp_path / "rules.toml").write_text(f'[models."{CLAUDE}"]\nminimum = 100000\n')
    wrap(provider.anthropic(), rules=path).messages.create(**question())
    assert not is_marked(provider.calls[0].body)


def test_an_sdk_that_is_too_old_for_its_hook_is_told_the_version_needed(provider, monkeypatch):
    from google import genai
    from google.genai._api_client import BaseApiClient

    gemini = genai.Client(api_key=KEY, http_options={"base_url": HOST})
    bedrock = cloud_client("Bedrock", provider)
    monkeypatch.delattr(BaseApiClient, "_use_google_auth_sync")
    monkeypatch.delattr(anthropic._base_client.BaseClient, "middleware")
    with pytest.raises(TypeError, match=r"google-genai 1\.69 or later"):
        wrap(gemini)
    with pytest.raises(TypeError, match=r"anthropic 0\.108 or later for AnthropicBedrock"):
        wrap(bedrock)
