"""What an application has added to its client is kept, or `wrap` says that it cannot be."""

from functools import partial, reduce

import anthropic
import openai
import pytest
from google import genai

from tests.clients.helpers import HOST, KEY, answer, chat, is_marked, question, through
from tests.providers.support import bedrock, gemini
from warmfront import stats, wrap

AWS = {"aws_access_key": "AKIADUMMY", "aws_secret_key": KEY, "aws_region": "us-east-1"}


@pytest.mark.parametrize(
    ("sdk", "options", "resource", "request_"),
    [
        (openai.OpenAI, {"api_key": KEY, "base_url": f"{HOST}/v1"}, "chat.completions", chat()),
        (anthropic.Anthropic, {"api_key": KEY, "base_url": HOST}, "messages", question()),
        (
            anthropic.AnthropicBedrock,
            {**AWS, "base_url": HOST},
            "messages",
            question(model="anthropic.claude-sonnet-5-5"),
        ),
    ],
    ids=["openai", "anthropic", "bedrock"],
)
def test_a_subclass_with_its_own_constructor(provider, sdk, options, resource, request_):
    class Company(sdk):
        def __init__(self, tenant):
            self.tenant = tenant
            super().__init__(http_client=through(partial(answer, provider)), **options)
            self.desk = reduce(getattr, resource.split("."), self)

        @property
        def default_headers(self):
            return {**super().default_headers, "x-tenant": self.tenant}

    plain = Company("acme")
    client = wrap(wrap(plain), warn=False)
    reduce(getattr, resource.split("."), client).create(**request_)
    client.desk.create(**request_)
    plain.desk.create(**request_)
    assert type(client) is Company and stats(client).total.requests == 2
    assert [is_marked(call.body) for call in provider.calls] == [True, True, False]
    assert {call.headers["x-tenant"] for call in provider.calls} == {"acme"}


def test_a_subclass_of_geminis_client(provider):
    class Company(genai.Client):
        def __init__(self, tenant, url):
            super().__init__(api_key=KEY, http_options={"base_url": url})
            self.tenant = tenant

    with provider.serve() as url, Company("acme", url) as plain:
        client = wrap(plain)
        assert client.models.generate_content(model="gemini-2.5-flash", contents="Hi").text == "OK."
    assert (type(client), client.tenant, stats(client).total.requests) == (Company, "acme", 1)


def test_an_attribute_is_kept(provider):
    plain = provider.anthropic()
    plain.tenant = "acme"
    assert wrap(plain).tenant == "acme"


@pytest.mark.parametrize(
    ("make", "path"),
    [
        (lambda provider: provider.openai(), "chat.completions.create"),
        (lambda provider: provider.async_anthropic(), "beta.messages.stream"),
        (lambda provider: gemini(HOST), "aio.models.generate_content"),
        (lambda provider: bedrock(HOST), "converse"),
    ],
    ids=["openai", "anthropic", "gemini", "boto3"],
)
def test_a_patched_method_is_never_dropped_or_left_unplanned_in_silence(provider, make, path):
    client, (*resources, method) = make(provider), path.split(".")
    holder = reduce(getattr, resources, client)
    setattr(holder, method, partial(getattr(holder, method)))
    with pytest.raises(TypeError, match=f"client.{path}. Wrap the client first"):
        wrap(client)


def test_a_wrapped_client_can_be_patched(provider):
    client, traced = wrap(provider.anthropic()), []
    create = client.messages.create
    client.messages.create = lambda **request: traced.append(create(**request))
    wrap(client).messages.create(**question())
    assert len(traced) == stats(client).total.requests == 1
