import pickle
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmfront.rules import Rulebook, canonical
from warmfront.rules.catalogue import catalogue
from warmfront.wire import FORMATS

ANTHROPIC = "https://api.anthropic.com/v1/messages"
OPENAI = "https://api.openai.com/v1/responses"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/m/converse"
AZURE = "https://acme.openai.azure.com/openai/deployments/{}/chat/completions"
LOCAL = "http://127.0.0.1:8000/v1/x"
resolve = Rulebook().resolve


@pytest.mark.parametrize(
    "spelling",
    [
        "claude-sonnet-4-5-20250929",
        "Claude-Sonnet-4-5-latest",
        "claude-sonnet-4-5[1m]",
        "claude-sonnet-4-5@20250929",
        "anthropic/claude-sonnet-4.5",
        "anthropic/claude-4.5-sonnet-20250929:thinking",
        "databricks-claude-sonnet-4-5",
        "anthropic.claude-sonnet-4-5-20250929-v1:0",
        "us-gov.anthropic.claude-sonnet-4-5-20250929-v1%3A0",
        "bedrock/global.anthropic.claude-sonnet-4-5-20250929-v1:0:200k",
        "arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "publishers/anthropic/models/claude-sonnet-4-5",
    ],
)
def test_every_cloud_names_the_same_model(spelling):
    assert canonical(spelling) == "claude-sonnet-4-5"


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("gpt-4o-2024-08-06", "gpt-4o"),
        ("ft:gpt-4o-mini-2024-07-18:acme::abc", "gpt-4o-mini"),
        ("openai.gpt-5.6-luna", "gpt-5-6-luna"),
        ("models/gemini-2.0-flash-001", "gemini-2-0-flash"),
        ("anthropic.claude-opus-4-6-v1", "claude-opus-4-6"),
        ("claude-opus-4-0", "claude-opus-4"),
        ("us.amazon.nova-lite-v1:0", "nova-lite"),
        ("deepseek-v4-pro", "deepseek-v4-pro"),
        ("deepseek/deepseek-v3.2:free", "deepseek-v3-2"),
        ("deepseek-v3:free", "deepseek-v3"),
    ],
)
def test_dates_and_revisions_go_and_versions_stay(spelling, name):
    assert canonical(spelling) == name


@pytest.mark.parametrize(
    ("model", "minimum", "read", "binds"),
    [
        ("claude-fable-5-2", 512, 0.025, True),
        ("claude-mythos-5-1", 512, 0.025, True),
        ("claude-fable-5", 512, 0.1, False),
        ("claude-opus-5-5", 512, 0.05, True),
        ("claude-opus-5", 512, 0.1, False),
        ("claude-sonnet-5", 1024, 0.1, False),
        ("claude-haiku-5-5", 512, 0.1, True),
        ("claude-opus-4-7", 2048, 0.1, False),
        ("claude-haiku-4-5", 4096, 0.1, False),
    ],
)
def test_claude_models_differ(model, minimum, read, binds):
    rules = resolve(ANTHROPIC, "anthropic", model)
    assert (rules.minimum, rules.read, rules.binds_thinking, rules.known) == (minimum, read, binds, True)


def test_an_unknown_model_gets_its_familys_cautious_rules_and_no_price():
    book = Rulebook()
    claude = book.resolve(ANTHROPIC, "anthropic", "claude-sonnet-4-9")
    assert (claude.known, claude.style, claude.minimum, claude.binds_thinking) == (
        False,
        "markers",
        4096,
        True,
    )
    gpt = book.resolve(OPENAI, "responses", "gpt-7-sol")
    assert (gpt.known, gpt.style, gpt.routing_key) == (False, "breakpoints", "")
    assert book.prices(claude) is None and book.prices(gpt) is None


