"""The log, the counters, the warnings and the metrics, as seen through a wrapped SDK."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from tests.clients.helpers import HANDBOOK, KEY, question
from tests.journal.helpers import read
from tests.journal.test_stored_format import markers
from warmfront.cache import CacheModel, Prefix
from warmfront.clients import interceptor_of, route, stats, wrap
from warmfront.rules import Rulebook
from warmfront.runtime import counters
from warmfront.runtime.identity import identify
from warmfront.runtime.misses import MissWatch
from warmfront.runtime.otel import OpenTelemetryMetrics


def stamped(number):
    return question(f"Order {number}?", system=f"The time is 2027-01-04 10:{number % 60:02}:00.\n{HANDBOOK}")


def test_the_log_holds_no_credential_and_no_text(provider, log):
    plain = provider.anthropic(
        api_key=KEY, base_url="http://me:password@127.0.0.1:9", default_query={"key": "query-key"}
    )
    client = wrap(plain, log=log, repair=True)
    for number in range(6):
        client.messages.create(**stamped(number))
    assert read(log)[-1].repairs
    for private in (KEY, "password", "query-key", "customer", "Order", "The time is"):
        assert private not in log.read_text()


def test_the_log_tells_the_callers_markers_from_ours(provider, log):
    system = [{"type": "text", "text": HANDBOOK, "cache_control": {"type": "ephemeral"}}]
    wrap(provider.anthropic(), log=log).messages.create(**question(HANDBOOK, system=system))
    (entry,) = read(log)
    assert list(markers(entry.outline)) == [(1, 0)]
    assert list(markers(entry.sent)) == [(1, 0), (2, 0)]


@pytest.mark.parametrize(
    "options", [{}, {"repair": True}, {"stable": [HANDBOOK[:9000]]}], ids=["default", "repair", "stable"]
)
def test_the_logged_fingerprints_replay_to_the_providers_own_counts(frozen, log, options):
    client = wrap(frozen.anthropic(), log=log, record=True, clock=frozen.clock, **options)
    requests = [stamped(n) if n % 2 else question(f"Order {n}?") for n in range(12)]
    for request in requests:
        frozen.advance(10)
        client.messages.create(**request)
    cache, rulebook = CacheModel(), Rulebook()
    for entry, request, call in zip(read(log), requests, frozen.calls, strict=True):
        prefix = Prefix(entry.sent, rulebook.resolve(entry.url, entry.format, entry.model), entry.scope)
        assert cache.serve(prefix, prefix.placement(), entry.time).usage().read == call.usage.read
        assert entry.body == request
        assert len(entry.outline.segments[1].blocks) == 1
    assert frozen.bill().read


def test_fingerprints_compare_within_a_credential_only(provider, log):
    for key in (KEY, KEY, KEY + "-2"):
        wrap(provider.anthropic(api_key=key), log=log).messages.create(**question())
    one, same, other = ((entry.scope, entry.outline.segments[1].atoms) for entry in read(log))
    assert one == same
    assert one[0] != other[0]
    assert one[1] != other[1]


def test_a_named_scope_outlasts_a_rotating_token(provider, log):
    client = wrap(provider.anthropic(), log=log, scope="shop")
    for token in ("first", "second"):
        client.with_options(api_key=token).messages.create(**question())
    assert len({entry.scope for entry in read(log)}) == 1


def test_scopes():
    def scope(url="https://a.example/v1/messages", **headers):
        return identify(url, {name.replace("_", "-"): value for name, value in headers.items()}).scope

    signature = "AWS4-HMAC-SHA256 Credential={}/20270104/us-east-1, Signature={}".format
    assert scope(authorization="Bearer k") == scope(x_api_key="k") == scope("https://a.example/v1?key=k")
    assert scope(authorization=signature("AKIA1", 1)) == scope(authorization=signature("AKIA1", 2))
    assert scope(cookie="a=1; b=2") == scope(cookie="__cf_bm=x; b=2; AWSALB=y; a=1")
    passing = {"cookie": "lang=en", "idempotency_key": "1", "x_request_id": "2", "x_session_id": "3"}
    passing |= {"x_portkey_span_id": "4", "x_auth_nonce": "5"}
    assert scope(x_api_key="k" * 40) == scope(x_api_key="k" * 40, **passing)
    different = [
        scope(cookie="who=ana"),
        scope(cookie="who=bo"),
        scope(x_api_key="k" * 40),
        scope(x_api_key="k" * 40, cookie="session=ana"),
        scope(x_api_key="k", x_auth_token="ana"),
        scope(x_api_key="k", x_auth_token="bo"),
        scope(x_api_key="k", x_acme="Bearer ana"),
        scope(),
        scope(x_api_key="k"),
        scope(x_api_key="l"),
        scope(x_api_key="k", authorization="Bearer tenant"),
        scope(x_api_key="k", openai_project="p"),
        scope(x_api_key="k", ocp_apim_subscription_key="team"),
        scope(x_api_key="k", cf_aig_authorization="Bearer gateway"),
        scope("https://ana:secret@a.example/v1/messages"),
        scope("https://b.example/v1/messages", x_api_key="k"),
        scope(authorization=signature("AKIA1", 1)),
        scope(authorization=signature("AKIA2", 1)),
    ]
    assert len(set(different)) == len(different)


def scope_beside_a_placeholder(name, value):
    return identify("https://a.example/v1/messages", {"x-api-key": "unused", name: value}).scope


@pytest.mark.parametrize("name", ["x-gateway", "x-acme-access", "x-team", "helicone-user"])
def test_without_a_real_key_an_opaque_value_in_any_header_is_a_credential(name):
    keys = [f"gw_{digit}f3a9c1e77b04d2a8c5e6f10" for digit in "12"]
    assert len({scope_beside_a_placeholder(name, key) for key in keys}) == 2


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("x-correlation-id", "0b1e7a52-9c1d-4f6e-8a3b-5d2c7e9f1a4{}"),
        ("x-ms-client-request-id", "0b1e7a52-9c1d-4f6e-8a3b-5d2c7e9f1a4{}"),
        ("x-session-affinity", "warmfront-5d2c7e9f1a40b1e{}"),
        ("b3", "80f198ee56343ba864fe8b2a57d3eff7-e457b5a2e4d86bd{}-1"),
        ("newrelic", "eyJ2IjpbMCwxXSwiZCI6eyJ0eSI6IkFwcCJ9fQ{}"),
        ("anthropic-beta", "interleaved-thinking-2025-05-1{}"),
        ("host", "warmfront-{}.default.svc.cluster.local"),
        ("content-md5", "Q2hlY2sgSW50ZWdyaXR5I{}=="),
        ("x-sent", "2027-01-04T10:00:0{}.000000+00:00"),
    ],
)
def test_a_header_that_changes_from_call_to_call_is_no_credential(name, value):
    assert len({scope_beside_a_placeholder(name, value.format(digit)) for digit in "12"}) == 1


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_never_breaks_a_call(provider, caplog):
    client = wrap(provider.anthropic(), log="/dev/full")
    for _ in range(3):
        assert client.messages.create(**question()).content[0].text == "OK."
    assert caplog.text.count("No space left") == 1
    assert stats(client).total.requests == interceptor_of(client).journal.dropped == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_its_own_engine_and_shares_the_log(log):
    script = f"""
