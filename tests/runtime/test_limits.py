"""Nothing slow runs in an event loop, and nothing grows or waits without a bound."""

import asyncio
import gc
import json
import threading
import time
import weakref
from contextlib import closing
from random import Random

import pytest

from tests.promises.support import KEY, MESSAGES, Host, calling, is_marked, prose, question, ways
from tests.proxy.support import until
from warmfront.clients import Interceptor, interceptor_of, wrap
from warmfront.engine import Engine, Plan
from warmfront.journal import Journal
from warmfront.rewrite.trim.stage import Trimming
from warmfront.rules import Rulebook
from warmfront.runtime import books, budget, call, counters, workers
from warmfront.runtime.compression import compress, decompress
from warmfront.runtime.holds import Holds
from warmfront.runtime.misses import MissWatch
from warmfront.state.shared import SharedStore
from warmfront.state.sqlite import SqliteBackend
from warmfront.testing import FakeProvider
from warmfront.wire import Usage

LARGE = question()["system"] * 30


def threads_that_run(monkeypatch, owner, name):
    threads, original = set(), getattr(owner, name)

    def noting(*arguments, **options):
        threads.add(threading.current_thread())
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, noting)
    return threads


@ways
@pytest.mark.parametrize(
    ("owner", "name", "system"),
    [
        (SqliteBackend, "trip", "Short."),
        (Journal, "write", "Short."),
        (counters.Counters, "price", "Short."),
        (MissWatch, "_explain", question()["system"]),
        (Engine, "complete", LARGE),
        (Trimming, "rewrite", "Short."),
    ],
    ids=["state", "log", "prices", "diagnosis", "large request", "trimming"],
)
async def test_slow_work_stays_out_of_the_event_loop(way, owner, name, system, monkeypatch, tmp_path):
    monkeypatch.setattr(counters, "_PRICE_BATCH", 2)
    threads = threads_that_run(monkeypatch, owner, name)
    state = {"state": tmp_path / "state", "repair": True} if owner is SqliteBackend else {}
    async with calling(
        way, Host(), log=tmp_path / "log", warn=True, trim=owner is Trimming, **state
    ) as caller:
        for number in range(5):
            await caller.post(question(system=f"It is 10:0{number}.\n{system}", stream=bool(number % 2)))
    assert threads and threading.current_thread() not in threads


async def test_the_proxys_metrics_are_priced_outside_the_event_loop(monkeypatch):
    threads = threads_that_run(monkeypatch, Rulebook, "cost")
    async with calling("proxy", Host(lambda body: (200, '{"usage": {"input_tokens": 9}}'))) as caller:
        await caller.post(question())
    assert threads and threading.current_thread() not in threads


@ways
async def test_calls_go_on_while_the_logs_disk_is_stuck(way, monkeypatch, tmp_path):
    unstuck, write = threading.Event(), Journal.write
    monkeypatch.setattr(Journal, "write", lambda *arguments: unstuck.wait(60) and write(*arguments))
    for module in (books, call):
        monkeypatch.setattr(module, "LOG_PATIENCE", 0.01)
    async with calling(way, Host(), log=tmp_path / "log") as caller:
        assert [(await caller.post(question())).status_code for _ in range(3)] == [200] * 3
        assert (tmp_path / "log").read_bytes() == b""
        unstuck.set()
    assert len((tmp_path / "log").read_bytes().splitlines()) == 3


@ways
@pytest.mark.parametrize("repair", [False, True])
async def test_past_the_memory_budget_requests_pass_unplanned_or_wait(way, repair):
    host, may_answer = Host(), asyncio.Event()
    answer = host.respond

    async def answer_later(request, body):
        await may_answer.wait()
        return await answer(request, body)

    host.respond = answer_later
    size = len(json.dumps(question(system=LARGE)))
    async with calling(way, host, request_memory=10 * size, fan_out=False, repair=repair) as caller:
        calls = asyncio.gather(*(caller.post(question(f"{number}?", system=LARGE)) for number in range(5)))
        await until(lambda: len(host.received) == (4 if repair else 5))
        may_answer.set()
        assert {reply.status_code for reply in await calls} == {200}
        await until(lambda: caller.interceptor.services.budget.used == 0)
    assert sum(is_marked(sent.body) for sent in host.received) == (5 if repair else 3)


@ways
@pytest.mark.parametrize("system", ["a\n" * 100_000, "a" * 5_000_000], ids=["many lines", "large"])
async def test_a_small_request_that_would_take_the_whole_budget_goes_as_it_came(way, system):
    host, content = (
        Host(lambda body: (200, "{}")),
        compress(json.dumps(question(system=system)).encode(), "gzip"),
    )
    async with calling(way, host, request_memory=10_000_000) as caller:
        assert (await caller.post(content, headers={"content-encoding": "gzip"})).status_code == 200
        assert caller.interceptor.stats() == {}
    assert host.received[0].body == content


