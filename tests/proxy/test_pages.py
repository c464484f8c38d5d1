"""The proxy's own pages, and who may reach it."""

import asyncio
import json
from urllib.parse import urlsplit

import pytest

from tests.proxy.support import CLAUDE, Upstream, proxied, request, samples
from warmfront.proxy.guard import Access
from warmfront.testing import Failure, FakeProvider


async def scrape(proxy):
    """Values by the metric's name and then its labels' values, in the order of the labels' names."""
    found = samples((await proxy.get("/metrics"))[1])
    return {(each.name, *(each.labels[name] for name in sorted(each.labels))): each.value for each in found}


async def test_metrics_agree_with_the_provider():
    provider, route = FakeProvider(), 'a "quoted" \\ route'
    provider.script(Failure(429))
    async with proxied(provider) as proxy:
        for _ in range(3):
            await proxy.call(request(stream=True), headers={"x-warmfront-route": route})
        metrics = await scrape(proxy)
        totals = proxy.interceptor.stats()[route]
    bill = provider.bill()
    assert metrics["warmfront_requests_total", CLAUDE, route] == 3
    assert (metrics["warmfront_replies_total", "200"], metrics["warmfront_replies_total", "429"]) == (2, 1)
    assert metrics["warmfront_input_tokens_total", "read", CLAUDE, route] == bill.read > 0
    assert metrics["warmfront_input_usd_total", CLAUDE, route] == pytest.approx(bill.input_usd)
    assert metrics["warmfront_output_tokens_total", CLAUDE, route] == totals.output > 0
    assert metrics["warmfront_output_usd_total", CLAUDE, route] == pytest.approx(bill.output_usd)
    assert metrics["warmfront_misses_total", "first-use", CLAUDE, route] == 1
    assert [metrics["warmfront_first_token_seconds_count", kind] for kind in ("hit", "miss")] == [1, 1]


async def test_labels_stay_bounded(monkeypatch):
    monkeypatch.setattr("warmfront.proxy.metrics.MAX_SERIES", 5)
    async with proxied(FakeProvider()) as proxy:
        for number in range(20):
            await proxy.call(request(model=f"model-{number}"), headers={"x-warmfront-route": f"r{number}"})
        metrics = await scrape(proxy)
    requests = [value for (name, *_), value in metrics.items() if name == "warmfront_requests_total"]
    assert (len(requests), sum(requests)) == (6, 20)
    # The price of these models is unknown, which is not zero.
    assert not any(name == "warmfront_input_usd_total" for name, *_ in metrics)


async def test_the_report_follows_the_log(tmp_path):
    async with proxied(FakeProvider(), log=tmp_path / "calls.jsonl") as proxy:
        assert "No calls have been logged yet" in (await proxy.get("/report"))[1]
        await proxy.call(request(), headers={"x-warmfront-route": "<b>billing</b>"})
        async with proxy.session.get(f"{proxy.url}/report") as reply:
            page = await reply.text()
    assert (reply.status, reply.content_type, reply.headers["X-Frame-Options"]) == (200, "text/html", "DENY")
    assert "&lt;b&gt;billing" in page
    assert "<b>billing" not in page


async def test_the_report_keeps_its_last_good_page(tmp_path):
    log = tmp_path / "calls.jsonl"
    async with proxied(FakeProvider(), log=log) as proxy:
        await proxy.call(request(), headers={"x-warmfront-route": "billing"})
        _, good = await proxy.get("/report")
        calls = log.read_bytes()
        log.write_text("this is no log\n")
        status, stale = await proxy.get("/report")
        log.write_bytes(b"")
        _, emptied = await proxy.get("/report")
        log.write_bytes(calls)
        _, again = await proxy.get("/report")
    assert "billing" in good and "The last audit failed" not in good
    assert status == 200 and "billing" in stale and "The last audit failed" in stale
    assert emptied == again == good


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://site.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "site.test", "Origin": "http://site.test"},
        {"Host": "127.0.0.1.site.test"},
    ],
)
async def test_a_page_on_another_origin_can_neither_read_nor_call(headers):
    upstream = Upstream()
    async with proxied(upstream) as proxy:
        for path in ("/health", "/metrics", "/report", "/v1/models"):
            assert (await proxy.get(path, **headers))[0] == 403
        assert (await proxy.get("/v1/realtime", Upgrade="websocket", Connection="upgrade", **headers))[
            0
        ] == 403
        assert (await proxy.call(request(), headers=headers))[0] == 403
    assert upstream.received == []


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "none"},
        {"Sec-Fetch-Mode": "cors"},  # what Node's fetch sends
        {"Host": "localhost:8484", "Origin": "http://localhost:8484"},
        {"Host": "[::1]:8484"},
        {"Host": "warmfront:8484"},
    ],
)
async def test_programs_and_the_users_own_browser_are_let_in(headers):
    async with proxied(Upstream()) as proxy:
        status, text = await proxy.get("/health", **headers)
    assert (status, json.loads(text)["status"]) == (200, "ok")


@pytest.mark.parametrize(
    ("headers", "is_local"),
    [
        ({"Host": "localhost:8484"}, True),
        ({"Host": "[::1]:8484"}, True),
        ({"Host": "proxy.localhost"}, True),
        ({"Host": "203.0.113.9"}, False),
        ({"Host": "warmfront"}, False),
        ({"X-Forwarded-For": "203.0.113.9"}, False),
        ({"X-Forwarded-Proto": "https"}, False),
        ({"X-Real-IP": "203.0.113.9"}, False),
        ({"Forwarded": "for=203.0.113.9"}, False),
        ({"Via": "1.1 front"}, False),
    ],
)
async def test_a_report_that_has_no_token_stays_on_its_machine(headers, is_local, tmp_path):
    async with proxied(Upstream(), log=tmp_path / "calls.jsonl") as proxy:
        assert (await proxy.get("/report", **headers))[0] == (200 if is_local else 401)


@pytest.mark.parametrize("signature", [{}, {"Authorization": "AWS4-HMAC-SHA256 Credential=dummy/"}])
@pytest.mark.parametrize("path", ["/v1/messages", "/v1/files"])
async def test_the_relays_token_is_required_and_goes_no_further(path, signature, tmp_path):
    upstream, log = Upstream(), tmp_path / "calls.jsonl"
    async with proxied(upstream, access=Access(relay_token="team-secret"), log=log, record=True) as proxy:
        for token, status in (("", 401), ("team-secre", 401), ("team-secret", 200)):
            assert (await proxy.call(request(), path, {"X-Warmfront-Token": token} | signature))[0] == status
        assert (await proxy.get("/health"))[0] == 200
    [received] = upstream.received
    assert "team-secret" not in f"{received}{log.read_text()}"


async def test_headers_that_are_not_utf8_cross_in_both_directions():
    heads = []

    async def upstream(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 OK\r\nX-Note: \xfcber\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    server = await asyncio.start_server(upstream, "127.0.0.1")
    async with server, proxied(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}") as proxy:
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(proxy.url).port)
        writer.write(b"GET /v1/models HTTP/1.1\r\nHost: localhost\r\nX-Title: caf\xe9 \xc3\xa9\r\n\r\n")
        reply = await reader.readuntil(b"\r\n\r\n")
        writer.close()
    assert (b"X-Title: caf\xe9 \xc3\xa9\r\n" in heads[0], b"X-Note: \xfcber\r\n" in reply) == (True, True)
