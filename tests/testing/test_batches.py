import json

import anthropic
import pytest

from warmfront.testing import FakeProvider
from warmfront.testing.batches import AT_ONCE

MANUAL = "Check the order before you promise a refund.\n" * 400


def marked(number, **more):
    system = [{"type": "text", "text": MANUAL, "cache_control": {"type": "ephemeral"}}]
    messages = [{"role": "user", "content": f"Order {number}"}]
    params = {"model": "claude-sonnet-5-5", "max_tokens": 9, "system": system, "messages": messages}
    return {"custom_id": f"order-{number}", "params": params | more}


def test_requests_that_run_together_miss_and_later_ones_hit_at_half_price():
    provider = FakeProvider(now=1_800_000_000)
    batches = provider.anthropic().messages.batches
    batch = batches.create(requests=[marked(number) for number in range(10)])
    assert batches.retrieve(batch.id).request_counts.succeeded == 10
    usages = [line.result.message.usage for line in batches.results(batch.id)]
    assert [usage.cache_read_input_tokens > 0 for usage in usages] == [n >= AT_ONCE for n in range(10)]
    assert provider.bill().uncached_usd == pytest.approx(provider.bill().input * 1e-6)


def test_a_bad_request_fails_alone_and_a_repeated_id_fails_the_batch(fake_provider):
    batches = fake_provider.anthropic().messages.batches
    batch = batches.create(requests=[marked(0, max_tokens=0), marked(1)])
    assert [line.result.type for line in batches.results(batch.id)] == ["errored", "succeeded"]
    with pytest.raises(anthropic.BadRequestError, match="custom_id"):
        batches.create(requests=[marked(0), marked(0)])
    with pytest.raises(anthropic.NotFoundError):
        fake_provider.anthropic(api_key="another").messages.batches.retrieve(batch.id)


def test_openai_runs_an_uploaded_file(fake_provider):
    body = {"model": "gpt-6-sol", "messages": [{"role": "user", "content": "Où est-il ?"}]}
    lines = [{"custom_id": n, "method": "POST", "url": "/v1/chat/completions", "body": body} for n in "ab"]
    with fake_provider.openai() as client:
        data = "\n".join(json.dumps(line, ensure_ascii=False) for line in lines).encode()
        file = client.files.create(file=("orders.jsonl", data), purpose="batch")
        batch = client.batches.create(
            input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h"
        )
        output = client.files.content(client.batches.retrieve(batch.id).output_file_id).text
    assert [json.loads(line)["custom_id"] for line in output.splitlines()] == ["a", "b"]
    assert [call.body for call in fake_provider.calls] == [body, body]