import os
import httpx2
from tests.clients.helpers import HOST, question
from warmfront.clients import interceptor_of, stats, wrap
from warmfront.testing import FakeProvider
plain = httpx2.Client(transport=FakeProvider().transport(), base_url=HOST)
client = wrap(plain, log={str(log)!r}, state={str(log.with_suffix(".sqlite"))!r}, repair=True)
client.post("/v1/messages", json=question())
with interceptor_of(client).engine._lock:
    if not os.fork():
        client.post("/v1/messages", json=question("child"))
        os._exit(stats(client).total.requests)
print(os.waitstatus_to_exitcode(os.wait()[1]))
client.post("/v1/messages", json=question("parent"))
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.stdout, done.stderr) == ("1\n", "")
    assert [entry.incomplete for entry in read(log)] == [False] * 3


def test_the_table_of_counters_says_what_is_unknown(provider):
    client = wrap(provider.anthropic())
    for name, model in [("support", "claude-sonnet-5-5")] * 2 + [("new", "claude-unheard-of-9")]:
        with route(name):
            client.messages.create(**question(model=model))
    header, support, new, total = (line.split() for line in str(stats(client)).splitlines())
    assert header[:3] == ["route", "requests", "read"]
    assert (support[:2], support[5]) == (["support", "2"], "50.0%")
    assert new[-2:] == ["unknown", "unknown"]
    assert total[-1] == support[-1] + "+"


