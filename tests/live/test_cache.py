"""Three faults on a real prefix cache. Every count asserted on is the server's own."""

import sys
from contextlib import contextmanager
from random import Random

import pytest

import warmfront
from tests.live import applications
from tests.live.applications import WINDOW, connect, hit_rate, in_format, send
from tests.live.server import serving
from warmfront.audit import audit
from warmfront.clients import interceptor_of

POINTS = 0.05  # how far a predicted hit rate may be from the server's
PATHS = {"anthropic": "/v1/messages", "chat": "/v1/chat/completions", "responses": "/v1/responses"}


@pytest.fixture
def through(llama, tmp_path):
    """A real SDK client that reaches the server through `wrap` or the proxy, and the log of its calls."""

    @contextmanager
    def client(way, api, repair=False):
        log = tmp_path / f"{'repaired' if repair else 'plain'}-{len(list(tmp_path.iterdir()))}.jsonl"
        if way == "wrap":
            with warmfront.wrap(connect(api, llama), log=log, record=True, repair=repair) as wrapped:
                yield wrapped, log
            interceptor_of(wrapped).close()
            return
        command = [sys.executable, "-m", "warmfront", "proxy", "--upstream", llama, "--log", log, "--record"]
        command += ["--repair", "--state", tmp_path / "state.db"] if repair else []
        with (
            serving(command, "/health", tmp_path / "proxy.out") as (url, _),
            connect(api, url) as sdk,
        ):
            yield sdk, log

    return client


def predicted(llama, api, bodies):
    """The audit's hit rate from the requests alone, with no reply to learn from."""
    rows = [
        {"time": 1_800_000_000 + 5 * number, "url": llama + PATHS[api], "request": in_format(api, body)}
        for number, body in enumerate(bodies)
    ]
    report = audit(rows, replay=False)
    assert report.basis == "predicted"
    return report.hit_rate


def simulated(report, name):
    return next(bill.hit_rate for bill in report.bills if bill.name == name)


@pytest.mark.parametrize(
    ("application", "cause", "way", "api"),
    [
        (applications.timestamped, "timestamp", "wrap", "anthropic"),
        (applications.timestamped, "timestamp", "wrap", "responses"),
        (applications.timestamped, "timestamp", "proxy", "chat"),
        (applications.shuffled_tools, "tool-order", "wrap", "chat"),
        (applications.shuffled_tools, "tool-order", "proxy", "anthropic"),
    ],
)
def test_the_audit_names_a_fault_and_repair_mends_it(llama, through, application, cause, way, api):
    calls, seed = 5, f"{cause} {way} {api}"
    bodies = list(application(Random(seed), calls))
    with through(way, api) as (client, log):
        broken = send(client, api, bodies)
    report = audit([log])

    assert hit_rate(broken) < 0.1
    assert report.findings[0].cause == cause
    assert report.tokens.read == sum(reading.read for reading in broken)
    assert report.tokens.total == sum(reading.prompt for reading in broken)
    assert predicted(llama, api, bodies) == pytest.approx(hit_rate(broken), abs=POINTS)

    # Other words of the same length, so that nothing is warm from the first run.
    with through(way, api, repair=True) as (client, _):
        repaired = send(client, api, application(Random(f"{seed} again"), calls))

    # A repair takes two calls to learn, and the third finds the mended prompt cold.
    assert hit_rate(repaired[3:]) > 0.9
    assert simulated(report, "repair") == pytest.approx(hit_rate(repaired), abs=POINTS)


@pytest.mark.parametrize(("way", "api"), [("wrap", "chat"), ("proxy", "anthropic")])
def test_a_sliding_window_misses_where_conversation_hits(llama, through, way, api):
    bodies = list(applications.sliding_window(Random(way), WINDOW + 5))
    with through(way, api) as (client, log):
        sliding = send(client, api, bodies)
    full = sliding[WINDOW + 1 :]

    assert hit_rate(full) < 0.1
    assert audit([log]).findings[0].cause == "sliding-window"
    assert predicted(llama, api, bodies) == pytest.approx(hit_rate(sliding), abs=POINTS)

    with through(way, api) as (client, log):
        kept = applications.conversation(client, api, Random(f"{way} again"))
    report = audit([log])

    # One whole cycle, its cut included, with no less context than the window had.
    assert hit_rate(kept.cycle) > 0.9
    assert sum(it.prompt for it in kept.cycle) / len(kept.cycle) >= sum(it.prompt for it in full) / len(full)
    assert "sliding-window" not in [finding.cause for finding in report.findings]
    assert simulated(report, "as-logged") == pytest.approx(hit_rate(kept.all), abs=POINTS)
