"""Whatever the request, and whatever came before it."""

import copy
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.support import (
    CHAT,
    HOUR,
    MARKER,
    MESSAGES,
    RESPONSES,
    Rig,
    claude,
    gpt,
    marker_count,
    part,
    reading,
    text,
)  # fmt: skip
from warmfront import Engine, strip
from warmfront.planner.planner import Planner
from warmfront.testing import Refused
from warmfront.wire import SegmentMemo

# Few distinct pieces, so that requests share prefixes and part ways in every kind of place.
PIECES = [
    f"{text(1_200, 0)}\n",
    f"{text(700, 1)}\r\n",
    "한국어 문장입니다.\n" * 200,
    "\n \u3000\n",
    "x\n",
    "end",
]
texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join).filter(str.strip)
markers = st.sampled_from([None] * 6 + [MARKER, HOUR])
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


@st.composite
def claude_requests(draw, marks=markers):
    def marked(block):
        marker = draw(marks)
        return {**block, "cache_control": marker} if marker else block

    def content():
        if draw(st.booleans()):
            return draw(texts)
        extras = draw(st.lists(st.sampled_from([IMAGE, {"type": "new_kind", "x": 1}]), max_size=1))
        return [
            marked(block) for block in [*map(part, draw(st.lists(texts, min_size=1, max_size=2))), *extras]
        ]

    messages = [{"role": "user", "content": content()}]
    for turn in range(draw(st.integers(0, 3))):
        thinking = {"type": "thinking", "thinking": "Hm.", "signature": f"theirs{turn}"}
        use = {"type": "tool_use", "id": f"t{turn}", "name": "a", "input": {"cache_control": None}}
        result = {"type": "tool_result", "tool_use_id": f"t{turn}", "content": [marked(part(draw(texts)))]}
        if draw(st.booleans()):
            exchange = [marked(thinking), marked(use)], [marked(result)]
        else:
            exchange = draw(texts), content()
        messages += [{"role": "assistant", "content": exchange[0]}, {"role": "user", "content": exchange[1]}]
    tool = {"name": "a", "description": PIECES[0], "input_schema": {"type": "object"}}
    tools = [marked(tool), marked({**tool, "name": "b", "defer_loading": True})][: draw(st.integers(0, 2))]
    system = draw(texts) if draw(st.booleans()) else [marked(part(draw(texts))) for _ in range(2)]
    model = draw(st.sampled_from(["claude-sonnet-4-6", "claude-sonnet-5-5"]))
    return marked({"model": model, "max_tokens": 9, "tools": tools, "system": system, "messages": messages})


@st.composite
def openai_requests(draw, url):
    contents = draw(st.lists(texts, min_size=2, max_size=6).filter(lambda found: len(found) % 2 == 0))
    body = gpt(*contents, model=draw(st.sampled_from(["gpt-6.1-sol", "gpt-4.1"])))
    if url == RESPONSES:
        body["input"] = body.pop("messages")
    return body


def traffic(requests):
    return st.lists(st.tuples(requests, st.sampled_from([1, 40, 900])), min_size=1, max_size=8)


any_traffic = st.one_of(
    st.tuples(st.just(MESSAGES), traffic(claude_requests())),
    st.tuples(st.just(MESSAGES), traffic(claude_requests(st.none()))),
    *(st.tuples(st.just(url), traffic(openai_requests(url))) for url in (CHAT, RESPONSES)),
)
options = st.fixed_dictionaries({"override": st.booleans(), "keep_alive": st.booleans()})


def claude_markers(body):
    """(block, lifetime) in prompt order, read without the product's help."""
    blocks = [*body["tools"], *(body["system"] if isinstance(body["system"], list) else ())]
    for message in body["messages"]:
        for block in message["content"] if isinstance(message["content"], list) else ():
            nested = block.get("content")
            blocks += [*(nested if isinstance(nested, list) else ()), block]
    return [(it, it["cache_control"].get("ttl", "5m")) for it in [*blocks, body] if it.get("cache_control")]


@given(any_traffic, options)
def test_the_words_stay_the_callers_objects_stay_and_the_provider_accepts(calls, chosen):
    url, requests = calls
    rig = Rig(url, **chosen)
    for body, gap in requests:
        before = copy.deepcopy(body)
        rig.send(body, after=gap)
        assert body == before
        assert reading(rig.plan.body) == reading(body)
        reread = rig.plan.format.outline(rig.plan.body, SegmentMemo())
        assert [s.blocks for s in rig.engine.sent_outline(rig.plan).segments] == [
            s.blocks for s in reread.segments
        ]
        assert "planning failed" not in " ".join(rig.plan.reasons)
        if url == MESSAGES:
            found = claude_markers(rig.plan.body)
            assert len(found) <= 4
            assert [ttl for _, ttl in found] == sorted(ttl for _, ttl in found)
            assert not any(it.get("type") == "thinking" or it.get("defer_loading") for it, _ in found)
    rig.wait(20_000)
    assert not any(ping.write for ping in rig.pings)


@given(any_traffic)
def test_planning_a_planned_request_changes_nothing(calls):
    url, requests = calls
    rig = Rig(url)
    for body, gap in requests:
        fresh = Engine().plan(url, body).body
        assert Engine().plan(url, fresh).body == fresh
        rig.send(body, after=gap)
        if rig.plan.changed:
            assert rig.engine.plan(url, rig.plan.body, now=rig.now).body == rig.plan.body


