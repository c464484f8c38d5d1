"""The shipped alert rules and dashboard, against the real Prometheus."""

import json
import math
import re
import subprocess
import time

import httpx2
import pytest

from tests.deploy.servers import DEPLOY, PROMTOOL, prometheus
from tests.proxy.support import MANUAL, PATIENCE, get, post, request, started
from tests.trim.test_interfaces import long_request
from warmfront.testing import Failure, FakeProvider

DASHBOARD = json.loads((DEPLOY / "dashboard.json").read_text())
# What Grafana puts in for its variables.
VARIABLES = {"$route": ".*", "$model": ".*", "$__range": "5m", "$__rate_interval": "5m"}


def send_traffic_of_every_kind(url, provider):
    messages = f"{url}/v1/messages"
    provider.script(Failure(400, "cache_control: Extra inputs are not permitted"))
    post(messages, request(), {"x-api-key": f"refused-{len(provider.calls)}"})
    for number in range(6):
        post(messages, request(stream=True), {"x-warmfront-route": "steady"})
        clock = f"The time is 10:{len(provider.calls):02}.\n"
        post(messages, request(f"Order {number}?", system=clock + MANUAL), {"x-warmfront-route": "clock"})
    post(messages, long_request())
    post(messages, request(model="unknown-model"))
    post(f"{url}/_to/down/v1/messages", request())
    post(f"{url}/_to/nowhere/v1/messages", request())


def query(server, expression):
    for name, value in VARIABLES.items():
        expression = expression.replace(name, value)
    answer = httpx2.post(f"{server}/api/v1/query", data={"query": expression}, timeout=PATIENCE)
    return [float(series["value"][1]) for series in answer.raise_for_status().json()["data"]["result"]]


def wait_until_scraped(server, provider):
    deadline = time.monotonic() + PATIENCE
    while query(server, 'sum(warmfront_replies_total{status!="none"})') != [len(provider.calls)]:
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """Two workers, the Prometheus that has scraped them before and after some traffic, and their provider."""
    folder, provider = tmp_path_factory.mktemp("prometheus"), FakeProvider()
    options = ["--workers", 2, "--log", folder / "calls.jsonl", "--state", folder / "state.db"]
    options += ["--trim", "--upstream", "down=http://127.0.0.1:9"]
    with (
        provider.serve() as upstream,
        started("proxy", "--upstream", upstream, *options) as (_, url),
        prometheus(url, folder) as server,
    ):
        for _ in range(2):
            send_traffic_of_every_kind(url, provider)
            wait_until_scraped(server, provider)
        yield url, server, provider


def test_each_alert_fires_when_it_should_and_only_then():
    subprocess.run([PROMTOOL, "test", "rules", DEPLOY / "alerts.test.yml"], check=True)
    alerts = re.findall(r"alert: (\w+)", (DEPLOY / "alerts.yml").read_text())
    tested = re.findall(r"- alertname: (\w+)", (DEPLOY / "alerts.test.yml").read_text())
    assert set(alerts) == set(tested)


def test_the_metrics_pass_the_linter(watched):
    subprocess.run([PROMTOOL, "check", "metrics"], input=get(f"{watched[0]}/metrics").content, check=True)


def test_the_alerts_read_series_that_the_proxy_has(watched):
    _, server, _ = watched
    selectors = set(re.findall(r"\b(?:warmfront_\w+|up\b)(?:{.*?})?", (DEPLOY / "alerts.yml").read_text()))
    assert len(selectors) > 5
    assert [selector for selector in selectors if not query(server, selector)] == []


@pytest.mark.parametrize("panel", DASHBOARD["panels"], ids=lambda panel: panel["title"])
def test_each_query_of_the_dashboard_has_data(watched, panel):
    for target in panel["targets"]:
        assert any(map(math.isfinite, query(watched[1], target["expr"]))), target["expr"]


def test_prometheus_has_the_providers_bill(watched):
    _, server, provider = watched
    bill = provider.bill()
    assert query(server, 'sum(warmfront_input_tokens_total{kind="read"})') == [bill.read]
    assert query(server, "sum(warmfront_output_tokens_total)") == [bill.output]
