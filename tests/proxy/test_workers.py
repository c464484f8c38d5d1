"""`warmfront proxy --workers`, as real processes."""

import asyncio
import os
import signal
import sys
from contextlib import contextmanager

import aiohttp
import psutil
import pytest

from tests.proxy.support import (
    HEADERS,
    MANUAL,
    WARMFRONT,
    Upstream,
    get,
    logged,
    post,
    request,
    samples,
    serving,
    started,
    until,
)
from tests.proxy.test_process import paused_streams, refuses_connections
from warmfront.proxy import workers as pool
from warmfront.testing import FakeProvider

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs Unix sockets and signals")


@contextmanager
def two_workers(upstream, *options):
    with started("proxy", "--upstream", upstream, "--workers", 2, *options) as (process, url):
        yield process, url, psutil.Process(process.pid).children()


def total(url, name):
    return sum(sample.value for sample in samples(get(f"{url}/metrics").text) if sample.name == name)


def has_ended(worker):
    try:
        return worker.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_one_log_and_one_set_of_metrics_outlast_a_hangup_and_dead_workers(tmp_path):
    provider, log = FakeProvider(), tmp_path / "calls.jsonl"
    with provider.serve() as upstream, two_workers(upstream, "--log", log) as (process, url, workers):

        def four_calls():
            return [post(f"{url}/v1/messages", request(f"Order {n}?")).status_code for n in range(4)]

        for each in (process, *workers):
            each.send_signal(signal.SIGHUP)
        assert four_calls() == [200] * 4
        assert len({record.clues["process"] for record in logged(log)}) == len(workers) == 2
        await until(lambda: [total(url, "warmfront_replies_total") for _ in workers] == [4, 4])

        for worker in workers:
            worker.kill()
        await until(lambda: not any(worker.is_running() for worker in workers))
        assert four_calls() == [200] * 4
        await until(lambda: total(url, "warmfront_replies_total") == 8)
        assert total(url, "warmfront_input_usd_total") == pytest.approx(provider.bill().input_usd)
        await until(lambda: total(url, "warmfront_worker_starts_total") == 4)
        replacements = psutil.Process(process.pid).children()

        process.kill()
        await until(lambda: all(map(has_ended, replacements)))
    assert len(logged(log)) == 8


async def test_a_worker_that_hangs_is_replaced(monkeypatch, caplog):
    monkeypatch.setattr(pool, "_MISSED_TO_KILL", 3)
    command = [*WARMFRONT, "proxy", "--upstream", "http://127.0.0.1:9"]
    others = set(psutil.Process().children())
    async with (
        pool.supervise(1, command, os.environ, "127.0.0.1", 0) as url,
        aiohttp.ClientSession() as session,
    ):
        [worker] = set(psutil.Process().children()) - others
        worker.suspend()
        await until(lambda: "hangs" in caplog.text)
        monkeypatch.setattr(pool, "_MISSED_TO_KILL", 30)
        await until(lambda: not worker.is_running())
        async with session.get(f"{url}/health") as reply:
            assert reply.status == 200


def test_what_one_worker_has_learned_serves_the_other():
    def reads(*options):
        provider = FakeProvider()
        with provider.serve() as upstream, started("proxy", "--upstream", upstream, *options) as (_, url):
            for number in range(8):
                post(
                    f"{url}/v1/messages",
                    request(system=f"{MANUAL}Customer {number}.\n", model="claude-sonnet-4-6"),
                )
        return [call.usage.read > 2000 for call in provider.calls]

    alone = reads()
    assert (reads("--workers", 2), alone[0], alone[-1]) == (alone, False, True)


def test_every_worker_takes_the_printed_report_token():
    with two_workers("http://127.0.0.1:9", "--token", "team") as (process, url, workers):
        link = next(line for line in process.stdout if "/report" in line).split()[-1]
        assert [get(link).status_code for _ in workers] == [200, 200]
        assert get(f"{url}/report").status_code == 401


@pytest.mark.parametrize("signals", ["one", "one to every process", "two"])
async def test_stopping_with_streams_open(signals):
    respond, go_on, opening, rest = paused_streams()
    async with serving(Upstream(respond)) as upstream, aiohttp.ClientSession(headers=HEADERS) as session:
        with two_workers(upstream, "--grace", 600) as (process, url, workers):
            replies = [await session.post(f"{url}/v1/messages", json=request(stream=True)) for _ in workers]
            assert [await reply.content.readexactly(len(opening)) for reply in replies] == [opening] * 2
            assert get(f"{url}/health").json()["open_requests"] == 2
            for each in (process, *workers) if signals == "one to every process" else (process,):
                each.terminate()
            await until(lambda: refuses_connections(url))
            if signals == "two":
                process.terminate()
            else:
                go_on.set()
            ends = await asyncio.gather(*(reply.read() for reply in replies), return_exceptions=True)
            await until(lambda: process.poll() is not None)
            assert (process.returncode, all(map(has_ended, workers))) == (0, True)
    assert all(
        isinstance(end, aiohttp.ClientPayloadError) if signals == "two" else end == rest for end in ends
    )
