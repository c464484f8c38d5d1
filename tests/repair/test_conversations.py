"""When a repair may start, and how a conversation keeps it."""

import random
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from tests.repair.support import APIS, NAMES, POLICY, Bench, histories, prose, request, stamp, thinking, tools
from tests.repair.test_lines import clock, named, taught
from warmfront.state.store import MemoryStore

UNDER_WAY = [("user", "Earlier"), ("assistant", "Yes"), ("user", "Go on")]


class Watched(MemoryStore):
    def __init__(self):
        super().__init__()
        self.reads, self.written = 0, []

    def get(self, key, now):
        self.reads += 1
        return super().get(key, now)

    def put(self, key, value, seconds, now):
        self.written.append((key, value))
        super().put(key, value, seconds, now)

    def put_if_absent(self, key, value, seconds, now):
        self.written.append((key, value))
        return super().put_if_absent(key, value, seconds, now)


def test_a_conversation_that_began_unrepaired_stays_so():
    bench = Bench()
    first, second = histories("early", 2)
    bench.send(named("Zoe", 0), first)
    bench.teach(named)
    assert not bench.send(named("Zoe", 0), second).names


def test_a_healthy_conversation_met_midway_is_left_alone():
    bench = taught(named)
    bench.send(POLICY, declared=tools(3))
    assert not bench.send(named("Zoe", 0), UNDER_WAY, tools(3)[::-1]).names


def test_a_broken_conversation_is_repaired_unless_it_holds_bound_thinking():
    bench = taught(clock, "binding")
    body = request("binding", clock("", 0), UNDER_WAY)
    assert bench.repair(body).names
    body = request("binding", clock("", 0), [("user", "Other"), *UNDER_WAY[1:]])
    body["messages"][1]["content"] = [thinking("s"), {"type": "text", "text": "Yes"}]
    held_back = bench.repair(body)
    assert held_back.body is body and "thinking is bound" in held_back.notes[0]


def test_a_sliding_window_keeps_its_repaired_head():
    bench = taught(named)
    turns = [("assistant" if n % 2 else "user", f"Turn {n}") for n in range(15)]
    sent = [bench.send(named("Zoe", 0), turns[:end][-5:]) for end in range(1, 16, 2)]
    assert {repaired.names for repaired in sent} == {("per-user-lines",)}


def test_lines_stay_where_they_stood_when_the_thinking_was_made():
    bench = taught(clock, "binding")
    firsts = [bench.send(clock("", now), [("user", "hi")]) for now in (1, 2)]
    for now, first in zip((1, 2), firsts, strict=True):
        body = request("binding", clock("", now), [("user", "hi"), *UNDER_WAY[1:]])
        body["messages"][1]["content"] = [thinking(f"s{now}"), {"type": "text", "text": "Yes"}]
        assert bench.prefix(bench.repair(body).body).atoms.startswith(bench.prefix(first.body).atoms)


def test_a_conversation_outlives_the_expiry_while_it_goes_on():
    bench, sent = taught(clock), []
    for turns in histories("slow", 8):
        sent.append(bench.send(clock("", bench.now), turns))
        bench.now += 15 * 3600
        bench.restart()
    assert all(bench.extends(earlier, later) for earlier, later in pairwise(sent))
    bench.now += 9 * 3600
    assert not bench.send(clock("", bench.now), turns).names


def test_the_state_holds_no_text():
    bench = Bench("binding", Watched())
    for name in NAMES[:5]:
        for turns in histories(name, 3):
            bench.send(
                f"Customer {name}\n{POLICY}\nTime: {stamp(bench.now)}", turns, tools(3), route="refunds"
            )
    stored = b"".join(key + value for key, value in bench.store.written)
    assert stored
    assert not [
        word
        for word in (b"Time", b"2027", b"Customer", b"policy", b"Question", b"tool_0", b"answer")
        if word in stored
    ]


def test_a_healthy_turn_costs_one_read_and_no_write():
    bench, (first, second) = Bench("binding", Watched()), histories("a", 2)
    bench.send(POLICY, first, tools(5))
    bench.store.reads, bench.store.written = 0, []
    bench.send(POLICY, second, tools(5))
    assert (bench.store.reads, bench.store.written) == (1, [])


def test_damaged_records_count_as_absent():
    bench = Bench(store=Watched())
    bench.teach(clock)
    for key, _ in list(bench.store.written):
        bench.store.put(key, b"\x92\xc1 damaged", 9999, bench.now)
    bench.restart()
    bench.teach(clock)
    assert bench.send(clock("", 0)).names


def test_threads_share_one_repairer():
    bench = taught(clock)

    def converse(name):
        sent = [
            bench.send(clock("", n), turns, tools(4)[:: (-1) ** n])
            for n, turns in enumerate(histories(name, 6))
        ]
        return all(bench.extends(earlier, later) for earlier, later in pairwise(sent))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(converse, NAMES[3:]))


LINES = [
    *("", "  ", "\u3000", "---", "<a>", "</a>", "```", "# Title", "Notes:", "Same."),
    *("{user}", "User: {user}", "{call}", "At {call}:15 now", "{passages}", "{sometimes}"),
    *(prose(1, 1), prose(30, 2), prose(90, 3)),
]
TEMPLATES = st.lists(st.lists(st.sampled_from(LINES), max_size=7), min_size=1, max_size=3)


def rendered(blocks, api, name, number):
    values = {
        "user": name,
        "call": number,
        "passages": prose(number % 4, number),
        "sometimes": "x" * (number % 2),
    }
    texts = [found for lines in blocks if (found := "\n".join(lines).format(**values)).strip()] or ["Hi."]
    in_blocks = api in ("claude", "binding", "chat")
    return [{"type": "text", "text": found} for found in texts] if in_blocks else "\n".join(texts)


@given(
    st.sampled_from(list(APIS)),
    TEMPLATES,
    st.integers(0, 999),
)
def test_any_template_keeps_its_words_and_whatever_was_append_only(api, blocks, seed):
    bench, rng, declared = Bench(api), random.Random(seed), tools(2)
    bench.compares_replay = True
    waiting = {name: histories(name, 4) for name in NAMES[:5]}
    last = {}
    for number, name in enumerate(rng.sample(list(waiting) * 4, 20)):
        turns = next(waiting[name])
        body = request(api, rendered(blocks, api, name, number), turns, declared)
        repaired = bench.repair(body)
        segments = bench.prefix(repaired.body).outline.segments
        assert all(b.size for segment in segments for b in segment.blocks if b.kind == "text")
        if name in last and bench.prefix(body).atoms.startswith(last[name][0]):
            assert bench.extends(last[name][1], repaired)
        last[name] = bench.prefix(body).atoms, repaired
        if rng.random() < 0.2:
            bench.restart()
