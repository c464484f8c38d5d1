"""Real exchanges, and a reading of their usage that shares no code with warmfront's."""

import json
import lzma
from base64 import b64decode
from functools import cache

from botocore.eventstream import EventStreamBuffer
from genai_prices import extract_usage

# genai-prices' reader for each of our formats.
_READERS = {
    "anthropic": ("anthropic", "default"),
    "chat": ("openrouter", "chat"),
    "responses": ("openai", "responses"),
    "converse": ("aws", "default"),
    "gemini": ("google", "default"),
}


@cache
def exchanges(shared):
    paths = sorted((shared / "recorded").glob("*.jsonl.xz"))
    return [json.loads(line) for path in paths for line in lzma.decompress(path.read_bytes()).splitlines()]


def stream_bytes(exchange):
    if "response_sse" in exchange:
        return exchange["response_sse"].encode()
    return b64decode(exchange["response_b64"]) if "response_b64" in exchange else None


def _events(exchange):
    if "response_b64" in exchange:
        frames = EventStreamBuffer()
        frames.add_data(stream_bytes(exchange))
        payloads = [json.loads(frame.payload) for frame in frames]
        return [json.loads(b64decode(item["bytes"])) if "bytes" in item else item for item in payloads]
    if "response_sse" in exchange:
        lines = [
            line[5:].strip() for line in exchange["response_sse"].split("\n") if line.startswith("data:")
        ]
        return [json.loads(line) for line in lines if line.startswith("{")]
    return [exchange["response"]]


def raw_counts(exchange):
    """The usage object as the provider wrote it; from a stream, the last value of each field."""
    counts = {}
    for event in _events(exchange):
        holders = [
            event,
            *(event.get(name) for name in ("message", "response", "metadata", "interaction", "x_groq")),
        ]
        for holder in filter(lambda holder: isinstance(holder, dict), holders):
            found = holder.get("usage") or holder.get("usageMetadata") or {}
            counts |= {name: value for name, value in found.items() if value is not None}
    return counts


def expected_tokens(format_name, counts):
    """(all input, read, write), by genai-prices, and by the providers' documentation where it has gaps."""
    if format_name == "interactions":
        return (
            counts["total_input_tokens"] + counts["total_tool_use_tokens"],
            counts["total_cached_tokens"],
            0,
        )
    if format_name == "anthropic" and counts.get("iterations"):
        passes = [expected_tokens(format_name, entry) for entry in counts["iterations"]]
        return tuple(map(sum, zip(*passes, strict=True)))
    if format_name == "gemini" and "promptTokenCount" not in counts:
        output = counts["candidatesTokenCount"] + counts["thoughtsTokenCount"]
        return counts["totalTokenCount"] - output, 0, 0
    provider, flavor = _READERS[format_name]
    outputs = dict.fromkeys(("completion_tokens", "output_tokens", "outputTokens"), 0)
    reply = {"usage": outputs | counts, "usageMetadata": {k: v for k, v in counts.items() if "Count" in k}}
    usage = extract_usage(reply, provider_id=provider, api_flavor=flavor).usage
    aliases = [counts.get(name) for name in ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")]
    read = usage.cache_read_tokens or next(filter(None, aliases), 0)
    write = usage.cache_write_tokens or 0
    # One token cannot be both: OpenRouter lists a new Gemini cache object's storage as a write.
    return usage.input_tokens, read, write if read + write <= usage.input_tokens else 0
