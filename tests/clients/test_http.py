import gc
import json
from urllib.parse import urlsplit

import anthropic
import httpx
import httpx2
import openai
import pytest

from tests.clients.helpers import HOST, KEY, answer, chat, is_marked, question, through
from warmfront.clients import ROUTE_HEADER, Interceptor, interceptor_of, stats, wrap

MESSAGES = f"{HOST}/v1/messages"
libraries = pytest.mark.parametrize("library", [httpx2, httpx], ids=lambda library: library.__name__)


@libraries
def test_the_users_mounts_hooks_headers_and_timeouts_apply_to_the_planned_request(provider, library):
    seen = []

    def unused(request):
        raise AssertionError("the mount was passed over")

    class Own(library.Client):
        def send(self, request, **options):
            seen.append("subclass")
            return super().send(request, **options)

    http = Own(
        transport=library.MockTransport(unused),
        mounts={"all://127.0.0.1": library.MockTransport(lambda request: answer(provider, request, library))},
        headers={"x-team": "shop"},
        params={"tenant": "7"},
        timeout=12,
        event_hooks={
            "request": [seen.append],
            "response": [lambda response: seen.append(response.status_code)],
        },
    )
    client = wrap(openai.OpenAI(api_key=KEY, base_url=f"{HOST}/v1", http_client=http))
    client.chat.completions.create(**chat())
    subclass, request, status = seen
    assert (subclass, status) == ("subclass", 200)
    assert is_marked(json.loads(request.content))
    assert int(request.headers["content-length"]) == len(request.content)
    assert (request.headers["x-team"], request.url.params["tenant"]) == ("shop", "7")
    assert request.extensions["timeout"]["read"] == 12
    client.close()
    assert http.is_closed


def test_the_users_proxy_carries_the_call(provider):
    with provider.serve() as url:
        # Nothing listens at HOST, so only the proxy can answer.
        http = anthropic.DefaultHttpxClient(proxy=url)
        with wrap(anthropic.Anthropic(api_key=KEY, base_url=HOST, http_client=http, max_retries=0)) as client:
            client.messages.create(**question())
    assert provider.calls[0].headers["host"] == urlsplit(HOST).netloc
    assert is_marked(provider.calls[0].body)


@libraries
def test_a_wrapped_http_client_is_used_like_any_other(provider, library):
    transport = library.MockTransport(lambda request: answer(provider, request, library))
    with wrap(library.Client(transport=transport, base_url=HOST)) as client:
        assert isinstance(client, library.Client)
        client.headers["x-api-key"] = KEY
        assert client.post("/v1/messages", json=question()).json()["role"] == "assistant"
        with client.stream("POST", "/v1/messages", json=question(stream=True)) as response:
            assert "message_stop" in "".join(response.iter_text())
        assert client.get("/v1/models").status_code == 404
    assert stats(client).total.requests == 2
    assert stats(client).total.read > 3000
    with pytest.raises(RuntimeError, match="closed"):
        client.post("/v1/messages", json=question())


@libraries
async def test_wrapped_transports_over_a_real_socket(provider, library):
    with provider.serve() as url:
        sync, asynchronous = wrap(library.HTTPTransport()), wrap(library.AsyncHTTPTransport())
        assert isinstance(sync, library.BaseTransport)
        with library.Client(transport=sync) as client:
            for stream in (False, True):
                assert client.post(f"{url}/v1/messages", json=question(stream=stream)).elapsed
        async with library.AsyncClient(transport=asynchronous) as client:
            for stream in (False, True):
                assert (await client.post(f"{url}/v1/messages", json=question(stream=stream))).elapsed
    assert stats(sync).total.read + stats(asynchronous).total.read == provider.bill().read > 9000


def test_a_wrapped_transport_inside_a_wrapped_client_counts_nothing_twice(provider):
    transport = wrap(provider.transport())
    client = wrap(provider.anthropic(http_client=httpx2.Client(transport=transport)))
    client.messages.create(**question())
    assert (stats(client).total.requests, stats(transport).total.requests) == (1, 0)


@pytest.mark.parametrize(
    "content",
    [b"\x1f\x8b not json", b"[1]", b'{"messages": 7}', b'{"messages": [], "x": NaN}', b'{"a": "\\ud800"}'],
)
def test_what_cannot_be_read_is_forwarded_byte_for_byte(content):
    client = wrap(through(lambda request: httpx2.Response(200, content=request.content)))
    assert client.post(MESSAGES, content=content).content == content
    assert interceptor_of(client).unreadable == 1


def test_a_request_with_nothing_to_add_keeps_its_bytes():
    client = wrap(through(lambda request: httpx2.Response(200, content=request.content)))
    content = json.dumps(question(system="Short."), indent=3).encode()
    assert client.post(MESSAGES, content=content).content == content
    assert client.post(MESSAGES, content=iter([content])).content == content


def test_a_signed_request_is_metered_and_left_alone(provider):
    client = wrap(through(lambda request: answer(provider, request)))
    headers = {"authorization": "AWS4-HMAC-SHA256 Credential=AKIA/2027, Signature=1", ROUTE_HEADER: "signed"}
    client.post(MESSAGES, json=question(), headers=headers)
    assert provider.calls[0].body == question()
    assert provider.calls[0].headers[ROUTE_HEADER] == "signed"
    assert stats(client)["signed"].fresh > 3000


def test_a_reply_that_is_no_json_reaches_the_caller():
    client = wrap(through(lambda request: httpx2.Response(200, html="<p>Sign in to the network</p>")))
    assert "Sign in" in client.post(MESSAGES, json=question()).text
    total = stats(client).total
    assert (total.no_usage, total.hit_rate, total.input_usd) == (1, None, None)


@pytest.mark.parametrize("per_request", [False, True])
def test_credentials_that_the_http_client_adds_never_share_a_scope(provider, per_request):
    scopes = []
    shared = Interceptor(listeners=[lambda done: scopes.append(done.plan.scope)])
    for number in range(20):
        auth = httpx2.BasicAuth(f"user {number}", "dummy")
        client = httpx2.Client(transport=provider.transport(), auth=None if per_request else auth)
        for _ in range(2):
            wrap(client, interceptor=shared).post(
                MESSAGES, json=question(system="Hi."), **{"auth": auth} if per_request else {}
            )
        del auth, client
        gc.collect(0)
    assert len(set(scopes)) == 20


def test_repeated_and_non_ascii_headers_are_understood(provider):
    client = wrap(httpx2.Client(transport=provider.transport()))
    client.post(MESSAGES, json=question(), headers={ROUTE_HEADER: "환불".encode()})
    assert list(stats(client)) == ["환불"]
    betas = [("anthropic-beta", "oauth-2025-04-20"), ("anthropic-beta", "another")]
    logins = []
    interceptor_of(client).listeners.append(lambda done: logins.append(done.plan.attachment.identity))
    client.post(MESSAGES, json=question(), headers=betas)
    assert logins[0].subscription
