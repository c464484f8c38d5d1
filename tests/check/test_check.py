import json
import socket
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from warmfront.cli import build_app
from warmfront.clients.check import endpoint
from warmfront.testing import Failure, FakeProvider, Refused
from warmfront.wire import detect_format

KEY = "sk-test-0123456789abcdef"
CLAUDE = "claude-sonnet-5-5"


class Gateway(FakeProvider):
    """A provider behind something that changes each request or reply."""

    def __init__(
        self, request=lambda url, body, headers: (body, headers), reply=lambda chunk: chunk, **options
    ):
        super().__init__(**options)
        self._request, self._reply = request, reply

    def handle(self, url, body, headers, **options):
        try:
            body, headers = self._request(url, json.loads(body), dict(headers))
        except Refused as refused:
            self.script(Failure(refused.status, refused.message))
        answer = super().handle(url, body, headers, **options)
        answer.chunks[:] = map(self._reply, answer.chunks)
        return answer


def invoke(*arguments, answer=None, **env):
    env = {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY, **env}
    command = ["check", "--pause", "0", *arguments]
    return CliRunner().invoke(build_app(("check",)), command, input=answer, env=env, catch_exceptions=False)


def check(provider, model=CLAUDE, *arguments):
    with provider.serve() as url:
        return invoke("--model", model, "--url", url, "--yes", *arguments)


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        (CLAUDE, ()),
        ("claude-haiku-4-5", ()),
        ("gpt-5.6-terra", ()),
        ("gpt-5.6-terra", ("--api", "responses")),
        ("gpt-5.5", ()),
        ("gpt-4.1", ("--api", "responses")),
    ],
)
def test_a_working_cache_passes_for_less_than_the_stated_cost(model, arguments):
    provider = FakeProvider()
    result = check(provider, model, "--json", *arguments)

    report = json.loads(result.stdout)
    stated = float(result.stderr.partition("under $")[2].partition(",")[0])
    billed = sum(call.cost.input_usd + call.cost.output_usd for call in provider.calls)
    assert (result.exit_code, report["verdict"], report["notes"]) == (0, "works", [])
    assert [call["usage"].get("read", 0) for call in report["calls"]] == [
        c.usage.read for c in provider.calls
    ]
    assert [call.usage.read > 0 for call in provider.calls] == [False, True, True, False]
    assert report["usd"] == pytest.approx(billed)
    assert billed < stated < 0.1


@pytest.mark.parametrize(
    ("model", "name"), [("deepseek-chat", "deepseek"), (f"anthropic/{CLAUDE}", "openrouter")]
)
def test_other_providers_pass_by_their_own_rules(model, name):
    assert check(FakeProvider(provider=name), model, "--provider", name).exit_code == 0


def test_a_second_run_starts_cold_too():
    provider = FakeProvider()
    assert [check(provider).exit_code for _ in range(2)] == [0, 0]
    assert provider.calls[4].usage.read == 0


@pytest.mark.parametrize(("answer", "calls"), [("y\n", 4), ("n\n", 0), ("\n", 0), ("", 0)])
def test_it_states_the_cost_and_sends_only_after_a_yes(answer, calls):
    provider = FakeProvider()
    with provider.serve() as url:
        result = invoke("--model", CLAUDE, answer=answer, ANTHROPIC_BASE_URL=url)

    assert result.output.index("under $") < result.output.index("Send them?")
    assert len(provider.calls) == calls
    assert result.exit_code == (0 if calls else 2)


def test_an_unknown_price_is_not_called_free():
    result = check(FakeProvider(), "house-model")
    assert "Cost:  unknown" in result.output
    assert "Spent" not in result.output


def test_a_gateway_that_drops_markers():
    result = check(Gateway(lambda url, body, headers: (detect_format(url).unmark(body), headers)))
    assert result.exit_code == 1
    assert "a gateway drops them" in result.output


def test_a_gateway_that_refuses_markers():
    def strict(url, body, headers):
        if "cache_control" in json.dumps(body):
            raise Refused("system.0.cache_control: Extra inputs are not permitted")
        return body, headers

    result = check(Gateway(strict))
    assert result.exit_code == 1
    assert "refuses cache markers" in result.output
    assert "Extra inputs are not permitted" in result.output


