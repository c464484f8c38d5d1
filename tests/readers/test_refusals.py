"""What cannot be read rightly is refused by name, and what is missing is said."""

import gzip
import lzma
import pickle
import random

import pytest
from msgspec import to_builtins

from tests.journal.helpers import SECRET, entry, request
from tests.readers import samples
from warmfront.accounts.record import CallRecord
from warmfront.audit.intake import UnreadableLog
from warmfront.audit.readers import files, open_logs, timeline
from warmfront.audit.readers.pages import read_page, write_page
from warmfront.audit.readers.runs import RunBuilder, SortedRun
from warmfront.journal import Journal, log_files
from warmfront.wire import FORMATS, SegmentMemo

ASKED = {"role": "user", "content": "When is the ferry?"}
ANSWERED = {"role": "assistant", "content": "At noon."}
BODY = {"model": samples.MODEL, "messages": [ASKED]}


@pytest.mark.parametrize(
    ("row", "place"),
    [
        (
            BODY | {"messages": [ASKED, ANSWERED | {"metrics": {"prompt_tokens": 9}}]},
            "messages.metrics.prompt_tokens",
        ),
        (
            BODY | {"messages": [ASKED, ANSWERED | {"usage": {"in": 9}}], "usage": {"prompt_tokens": 9}},
            "messages.usage.in",
        ),
        (BODY | {"stats": {"tokensSent": 9}}, "stats.tokensSent"),
        (BODY | {"usage": {"sent": 9}}, "usage.sent"),
        ({"request": BODY, "url": samples.URL, "token_counts": {"in": 9}}, "token_counts.in"),
        ({"request": BODY, "url": samples.URL, "response": {"meta": {"tokens": 9}}}, "response.meta.tokens"),
        ({"request": BODY, "response": {"text": "Hi"}, "usage_metadata": {"in": 9}}, "usage_metadata.in"),
        ({"request": BODY, "usage": {"inputTokens": 9, "cachedInputTokens": 8}}, "usage.inputTokens"),
    ],
)
def test_counts_that_are_not_understood_are_never_predicted(read, row, place):
    with pytest.raises(
        UnreadableLog, match=rf"log.jsonl:1: .*not understand, at `.*{place}` \(and 1 more\)$"
    ):
        read([row, row])


@pytest.mark.parametrize("url", [None, samples.URL])
@pytest.mark.parametrize(
    ("counts", "place"),
    [
        ({"input_token_details": {"cache_read": 80}}, "input_token_details.cache_read"),  # LangChain
        ({"input_token_details": {"cache_read": 0}}, "input_token_details.cache_read"),
        ({"cache_write_tokens": 0, "cache_read_tokens": 80}, "cache_read_tokens"),  # pydantic-ai
        ({"cache_read_input_tokens": 5, "cacheWrites": 80}, "cacheWrites"),
    ],
)
def test_counts_that_are_half_understood_are_refused(read, url, counts, place):
    with pytest.raises(UnreadableLog, match=f"not understand, at `usage.{place}`"):
        read([{"request": BODY, "url": url, "usage": {"input_tokens": 90, "output_tokens": 1, **counts}}])


@pytest.mark.parametrize(
    ("counts", "read_write_fresh"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 0, "cached_creation_tokens": 80}}, (0, 80, 10)),
        ({"prompt_tokens_details": {"cached_read_tokens": 70, "cached_write_tokens": 5}}, (70, 5, 15)),
        ({"prompt_tokens_details": {"cached_tokens": 70, "cached_write_tokens": 5}}, (70, 5, 15)),
        ({"prompt_token_details": {"cached_tokens": 0}}, (0, 0, 90)),
        ({"cache_creation_total": 80, "cache_creation_5m": 30, "cache_creation_1h": 50}, (0, 80, 10)),
        ({"cacheReadInputTokens": 60, "total_tokens": 151}, (60, 0, 90)),  # the total shows them to be extra
    ],
)
def test_a_gateways_own_names_are_read_in_openais_layout(read, counts, read_write_fresh):
    usage = {"prompt_tokens": 90, "completion_tokens": 1, **counts}
    assert read([{"request": BODY, "usage": usage}]).counts == [(*read_write_fresh, 1)]


def test_a_vendors_new_usage_fields_do_no_harm(read):
    usage = {"input_tokens": 90, "output_tokens": 1, "cache_read_input_tokens": 0, "audio_tokens": 7}
    usage |= {"uncached_tokens": 90, "cache_miss_tokens": 90, "cache_write_cost": 2, "cached_image_tokens": 0}
    assert read([{"request": BODY, "usage": usage}]).counts == [(0, 0, 90, 1)]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [ASKED, ANSWERED]},
        {"contents": [{"role": role, "parts": [{"text": "Hi"}]} for role in ("user", "model")]},
        {"title": "Ferries", "messages": [ASKED, ANSWERED]},
        BODY | {"messages": [ASKED | {"timestamp": 1}, ANSWERED | {"timestamp": 2}]},
    ],
)
def test_a_saved_chat_is_not_taken_for_a_request(read, row):
    with pytest.raises(UnreadableLog, match="saved conversation"):
        read([row])


def test_the_limits_in_a_request_are_not_counts(read):
    tool = {"name": "t", "input_schema": {"properties": {"tokens": {"default": 5}}}}
    limits = {"max_tokens": 9, "thinking": {"budget_tokens": 5}, "tools": [tool]}
    assert len(read([BODY | limits, {"messages": [ASKED]}]).calls) == 2


def test_an_exchange_may_have_tags_a_title_and_its_usage_alone(read, calls):
    row = {
        "request": BODY,
        "usage": calls[0].reply["usage"],
        "tags": {"tenant": "acme", "seat": 7},
        "title": "Hi",
    }
    log = read([row])
    assert (log.calls[0].tags, log.calls[0].title) == ({"tenant": "acme", "seat": "7"}, "Hi")
    assert log.counts == samples.counts(calls[:1])


