"""Where requests go, checked without a connection, since the defaults are the vendors' real hosts."""

import json
from urllib.parse import urljoin, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warmfront.proxy.codex import CodexRedirection
from warmfront.proxy.environment import Redirection
from warmfront.proxy.forwarder import _outbound_proxy
from warmfront.proxy.upstreams import NoUpstream, Upstreams, WrongKey, parse_upstreams

ANTHROPIC, OPENAI = "https://api.anthropic.com", "https://api.openai.com"
GEMINI = "https://generativelanguage.googleapis.com"


@pytest.mark.parametrize(
    ("target", "headers", "base"),
    [
        ("/v1/messages?beta=true", {}, ANTHROPIC),
        ("/v1/models", {"anthropic-version": "2026-10-21"}, ANTHROPIC),
        ("/v1/chat/completions", {"authorization": "Bearer sk-ant-dummy"}, ANTHROPIC),
        ("/api/oauth/usage", {"authorization": "Bearer sk-ant-oat-dummy"}, ANTHROPIC),
        ("/v1/chat/completions", {"authorization": "Bearer sk-proj-dummy"}, OPENAI),
        ("/v1/models", {"authorization": "Bearer sk-proj-dummy"}, OPENAI),
        ("/v1beta/models/gemini-4-neon:streamGenerateContent?alt=sse", {}, GEMINI),
        ("/v1/models/gemini-4-neon:generateContent?key=AIzaDummy", {}, GEMINI),
        ("/v1/models?pageSize=5&key=AIzaDummy", {}, GEMINI),
        ("/v1/models", {"x-goog-api-key": "AIzaDummy"}, GEMINI),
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


OWNERS = {
    "sk-ant-api03-dummy": ANTHROPIC,
    "sk-proj-dummy": OPENAI,
    "sk-dummyT3BlbkFJdummy": OPENAI,
    "AIzaDummy": GEMINI,
    **dict.fromkeys(["sk-or-v1-dummy", "gsk_dummy", "xai-dummy", "sk-" + "0" * 32, "eyJdummy", "EMPTY"]),
}
PLACES = ["authorization", "x-api-key", "x-goog-api-key", "api-key", "x-gateway-api-key", "query"]
PATHS = ["/v1/messages", "/v1/chat/completions", "/v1beta/models/m:generateContent", "/messages"]


@given(
    st.dictionaries(st.sampled_from(PLACES), st.sampled_from(list(OWNERS)), max_size=3),
    st.sampled_from(["", "/_to/anthropic", "/_to/openai", "/_to/gemini"]),
    st.sampled_from(PATHS),
)
@settings(max_examples=400)
def test_a_vendors_address_gets_a_prompt_only_with_that_vendors_keys(keys, mount, path):
    owners = {OWNERS[key] for key in keys.values()}
    target = mount + path + (f"?key={keys['query']}" if "query" in keys else "")
    headers = {place: f"bearer {key}" if place == "authorization" else key for place, key in keys.items()}
    try:
        url = Upstreams().locate(target, headers | {"content-length": "9"}).url
    except NoUpstream as refusal:
        assert mount or len(owners) != 1 or None in owners
        assert "--upstream" in str(refusal)
        assert not any(key in str(refusal) for key in keys.values())
    else:
        assert owners == {f"https://{urlsplit(url).hostname}"}


@pytest.mark.parametrize(
    ("options", "key", "host"),
    [
        (["openrouter=http://or.test"], "sk-or-dummy", "or.test"),
        (["mine=https://openrouter.ai/api/v1"], "sk-or-dummy", "openrouter.ai"),
        (["openai=https://api.groq.com/openai/v1"], "gsk_dummy", "api.groq.com"),
        (["http://gw.test", "openai=http://o.test"], "gsk_dummy", "gw.test"),
        (["openai=http://o.test"], "EMPTY", "o.test"),
        ([f"openai={OPENAI}"], "a-new-form", "api.openai.com"),
        (["openai=http://o.test"], "gsk_dummy", None),
        (["openrouter=http://or.test"], "gsk_dummy", None),
        ([OPENAI], "sk-ant-dummy", None),
    ],
)
def test_a_key_follows_the_upstream_that_was_named_for_it(options, key, host):
    upstreams, call = (
        Upstreams(parse_upstreams(options)),
        ("/v1/responses", {"authorization": f"Bearer {key}"}),
    )
    if host is None:
        with pytest.raises(WrongKey):
            upstreams.locate(*call)
    else:
        assert urlsplit(upstreams.locate(*call).url).hostname == host


@pytest.mark.parametrize(
    ("before", "options", "url"),
    [
        ({}, [], f"{ANTHROPIC}/v1/messages"),
        ({"ANTHROPIC_BASE_URL": ANTHROPIC}, [], f"{ANTHROPIC}/v1/messages"),
        ({"ANTHROPIC_BASE_URL": f"{ANTHROPIC}/v1"}, [], f"{ANTHROPIC}/v1/messages"),
        ({"ANTHROPIC_BASE_URL": "http://gw.test"}, [], "http://gw.test/messages"),
        ({}, ["http://gw.test"], "http://gw.test/v1/messages"),
        ({}, ["anthropic=http://gw.test/api/v1"], "http://gw.test/api/v1/messages"),
    ],
)
def test_an_sdk_that_expects_the_version_in_its_base_url(before, options, url):
    redirection = Redirection(before, parse_upstreams(options))
    target = urlsplit(redirection.environment(1)["ANTHROPIC_BASE_URL"]).path + "/messages"
    headers = {"anthropic-version": "2023-06-01", "x-api-key": "sk-ant-dummy"}
    assert Upstreams(redirection.upstreams).locate(target, headers).url == url


GATEWAY = 'model_provider = "gw"\n[model_providers.gw]\nbase_url = "https://gw.test/openai"'


@pytest.mark.parametrize(
    ("settings", "headers", "setting", "url"),
    [
        ("", {"authorization": "Bearer sk-proj-dummy"}, "openai_base_url", f"{OPENAI}/v1"),
        ("", {"chatgpt-account-id": "a"}, "openai_base_url", "https://chatgpt.com/backend-api/codex"),
        ('openai_base_url = "https://eu.test/v1"', {}, "openai_base_url", "https://eu.test/v1"),
        (GATEWAY, {}, "model_providers.gw.base_url", "https://gw.test/openai"),
    ],
)
@pytest.mark.parametrize(
    "start", [["/bin/codex"], ["node", "bin/codex.js"], ["npx", "-y", "@openai/codex@0.1.2"]]
)
def test_codex_calls_what_it_would_have_called(start, settings, headers, setting, url, scratch_home):
    (scratch_home / ".codex").mkdir()
    (scratch_home / ".codex" / "config.toml").write_text(settings)
    redirection = Redirection({"OPENAI_BASE_URL": "http://unread.test"}, {})
    *before, flag, added, last = CodexRedirection([*start, "exec"], redirection).command(1)
    name, value = added.split("=")
    assert (before, flag, name, last) == (start, "-c", setting, "exec")
    target = urlsplit(json.loads(value)).path + "/responses"
    assert Upstreams(redirection.upstreams).locate(target, headers).url == f"{url}/responses"


@pytest.mark.parametrize("command", [["ls", "codex"], ["npx"], ["codex", "--profile", "work"]])
def test_other_commands_keep_their_arguments(command):
    assert CodexRedirection(command, Redirection({}, {})).command(1) == command


def redirected(base, location):
    """The upstreams, and the Location that a caller sees when its call to a gateway is sent to `location`."""
    upstreams = Upstreams({"gateway": base})
    return upstreams, upstreams.location(upstreams.locate("/_to/gateway/old/chat", {}), location, {})


@pytest.mark.parametrize("base", ["http://gw.test", "http://gw.test/v1", "http://gw.test/api/v1"])
@pytest.mark.parametrize(
    ("location", "url"),
    [
        ("/v1/chat?a=b%2Fc", "http://gw.test/v1/chat?a=b%2Fc"),
        ("/api/v1/v1/chat", "http://gw.test/api/v1/v1/chat"),
        ("/api/v10", "http://gw.test/api/v10"),
        ("/messages", "http://gw.test/messages"),
        ("../../../../v2/chat", "http://gw.test/v2/chat"),
        ("//gw.test/v1/chat", "http://gw.test/v1/chat"),
        ("HTTP://GW.test:80/a/../../../v1/chat", "http://gw.test/v1/chat"),
        ("http://gw.test", "http://gw.test/"),
        ("ws://gw.test/v1/realtime", "http://gw.test/v1/realtime"),
        ("https://gw.test/v1/chat", "https://gw.test/v1/chat"),
    ],
)
def test_a_redirect_within_a_host_leads_there_through_the_proxy(base, location, url):
    upstreams, seen = redirected(base, location)
    followed = urljoin("http://proxy.test/_to/gateway/old/chat", seen)
    assert upstreams.locate(followed.removeprefix("http://proxy.test"), {}) == ("gateway", url)


@pytest.mark.parametrize(
    ("location", "seen"),
    [
        ("https://other.test/v1/chat", "https://other.test/v1/chat"),
        ("//other.test/v1/chat", "https://other.test/v1/chat"),
        ("https://gw.test:8443/v1/chat", "https://gw.test:8443/v1/chat"),
        ("http://gw.test/v1/chat", "http://gw.test/v1/chat"),
        ("https://gw.test:port/", "https://gw.test:port/"),
        ("https://[", "https://["),
    ],
)
def test_a_redirect_to_another_origin_is_left_to_the_caller(location, seen):
    assert redirected("https://gw.test", location)[1] == seen


def test_a_redirect_out_of_the_base_url_opens_only_its_own_path():
    upstreams, seen = redirected("https://gw.test/api", "/new chat")
    assert upstreams.locate(seen.replace(" ", "%20"), {}).url == "https://gw.test/new%20chat"
    for other in (seen.replace("/new chat", "/admin"), "/_to/gateway~/admin", "/_to/gateway~0/admin"):
        with pytest.raises(NoUpstream):
            upstreams.locate(other, {})


def test_a_redirect_on_a_chatgpt_login_stays_on_its_host():
    upstreams, headers = Upstreams(), {"chatgpt-account-id": "dummy"}
    seen = upstreams.location(upstreams.locate("/v1/responses", headers), "/moved", headers)
    assert upstreams.locate(seen, headers).url == "https://chatgpt.com/moved"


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
    assert redirection.upstreams == {"openai_base_url": "https://gw.test"}
    assert (
        redirection.environment(1)["OPENAI_BASE_URL"] == "http://me:secret@127.0.0.1:1/_to/openai_base_url/v1"
    )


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
