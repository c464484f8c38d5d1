"""Each host gets only what it takes, and its own usage fields are read."""

import json

import anthropic
import httpx2
import openai
import pytest

from tests.providers.support import START, manual
from warmfront import Engine, stats, wrap
from warmfront.audit import audit
from warmfront.clients import interceptor_of
from warmfront.testing import FakeProvider
from warmfront.wire import FORMATS

CACHE_FIELDS = (
    "cache_control", "cachePoint", "prompt_cache_breakpoint", "prompt_cache_key", "prompt_cache_options",
    "prompt_cache_retention",
)  # fmt: skip
MARKER, KEY = {"cache_control"}, {"prompt_cache_key"}
BREAKPOINTS = {"prompt_cache_breakpoint", "prompt_cache_options"}
CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
VERTEX = "us-east5-aiplatform.googleapis.com/v1/projects/p/locations/l/publishers/anthropic/models/"
HOSTS = [
    (f"{VERTEX}claude-opus-5:rawPredict", "", MARKER),
    ("acme.services.ai.azure.com/anthropic" + MESSAGES, "claude-opus-5", MARKER),
    ("acme.openai.azure.com/openai/deployments/gpt-4o/chat/completions", "gpt-4o", KEY),
    ("acme.openai.azure.com/openai" + RESPONSES, "gpt-6-sol", BREAKPOINTS),
    ("acme.openai.azure.com/openai" + RESPONSES, "prod-chat", set()),
    ("bedrock-mantle.us-east-1.api.aws/openai" + RESPONSES, "openai.gpt-6-sol", BREAKPOINTS),
    ("openrouter.ai/api" + CHAT, "anthropic/claude-sonnet-4.6", MARKER | KEY),
    ("openrouter.ai/api" + CHAT, "openai/gpt-5.6-sol", BREAKPOINTS),
    ("openrouter.ai/api" + CHAT, "google/gemini-2.5-flash", KEY),
    ("openrouter.ai/api" + CHAT, "qwen/qwen4-max", KEY),
    ("generativelanguage.googleapis.com/v1beta/openai/chat/completions", "gemini-2.5-flash", set()),
    ("api.deepseek.com/chat/completions", "deepseek-flash", set()),
    ("api.deepseek.com/anthropic" + MESSAGES, "deepseek-flash", set()),
    ("dashscope-intl.aliyuncs.com/compatible-mode" + CHAT, "qwen4-max", MARKER),
    ("dashscope-intl.aliyuncs.com/compatible-mode" + CHAT, "qwen3-30b-a3b", set()),
    ("api.moonshot.ai" + CHAT, "kimi-k3", set()),
    ("api.moonshot.ai/anthropic" + MESSAGES, "kimi-k3", MARKER),
    ("api.minimax.io/anthropic" + MESSAGES, "MiniMax-M2.7", set()),
    ("api.x.ai" + CHAT, "grok-4.3", set()),
    ("api.x.ai" + RESPONSES, "grok-4.3", KEY),
    ("api.mistral.ai" + CHAT, "mistral-medium-latest", KEY),
    ("api.groq.com/openai" + CHAT, "openai/gpt-oss-120b", set()),
]


def request(url, model, question):
    system, user = manual(), {"role": "user", "content": question}
    if url.endswith(("messages", "Predict")):
        named = {"model": model} if model else {"anthropic_version": "vertex-2023-10-16"}
        return {**named, "max_tokens": 50, "system": system, "messages": [user]}
    return {
        "model": model,
        "input" if url.endswith(RESPONSES) else "messages": [{"role": "system", "content": system}, user],
    }


def run(url, model, gap=20, count=12, engine=None):
    engine, provider, plans = engine or Engine(), FakeProvider(now=START), []
    for number in range(count):
        plan = engine.plan(f"https://{url}", request(url, model, f"Order {number}?"), provider.clock())
        usage = engine.observe(plan, provider.send(plan.url, plan.body))
        billed = provider.calls[-1].usage
        assert (usage.read, usage.write, usage.fresh) == (billed.read, billed.write, billed.fresh)
        plans.append(plan)
        provider.advance(gap)
    return provider, plans


