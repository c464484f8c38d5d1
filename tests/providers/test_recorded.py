"""Real exchanges with providers: metering, planning and prices."""

import copy
import re
from collections import Counter

import pytest

from tests.providers.recordings import exchanges, expected_tokens, raw_counts, stream_bytes
from warmfront import Engine
from warmfront.audit import audit
from warmfront.audit.report import Tokens
from warmfront.cache import Prefix, refusal
from warmfront.rules import Rulebook
from warmfront.rules.catalogue import catalogue
from warmfront.wire import SegmentMemo, StreamMeter, UnreadableRequest, detect_format

# The APIs that docs/providers.md lists as not supported.
UNSUPPORTED = re.compile(
    r"count_tokens|countTokens|count-tokens|input_tokens|/responses/compact|/threads/|/cachedContents"
    r"|/api/chat$|cohere\.\w+/v\d/chat$|writer\.com/v1/chat$|/model/(?!.*(claude|nova)).*/invoke"
)


def metered(exchange, chunk_size=97):
    format, data = detect_format(exchange["url"]), stream_bytes(exchange)
    if data is None:
        return format.usage(exchange["response"])
    meter = StreamMeter(format)
    for start in range(0, len(data), chunk_size):
        meter.feed(data[start : start + chunk_size])
    return format.usage(meter.response())


@pytest.fixture(scope="module")
def served(shared):
    """Each successful exchange in a supported API, with its format, outline (if readable) and usage."""
    found, memo = [], SegmentMemo()
    for exchange in exchanges(shared):
        if exchange["status"] == 200 and (format := detect_format(exchange["url"])):
            try:
                outline = format.outline(exchange["request"], memo, exchange["url"])
            except UnreadableRequest:
                outline = None
            found.append((exchange, format, outline, metered(exchange)))
    return found


def test_only_the_listed_apis_are_unsupported(shared):
    for exchange in exchanges(shared):
        assert (detect_format(exchange["url"]) is None) == bool(UNSUPPORTED.search(exchange["url"]))


def test_only_claudes_retired_text_completions_are_unreadable(served):
    unreadable = [exchange["request"] for exchange, _, outline, _ in served if outline is None]
    assert all("max_tokens_to_sample" in request for request in unreadable)


def test_every_exchange_is_metered_with_the_right_totals(served):
    checked = Counter()
    for exchange, format, _, usage in served:
        if not (counts := raw_counts(exchange)):
            assert usage is None, exchange["url"]
            continue
        assert (usage.input, usage.read, usage.write) == expected_tokens(format.name, counts), exchange["url"]
        if total := counts.get("total_tokens") or counts.get("totalTokens") or counts.get("totalTokenCount"):
            assert usage.input + usage.output == total, exchange["url"]
        assert sum(usage.write_by_ttl.values()) <= usage.write
        checked[format.name] += 1
    assert len(checked) == 6 and checked.total() > 1800


def test_errors_have_no_usage(shared):
    failed = [item for item in exchanges(shared) if item["status"] != 200 and detect_format(item["url"])]
    assert failed and not any(map(metered, failed))


def test_no_request_that_a_provider_served_is_thought_refused(served):
    book = Rulebook()
    for exchange, format, outline, _ in served:
        if outline:
            rules = book.resolve(exchange["url"], format.name, outline.model)
            assert refusal(Prefix(outline, rules)) is None, exchange["url"]


def words(node):
    """A Converse request without its cache points, and with neighbouring texts joined."""
    if isinstance(node, dict):
        return {name: words(value) for name, value in node.items()}
    if not isinstance(node, list):
        return node
    joined = []
    for item in map(words, node):
        if isinstance(item, dict) and "cachePoint" in item:
            continue
        if joined and all(isinstance(part, dict) and list(part) == ["text"] for part in (joined[-1], item)):
            item = {"text": joined.pop()["text"] + item["text"]}
        joined.append(item)
    return joined


def test_planning_keeps_converses_words_and_leaves_gemini_alone(served):
    engine, changed = Engine(override=True), 0
    for number, (exchange, format, outline, _) in enumerate(served):
        if format.name in ("converse", "gemini", "interactions"):
            before = copy.deepcopy(exchange["request"])
            plan = engine.plan(exchange["url"], exchange["request"], now=number, scope=exchange["scope"])
            assert outline and "planning failed" not in plan.reasons[0]
            assert exchange["request"] == before
            assert words(plan.body) == words(before) if format.name == "converse" else not plan.changed
            changed += plan.changed
    assert changed > 10


def test_parts_go_back_where_they_came_from(served):
    memo = SegmentMemo()
    for exchange, format, outline, _ in served:
        body = exchange["request"]
        for index, segment in enumerate(outline.segments if outline else ()):
            parts = format.parts(body, index)
            if segment.blocks:
                assert len(parts) == len(segment.blocks)
                again = format.outline(format.with_parts(body, index, parts), memo, exchange["url"])
                assert sorted(b.digest for b in again.segments[index].blocks) == sorted(
                    block.digest for block in segment.blocks
                )


def test_costs_agree_with_what_xai_charged(served):
    book, compared = Rulebook(), 0
    for exchange, format, outline, usage in served:
        if ticks := raw_counts(exchange).get("cost_in_usd_ticks"):
            cost = book.cost(book.resolve(exchange["url"], format.name, outline.model), usage, 1_787_000_000)
            assert cost.input_usd + cost.output_usd == pytest.approx(ticks / 1e10, rel=0.01)
            compared += 1
    assert compared > 40


def test_providers_claim_no_more_evidence_than_the_recordings_hold(served):
    book, most_read = Rulebook(), Counter()
    for exchange, format, outline, usage in served:
        if outline and usage:
            provider = book.resolve(exchange["url"], format.name, outline.model).provider
            most_read[provider] = max(most_read[provider], usage.read)
    for name, entry in catalogue().providers.items():
        if entry.evidence in ("recordings", "replies"):
            assert name in most_read and bool(most_read[name]) == (entry.evidence == "recordings"), name


def test_the_audit_meters_or_skips_every_exchange(shared, served):
    report = audit([shared / "recorded"], replay=False)
    usages = [usage for *_, usage in served if usage]
    assert report.tokens == Tokens(
        *(sum(getattr(u, name) for u in usages) for name in ("read", "write", "fresh"))
    )
    assert report.requests + report.skipped == len(exchanges(shared))