@pytest.mark.parametrize(("keys", "verdict"), [("abcd", "broken"), ("abab", "partly")])
def test_a_gateway_that_spreads_calls_over_keys(keys, verdict):
    turn = iter(keys)
    result = check(Gateway(lambda url, body, headers: (body, {"x-api-key": next(turn)})))
    assert result.exit_code == 1
    assert f"{verdict.capitalize()}." in result.output
    assert "several keys" in result.output


def test_a_server_that_hides_its_counts_is_not_called_broken():
    hiding = Gateway(reply=lambda chunk: chunk.replace(b"prompt_tokens_details", b"other"), provider="vllm")
    result = check(hiding, "qwen3-8b", "--provider", "vllm")
    assert result.exit_code == 3
    assert "--enable-prompt-tokens-details" in result.output


def test_a_gateway_that_drops_usage_from_streams():
    result = check(
        Gateway(lambda url, body, headers: (body | {"stream_options": None}, headers)), "gpt-5.6-terra"
    )
    assert result.exit_code == 0
    assert '"new question, streamed" held no cache counts' in result.output


def test_reads_of_a_prompt_never_sent_are_not_believed():
    result = check(
        Gateway(reply=lambda chunk: chunk.replace(b'read_input_tokens":0', b'read_input_tokens":9000'))
    )
    assert result.exit_code == 3
    assert "never sent before" in result.output


def test_a_prompt_under_the_minimum_is_named():
    result = check(FakeProvider(), CLAUDE, "--tokens", "100")
    assert result.exit_code == 1
    assert "minimum of 512 tokens" in result.output


def test_an_error_stops_it_and_shows_neither_the_key_nor_escapes():
    provider = FakeProvider()
    provider.script(Failure(401, f"bad key {KEY}"))
    escaping = Gateway(reply=lambda chunk: b"\x1b[2J<html>")

    refused, garbled = check(provider), check(escaping)
    assert (refused.exit_code, len(provider.calls), garbled.exit_code) == (2, 1, 2)
    assert "HTTP 401" in refused.output
    assert KEY not in refused.output
    assert "not the API's JSON: \\u001b[2J" in garbled.output


@contextmanager
def silent_server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"


def test_a_server_that_never_answers():
    with silent_server() as url:
        result = invoke("--model", CLAUDE, "--url", url, "--yes", "--timeout", "0.1")
    assert result.exit_code == 2
    assert "no answer (ReadTimeout" in result.output


def test_the_key_and_the_headers_reach_the_host():
    provider = FakeProvider()
    with provider.serve() as url:
        arguments = ("--url", f"{url}/v1/", "--key-env", "OTHER", "--header", "X-Team: a:b", "-y")
        invoke("--model", "gpt-5.6-terra", *arguments, OTHER="other-key\n")
    assert {(c.headers["authorization"], c.headers["x-team"]) for c in provider.calls} == {
        ("Bearer other-key", "a:b")
    }


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        ((), {"ANTHROPIC_API_KEY": "sk-ant-oat01-abcdefgh"}, "subscription login"),
        ((), {"ANTHROPIC_API_KEY": "caf\u00e9"}, "x-api-key holds characters"),
        (("--key-env", "NO_SUCH_KEY"), {}, "$NO_SUCH_KEY is not set"),
        (("--header", "nonsense"), {}, "'Name: value'"),
        (("--provider", "nobody"), {}, "nobody"),
        (("--url", "127.0.0.1"), {}, "must start with http"),
    ],
)
def test_bad_input_is_refused_before_any_call(arguments, env, cause):
    provider = FakeProvider()
    with provider.serve() as url:
        result = invoke("--model", CLAUDE, "--yes", *arguments, ANTHROPIC_BASE_URL=url, **env)
    assert (result.exit_code, provider.calls) == (2, [])
    assert cause in result.output


@pytest.mark.parametrize(
    ("base", "api", "path"),
    [
        ("", "anthropic", "/v1/messages"),
        ("/claude/v1/", "anthropic", "/claude/v1/messages"),
        ("/v1/messages", "anthropic", "/v1/messages"),
        ("", "chat", "/v1/chat/completions"),
        ("/api/v1/chat/completions", "chat", "/api/v1/chat/completions"),
        (
            "/openai/deployments/x?api-version=1",
            "chat",
            "/openai/deployments/x/chat/completions?api-version=1",
        ),
        ("/v1", "responses", "/v1/responses"),
    ],
)
def test_base_urls_in_any_usual_spelling(base, api, path):
    assert endpoint(f"http://127.0.0.1{base}", api) == f"http://127.0.0.1{path}"