@ways
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
async def test_bound_thinking_survives_requests_that_outgrow_the_budget(way, encoding):
    host, messages = Host(), []
    async with calling(way, host, request_memory=1_000_000, stable=[LARGE[:20_000]]) as caller:
        for text in ("Hello.", LARGE, "Go on."):
            messages.append({"role": "user", "content": text})
            body = question(model="claude-sonnet-5-5", system=LARGE[:30_000], messages=messages)
            content = compress(json.dumps(body | {"thinking": {"type": "adaptive"}}).encode(), encoding)
            reply = await caller.post(content, headers={"content-encoding": encoding})
            assert reply.status_code == 200
            messages.append({"role": "assistant", "content": reply.json()["content"]})
    assert len(host.received) == 3 and messages[1]["content"][0]["type"] == "thinking"


@ways
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
@pytest.mark.parametrize(("container", "is_planned"), [("max", True), ("4000000", False)])
async def test_a_request_that_a_conversation_depends_on_is_limited_only_by_the_machine(
    way, encoding, container, is_planned, monkeypatch, tmp_path
):
    (tmp_path / "memory.max").write_text(container)
    monkeypatch.setattr(budget, "_CONTAINER_LIMITS", [tmp_path / "memory.max"])
    monkeypatch.setattr(budget, "DEFAULT_BYTES", 500_000)
    host, body = Host(), question(prose(Random(1), 5000))
    async with calling(way, host, stable=[body["system"][:8000]]) as caller:
        content = compress(json.dumps(body).encode(), encoding)
        assert (await caller.post(content, headers={"content-encoding": encoding})).status_code == 200
    assert is_marked(decompress(host.received[0].body, encoding)) == is_planned


@ways
async def test_a_small_request_that_unpacks_to_a_huge_one_gets_no_more_memory_for_that(way, monkeypatch):
    monkeypatch.setattr(budget, "DEFAULT_BYTES", 500_000)
    host = Host(lambda body: (200, "{}"))
    content = compress(json.dumps(question(system="a" * 1_000_000)).encode(), "gzip")
    async with calling(way, host, repair=True) as caller:
        await caller.post(content, headers={"content-encoding": "gzip"})
        assert caller.interceptor.stats() == {}


def test_a_thread_that_holds_the_budget_itself_does_not_wait_for_ever(monkeypatch):
    monkeypatch.setattr(budget, "_LONGEST_WAIT", 0.05)
    memory = budget.MemoryBudget(1_000_000, must_plan=True)
    held = [budget.Reservation(memory) for _ in range(3)]
    assert all(reservation.make_room(500_000) for reservation in held)
    for reservation in held:
        reservation.release()
    assert memory.used == 0


async def test_a_call_that_is_cancelled_while_it_is_planned_gives_its_memory_back(monkeypatch):
    planning, may_end, plan = threading.Event(), threading.Event(), Engine.complete

    def plan_slowly(*arguments, **options):
        planning.set()
        may_end.wait(60)
        return plan(*arguments, **options)

    monkeypatch.setattr(Engine, "complete", plan_slowly)
    with closing(Interceptor()) as interceptor:
        content = json.dumps(question(system=LARGE)).encode()
        task = asyncio.create_task(interceptor.begin_async(MESSAGES, content, {"x-api-key": KEY}))
        await until(planning.is_set)
        task.cancel()
        await asyncio.wait([task])
        assert interceptor.services.budget.used
        may_end.set()
        await until(lambda: interceptor.services.budget.used == 0)


def test_a_dropped_client_leaves_no_thread_and_no_engine():
    before = set(threading.enumerate())
    client = wrap(FakeProvider().anthropic(), keep_alive=True)
    for text in "ab":
        client.messages.create(**question(text))
    # The garbage of an earlier test may start a thread that closes its streams.
    (timer,) = [thread for thread in set(threading.enumerate()) - before if thread.name != "warmfront close"]
    engine = weakref.ref(interceptor_of(client).engine)
    del client
    for _ in range(600):
        gc.collect()
        timer.join(0.1)
        if not timer.is_alive():
            break
    gc.collect()
    assert not timer.is_alive() and engine() is None


def held_plan(now=0):
    plan = Plan(MESSAGES, {}, {}, now, route="r")
    plan.waits_for = Plan(MESSAGES, {}, {}, now)
    return plan


