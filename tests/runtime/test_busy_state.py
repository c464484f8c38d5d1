"""A busy process uses the shared state sparingly, and still shares all that it learns."""

import sqlite3
import threading
from contextlib import ExitStack, closing
from itertools import cycle
from random import Random

import pytest

from tests.promises.support import KEY, MESSAGES, Host, calling, prose, question, ways
from tests.proxy.support import until
from warmfront.clients import Interceptor, wrap
from warmfront.engine import freshness
from warmfront.planner import sharing
from warmfront.runtime import crowd
from warmfront.state.shared import SharedStore
from warmfront.state.sqlite import SqliteBackend


class CountingFile(SqliteBackend):
    reads = writes = 0

    def trip(self, writes, keys, now):
        self.reads, self.writes = self.reads + bool(keys), self.writes + bool(writes)
        return super().trip(writes, keys, now)


@pytest.fixture
def busy(monkeypatch):
    """No route goes stale, and nothing is sent before the test asks for it."""
    monkeypatch.setattr(crowd, "_MANY_CALLS", 0)
    monkeypatch.setattr(freshness, "_ROUTE_SECONDS", 600)
    monkeypatch.setattr(sharing.PeerCoordination, "_start_timer", lambda _: True)


def turns(seed, count=6):
    rng, messages = Random(seed), []
    for _ in range(count):
        messages.append({"role": "user", "content": prose(rng, 20)})
        yield question(messages=list(messages))
        messages.append({"role": "assistant", "content": "OK."})


@ways
async def test_only_a_conversation_that_is_new_to_a_process_is_read_from_the_state(way, busy, tmp_path):
    file = CountingFile(tmp_path / "state")
    with closing(SharedStore(file)) as store:
        async with calling(way, Host(), state=store) as caller:
            for body in (*turns(0), *turns(1)):
                await caller.post(body)
            assert (file.reads, file.writes) == (2, 0)
    assert file.writes == 1


async def test_busy_processes_that_take_turns_read_as_much_as_one(busy, monkeypatch, tmp_path):
    monkeypatch.setattr(freshness, "_ROUTE_SECONDS", 0)

    async def reads(processes):
        host, state = Host(), tmp_path / f"{processes}.sqlite"
        async with calling("wrap", host) as caller:
            with ExitStack() as stack:
                opened = [Interceptor(state=state, clock=host.provider.clock) for _ in range(processes)]
                for number, interceptor in zip(
                    range(8), cycle(map(stack.enter_context, map(closing, opened)))
                ):
                    caller.http = wrap(caller.http, interceptor=interceptor)
                    await caller.post(question(system=f"{question()['system']}Customer {number}.\n"))
                    interceptor.engine.flush()
        return [call.usage.read for call in host.provider.calls]

    alone = await reads(1)
    assert await reads(2) == alone and alone[-1] > 2000


async def test_what_was_put_off_reaches_the_state_unasked(monkeypatch, tmp_path):
    monkeypatch.setattr(crowd, "_MANY_CALLS", 0)
    file = CountingFile(tmp_path / "state")
    with closing(SharedStore(file)) as store:
        async with calling("wrap", Host(), state=store) as caller:
            await caller.post(question())
            await until(lambda: file.writes == 1)


def test_closing_waits_for_lessons_that_the_timer_is_sending(busy, monkeypatch, tmp_path):
    sending, closed, batch = threading.Event(), threading.Event(), SharedStore.batch

    def late_batch(store):
        sending.set()
        closed.wait(0.2)  # only a `close` that does not wait ends this sooner
        return batch(store)

    interceptor = Interceptor(state=tmp_path / "state")
    interceptor.begin(MESSAGES, question(), {"x-api-key": KEY}).close()
    monkeypatch.setattr(SharedStore, "batch", late_batch)
    timer = threading.Thread(target=interceptor.engine.flush)
    timer.start()
    assert sending.wait(60)
    interceptor.close()
    closed.set()
    timer.join()
    with closing(sqlite3.connect(tmp_path / "state")) as file:
        assert file.execute("SELECT count(*) FROM state").fetchone()[0] > 0