@given(traffic(claude_requests()))
def test_the_callers_markers_stay_unless_they_would_be_refused(requests):
    rig = Rig()
    for body, gap in requests:
        try:
            Rig().provider.send(MESSAGES, body)
        except Refused:
            continue
        rig.send(body, after=gap)
        sent = claude_markers(rig.plan.body)
        for block, ttl in claude_markers(body):
            # A marked text may have been cut, and its last piece keeps the marker.
            assert any(
                ttl == kept and block.get("text", "").endswith(it.get("text", "")) for it, kept in sent
            )


@given(traffic(claude_requests(st.none())))
def test_no_text_is_cut_where_thinking_could_come_to_depend_on_it(requests):
    rig = Rig()
    for body, gap in requests:
        body = {**body, "model": "claude-sonnet-5-5"}
        rig.send(body, after=gap)
        assert strip(rig.plan.body) == strip(body)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["role", "content", "type", "text", "cache_control", "ttl"]), inner)
    ),
    max_leaves=8,
)


@given(
    st.sampled_from([MESSAGES, CHAT, RESPONSES]),
    st.dictionaries(st.sampled_from(["model", "messages", "input", "system", "tools", "usage"]), json_values),
)
def test_any_body_and_any_reply_are_taken_without_an_error(url, body):
    engine, before = Engine(), json.dumps(body)
    plan = engine.plan(url, body)
    engine.observe(plan, body)
    assert json.dumps(body) == before and plan.reasons


@pytest.mark.parametrize(
    ("url", "body"),
    [
        ("https://api.anthropic.com/v1/messages/count_tokens", claude(text(3_000, 0), "Hi")),
        (MESSAGES, claude(text(3_000, 0), "half an emoji: \ud83d")),
        (MESSAGES, {"model": "claude-sonnet-4-6", "messages": "Hi"}),
        (MESSAGES, claude(text(3_000, 0), "Hi", thread={"type": "create"})),
    ],
)
def test_what_it_cannot_read_whole_goes_as_it_came(url, body):
    assert Engine().plan(url, body).body is body


def test_an_error_of_its_own_is_logged_and_the_original_sent(monkeypatch, caplog):
    monkeypatch.setattr(Planner, "plan", lambda *_: 1 / 0)
    body = claude(text(3_000, 0), "Hi")
    assert Engine().plan(MESSAGES, body).body is body
    assert "ZeroDivisionError" in caplog.text
    assert "division by zero" not in caplog.text  # an error's own text can quote a prompt


@pytest.mark.parametrize("original_works", [True, False])
def test_a_host_is_remembered_only_if_it_took_the_original(original_works):
    engine, body = Engine(), claude(text(3_000, 0), "Hi")
    retry = engine.failed(engine.plan(MESSAGES, body, now=0), 400, "Extra inputs are not permitted")
    assert retry.body is body
    if original_works:
        engine.observe(retry, {"usage": {"input_tokens": 3_000}})
    else:
        assert engine.failed(retry, 400, "still no") is None
    assert engine.plan(MESSAGES, body, now=5).changed != original_works
    assert engine.plan(MESSAGES, body, now=5, scope="another key").changed


def test_markers_of_another_provider_are_taken_out():
    body = claude([{**part(text(3_000, 0)), "prompt_cache_breakpoint": {"mode": "explicit"}}], "Hi")
    sent = Engine().plan(MESSAGES, body).body
    assert sent["system"] == [part(text(3_000, 0), MARKER)]


def test_override_frees_the_callers_slots():
    body = claude([part(text(3_000, 0), HOUR)], [part("Hi", HOUR)], cache_control=HOUR)
    sent = Engine(override=True).plan(MESSAGES, body).body
    assert marker_count(sent) == 2 and "1h" not in json.dumps(sent)


def test_claude_codes_system_blocks_keep_their_shape():
    rig = Rig()
    for number in range(4):
        system = [
            part(f"x-anthropic-billing-header: cch={number};"),
            part(f"{text(3_000, 0)}\nUser {number}"),
        ]
        rig.send(claude(system, "Hi"))
        assert [block["text"] for block in rig.plan.body["system"]] == [block["text"] for block in system]


def test_threads_may_share_an_engine(caplog):
    rig, system = Rig(keep_alive=True), text(2_000, 0)

    def converse(name):
        history, usages = [f"Hello from {name}"], []
        for turn in range(15):
            plan = rig.engine.plan(MESSAGES, claude(system, *history), now=rig.now)
            usages.append(rig.engine.observe(plan, rig.provider.send(MESSAGES, plan.body)))
            history += [f"answer {turn}", f"question {turn}"]
        return all(after.read == before.input for before, after in pairwise(usages))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(converse, range(12)))
    assert not caplog.records


@pytest.mark.parametrize("keep_alive", [False, True])
def test_memory_stays_under_its_cap(keep_alive, monkeypatch):
    # Left nearly full by other tests, this table of the whole process would double during the count.
    monkeypatch.setattr("warmfront.wire.lines._descriptions", {})
    engine, lines = Engine(memory=2_000_000, keep_alive=keep_alive), text(1_500, 0)
    engine.plan(MESSAGES, claude("Warm up.", "Hi"))
    tracemalloc.start()
    for number in range(700):
        plan = engine.plan(MESSAGES, claude(f"{number}\n{lines}", f"Hi {number}"), now=number / 100)
        if number % 2:
            engine.observe(plan, {"usage": {"input_tokens": 5, "cache_creation_input_tokens": 1_500}})
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2_000_000
