"""What OpenAI's Chat Completions and Responses have in common, with the hosts that copy them."""

from collections.abc import Iterable
from typing import Any

from warmfront.wire import blocks
from warmfront.wire.format import count
from warmfront.wire.outline import Block, Json, Outline, Segment
from warmfront.wire.usage import Usage

_MEDIA = {
    "image_url": "image", "input_image": "image", "file": "document", "input_file": "document",
    "input_audio": "audio", "input_video": "video",
}  # fmt: skip
_TTLS = ("5m", "30m", "1h", "12h")


def part_block(part: Json, role: str, markable: bool = True) -> Block:
    kind = part["type"]
    if kind in ("text", "input_text", "output_text"):
        return blocks.text_block(
            part["text"], role, blocks.marker_of(part), markable and kind != "output_text"
        )
    if kind in _MEDIA:
        return blocks.media_block(_MEDIA[kind], part, markable)
    return blocks.data_block(kind, part, markable=False)


def describe(
    name: str, body: Json, segments: list[Segment], values: Iterable[tuple[str, Any]], **rest: Any
) -> Outline:
    """`values` are the format's own parameters that are part of the prefix."""
    options, key = body.get("prompt_cache_options") or {}, body.get("prompt_cache_key")
    tier = body.get("service_tier")
    common = (
        ("parallel_tool_calls", False if body.get("parallel_tool_calls") is False else None),
        ("service_tier", None if tier in ("auto", "default") else tier),
        ("cache_salt", body.get("cache_salt")),
    )
    return Outline(
        name,
        body.get("model") or "",
        segments,
        blocks.settings([(setting, "tools", value) for setting, value in (*values, *common)]),
        tail_marker=blocks.marker_of(body),
        mode=options.get("mode") or "",
        default_ttl=options.get("ttl") or "",
        cache_key=blocks.digest_of(key) if key else b"",
        **rest,
    )


def read_usage(response: Json) -> Usage | None:
    """Here the input count includes what was read and written."""
    counts = response.get("usage")
    total = count(counts, "prompt_tokens", "input_tokens")
    if total is None or not counts:
        return None
    details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details") or {}
    reads = (
        count(details, "cached_tokens"),
        count(
            counts, "prompt_cache_hit_tokens", "cache_read_input_tokens", "cached_tokens", "num_cached_tokens"
        ),
        count(response.get("timings"), "cache_n"),
    )
    read = max((found for found in reads if found is not None), default=None)
    write = count(
        details,
        "cache_write_tokens",
        "cache_creation_input_tokens",
        "cache_creation_tokens",
        "created_cache_tokens",
    ) or count(counts, "cache_creation_input_tokens")
    split = details.get("cache_write_tokens_details") or details.get("cache_creation")
    by_ttl = {
        ttl: tokens
        for ttl in (_TTLS if split else ())
        if (tokens := count(split, f"ttl_{ttl}_tokens", f"ephemeral_{ttl}_input_tokens"))
    }
    output = count(counts, "completion_tokens", "output_tokens") or 0
    cached = (read or 0) + (write or 0)
    unlisted = (count(counts, "total_tokens") or 0) - total - output
    inconsistent = False
    if cached and unlisted == cached:  # the grand total shows that this host's input count leaves them out
        fresh = total
    elif cached <= total:
        # Gemini and xAI count thinking in the grand total only.
        fresh, output = total - cached, output + max(0, unlisted)
    elif read and read == write and read <= total:
        # OpenRouter bills a new Gemini cache object as a read, and its storage as a write of the same tokens.
        fresh, write, inconsistent = total - read, 0, True
    else:  # cache counts above the input count cannot be part of it
        fresh, inconsistent = total, True
    tier = response.get("service_tier")
    return Usage(
        read or 0,
        write or 0,
        fresh,
        output,
        by_ttl,
        cache_reported=read is not None or write is not None,
        inconsistent=inconsistent,
        model=str(response.get("model") or ""),
        tier=tier if tier in ("flex", "priority", "fast", "ultrafast") else "",
    )


def merge_counts(response: Json, source: Json) -> bool:
    """Later counts replace earlier ones, and an absent one erases nothing. True if there were any."""
    response.update(
        {key: source[key] for key in ("id", "model", "service_tier", "timings") if source.get(key)}
    )
    counts = {key: value for key, value in (source.get("usage") or {}).items() if value is not None}
    if counts:
        response["usage"] = {**response.get("usage", {}), **counts}
    return bool(counts)
