"""Where requests go, checked without a connection, since the defaults are the vendors' real hosts."""

from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmfront.proxy.environment import Redirection
from warmfront.proxy.forwarder import _outbound_proxy
from warmfront.proxy.upstreams import NoUpstream, Upstreams, parse_upstreams

ANTHROPIC, OPENAI = "https://api.anthropic.com", "https://api.openai.com"
GEMINI = "https://generativelanguage.googleapis.com"


@pytest.mark.parametrize(
    ("target", "headers", "base"),
    [
        ("/v1/messages?beta=true", {}, ANTHROPIC),
        ("/v1/models", {"anthropic-version": "2026-10-21"}, ANTHROPIC),
        ("/v1/chat/completions", {"authorization": "Bearer sk-ant-dummy"}, ANTHROPIC),
        ("/api/oauth/usage", {"authorization": "Bearer sk-ant-oat-dummy"}, ANTHROPIC),
        ("/v1/chat/completions", {"authorization": "Bearer sk-dummy"}, OPENAI),
        ("/v1/models", {"authorization": "Bearer sk-dummy"}, OPENAI),
        ("/v1beta/models/gemini-4-neon:streamGenerateContent?alt=sse", {}, GEMINI),
        ("/v1/models/gemini-4-neon:generateContent?key=dummy", {}, GEMINI),
        ("/v1/models?pageSize=5&key=dummy", {}, GEMINI),
        ("/v1/models", {"x-goog-api-key": "dummy"}, GEMINI),
    ],
)
def test_by_default_a_request_goes_to_its_vendor(target, headers, base):
    assert Upstreams().locate(target, headers)[1] == base + target


@pytest.mark.parametrize(
    ("target", "headers"),
    [
        ("/", {}),
        ("/favicon.ico", {}),
        ("/model/m/converse", {"authorization": "AWS4-HMAC-SHA256 Credential=dummy"}),
        ("/v1/chat/completions", {"api-key": "an Azure key"}),
        ("/_to/elsewhere/v1/messages", {}),
        ("http://other.test/v1/messages", {}),
        ("other.test:443", {}),
    ],
)
def test_what_belongs_to_no_upstream_goes_nowhere(target, headers):
    with pytest.raises(NoUpstream):
        Upstreams().locate(target, headers)


@pytest.mark.parametrize(
    ("options", "target", "url"),
    [
        (["http://gw.test/"], "/v1/messages", "http://gw.test/v1/messages"),
        (["http://gw.test"], "/anything?a=%2F", "http://gw.test/anything?a=%2F"),
        (["http://gw.test/api/v1"], "/v1/responses", "http://gw.test/api/v1/responses"),
        (["http://gw.test/api/v1"], "/responses", "http://gw.test/api/v1/responses"),
        (["http://gw.test", "anthropic=http://a.test"], "/v1/messages", "http://a.test/v1/messages"),
        (["http://gw.test", "anthropic=http://a.test"], "/v1/responses", "http://gw.test/v1/responses"),
        (["anthropic=http://a.test"], "/v1/responses", f"{OPENAI}/v1/responses"),
        (["local=http://l.test:8000"], "/_to/local/metrics", "http://l.test:8000/metrics"),
        ([], "/_to/anthropic/v1/files", f"{ANTHROPIC}/v1/files"),
    ],
)
def test_configured_upstreams(options, target, url):
    assert Upstreams(parse_upstreams(options)).locate(target, {})[1] == url


PIECES = [
    "/",
    "//",
    "/_to/default",
    "/_to/anthropic",
    "@other.test",
    ".other.test",
    ":81",
    "\\",
    "..",
    "?",
    "#",
]


