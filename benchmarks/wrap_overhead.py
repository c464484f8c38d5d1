"""CPU time that `wrap` adds to one call. A plain and a wrapped client of the real SDK take turns to
send the same requests to a canned reply in process; the figure is the difference of their median
times. Each request is the next turn of an agent's conversation, so it ends in messages not seen before.
The log is a real file, written before the call returns. The fan-out table is the fake provider's
simulated bill for 16 parallel cold calls on one 20,000-token document, as a share of the uncached bill.
"""

import asyncio
import inspect
import json
import random
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import anthropic
import httpx2
import openai

import warmfront
from benchmarks.figures import Figure
from warmfront.testing import FakeProvider

CLAUDE, GPT = "claude-sonnet-5-5", "gpt-5.6"
_WORDS = "cache prefix token order invoice refund the of and to a in that is for with".split()  # noqa: SIM905
_TURN_BYTES, _TURNS, _DELTAS = 400, 8, 200


def _text(rng: random.Random, size: int) -> str:
    return "".join(" ".join(rng.choices(_WORDS, k=15)) + ".\n" for _ in range(size // 75 + 1))[:size]


def _conversation(size: int) -> Iterator[tuple[str, list[dict[str, str]]]]:
    """Half of the size is the system prompt. After a few turns it branches off, so the size holds."""
    rng = random.Random(size)
    system = _text(rng, size // 2)

    def turn() -> list[dict[str, str]]:
        return [{"role": role, "content": _text(rng, _TURN_BYTES)} for role in ("assistant", "user")]

    opening = [{"role": "user", "content": "Begin."}]
    for _ in range(max(0, size // 2 // (2 * _TURN_BYTES + 60) - _TURNS // 2)):
        opening += turn()
    while True:
        messages = opening
        for _ in range(_TURNS if size > 10_000 else 1):
            messages = messages + turn()
            yield system, messages


def _events(*events: dict[str, Any]) -> list[bytes]:
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]


def _canned(size: int) -> httpx2.MockTransport:
    tokens = size // 4
    written = min(tokens, _TURN_BYTES // 2)
    usage = {
        "input_tokens": 0, "output_tokens": 5,
        "cache_read_input_tokens": tokens - written, "cache_creation_input_tokens": written,
    }  # fmt: skip
    message = {"id": "m", "type": "message", "role": "assistant", "model": CLAUDE, "usage": usage}
    details = {"cached_tokens": tokens - written, "cache_write_tokens": written}
    answer = {"role": "assistant", "content": "OK."}
    replies = {
        "/v1/messages": {**message, "content": [{"type": "text", "text": "OK."}]},
        "/v1/chat/completions": {
            "model": GPT,
            "choices": [{"index": 0, "finish_reason": "stop", "message": answer}],
            "usage": {"prompt_tokens": tokens, "completion_tokens": 5, "prompt_tokens_details": details},
        },
        "/v1/responses": {
            "id": "r",
            "model": GPT,
            "output": [],
            "usage": {"input_tokens": tokens, "output_tokens": 5, "input_tokens_details": details},
        },
    }
    encoded = {path: json.dumps(reply).encode() for path, reply in replies.items()}
    delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "word "}}
    stream = _events(
        {"type": "message_start", "message": {**message, "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *[delta] * _DELTAS,
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": _DELTAS}},
        {"type": "message_stop"},
    )

    def handle(request: httpx2.Request) -> httpx2.Response:
        if "x-stream" in request.headers:
            return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=iter(stream))
        content = encoded.get(request.url.path, encoded["/v1/messages"])
        return httpx2.Response(200, headers={"content-type": "application/json"}, content=content)

    return httpx2.MockTransport(handle)


def _messages(client: Any, system: str, messages: list[Any]) -> Any:
    return client.messages.create(model=CLAUDE, max_tokens=100, system=system, messages=messages)


def _streamed(client: Any, system: str, messages: list[Any]) -> Any:
    options = {"stream": True, "extra_headers": {"x-stream": "1"}}
    return list(
        client.messages.create(model=CLAUDE, max_tokens=100, system=system, messages=messages, **options)
    )


def _new_document(client: Any, system: str, messages: list[Any]) -> Any:
    """No line of the system prompt has been seen before, which is the worst case."""
    return _messages(client, system.replace(".\n", f"{hash(messages[-1]['content']) % 10**6:06}\n"), messages)


def _chat(client: Any, system: str, messages: list[Any]) -> Any:
    opening = {"role": "system", "content": system}
    return client.chat.completions.create(model=GPT, messages=[opening, *messages])


def _responses(client: Any, system: str, messages: list[Any]) -> Any:
    return client.responses.create(model=GPT, input=[{"role": "developer", "content": system}, *messages])


def _client(sdk: Any, size: int) -> Any:
    http = httpx2.AsyncClient if sdk.__name__.startswith("Async") else httpx2.Client
    return sdk(
        api_key="a-dummy-key-as-long-as-a-real-one",
        base_url="http://127.0.0.1:9" + ("/v1" if "OpenAI" in sdk.__name__ else ""),
        http_client=http(transport=_canned(size), trust_env=False),
        **({"aws_region": "us-east-1"} if sdk is anthropic.AnthropicBedrock else {}),
    )


async def _medians(clients: list[Any], send: Callable[..., Any], size: int, calls: int) -> list[float]:
    times: list[list[float]] = [[] for _ in clients]
    requests = _conversation(size)
    for _ in range(calls):
        request = next(requests)
        for client, spent in zip(clients, times, strict=True):
            start = time.process_time()
            result = send(client, *request)
            if inspect.isawaitable(result):
                await result
            spent.append(time.process_time() - start)
    return [1e3 * statistics.median(spent[calls // 5 :]) for spent in times]


CASES = [
    ("Anthropic, 2 KB", anthropic.Anthropic, _messages, 2_000),
    ("Anthropic, 37 KB", anthropic.Anthropic, _messages, 37_000),
    ("Anthropic, 370 KB", anthropic.Anthropic, _messages, 370_000),
    ("Anthropic, 37 KB, new system prompt each call", anthropic.Anthropic, _new_document, 37_000),
    ("Anthropic, async, 37 KB", anthropic.AsyncAnthropic, _messages, 37_000),
    (f"Anthropic, {_DELTAS} streamed deltas, 37 KB", anthropic.Anthropic, _streamed, 37_000),
    ("Anthropic on Bedrock, 37 KB", anthropic.AnthropicBedrock, _messages, 37_000),
    ("OpenAI Chat, 37 KB", openai.OpenAI, _chat, 37_000),
    ("OpenAI Responses, 37 KB", openai.OpenAI, _responses, 37_000),
]


async def _fan_out_share(fan_out: bool) -> float:
    provider = FakeProvider(latency=0.5)
    client = warmfront.wrap(provider.async_anthropic(), fan_out=fan_out, warn=False)
    document = _text(random.Random(0), 80_000)
    questions = ([{"role": "user", "content": f"Question {number}?"}] for number in range(16))
    await asyncio.gather(*(_messages(client, document, question) for question in questions))
    return provider.bill().share


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    huge = [("Anthropic, 3.7 MB", anthropic.Anthropic, _messages, 3_700_000)]
    for number, (row, sdk, send, size) in enumerate(CASES + huge * full):
        plain = _client(sdk, size)
        wrapped = {
            "Added, ms": warmfront.wrap(plain),
            "Added with the log, ms": warmfront.wrap(plain, log=scratch / f"{number}.jsonl"),
            "Added with record=True, ms": warmfront.wrap(
                plain, log=scratch / f"{number}r.jsonl", record=True
            ),
        }
        calls = 40 if size > 100_000 or send is _streamed else 150
        alone, *others = asyncio.run(_medians([plain, *wrapped.values()], send, size, calls))
        yield Figure(row, "The SDK alone, ms", alone)
        for (column, client), spent in zip(wrapped.items(), others, strict=True):
            total = warmfront.clients.stats(client).total
            if total.requests != calls or not total.read:
                raise RuntimeError(f"{row}: the wrapped client did not meter every call")
            yield Figure(row, column, spent - alone)
        yield Figure(row, "Log bytes a call", (scratch / f"{number}.jsonl").stat().st_size // calls)
    for row, fan_out in [("fan_out=False", False), ("The default", True)]:
        yield Figure(row, "Share of the uncached bill", asyncio.run(_fan_out_share(fan_out)), "Fan-out")
