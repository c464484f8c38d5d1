"""Anthropic Messages, which Bedrock's InvokeModel and Google Cloud also take."""

import re
from operator import attrgetter, methodcaller
from typing import Any
from urllib.parse import unquote

from msgspec.structs import replace

from warmfront.wire import blocks
from warmfront.wire.format import Format, count
from warmfront.wire.outline import Block, Json, Outline, Segment, segment
from warmfront.wire.usage import Usage

_PATH = re.compile(
    r"(?:^|/v1|/anthropic)/messages$|/anthropic/models/(?!count-tokens)[^/]+:(?:streamR|r)awPredict$"
    r"|/model/[^?]*(?:anthropic|claude|inference-profile)[^?]*/invoke(?:-with-response-stream)?$"
)
_MODEL_IN_URL = re.compile(r"/models/([^/:]+):|/model/(.+)/invoke")
# An unknown type is never marked, since a marker in the wrong place is a 400.
_MARKABLE = frozenset({
    "tool_use", "server_tool_use", "mcp_tool_use", "search_result", "container_upload",
    "compaction", "tool_addition", "tool_removal",
})  # fmt: skip
_SERVER_TOOLS = ("web_search", "web_fetch", "code_execution", "tool_search", "advisor", "mcp_toolset")
_WRITE_COUNTS = (("5m", "ephemeral_5m_input_tokens"), ("1h", "ephemeral_1h_input_tokens"))
_type = methodcaller("get", "type")
_has_image, _has_thinking = attrgetter("has_image"), attrgetter("has_thinking")


class AnthropicMessages(Format):
    name = "anthropic"
    system_field = "system"

    def serves(self, path: str) -> bool:
        return _PATH.search(path) is not None

    def _read_tools(self, tools: Any) -> Segment:
        return segment("tools", [blocks.tool_block(t, t.get("name") or t.get("type")) for t in tools])

    def _read_system(self, system: Any) -> Segment:
        return segment("system", [_block(part, "system") for part in self.content_parts(system or None)])

    def _read_message(self, message: Json) -> Segment:
        role = message["role"]
        found = [_block(part, role) for part in self.message_parts(message)]
        if message.get("clear_at"):
            found = [replace(block, markable=False) for block in found]
        return segment(role, found, blocks.header(message, "content"))

    def _describe(self, body: Json, segments: list[Segment], url: str) -> Outline:
        thinking, output = body.get("thinking"), body.get("output_config") or {}
        choice = body.get("tool_choice")
        thinking_off = thinking is not None and thinking.get("type") == "disabled"
        return Outline(
            self.name,
            body.get("model") or _model_in(url),
            segments,
            blocks.settings((
                ("speed", "system", None if body.get("speed") == "standard" else body.get("speed")),
                ("tool_choice", "messages", None if choice == {"type": "auto"} else choice),
                ("thinking", "messages", None if thinking_off else thinking),
                ("output_config.effort", "messages", output.get("effort")),
                ("output_config.format", "messages", output.get("format") or body.get("output_format")),
                ("images", "messages", any(map(_has_image, segments)) or None),
            )),
            tail_marker=blocks.marker_of(body),
            partial=bool(body.get("thread")),
            may_think=not thinking_off or any(map(_has_thinking, segments)),
            server_tools="mcp_servers" in body
            or any(kind.startswith(_SERVER_TOOLS) for kind in filter(None, map(_type, self.tools(body)))),
            output_limit=int(body.get("max_tokens") or 0),
        )  # fmt: skip

    def ping(self, body: Json, tokens: int) -> Json | None:
        # These are refused without room for output, and leaving them out would change the prefix.
        if (
            (body.get("thinking") or {}).get("type") == "enabled"
            or (body.get("tool_choice") or {}).get("type") in ("any", "tool")
            or (body.get("output_config") or {}).get("format")
            or any(body.get(name) for name in ("output_format", "compaction", "context_management", "thread"))
        ):
            return None
        return {**{key: value for key, value in body.items() if key != "stream"}, "max_tokens": tokens}

    def _read_usage(self, response: Json) -> Usage | None:
        counts = response.get("usage")
        total = _usage(counts, response.get("model") or "")
        if total is None or not counts or len(counts.get("iterations") or ()) < 2:
            return total
        # The top-level counts leave out compaction and advisor passes, and sum the main ones.
        passes, context = [], total.input
        for entry in counts["iterations"]:
            if found := _usage(entry, entry.get("model") or total.model):
                passes.append(replace(found, tier=total.tier))
                if entry.get("type") in ("message", "fallback_message"):
                    context = found.input
        by_ttl = {ttl: sum(p.write_by_ttl.get(ttl, 0) for p in passes) for ttl in ("5m", "1h")}
        return replace(
            total,
            read=sum(p.read for p in passes),
            write=sum(p.write for p in passes),
            fresh=sum(p.fresh for p in passes),
            output=sum(p.output for p in passes),
            write_by_ttl={ttl: tokens for ttl, tokens in by_ttl.items() if tokens},
            passes=tuple(passes),
            context=context,
        )

    def merge_event(self, response: Json, event: Json) -> bool:
        source = event.get("message") or event
        response.update({key: source[key] for key in ("id", "model") if key in source})
        # Counts are running totals: a later one replaces, and an absent one erases nothing.
        counts = {key: value for key, value in (source.get("usage") or {}).items() if value is not None}
        if counts:
            response["usage"] = {**response.get("usage", {}), **counts}
        return event.get("type") in ("message_delta", "message_stop")

    def is_output(self, event: Json) -> bool:
        return event.get("type") in ("content_block_start", "content_block_delta")