def test_the_counters_are_bounded(provider, monkeypatch):
    monkeypatch.setattr(counters, "MAX_ROUTES", 2)
    client = wrap(provider.anthropic())
    for name in "abcda":
        with route(name):
            client.messages.create(**question(system="Short."))
    assert {name: found.requests for name, found in stats(client).items()} == {"a": 2, "b": 1, "(other)": 2}


@pytest.mark.parametrize("logged", [False, True])
def test_a_repeated_miss_is_warned_of_once_without_quoting_the_prompt(frozen, caplog, log, logged):
    client = wrap(frozen.anthropic(), route="support", clock=frozen.clock, log=log if logged else None)
    for number in range(40):
        frozen.advance(5)
        client.messages.create(**stamped(number))
    warnings = [record.getMessage() for record in caplog.records if record.name == "warmfront"]
    assert len(warnings) == 1
    assert "'support'" in warnings[0]
    assert "timestamp" in warnings[0]
    assert "2027-01-04" not in warnings[0]


def test_the_callers_own_useless_marker_is_warned_of(frozen, caplog):
    client = wrap(frozen.anthropic(), clock=frozen.clock)
    for number in range(20):
        frozen.advance(60)
        letter = "".join(f"Line {line} of letter {number}.\n" for line in range(400))
        client.messages.create(**question(letter, system="Summarise.", cache_control={"type": "ephemeral"}))
    assert caplog.text.count("unread-writes") == 1


def test_conversations_that_only_begin_cold_are_not_diagnosed(frozen, monkeypatch):
    looks = []
    monkeypatch.setattr(MissWatch, "_explain", lambda self, recent: looks.append(recent) or [])
    client = wrap(frozen.anthropic(), clock=frozen.clock)
    for number in range(20):
        client.messages.create(**question("".join(f"Line {line} of {number}.\n" for line in range(900))))
    assert not looks
    for number in range(4):
        client.messages.create(**stamped(number))
    assert looks


def test_a_time_in_a_prompt_of_one_line_is_warned_of(frozen, caplog):
    client = wrap(frozen.anthropic(), clock=frozen.clock)
    for number in range(10):
        frozen.advance(5)
        client.messages.create(**question(system=stamped(number)["system"].replace("\n", " ")))
    assert caplog.text.count("timestamp (system, line 1)") == 1


@pytest.mark.parametrize("traffic", ["healthy", "one-off", "silenced"])
def test_no_warning(frozen, caplog, traffic):
    client = wrap(frozen.anthropic(), clock=frozen.clock, warn=traffic != "silenced")
    for number in range(20):
        frozen.advance(5)
        unique = "".join(f"Line {line} of letter {number}.\n" for line in range(400))
        one_off = question(unique, system="Summarise.")
        client.messages.create(
            **{"healthy": question(unique), "one-off": one_off}.get(traffic, stamped(number))
        )
    assert [record.getMessage() for record in caplog.records if record.name == "warmfront"] == []


@pytest.mark.parametrize("cache_only", [False, True])
def test_opentelemetry_counts_each_token_once(provider, cache_only):
    reader = InMemoryMetricReader()
    metrics = OpenTelemetryMetrics(MeterProvider([reader], shutdown_on_exit=False), cache_only)
    client = wrap(wrap(provider.anthropic(), listeners=[metrics]), listeners=[metrics], route="support")
    for text in "abc":
        list(client.messages.create(**question(text, stream=True)))
    found = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    points = {m.name.removeprefix("gen_ai.client.inference.usage."): m.data.data_points[0] for m in found}
    bill = provider.bill()
    expected = {"cache_read.input_tokens": bill.read, "cache_write.input_tokens": bill.write}
    if not cache_only:
        expected |= {"input_tokens": bill.read + bill.write + bill.fresh, "output_tokens": 3}
    output_usd = sum(call.cost.output_usd for call in provider.calls)
    dollars = {"input": bill.input_usd, "output": output_usd, "uncached": bill.uncached_usd}
    dollars["total"] = bill.input_usd + output_usd
    expected |= {f"warmfront.cost.{name}": pytest.approx(usd) for name, usd in dollars.items()}
    assert {name: point.value for name, point in points.items()} == expected
    attributes = points["cache_read.input_tokens"].attributes
    assert (attributes["gen_ai.provider.name"], attributes["warmfront.route"]) == ("anthropic", "support")
