import base64
import gzip
import json

import anthropic
import pytest

import warmfront
from tests.readers import samples
from tests.readers.samples import KINDS, START, WITH_TEXT, conversation, counts, iso
from warmfront.audit.readers import open_logs
from warmfront.testing import FakeProvider
from warmfront.wire import FORMATS


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_the_same_counts_and_times(read, calls, kind):
    log = read(kind(calls))
    assert log.counts == counts(calls)
    assert not log.skips
    assert all(call.model for call in log.calls)
    if kind is not samples.batch:
        assert [call.time for call in log.calls] == [call.time for call in calls]


@pytest.mark.parametrize("kind", WITH_TEXT)
def test_prompts_are_fingerprinted_and_can_be_read_again(read, calls, kind):
    log = read(kind(calls))
    first, second, third = (b"".join(s.atoms for s in call.outline.segments) for call in log.calls)
    assert third.startswith(second) and second.startswith(first) and len(first) < len(second) < len(third)
    last = log.calls[-1]
    parts = FORMATS[last.format].parts(log.bodies[last.source], len(last.outline.segments) - 1)
    assert parts[0]["text"] == calls[-1].messages[-1]["content"]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind is not samples.bodies])
def test_a_copy_of_a_log_counts_once(read, calls, kind, tmp_path):
    for name in ("a.jsonl", "b.jsonl"):
        (tmp_path / name).write_bytes(samples.jsonl(kind(calls)))
    log = read(tmp_path)
    assert log.counts == counts(calls)
    assert log.intake.repeats >= 3
    assert sum(log.intake.kinds.values()) == 3


def test_kinds_may_be_mixed_in_one_file(read):
    sessions = [list(conversation(session=f"s{n}", start=START + 100 * n)) for n in range(len(KINDS))]
    log = read([row for kind, calls in zip(KINDS, sessions, strict=True) for row in kind(calls)])
    assert sorted(log.counts) == sorted(count for calls in sessions for count in counts(calls))
    assert not log.skips


def test_real_logs_match_their_known_totals(read, shared):
    known = json.loads((shared / "formats" / "totals.json").read_text())
    assert len(known) > 20
    for file in known:
        log = read(shared / "formats" / file["file"])
        reads, writes, fresh, output = map(sum, zip(*log.counts, strict=True))
        found = (len(log.calls), reads + writes + fresh, reads, writes, output, log.skips)
        names = ("requests", "input_total", "cache_read", "cache_write", "output")
        assert found == (*[file[name] or 0 for name in names], []), file["file"]
        assert any(call.usage.cache_reported for call in log.calls) == (file["cache_read"] is not None)
        if "cache_write_1h" in file:
            assert sum(c.usage.write_by_ttl.get("1h", 0) for c in log.calls) == file["cache_write_1h"]


def test_recorded_exchanges_are_read_or_named_as_unsupported(read, shared):
    log = read(shared / "recorded")
    assert len(log.calls) + log.intake.skipped == 2029
    assert {kind for kind, _, _ in log.skips} == {"unsupported"}


@pytest.mark.parametrize("record", [False, True])
def test_own_log(read, calls, tmp_path, record):
    path = tmp_path / "calls.jsonl"
    with FakeProvider().serve() as url:
        client = warmfront.wrap(anthropic.Anthropic(base_url=url, api_key="test"), log=path, record=record)
        system = "Sell tickets for the ferry, and say when it sails.\n" * 400
        with client:
            replies = [
                client.messages.create(
                    model="claude-sonnet-5-5", max_tokens=9, system=system, messages=c.messages
                )
                for c in calls
            ]
    log = read(path.read_bytes() * 2)
    assert [c.usage.read for c in log.calls] == [reply.usage.cache_read_input_tokens for reply in replies]
    assert log.calls[-1].usage.read > 0
    assert all(any(s.marked for s in c.sent.segments) or c.sent.tail_marker for c in log.calls)
    assert not any(s.marked for c in log.calls for s in c.outline.segments)
    assert len(log.bodies) == 3 * record

    newer = path.read_bytes().replace(b'{"warmfront":2', b'{"warmfront":9', 1)
    damaged = read(newer)
    assert "version 9" in damaged.skips[0][1]
    assert damaged.counts == log.counts[1:]
    assert "only their token counts" in damaged.intake.caveats[0]


