"""boto3's real client, through `wrap`, against the fake provider on loopback."""

import copy
import json
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest, AWSResponse
from botocore.credentials import Credentials
from botocore.exceptions import ClientError, EndpointConnectionError
from hypothesis import given
from hypothesis import strategies as st

from tests.providers.support import START, bedrock, manual
from warmfront import Engine, prewarm, stats, strip, wrap
from warmfront.clients import interceptor_of
from warmfront.testing import Failure, FakeProvider, Refused, Reply, ToolCall

CLAUDE = "us.anthropic.claude-sonnet-5-5"
NOVA = "us.amazon.nova-pro-v1:0"
POINT = {"cachePoint": {"type": "default"}}
TOOLS = {"tools": [{"toolSpec": {"name": "look", "description": manual(90), "inputSchema": {"json": {}}}}]}


def question(text="Where is my order?", model=CLAUDE):
    messages = [{"role": "user", "content": [{"text": text}]}]
    return {"modelId": model, "system": [{"text": manual()}], "messages": messages}


def invocation(text):
    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 50, "system": manual()}
    return {"modelId": CLAUDE, "body": json.dumps(body | {"messages": [{"role": "user", "content": text}]})}


@pytest.fixture
def plain(url):
    with closing(bedrock(url)) as client:
        yield client


@pytest.fixture
def client(plain, provider):
    return wrap(plain, clock=provider.clock)


def converse(client, text):
    return client.converse(**question(text))["output"]["message"]["content"][0]["text"]


def converse_stream(client, text):
    events = client.converse_stream(**question(text))["stream"]
    return "".join(
        event["contentBlockDelta"]["delta"]["text"] for event in events if "contentBlockDelta" in event
    )


def invoke(client, text):
    return json.load(client.invoke_model(**invocation(text))["body"])["content"][0]["text"]


def invoke_stream(client, text):
    chunks = client.invoke_model_with_response_stream(**invocation(text))["body"]
    return "".join(json.loads(chunk["chunk"]["bytes"]).get("delta", {}).get("text", "") for chunk in chunks)


@pytest.mark.parametrize("ask", [converse, converse_stream, invoke, invoke_stream])
def test_each_operation_is_cached_and_metered(provider, client, ask):
    provider.reply = "It is on its way."
    assert [ask(client, f"Order {number}?") for number in range(6)] == ["It is on its way."] * 6
    total, bill = stats(client).total, provider.bill()
    assert (total.requests, total.read, total.write, total.fresh) == (6, bill.read, bill.write, bill.fresh)
    assert total.input_usd == pytest.approx(bill.input_usd) and bill.share < 0.3


def test_the_original_client_and_the_callers_request_stay_as_they_were(provider, plain, client):
    request = question()
    before = copy.deepcopy(request)
    wrap(client).converse(**request)
    plain.converse(**request)
    assert type(client) is type(plain) and request == before
    assert ["cachePoint" in json.dumps(call.body) for call in provider.calls] == [True, False]
    assert stats(client).total.requests == 1


def test_the_signature_covers_the_changed_body(plain, client):
    sent = []
    plain.meta.events.register("before-send", lambda request, **_: sent.append(request))
    converse(client, "Hello")
    [request] = sent
    headers = {name: value.decode() for name, value in request.headers.items() if isinstance(value, bytes)}
    signed = headers["Authorization"].partition("SignedHeaders=")[2].partition(",")[0].split(";")
    again = AWSRequest(
        "POST", request.url, {k: v for k, v in headers.items() if k.lower() in signed}, request.body
    )
    again.context["timestamp"] = headers["X-Amz-Date"]
    auth = SigV4Auth(Credentials("AKIDEXAMPLE", "dummy-secret-access-key"), "bedrock", "us-east-1")
    signature = auth.signature(auth.string_to_sign(again, auth.canonical_request(again)), again)
    assert b"cachePoint" in request.body and headers["Authorization"].endswith(signature)


def test_a_refusal_gets_the_original_once_more(provider, client):
    provider.script(Failure(400, "extraneous key [cachePoint] is not permitted"))
    assert converse(client, "One") == converse(client, "Two") == "OK."
    assert ["cachePoint" in json.dumps(call.body) for call in provider.calls] == [True, False, False]


def test_the_callers_own_mistake_comes_back_as_botocores_error(provider, client):
    provider.script(Failure(400, "Too long."), Failure(400, "Too long."))
    with pytest.raises(client.exceptions.ValidationException, match="Too long"):
        converse(client, "One")
    assert len(provider.calls) == stats(client).total.failed == 2


