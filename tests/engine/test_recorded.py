"""Against real providers' exchanges, and an independent referee."""

import json
import lzma
import re
import subprocess
import sys
from itertools import groupby

from tests.engine.support import reading
from warmfront import Engine, Rulebook
from warmfront.cache import CacheModel, Prefix
from warmfront.wire import SegmentMemo, StreamMeter, detect_format


def exchanges(shared, name, *formats):
    with lzma.open(shared / "recorded" / f"{name}.jsonl.xz") as lines:
        for row in map(json.loads, lines):
            format = detect_format(row["url"])
            if format and format.name in formats and row["status"] == 200:
                if "response_sse" in row:
                    meter = StreamMeter(format)
                    meter.feed(row["response_sse"].encode())
                    row["response"] = meter.response()
                yield row, format


def test_planning_leaves_every_recorded_requests_words_and_settings(shared, caplog):
    engine, changed = Engine(), 0
    for name in ("cache-hits", "shapes"):
        for row, _ in exchanges(shared, name, "anthropic", "chat", "responses"):
            before = json.dumps(row["request"])
            plan = engine.plan(row["url"], row["request"], now=0, scope=row["scope"])
            engine.observe(plan, row.get("response"))
            assert json.dumps(row["request"]) == before
            assert reading(plan.body) == reading(row["request"])
            changed += plan.changed
    assert changed > 200 and not caplog.records


def test_the_cache_model_predicts_anthropics_follow_up_reads(shared):
    book, memo, compared, exact = Rulebook(), SegmentMemo(), 0, 0
    rows = [it for it in exchanges(shared, "cache-hits", "anthropic") if "api.anthropic.com" in it[0]["url"]]
    for _, recording in groupby(rows, lambda it: it[0]["scope"]):
        cache = CacheModel()
        for now, (row, format) in enumerate(recording):
            outline, usage = format.outline(row["request"], memo), format.usage(row["response"])
            prefix = Prefix(outline, book.resolve(row["url"], format.name, outline.model))
            outcome = cache.serve(prefix, prefix.placement(), now)
            if outcome.read and not outline.server_tools:
                compared, exact = compared + 1, exact + (outcome.read == usage.read)
            cache.settle(outcome, usage)
    print(f"{exact} of {compared} exact")
    assert compared >= 100 and exact / compared >= 0.95


def test_the_referee_accepts_every_plan_and_finds_it_no_dearer_than_a_fixed_policy(shared):
    command = [sys.executable, "-B", shared / "yardstick" / "league.py", "--seed=11", "sparse"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(re.search(r"worst ours/best ([\d.]+)", printed)[1]) <= 1.05