@given(st.lists(st.sampled_from(PIECES), max_size=5).map("".join))
def test_no_target_leads_to_another_host(target):
    try:
        _, url = Upstreams({"default": "http://gw.test"}).locate(target, {"x-api-key": "dummy"})
    except NoUpstream:
        return
    assert urlsplit(url).netloc == "gw.test"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["gw.test:8000"], "http:// or https://"),
        (["ftp://gw.test"], "http:// or https://"),
        (["http://gw.test:port"], "http:// or https://"),
        (["http://me:secret@gw.test"], "no keys of its own"),
        (["http://gw.test?key=secret"], "no keys of its own"),
        (["http://a.test", "http://b.test"], "given twice"),
    ],
)
def test_a_bad_upstream_is_refused_without_being_quoted(options, message):
    with pytest.raises(ValueError, match=message) as caught:
        parse_upstreams(options)
    assert "secret" not in str(caught.value)


def test_the_networks_own_proxy_is_used_for_all_but_loopback(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://office.test:3128")
    monkeypatch.setenv("NO_PROXY", "inside.test")
    chosen = [_outbound_proxy.__wrapped__("https", host) for host in ("gw.test", "inside.test", "127.0.0.1")]
    assert chosen == ["http://office.test:3128", None, None]


def destinations(environment, *options):
    """Where each base URL that a command is given leads."""
    redirection = Redirection(environment, parse_upstreams(options))
    upstreams, prefix = Upstreams(redirection.upstreams), "http://127.0.0.1:1234"
    return {
        name: upstreams.locate(value.removeprefix(prefix), {})[1]
        for name, value in redirection.environment(1234).items()
        if value.startswith(prefix)
    }


def test_a_command_reaches_the_vendors_by_default():
    assert destinations({}) == {
        "ANTHROPIC_BASE_URL": ANTHROPIC,
        "OPENAI_BASE_URL": f"{OPENAI}/v1",
        "GOOGLE_GEMINI_BASE_URL": GEMINI,
    }


def test_a_command_keeps_the_upstreams_that_it_had():
    before = {
        "ANTHROPIC_BASE_URL": "https://gw.test/claude/",
        "ANTHROPIC_API_URL": "https://other.test",
        "OPENAI_API_BASE": "http://local.test:8000/v1",
        "GOOGLE_GEMINI_BASE_URL": "https://gw.test/google?tenant=a",
        "AZURE_OPENAI_ENDPOINT": "https://mine.azure.test/",
    }
    # OPENAI_BASE_URL stays unset: it would outrank OPENAI_API_BASE, and send that key to OpenAI.
    assert destinations(before) == before


def test_a_login_in_a_base_url_stays_with_the_command():
    redirection = Redirection({"OPENAI_BASE_URL": "https://me:secret@gw.test/v1"}, {})
    assert redirection.upstreams == {"openai": "https://gw.test"}
    assert redirection.environment(1)["OPENAI_BASE_URL"] == "http://me:secret@127.0.0.1:1/_to/openai/v1"


@pytest.mark.parametrize(
    ("upstream", "openai"),
    [("http://gw.test", "/v1"), ("http://gw.test/api/v1", ""), ("http://gw.test/v1beta/openai", "")],
)
def test_the_upstream_option_outranks_the_environment(upstream, openai):
    found = destinations({"OPENAI_BASE_URL": "http://old.test/v1"}, upstream, "gemini=http://g.test")
    assert found == {
        "ANTHROPIC_BASE_URL": upstream,
        "OPENAI_BASE_URL": upstream + openai,
        "GOOGLE_GEMINI_BASE_URL": "http://g.test",
    }


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, "true"),
        ({"ENABLE_TOOL_SEARCH": "false"}, "false"),
        ({"ANTHROPIC_BASE_URL": "http://gw.test"}, None),
    ],
)
def test_claude_code_defers_tools_as_it_did_without_the_proxy(before, after):
    assert Redirection(before, {}).environment(1).get("ENABLE_TOOL_SEARCH") == after


def test_a_command_reaches_loopback_past_the_networks_own_proxy():
    before = {"HTTP_PROXY": "http://office.test", "NO_PROXY": "inside.test"}
    assert Redirection(before, {}).environment(1)["no_proxy"] == "inside.test,127.0.0.1"