def test_botocores_own_retries_are_planned_too(provider, url, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    provider.script(Failure(429))
    with closing(wrap(bedrock(url, attempts=2))) as client:
        converse(client, "One")
    assert provider.calls[0].body == provider.calls[1].body and provider.calls[1].usage.write
    assert (stats(client).total.requests, stats(client).total.failed) == (2, 1)


def test_a_lost_connection_and_a_cancelled_stream_are_counted(provider, client):
    provider.reply, provider.duration = "word " * 50, 5.0
    events = client.converse_stream(**question())["stream"]
    next(iter(events))
    events.close()
    assert stats(client).total.partial == 1
    with FakeProvider().serve() as gone:
        lost = wrap(bedrock(gone))
    with pytest.raises(EndpointConnectionError):
        converse(lost, "One")
    assert stats(lost).total.failed == 1


def answer_in_process(provider, request, **_):
    headers = {name: value.decode() for name, value in request.headers.items() if isinstance(value, bytes)}
    answer = provider.handle(request.url, request.body, headers)
    return AWSResponse(
        request.url, answer.status, answer.headers, SimpleNamespace(stream=lambda: answer.chunks)
    )


def test_credentials_are_kept_apart_and_out_of_the_log(provider, url, tmp_path, monkeypatch):
    done, log = [], tmp_path / "calls.jsonl"
    with closing(wrap(bedrock(url, "AKIDONE"), log=log, listeners=[done.append])) as first:
        shared = interceptor_of(first)
        converse(first, "Hello")
    with closing(wrap(bedrock(url, "AKIDTWO"), interceptor=shared)) as second:
        converse(second, "Hello")
    for token in ("first-dummy-token", "second-dummy-token"):
        monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", token)
        with closing(wrap(bedrock("https://127.0.0.1:9", None), interceptor=shared)) as bearer:
            # A bearer token needs HTTPS, so the fake provider answers in process.
            bearer.meta.events.register("before-send", partial(answer_in_process, provider))
            converse(bearer, "Hello")
    shared.close()
    assert provider.calls[-1].headers["authorization"] == "Bearer second-dummy-token"
    assert len({call.plan.scope for call in done}) == 4
    assert not any(secret in log.read_text() for secret in ("AKID", "dummy"))


@pytest.mark.parametrize("ask", [converse_stream, invoke_stream])
def test_pings_are_signed_and_not_streamed(provider, plain, ask):
    client = wrap(plain, keep_alive=True, clock=provider.clock)
    for number in range(8):
        ask(client, f"Order {number}?")
        for _ in range(40):
            provider.advance(10)
            interceptor_of(client).send_due()
    interceptor_of(client).close()
    pings = [call for call in provider.calls if not call.url.endswith("-stream")]
    assert pings and len(pings) == stats(client).total.pings
    assert all(call.usage.read and "AKIDEXAMPLE" in call.headers["authorization"] for call in pings)


def test_prewarm(provider, client):
    prewarm(client, **question())
    converse(client, "Where is my order?")
    assert provider.calls[0].body["inferenceConfig"]["maxTokens"] == 1 and provider.calls[1].usage.read


@pytest.mark.parametrize("model", [CLAUDE, NOVA, "us.anthropic.claude-3-7-sonnet-20250219-v1:0"])
def test_an_agent_with_media_thinking_and_slow_tools_is_never_refused(provider, client, model):
    request = question(model=model) | {"toolConfig": TOOLS}
    request["messages"][0]["content"] += [
        {"image": {"format": "png", "source": {"bytes": b"\x89PNG"}}},
        {"document": {"format": "csv", "name": "orders", "source": {"bytes": b"a,b"}}},
    ]
    provider.reply = Reply(thinking="Hm." if model == CLAUDE else "", tool_calls=[ToolCall("look")])
    for _ in range(8):
        message = client.converse(**request)["output"]["message"]
        result = {
            "toolUseId": message["content"][-1]["toolUse"]["toolUseId"],
            "content": [{"text": manual(30)}],
        }
        request["messages"] += [message, {"role": "user", "content": [{"toolResult": result}]}]
        provider.advance(200 if len(request["messages"]) < 8 else 900)
    assert len(provider.calls) == 8 and provider.bill().read


def test_a_model_without_caching_gets_no_markers(provider, client):
    client.converse(**question(model="meta.llama3-70b-instruct-v1:0"))
    assert len(provider.calls) == 1 and stats(client).total.hit_rate == 0
    with pytest.raises(ClientError, match="AccessDenied"):
        client.converse(
            **question(model="anthropic.claude-3-haiku-20240307-v1:0") | {"system": [{"text": "a"}, POINT]}
        )


def test_other_clients_are_refused_with_the_reason(url):
    with (
        closing(bedrock(url, service="bedrock")) as client,
        pytest.raises(TypeError, match="bedrock-runtime"),
    ):
        wrap(client)


PARTS = [
    {"text": manual(90)},
    {"text": "Short."},
    {"document": {"format": "txt", "name": "a", "source": {"bytes": "YQ=="}}},
    {"document": {"format": "pdf", "name": "b", "source": {"bytes": "YQ=="}}},
    {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "s"}}},
    {"toolResult": {"toolUseId": "1", "content": [{"json": {"cachePoint": 1}}]}},
    POINT,
    {"cachePoint": {"type": "default", "ttl": "1h"}},
    {"cachePoint": {"type": "default", "ttl": ""}},
]


@given(
    st.lists(st.lists(st.sampled_from(PARTS), max_size=4), min_size=1, max_size=4),
    st.sampled_from([CLAUDE, NOVA]),
)
def test_misplaced_cache_points_are_mended_and_sound_ones_kept(contents, model):
    url = f"https://bedrock-runtime.us-east-1.amazonaws.com/model/{model}/converse"
    body = {"messages": [{"role": "user", "content": [*content, {"text": "End."}]} for content in contents]}
    engine, provider = Engine(), FakeProvider(now=START)
    plan = engine.plan(url, body, START)
    provider.send(url, plan.body)
    assert strip(plan.body) == strip(body)
    assert engine.plan(url, plan.body, START).body == plan.body
    try:
        provider.send(url, body)
    except Refused:
        return
    assert not any("mended" in reason for reason in plan.reasons)