def _model_in(url: str) -> str:
    found = _MODEL_IN_URL.search(url)
    return unquote(found[1] or found[2]) if found else ""


def _block(part: Json, role: str) -> Block:
    kind = part["type"]
    if kind == "text":
        if len(part) == 2 or len(blocks.fields(part)) == 2:
            return blocks.text_block(part["text"], role, blocks.marker_of(part))
        return blocks.data_block(kind, part, bool(part["text"].strip()))
    if kind == "tool_result":
        return _tool_result(part)
    if kind in ("thinking", "redacted_thinking"):
        return blocks.data_block("thinking", part, markable=False)
    if kind == "image" or (kind == "document" and part["source"].get("type") not in ("text", "content")):
        return blocks.media_block(kind, part)
    return blocks.data_block(
        kind, part, kind in _MARKABLE or kind == "document" or kind.endswith("_tool_result")
    )


def _tool_result(part: Json) -> Block:
    content = part.get("content")
    inner = (
        [blocks.text_block(content, "tool")]
        if isinstance(content, str)
        else [_block(nested, "tool") for nested in content or ()]
    )
    marker = blocks.marker_of(part)
    for block in inner:
        if block.marker:
            marker = replace(marker or block.marker, nested=True)
    return blocks.result_block(blocks.fields(part, "content"), inner, marker)


def _usage(counts: Json | None, model: str) -> Usage | None:
    fresh = count(counts, "input_tokens")
    if fresh is None or not counts:
        return None
    read = count(counts, "cache_read_input_tokens", "cacheReadInputTokenCount")
    write = count(counts, "cache_creation_input_tokens", "cacheWriteInputTokenCount")
    split = counts.get("cache_creation")
    by_ttl = {ttl: tokens for ttl, name in _WRITE_COUNTS if (tokens := count(split, name))} if split else {}
    tier = "fast" if counts.get("speed") == "fast" else counts.get("service_tier")
    return Usage(
        read or 0,
        max(write or 0, sum(by_ttl.values())),
        fresh,
        count(counts, "output_tokens") or 0,
        by_ttl,
        cache_reported=read is not None or write is not None,
        model=str(model),
        tier=tier if tier in ("batch", "priority", "fast") else "",
    )