@pytest.mark.parametrize(
    ("max_wait", "headers", "timeout", "seconds"),
    [
        (None, {}, None, 1),
        (None, {}, 600, 1),
        (None, {}, 4, 0.4),
        (None, {"x-stainless-timeout": "NOT_GIVEN", "x-stainless-read-timeout": "2"}, 600, 0.2),
        (None, {"x-server-timeout": "5"}, None, 0.5),
        (None, {"x-stainless-timeout": "nan"}, None, 1),
        (20, {"x-stainless-timeout": "30"}, None, 20),
    ],
)
def test_a_hold_lasts_a_second_or_a_tenth_of_the_timeout_by_default(max_wait, headers, timeout, seconds):
    assert Holds(max_wait).limit(held_plan(), headers, timeout) == pytest.approx(seconds)


@pytest.mark.parametrize(("usage", "is_held_again"), [(Usage(write=9000), False), (Usage(read=9000), True)])
def test_a_route_that_was_held_in_vain_is_not_held_for_a_while(usage, is_held_again):
    holds = Holds(None)
    holds.ran_out(held_plan(), 1.0, usage)
    assert holds.limit(held_plan(now=60), {}, None) == is_held_again
    assert holds.limit(held_plan(now=3600), {}, None) == 1


async def test_a_task_is_never_held_behind_its_own_stream():
    waited = []
    client = wrap(
        FakeProvider().async_openai(), max_wait=30, listeners=[lambda done: waited.append(done.waited)]
    )
    messages = [{"role": "system", "content": LARGE[:40_000]}, {"role": "user", "content": "Hi."}]
    streams = [
        await client.chat.completions.create(model="gpt-5.6", messages=messages, stream=True) for _ in "ab"
    ]
    for stream in streams:
        async for _ in stream:
            pass
    assert waited == [0, 0]


@pytest.mark.parametrize("has_state", [False, True])
async def test_calls_cancelled_at_any_moment_are_counted_once_and_hold_nothing(has_state, tmp_path, caplog):
    rng, log = Random(0), tmp_path / "log"
    client = wrap(FakeProvider().async_anthropic(), log=log, state=tmp_path / "state" if has_state else None)
    for number in range(60):
        request = question(f"{number}?", system=LARGE if number % 10 == 0 else LARGE[:12_000])
        task = asyncio.create_task(client.messages.create(**request, stream=number % 2 == 1))
        for _ in range(rng.choice([1, 3, 10, 30, 100, 1000])):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled() and number % 2:
            await task.result().close()
    await client.messages.create(**question())
    with closing(interceptor_of(client)) as interceptor:
        await until(lambda: interceptor.services.budget.used == 0)
    assert 1 < interceptor.stats().total.requests == len(log.read_bytes().splitlines()) <= 61
    assert "warmfront met" not in caplog.text


class SlowServer:
    """A state that holds nothing, and answers just within its timeout."""

    name, is_remote, errors, reads = "a slow server", True, (OSError,), 0

    def trip(self, writes, keys, now):
        self.reads += bool(keys)
        time.sleep(0.2)
        return {}

    def close(self):
        pass


@ways
async def test_calls_do_not_pile_up_behind_a_slow_state(way, monkeypatch, caplog):
    monkeypatch.setattr(workers, "_THREADS_FOR_STATE", 1)
    monkeypatch.setattr(workers, "_LATE_SECONDS", 0.0)
    server, host = SlowServer(), Host()
    with closing(SharedStore(server)) as store:
        async with calling(way, host, state=store, fan_out=False) as caller:
            replies = await asyncio.gather(*(caller.post(question(f"{n}?")) for n in range(12)))
    assert {reply.status_code for reply in replies} == {200} and is_marked(host.received[-1].body)
    assert server.reads == 1 and caplog.text.count("is slow") == 1


@ways
async def test_recorded_requests_do_not_pile_up_behind_a_stuck_disk(way, monkeypatch, tmp_path, caplog):
    freed = threading.Event()
    monkeypatch.setattr(Journal, "write", lambda *_: freed.wait(60))
    monkeypatch.setattr(books, "LOG_PATIENCE", 0.0)
    monkeypatch.setattr(call, "LOG_PATIENCE", 0.0)
    monkeypatch.setattr(books, "_STUCK_SECONDS", 0.0)
    async with calling(way, Host(), log=tmp_path / "log", record=True) as caller:
        statuses = [(await caller.post(question())).status_code for _ in range(5)]
        freed.set()
    assert statuses == [200] * 5 and caller.interceptor.journal.dropped == 4
    assert caplog.text.count("cannot keep up") == 1
