import json
import random

import pytest

from warmfront import Rulebook
from warmfront.wire import FORMATS, SegmentMemo, StreamMeter

CLAUDE = FORMATS["anthropic"]
BOOK = Rulebook()


def counts(fresh, output=0, read=0, write=0, **more):
    cached = {"cache_read_input_tokens": read, "cache_creation_input_tokens": write}
    return {"input_tokens": fresh, "output_tokens": output, **cached, **more}


def dollars(reply, model="claude-opus-5", url="https://api.anthropic.com/v1/messages"):
    return BOOK.cost(BOOK.resolve(url, "anthropic", model), CLAUDE.usage(reply))


def stream(*events):
    return b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events)


def test_a_compaction_that_is_the_whole_call_is_billed():
    reply = {"usage": counts(0, iterations=[counts(200_000, 1000, type="compaction")])}
    assert (dollars(reply).input_usd, dollars(reply).output_usd) == pytest.approx((1.0, 0.025))


@pytest.mark.parametrize(
    ("trigger", "input_usd", "estimated"),
    [({"category": "bio"}, 1.5, False), ({"category": "cyber"}, 0.5, False), (None, 1.5, True)],
)
def test_a_declined_attempt_is_billed_by_its_category(trigger, input_usd, estimated):
    declined = counts(100_000, type="message", model="claude-fable-5")
    served = counts(100_000, 50, type="fallback_message", model="claude-opus-4-8")
    content = [{"type": "fallback", "trigger": trigger}] if trigger else []
    reply = {
        "model": "claude-opus-4-8",
        "content": content,
        "usage": served | {"iterations": [declined, served]},
    }
    cost = dollars(reply, "claude-fable-5")
    assert (cost.input_usd, cost.estimated) == (pytest.approx(input_usd), estimated)


@pytest.mark.parametrize(("output", "input_usd"), [(0, 0), (5, 0.5)])
def test_a_refusal_is_free_only_before_any_output(output, input_usd):
    reply = {"stop_reason": "refusal", "stop_details": {"category": None}, "usage": counts(100_000, output)}
    assert dollars(reply).input_usd == pytest.approx(input_usd)


@pytest.mark.parametrize(
    ("host", "model", "region", "factor"),
    [
        ("api.anthropic.com", "claude-opus-5", "us", 1.1),
        ("api.anthropic.com", "claude-opus-5", "not_available", 1),
        ("us-east5-aiplatform.googleapis.com", "claude-opus-5", None, 1.1),
        ("aiplatform.eu.rep.googleapis.com", "claude-opus-5", None, 1.1),
        ("aiplatform.googleapis.com", "claude-opus-5", None, 1),
        ("us-east5-aiplatform.googleapis.com", "claude-sonnet-4", None, 1),
    ],
)
def test_a_region_costs_more_for_every_kind_of_token(host, model, region, factor):
    plain = dollars({"usage": counts(100, 200, 3000, 400)}, model)
    found = dollars({"usage": counts(100, 200, 3000, 400, inference_geo=region)}, model, f"https://{host}/v1")
    assert found.input_usd == pytest.approx(plain.input_usd * factor)
    assert found.output_usd == pytest.approx(plain.output_usd * factor)


@pytest.mark.parametrize(
    ("model", "fresh", "read", "prompt"),
    [
        ("local-coder", 5000, 4800, 5000),  # counted twice
        ("local-coder", 5000, 5000, 5000),
        ("local-coder", 2600, 2400, 5000),  # counted once, and the prompt has doubled
        ("claude-opus-5", 5000, 5000, 10_000),
    ],
)
def test_cached_tokens_that_a_server_also_counts_as_input_count_once(model, fresh, read, prompt):
    outline = CLAUDE.outline({"messages": [{"role": "user", "content": "word" * 5000}]}, SegmentMemo())
    assert CLAUDE.usage({"model": model, "usage": counts(fresh, read=read)}, outline).input == prompt


def test_a_stream_goes_on_after_an_advisor_and_says_what_was_done_with_the_prompt():
    opening = {
        "usage": counts(10),
        "diagnostics": {"cache_miss_reason": {"type": "tools_changed"}},
        "input_transformations": [{"type": "thinking_dropped", "reason": "prefix_binding_mismatch"}],
    }
    meter = StreamMeter(CLAUDE)
    meter.feed(stream({"type": "message_start", "message": opening}, {"type": "content_block_start"}))
    meter.feed(
        stream({"type": "message_delta", "delta": {"stop_reason": None}, "usage": {"output_tokens": 2}})
    )
    assert not meter.complete
    edits = {"applied_edits": [{"cleared_input_tokens": 700}, {"cleared_input_tokens": 50}]}
    last = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 9}, "context_management": edits}
    meter.feed(stream({"type": "message_delta", **last}))
    usage = CLAUDE.usage(meter.response())
    assert meter.complete
    assert (usage.output, usage.cleared, usage.miss_reason) == (9, 750, "tools_changed")
    assert usage.dropped_thinking == ("prefix_mismatch",)


def test_openai_says_what_reasoning_it_dropped():
    reply = {
        "usage": {"input_tokens": 9},
        "input_transformations": [{"type": "reasoning", "reason": "prefix_mismatch"}],
        "prompt_cache_diagnostics": {"type": "cache_miss", "reason": "input_changed"},
    }
    meter = StreamMeter(FORMATS["responses"])
    meter.feed(stream({"type": "response.completed", "response": reply}))
    usage = FORMATS["responses"].usage(meter.response())
    assert (usage.dropped_thinking, usage.miss_reason) == (("prefix_mismatch",), "input_changed")


def test_events_are_read_in_every_framing_and_from_chunks_of_any_size():
    rng = random.Random(1)
    events = [{"choices": [{"delta": {"content": "Hi"}}]}, {"choices": [], "usage": {"prompt_tokens": 9}}]
    for _ in range(200):
        space, indent = rng.choice(["", " "]), rng.choice([None, 1])
        text = rng.choice(["", "\ufeff"])
        for event in rng.choice([events, events[1:]]):
            text += "".join(f"data:{space}{line}\n" for line in json.dumps(event, indent=indent).splitlines())
            text += rng.choice(["\n", ": a comment\n\n"])
        data, size = text.replace("\n", rng.choice(["\n", "\r", "\r\n"])).encode(), rng.randint(1, 90)
        meter = StreamMeter(FORMATS["chat"])
        for start in range(0, len(data), size):
            meter.feed(data[start : start + size])
        assert meter.complete
        assert FORMATS["chat"].usage(meter.response()).fresh == 9