def test_equal_calls_are_not_repeats_without_a_reply_id(read, calls):
    assert len(read([calls[0].request] * 3).calls) == 3


def test_a_test_server_may_give_every_reply_one_id(read, calls):
    rows = [{"request": call.request, "response": calls[0].reply} for call in calls]
    assert len(read(rows).calls) == 3


def test_the_reply_settles_which_api_a_request_without_url_is(read, calls):
    request = {"model": "house-model", "messages": calls[1].messages}
    replies = (calls[1].reply, {"usage": calls[1].chat_usage})
    log = read([{"request": request, "response": reply} for reply in replies])
    assert [call.format for call in log.calls] == ["anthropic", "chat"]
    assert log.counts == counts(calls[1:2]) * 2


def test_other_apis_are_counted_and_named_without_their_keys(read, calls):
    other = {"url": "https://me:hunter2@llm.example/v2/chat?key=hunter2", "request": {"message": "hi"}}
    good = {"url": f"{samples.URL}?key=hunter2", "request": calls[0].request}
    log = read([other, good, other])
    assert log.skips == [("unsupported", "llm.example/v2/chat", ["log.jsonl:1", "log.jsonl:3"])]
    assert log.calls[0].url == samples.URL


def test_failed_calls_and_unreadable_requests_are_kept(read, calls):
    log = read([
        {"url": samples.URL, "status": 429, "request": calls[0].request, "response": {"error": {}}},
        {"url": samples.URL, "request": {"messages": 7}, "response": calls[1].reply},
    ])  # fmt: skip
    assert [(call.status, bool(call.outline), bool(call.usage)) for call in log.calls] == [
        (429, True, False),
        (200, False, True),
    ]


def test_claude_code_marks_compaction_and_keeps_sub_agents_apart(read, calls):
    rows = list(samples.claude_code(calls))
    rows.insert(5, {"type": "system", "subtype": "compact_boundary", "sessionId": "s1"})
    rows.append({**rows[1], "message": {**rows[1]["message"], "id": "x", "model": "<synthetic>"}})
    rows.append({"type": "a-type-of-next-year", "sessionId": "s1"})
    helper = samples.claude_code(conversation(1, "helper", START + 500))
    rows += [{**row, "sessionId": "s1", "isSidechain": True, "agentId": "a7"} for row in helper]
    log = read(rows)
    assert [(call.conversation, call.route, call.compacted) for call in log.calls] == [
        ("s1", "claude-code/ferries", False),
        ("s1", "claude-code/ferries", True),
        ("s1", "claude-code/ferries", False),
        ("s1/a7", "claude-code/ferries sub-agents", False),
    ]
    assert not log.skips


def test_a_codex_fork_counts_its_parents_calls_once(read, calls, tmp_path):
    parent = list(samples.codex(calls))
    forked = START + 1000
    own = list(conversation(1, "fork", forked + 5))
    meta, *rest = samples.codex(own, running=sum(call.total for call in calls))
    meta = {**meta, "timestamp": iso(forked), "payload": {**meta["payload"], "forked_from_id": "s1"}}
    fork = [meta, *[{**row, "timestamp": iso(forked)} for row in parent], *rest]
    alone = read(fork, "a-fork.jsonl")
    assert [call.time for call in alone.calls] == [None, None, None, forked + 5]
    read(parent, "b-parent.jsonl")
    both = read(tmp_path)
    assert both.counts == counts(calls + own)
    assert [(c.conversation, c.time) for c in both.calls] == [(c.session, c.time) for c in calls + own]


def test_codex_sessions_with_equal_totals_are_different_calls(read):
    rows = [row for name in ("s1", "s2") for row in samples.codex(conversation(session=name))]
    assert len(read(rows).calls) == 6


def test_two_litellm_logs_of_one_call_keep_the_prompt(read, calls):
    log = read([*samples.spend(calls), *samples.litellm(calls)])
    assert [(bool(call.outline), call.ttft) for call in log.calls] == [(True, 0.5)] * 3


def test_litellm_answers_from_its_own_cache_are_no_calls(read, calls):
    first, second, third = samples.litellm(calls)
    log = read([first, {**second, "cache_hit": True}, {**third, "call_type": "aembedding"}])
    assert log.counts == counts(calls[:1])
    assert log.intake.skipped == 2