@pytest.mark.parametrize(("url", "model", "allowed"), HOSTS)
def test_a_host_gets_its_own_fields_and_its_cache_hits(url, model, allowed):
    provider, plans = run(url, model, gap=200, count=20)  # long enough for unread entries to expire
    sent = json.dumps([plan.body for plan in plans])
    assert {field for field in CACHE_FIELDS if f'"{field}"' in sent} == allowed
    assert provider.bill().hit_rate > 0.75
    assert {name for plan in plans for name in plan.headers} == (
        {"x-grok-conv-id"} if url == "api.x.ai" + CHAT else set()
    )


def test_anthropics_openai_endpoint_is_sent_nothing():
    provider, plans = run("api.anthropic.com" + CHAT, "claude-opus-5")
    assert not any(plan.changed for plan in plans) and provider.bill().read == 0


@pytest.mark.parametrize(
    ("url", "model"),
    [
        ("bedrock-mantle.us-east-1.api.aws/openai" + RESPONSES, "openai.gpt-6-sol"),
        ("openrouter.ai/api" + RESPONSES, "openai/gpt-6-sol"),
        ("dashscope.aliyuncs.com/compatible-mode" + CHAT, "qwen3-max"),
    ],
)
def test_a_host_with_one_lifetime_is_never_asked_for_another(url, model):
    assert "ttl" not in json.dumps([plan.body for plan in run(url, model, gap=2400)[1]])


@pytest.mark.parametrize("path", [CHAT, "/anthropic" + MESSAGES])
def test_kimi_gets_the_hour_only_where_it_pays(path):
    url = "api.moonshot.ai" + path
    for gap in (20, 7200):
        assert '"1h"' not in json.dumps([plan.body for plan in run(url, "kimi-k3", gap)[1]])
    planned, plans = run(url, "kimi-k3", 1200)
    unplanned, _ = run(url, "kimi-k3", 1200, engine=Engine(observe_only=True))
    assert planned.bill().input_usd < 0.6 * unplanned.bill().input_usd
    assert not Engine().plan(plans[-1].url, plans[-1].body).changed


def test_deepseek_reads_a_shared_prefix_from_the_third_request():
    provider, _ = run("api.deepseek.com/chat/completions", "deepseek-flash", count=4)
    assert [bool(call.usage.read) for call in provider.calls] == [False, False, True, True]
    assert "prompt_cache_hit_tokens" in provider.calls[0].response["usage"]


def test_an_azure_deployment_is_planned_once_a_reply_names_its_model():
    url, engine = "https://acme.openai.azure.com/openai/deployments/prod/chat/completions", Engine()
    first = engine.plan(url, request(url, "prod", "One?"), START)
    engine.observe(first, {"model": "gpt-6-sol-2026-09-01", "usage": {"prompt_tokens": 6000}})
    second = engine.plan(url, request(url, "prod", "Two?"), START + 1)
    assert not first.changed and "prompt_cache_breakpoint" in json.dumps(second.body)


@pytest.mark.parametrize(
    ("host", "model"),
    [
        ("deepseek", "deepseek-flash"), ("qwen", "qwen4-max"), ("kimi", "kimi-k3"), ("xai", "grok-4.3"),
        ("mistral", "mistral-large-4"), ("openrouter", "anthropic/claude-sonnet-5.5"),
        ("minimax", "MiniMax-M3"),
        ("vllm", "Qwen/Qwen3-8B"), ("sglang", "Qwen/Qwen3-8B"), ("llamacpp", "smol"),
    ],
)  # fmt: skip
def test_streams_through_the_openai_sdk(host, model, tmp_path):
    provider, log = FakeProvider(now=START, provider=host), tmp_path / "log"
    client = wrap(provider.openai(), provider=host, clock=provider.clock, log=log)
    for number in range(6):
        body = request(CHAT, model, f"Order {number}?")
        list(client.chat.completions.create(**body, stream=True, stream_options={"include_usage": True}))
        provider.advance(10)
    interceptor_of(client).close()
    total, bill, report = stats(client).total, provider.bill(), audit([log])
    assert (total.read, total.write, total.fresh) == (bill.read, bill.write, bill.fresh) and bill.read
    assert total.input_usd == pytest.approx(bill.input_usd) == report.input_usd
    assert (total.input_usd is None) == (host in ("vllm", "sglang", "llamacpp"))
    assert [finding.cause for finding in report.findings if finding.cause == "unexplained"] == []


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("cloud", ["vertex", "bedrock"])
def test_claude_on_the_clouds_through_anthropics_sdk(provider, cloud, streaming):
    common = {
        "base_url": "http://127.0.0.1:9/v1",
        "http_client": httpx2.Client(transport=provider.transport()),
    }
    if cloud == "vertex":
        plain = anthropic.AnthropicVertex(region="global", project_id="p", access_token="dummy", **common)
    else:
        plain = anthropic.AnthropicBedrock(
            aws_access_key="A", aws_secret_key="dummy", aws_region="us-east-1", **common
        )
    client, model = wrap(plain, clock=provider.clock), "anthropic." * (cloud == "bedrock") + "claude-opus-5"
    for number in range(5):
        reply = client.messages.create(**request(MESSAGES, model, f"Order {number}?"), stream=streaming)
        assert list(reply)
    total, bill = stats(client).total, provider.bill()
    assert len(provider.calls) == 5 and total.read == bill.read > 0
    assert total.input_usd == pytest.approx(bill.input_usd)