def test_a_gateways_prefix_is_no_part_of_a_models_name(read, calls):
    call = read(samples.openhands(calls)).calls[0]
    assert call.model == call.outline.model == call.usage.model == samples.MODEL


def test_the_lifetimes_and_tiers_in_traces_and_gateway_logs(read, calls):
    observation = {"id": "o", "traceId": "t", "type": "GENERATION", "startTime": samples.START}
    observation["usageDetails"] = {
        "input": 3,
        "output": 1,
        "input_cache_creation": 0,
        "input_ephemeral_1h_input_tokens": 80,
    }
    usage = read([observation]).calls[0].usage
    assert (usage.fresh, usage.write, usage.write_by_ttl) == (3, 80, {"1h": 80})

    attributes = {"gen_ai.usage.input_tokens": 83, "gen_ai.usage.cache_write.input_tokens": 80}
    attributes["anthropic.usage.cache_creation.ephemeral_1h_input_tokens"] = 80
    assert read([{"spanId": "s", "attributes": attributes}]).calls[0].usage.write_by_ttl == {"1h": 80}

    rows = [
        row | {"call_type": "pass_through_endpoint", "response": row["response"] | {"service_tier": "flex"}}
        for row in samples.litellm(calls)
    ]
    assert [call.usage.tier for call in read(rows).calls] == ["flex"] * 3


@pytest.mark.parametrize(
    ("keep", "named", "missing"), [(None, "all", False), (None, "last", True), (1, "all", True)]
)
def test_calls_that_were_rotated_away_are_said_to_be_missing(read, tmp_path, keep, named, missing):
    journal = Journal(tmp_path / "calls.jsonl", rotate_bytes=1, keep=keep)
    for turns in range(1, 5):
        journal.write(entry(request(turns)), SECRET)
    log = read(tuple(log_files(journal.path)) if named == "all" else journal.path)
    assert any("Earlier calls are missing" in caveat for caveat in log.intake.caveats) == missing


def test_a_small_file_cannot_ask_for_much_memory_or_time(read, calls, monkeypatch):
    with pytest.raises(UnreadableLog, match="nearly all empty"):
        read(gzip.compress(b"\n" * 5_000_000))
    rows = samples.jsonl(samples.exchange(calls))
    assert len(read(lzma.compress(rows[:99]) + lzma.compress(rows[99:])).calls) == 3
    monkeypatch.setattr(files, "MAX_WINDOW_BITS", 20)
    with pytest.raises(UnreadableLog, match="Memory usage limit"):
        read(lzma.compress(rows))


def test_a_long_conversation_is_packed_a_little_at_a_time(monkeypatch):
    monkeypatch.setattr("warmfront.audit.readers.runs._RUN_SEGMENTS", 1_000)
    builder = RunBuilder()
    runs = [builder.add(entry(request(turns))) for turns in range(1, 80)]
    sizes = [run.sizes.total() for run in runs if run]
    assert sizes == sorted(sizes, reverse=True) and sizes[-1] < 10


@pytest.mark.parametrize("kind", [samples.exchange, samples.claude_code])
def test_calls_come_back_the_same_from_memory_from_disk_and_in_another_process(calls, kind, monkeypatch):
    def both_readings():
        with open_logs(kind(calls)) as logs:
            here = to_builtins(list(logs.timeline()))
            return here, to_builtins(list(pickle.loads(pickle.dumps(logs.timeline()))))

    in_memory, pickled = both_readings()
    monkeypatch.setattr(timeline, "IN_MEMORY_BYTES", 0)
    assert both_readings() == (in_memory, in_memory) == (pickled, pickled)


def test_scratch_files_are_private(calls, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(timeline, "IN_MEMORY_BYTES", 0)
    with open_logs(samples.exchange(calls)) as logs:
        logs.timeline()
        assert sorted(path.stat().st_mode & 0o777 for path in tmp_path.glob("warmfront-*/*")) == [0o600] * 2
    assert not list(tmp_path.glob("warmfront-*"))


def test_a_page_gives_back_any_mix_of_conversations():
    chance, memo, calls = random.Random(3), SegmentMemo(), []
    for turns in range(1, 120):
        body = request(turns, topic=chance.choice("ab"))
        if chance.random() < 0.1:
            body["messages"][chance.randrange(turns)]["content"] = "edited"
        marked = body | {"messages": [*body["messages"][:-1], {"role": "user", "content": "changed"}]}
        outline, sent = (FORMATS["anthropic"].outline(each, memo) for each in (body, marked))
        calls.append(CallRecord(outline=outline, sent=chance.choice([outline, sent])))
    found = [call for _, call in read_page(write_page([0.0] * len(calls), calls))]
    assert to_builtins(found) == to_builtins(calls)
    assert [call.changed for call in found] == [call.changed for call in calls]


def test_calls_with_large_prompts_of_their_own_come_in_smaller_pages():
    def pages(lines_of_call):
        bodies = [request(1) | {"system": "\n".join(lines_of_call(number))} for number in range(400)]
        memo, format = SegmentMemo(), FORMATS["anthropic"]
        calls = [CallRecord(time=n, outline=format.outline(body, memo)) for n, body in enumerate(bodies)]
        found = [[call for _, call in read_page(page)] for page in SortedRun(calls).packed().pages]
        assert to_builtins([call for page in found for call in page]) == to_builtins(calls)
        return len(found)

    assert pages(lambda number: [f"A shared rule, {line}." for line in range(400)]) == 1
    assert pages(lambda number: [f"Rule {line} of {number}." for line in range(400)]) > 2