def test_bedrock_counters_stand_in_for_bodies_kept_in_s3(read, calls):
    row = next(samples.bedrock(calls))
    row["input"] = {"inputBodyS3Path": "s3://b/k", "inputTokenCount": 3, "cacheReadInputTokenCount": 900}
    row["output"] = {"outputTokenCount": 7}
    assert read([row]).counts == [(900, 0, 3, 7)]
    assert read([{"events": [{"message": json.dumps(row)}]}]).counts == [(900, 0, 3, 7)]
    assert read(f"{iso(START)} {json.dumps(row)}\n".encode()).counts == [(900, 0, 3, 7)]


def test_batch_results_are_billed_as_batches_and_may_fail(read, calls):
    rows = list(samples.batch(calls))
    rows[-1]["result"] = {"type": "expired"}
    log = read(rows)
    assert [call.succeeded for call in log.calls] == [False, True, True]
    assert log.calls[1].usage.tier == "batch"


def test_an_openai_batch_is_joined_across_files(read, calls, tmp_path):
    body = {"model": "gpt-5.4", "messages": calls[1].chat}
    read([{"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body}], "in.jsonl")
    read([{"custom_id": "a", "response": {"body": {"usage": calls[1].chat_usage}}}], "out.jsonl")
    log = read(tmp_path)
    assert (len(log.calls), bool(log.calls[0].outline), log.counts) == (1, True, counts(calls[1:2]))


def test_har_bodies_may_be_compressed_pieces(read, calls):
    archive = next(samples.har(calls[:1]))
    packed = gzip.compress(json.dumps(calls[0].reply).encode())
    pieces = json.dumps([base64.b64encode(piece).decode() for piece in (packed[:10], packed[10:])])
    entries = archive["log"]["entries"]
    entries[0]["response"]["content"] = {"encoding": "base64", "text": pieces}
    entries.append({"startedDateTime": iso(START), "request": {"method": "GET", "url": "https://a.example/"}})
    log = read([archive])
    assert log.counts == counts(calls[:1])
    assert log.skips[0][2] == ["log.jsonl:1#2"]


def test_langfuse_input_may_include_the_cached_tokens(read, calls):
    row = next(samples.langfuse(calls))["observations"][0]
    row["usageDetails"] = {"input": 1000, "output": 5, "total": 1005, "input_cached_tokens": 900}
    assert read([row]).counts == [(900, 0, 100, 5)]
    row["usageDetails"] = {"input": 5, "output": 5, "total": 10}
    assert not read([row]).calls[0].usage.cache_reported


def test_spans_from_the_real_sdk(read, calls):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("test")
    summed = {"gen_ai.usage.input_tokens": sum(call.total for call in calls)}
    with tracer.start_as_current_span("agent", attributes=summed):
        for call in calls:
            attributes = {
                key: value for key, value in samples.span_attributes(call).items() if ".prompt." not in key
            }
            messages = [
                {"role": m["role"], "parts": [{"type": "text", "content": m["content"]}]} for m in call.chat
            ]
            tracer.start_span(
                "chat", attributes={**attributes, "gen_ai.input.messages": json.dumps(messages)}
            ).end()
    log = read("\n".join(span.to_json() for span in exporter.get_finished_spans()).encode())
    assert log.counts == counts(calls)
    assert all(call.outline and call.approximate for call in log.calls)


def test_rows_in_memory_may_hold_sdk_objects(calls):
    reply = anthropic.types.Message.model_validate({**calls[1].reply, "role": "assistant"})
    with open_logs([{"request": calls[1].request, "response": reply}], model="claude-opus-4-5") as logs:
        (call,) = logs.exchanges()
        assert logs.bodies([call.source]) == {call.source: calls[1].request}
    assert call.usage.read == calls[1].read
    assert {call.model, call.usage.model, call.outline.model} == {"claude-opus-4-5"}


def test_a_number_has_one_fingerprint_in_a_logs_first_row_and_in_later_ones(read):
    request = b'{"model":"m","tools":[{"name":"t","step":0.10}],"messages":[{"role":"user","weight":1e-05}]}'
    row = b'{"url":"%s","request":%s}\n' % (samples.URL.encode(), request)
    first, second = ([each.atoms for each in call.outline.segments] for call in read(2 * row).calls)
    assert first == second
