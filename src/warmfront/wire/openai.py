"""What OpenAI's Chat Completions and Responses have in common, with the hosts that copy them."""

from collections.abc import Iterable
from typing import Any

from warmfront.wire import blocks
from warmfront.wire.outline import Block, Json, Outline, Segment

_MEDIA = {
    "image_url": "image",
    "input_image": "image",
    "file": "document",
    "input_file": "document",
    "input_audio": "audio",
    "input_video": "video",
}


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
