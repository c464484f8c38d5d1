"""A host that does not count fills in zeros, which must not pass for a call that cost nothing."""

import json

import httpx2
import pytest

from tests.clients.helpers import CLAUDE, GPT, chat, question, through
from warmfront import stats, wrap

NAMES = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
ZEROS = {"prompt_tokens": 0, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 0}}


def streaming(*events):
    text = "".join(f"event: {event.get('type', '')}\ndata: {json.dumps(event)}\n\n" for event in events)
    headers = {"content-type": "text/event-stream"}
    return through(lambda request: httpx2.Response(200, headers=headers, content=iter([text.encode()])))


@pytest.mark.parametrize(
    ("first", "last", "counted"),
    [
        ((10, 9000, 1000), (0, 0, 0), (10, 9000, 1000)),
        ((10, 9000, 1000), (0, None, None), (10, 9000, 1000)),
        ((10, 9000, 1000), (500, 0, 0), (500, 9000, 1000)),
        ((0, 0, 0), (10, 9000, 1000), (10, 9000, 1000)),
        ((11000, 0, 0), (0, 10010, 0), (0, 10010, 0)),  # a gateway's estimate, and then the truth
        ((0, 0, 0), (0, 0, 0), (0, 0, 0)),
    ],
)
def test_a_zero_late_in_a_stream_erases_no_count(provider, first, last, counted):
    first, last = (dict(zip(NAMES, counts, strict=True)) for counts in (first, last))
    http = streaming(
        {"type": "message_start", "message": {"model": CLAUDE, "content": [], "usage": first}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": last | {"output_tokens": 50},
        },
        {"type": "message_stop"},
    )
    client = wrap(provider.anthropic(http_client=http))
    list(client.messages.create(**question(stream=True)))
    total = stats(client).total
    assert (total.fresh, total.read, total.write) == counted
    assert total.input_usd > 0 if any(counted) else (total.input_usd, total.no_usage) == (None, 1)


def test_zeros_in_a_last_chunk_erase_no_nested_count(provider):
    usage = {"prompt_tokens": 4000, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 3000}}
    http = streaming(*({"model": GPT, "choices": [], "usage": counts} for counts in (usage, ZEROS)))
    client = wrap(provider.openai(http_client=http))
    list(client.chat.completions.create(**chat(stream=True)))
    total = stats(client).total
    assert (total.fresh, total.read, total.output) == (1000, 3000, 5)


def test_a_long_prompt_that_is_said_to_have_no_tokens_has_an_unknown_cost(provider):
    reply = {"model": GPT, "choices": [], "usage": ZEROS}
    client = wrap(provider.openai(http_client=through(lambda request: httpx2.Response(200, json=reply))))
    client.chat.completions.create(**chat())
    assert (stats(client).total.total_usd, stats(client).total.no_usage) == (None, 1)
