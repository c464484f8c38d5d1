"""`warmfront proxy --workers`, as real processes."""

import asyncio
import json
import os
import signal
import socket
import sys
from contextlib import contextmanager
from unittest.mock import Mock

import aiohttp
import psutil
import pytest

from tests.proxy.support import (
    HEADERS,
    MANUAL,
    PATIENCE,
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
from warmfront.cli.proxy_process import WORKER_COMMAND, ProxySettings
from warmfront.journal import pipes
from warmfront.proxy import workers as pool
from warmfront.proxy.guard import Access
from warmfront.proxy.upstreams import Upstreams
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


def settings(**options):
    return ProxySettings(options, Upstreams({"default": "http://127.0.0.1:9"}), Access(), PATIENCE, 0)


async def test_beats_that_come_just_as_they_are_due_all_count(monkeypatch):
    # With no time between them, the count goes by turns of the event loop, whatever the machine's load.
    monkeypatch.setattr(pool, "_BEAT_SECONDS", 0)
    monkeypatch.setattr(pool, "_MISSED_TO_PASS_OVER", 10)
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    worker, missed = pool._Worker(Mock(pid=1), ours), []
    with ours, theirs:
        watching = asyncio.create_task(worker.watch())
        for _ in range(200):
            theirs.send(b"b")
            await asyncio.sleep(0)
            missed.append(worker.missed_beats)
        assert (max(missed) < 10, worker.process.kill.called) == (True, False)
        await until(lambda: worker.process.kill.called)
        assert not worker.take(theirs)
        theirs.close()
        await watching


async def test_a_worker_that_hangs_is_replaced(monkeypatch, caplog):
    monkeypatch.setattr(pool, "_MISSED_TO_KILL", 3)
    others = set(psutil.Process().children())
    async with (
        pool.supervise(1, WORKER_COMMAND, settings(), "127.0.0.1", 0) as url,
        aiohttp.ClientSession() as session,
    ):
        [worker] = set(psutil.Process().children()) - others
        worker.suspend()
        await until(lambda: "hangs" in caplog.text)
        monkeypatch.setattr(pool, "_MISSED_TO_KILL", 30)
        await until(lambda: not worker.is_running())
        async with session.get(f"{url}/health") as reply:
            assert reply.status == 200


async def test_while_no_worker_can_start_callers_fail_at_once(tmp_path):
    log = tmp_path / "calls.jsonl"
    others = set(psutil.Process().children())
    async with (
        pool.supervise(1, WORKER_COMMAND, settings(log=log), "127.0.0.1", 0) as url,
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(PATIENCE)) as session,
    ):
        [worker] = set(psutil.Process().children()) - others
        log.unlink()
        log.mkdir()
        worker.kill()
        await until(lambda: not worker.is_running())
        with pytest.raises(aiohttp.ClientConnectionError):
            await session.get(f"{url}/health")
        log.rmdir()
        async with asyncio.timeout(PATIENCE):
            while not await is_healthy(session, url):
                await asyncio.sleep(0.05)


async def is_healthy(session, url):
    try:
        async with session.get(f"{url}/health") as reply:
            return reply.status == 200
    except aiohttp.ClientConnectionError:
        return False


POLICY = """version = 1
[[route]]
name = "planned"
model = "claude-sonnet-4-6"
markers = [{ at = "system", lifetime = "1h" }]
"""
RULES = """[models.claude-sonnet-4-5]
minimum = 100000
"""


async def test_a_replacement_has_the_files_as_they_were_at_the_start(tmp_path, monkeypatch):
    files = {tmp_path / "stable": MANUAL, tmp_path / "policy": POLICY, tmp_path / "rules": RULES}
    for path, text in files.items():
        path.write_text(text)
    monkeypatch.setenv("WARMFRONT_RULES", str(tmp_path / "rules"))
    provider, options = FakeProvider(), ["--stable", tmp_path / "stable", "--policy", tmp_path / "policy"]
    with provider.serve() as upstream, two_workers(upstream, *options) as (_, url, workers):
        for path in files:
            path.unlink()
        for worker in workers:
            worker.kill()
        await until(lambda: not any(worker.is_running() for worker in workers))
        for body, route in (
            (request(system=f"{MANUAL}The user is Ada."), "declared"),
            (request(system=f"Orders.\n{MANUAL}", model="claude-sonnet-4-6"), "planned"),
            (request(model="claude-sonnet-4-5"), "ruled"),
        ):
            post(f"{url}/v1/messages", body, {"x-warmfront-route": route})
    declared, planned, ruled = (call.body for call in provider.calls)
    assert declared["system"][0]["text"] == MANUAL
    assert planned["system"][0]["cache_control"]["ttl"] == "1h"
    assert "cache_control" not in json.dumps(ruled)


@pytest.mark.skipif(not pipes.CAN_BE_SHARED, reason="needs locks on pipes")
def test_workers_share_a_pipe_that_the_shell_opened_and_say_why_there_is_no_report():
    reading, writing = os.pipe()
    with FakeProvider().serve() as upstream, open(reading, "rb") as log, open(writing, "wb"):
        options = ["--upstream", upstream, "--workers", 2, "--log", f"/dev/fd/{writing}", "--record"]
        with started("proxy", *options, pass_fds=[writing]) as (_, url):
            for number in range(4):  # each line is longer than a pipe holds
                post(f"{url}/v1/messages", request(f"Order {number}. " * 20_000))
            lines = [json.loads(log.readline()) for _ in range(4)]
            report = get(f"{url}/report")
    assert len({line["run"] for line in lines}) == 2
    assert (report.status_code, "not a file" in report.text) == (404, True)


def test_where_a_pipe_cannot_be_locked_workers_do_not_share_one(tmp_path, monkeypatch):
    monkeypatch.setattr(pipes, "CAN_BE_SHARED", False)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="Give --log a file"):
        settings(log=tmp_path / "pipe").workers(2, "127.0.0.1", 0)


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