@pytest.mark.parametrize(
    ("url", "format", "model", "provider", "style"),
    [
        (LOCAL, "anthropic", "claude-sonnet-5-5", "anthropic", "markers"),
        (LOCAL, "anthropic", "house-model", "anthropic", "markers"),
        (LOCAL, "anthropic", "us.anthropic.claude-sonnet-5-5", "bedrock", "markers"),
        (LOCAL, "anthropic", "claude-sonnet-4-5@20250929", "vertex", "markers"),
        (LOCAL, "chat", "claude-sonnet-5-5", "gateway", "markers"),
        (LOCAL, "chat", "gpt-6-sol", "openai", "breakpoints"),
        (LOCAL, "responses", "gpt-4o", "openai", "automatic"),
        (LOCAL, "chat", "qwen4-max", "qwen", "markers"),
        (LOCAL, "chat", "Qwen/Qwen3-8B", "gateway", "automatic"),
        (LOCAL, "chat", "openai/gpt-oss-20b", "gateway", "automatic"),
        (LOCAL, "anthropic", "smol.gguf", "llamacpp", "automatic"),
        ("https://api.anthropic.com/v1/chat/completions", "chat", "claude-sonnet-5-5", "anthropic", "none"),
        (
            "https://api.deepseek.com/anthropic/v1/messages",
            "anthropic",
            "claude-opus-5",
            "deepseek",
            "automatic",
        ),
        ("https://api.anthropic.com.example.org/v1/x", "chat", "claude-opus-5", "gateway", "markers"),
        (BEDROCK, "converse", "meta.llama3-70b-instruct-v1:0", "bedrock", "none"),
        (BEDROCK, "converse", "anthropic.claude-3-5-sonnet-20240620-v1:0", "bedrock", "none"),
        (BEDROCK, "converse", "anthropic.claude-3-5-sonnet-20241022-v2:0", "bedrock", "markers"),
    ],
)
def test_host_format_and_name_decide(url, format, model, provider, style):
    rules = resolve(url, format, model)
    assert (rules.provider, rules.style) == (provider, style)
    assert bool(rules.marker_field) == (style in ("markers", "breakpoints"))


def test_a_named_provider_overrules_the_host_and_an_unheard_of_one_does_not():
    assert resolve(OPENAI, "chat", "gpt-4o", "vllm").step == 64
    assert resolve("", "converse", "claude-opus-5", "aws.bedrock").marker_field == "cachePoint"
    assert resolve(OPENAI, "chat", "gpt-4o", "some-tracer's-name").provider == "openai"


def test_bedrock_differs_from_anthropic():
    assert resolve(BEDROCK, "converse", "anthropic.claude-opus-4-7").minimum == 4096
    assert not resolve(BEDROCK, "anthropic", "anthropic.claude-opus-5").tail_marker
    assert resolve(BEDROCK, "converse", "us.anthropic.claude-3-7-sonnet-20250219-v1:0").lifetime("1h") is None


def test_azure_goes_by_the_deployment_and_sends_an_unknown_one_nothing():
    assert resolve(AZURE.format("gpt-6-sol"), "chat", "gpt-4o").style == "breakpoints"
    hidden = resolve(AZURE.format("prod-chat"), "chat", "gpt-6-sol")
    assert (hidden.known, hidden.marker_field, hidden.routing_key, hidden.refused_fields) == (
        False,
        "",
        "",
        (),
    )
    shown = Rulebook().answering(hidden, "gpt-6-sol-2026-09-01")
    assert (shown.provider, shown.style) == ("azure", "breakpoints")


@given(
    st.text(max_size=40) | st.sampled_from([ANTHROPIC, BEDROCK, "http://[", "http://h:port/"]),
    st.sampled_from([*FORMATS, ""]),
    st.text(max_size=30) | st.from_regex(r"(claude|gpt|gemini|qwen|nova)-[\w.-]{1,9}", fullmatch=True),
    st.sampled_from([None, *catalogue().providers]),
    st.floats(-1e18, 1e18),
)
def test_anything_resolves_and_can_be_priced(url, format, model, provider, time):
    book = Rulebook()
    rules = book.resolve(url, format, model, provider)
    assert rules.lifetimes and (rules.style == "markers" or rules.marker_field != "cachePoint")
    prices = book.prices(rules, 1000, time)
    assert prices is None or prices.input >= 0


def test_a_huge_model_name_is_resolved_at_once_as_unknown():
    assert not resolve(ANTHROPIC, "anthropic", "claude-" + "-v1" * 1_000_000).known


def test_the_data_has_sources_and_its_names_fit_together():
    data = catalogue()
    families = {family.name for family in data.families}
    for family in data.families:
        assert bool(family.sources) == bool(family.rules)
        assert family.home in ("", *data.providers)
        for row in family.models:
            re.compile(row["match"])
    for name, provider in data.providers.items():
        assert provider.sources or name == "gateway"
        for service in provider.serves:
            assert set(service.families) <= families and set(service.formats) <= set(FORMATS)


def test_a_rulebook_can_be_sent_to_a_worker():
    book = pickle.loads(pickle.dumps(Rulebook({"aliases": {"prod": "gpt-6-sol"}})))
    assert book.resolve(OPENAI, "responses", "prod").model == "gpt-6-sol"


def test_resolving_does_not_load_prices():
    code = (
        "import sys; from warmfront.rules import Rulebook;"
        "Rulebook().resolve('', 'chat', 'gpt-4o'); sys.exit('genai_prices' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