def test_azure_through_openais_sdk(provider):
    plain = openai.AzureOpenAI(
        azure_endpoint="http://127.0.0.1:9", api_key="dummy", api_version="2026-10-01",
        http_client=httpx2.Client(transport=provider.transport()),
    )  # fmt: skip
    client = wrap(plain, clock=provider.clock)
    for number in range(5):
        client.chat.completions.create(**request(CHAT, "gpt-6-sol", f"Order {number}?"))
    assert "/deployments/gpt-6-sol/" in provider.calls[0].url and stats(client).total.hit_rate > 0.55


def test_a_partial_request_is_metered_and_left_alone_and_never_blamed(provider, tmp_path):
    client = wrap(provider.openai(), clock=provider.clock, log=tmp_path / "log")
    reply = client.responses.create(**request(RESPONSES, "gpt-6-sol", "Hello"))
    for number in range(6):
        reply = client.responses.create(model="gpt-6-sol", input=f"{number}?", previous_response_id=reply.id)
    interceptor_of(client).close()
    assert set(provider.calls[-1].body) == {"model", "input", "previous_response_id"}
    report = audit([tmp_path / "log"])
    assert report.tokens.read == provider.bill().read > 0 and not report.findings


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({}, (0, 0, 100, False)),
        ({"prompt_tokens_details": None}, (0, 0, 100, False)),
        ({"prompt_tokens_details": {"cached_tokens": 0}, "prompt_cache_hit_tokens": 64}, (64, 0, 36, True)),
        (
            {
                "prompt_tokens_details": {
                    "cached_tokens": 0,
                    "cache_creation_input_tokens": 90,
                    "cache_write_tokens": 90,
                }
            },
            (0, 90, 10, True),
        ),
        ({"cache_read_input_tokens": 40, "completion_tokens": 5, "total_tokens": 145}, (40, 0, 100, True)),
        ({"prompt_tokens_details": {"cached_tokens": 90, "cache_write_tokens": 90}}, (90, 0, 10, True)),
    ],
)
def test_hosts_conventions_for_cache_counts(counts, expected):
    usage = FORMATS["chat"].usage({"usage": {"prompt_tokens": 100, **counts}})
    assert (usage.read, usage.write, usage.fresh, usage.cache_reported) == expected


def test_a_threads_later_turns_are_metered_and_left_alone_and_never_blamed(tmp_path):
    url, engine, lines = "https://api.anthropic.com" + MESSAGES, Engine(repair=True), []
    for turn in range(1, 7):
        body = {
            "model": "claude-opus-5", "max_tokens": 50, "cache_control": {"type": "ephemeral"},
            "thread": {"type": "continue", "previous_message_id": f"msg_{turn - 1}"},
            "messages": [{"role": "user", "content": manual(60, f"Turn {turn}")}],
        }  # fmt: skip
        counts = {
            "input_tokens": 3,
            "cache_read_input_tokens": 1000 * turn,
            "cache_creation_input_tokens": 1000,
        }
        reply = {"id": f"msg_{turn}", "usage": counts}
        plan = engine.plan(url, body, START + turn)
        assert not plan.changed and engine.observe(plan, reply).read == 1000 * turn
        lines.append(json.dumps({"time": START + turn, "url": url, "request": body, "response": reply}))
    (tmp_path / "log").write_text("\n".join(lines))
    report = audit([tmp_path / "log"])
    assert report.tokens.read == 21_000 and not report.findings
