"""Bedrock's Converse, whose request shape Nova also takes through InvokeModel.

A marker here is a list element of its own, after the part that it marks. `parts` folds it into
that part, as in the other formats, and `with_parts` unfolds it again.
"""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from msgspec.structs import replace

from warmfront.wire import blocks
from warmfront.wire.format import Format, count
from warmfront.wire.outline import SYSTEM, TOOLS, Block, Json, Marker, Outline, Segment, segment
from warmfront.wire.usage import Usage

CACHE_POINT = "cachePoint"
_PATH = re.compile(
    r"/model/(.+)/converse(?:-stream)?(?:\?|/?$)"
    r"|/model/(.*amazon\.nova-(?:\d-)?(?:micro|lite|pro|premier).*)/invoke(?:-with-response-stream)?(?:\?|/?$)"
)
_MEDIA = ("image", "document", "video", "audio")


class Converse(Format):
    name = "converse"
    system_field = "system"

    def serves(self, path: str) -> bool:
        return _PATH.search(path) is not None

    def tools(self, body: Json) -> list[Json]:
        return _folded((body.get("toolConfig") or {}).get("tools"))

    def messages(self, body: Json) -> list[Json]:
        # A managed prompt holds its own messages.
        return [] if "promptVariables" in body and "messages" not in body else super().messages(body)

    def text_part(self, text: str) -> Json:
        return {"text": text}

    def content_parts(self, content: Any) -> list[Json]:
        return _folded(content)

    def message_with(self, message: Json, parts: list[Json]) -> Json:
        return {**message, "content": _unfolded(parts)}

    def with_parts(self, body: Json, segment: int, parts: list[Json]) -> Json:
        if segment == TOOLS:
            return {**body, "toolConfig": {**body.get("toolConfig", {}), "tools": _unfolded(parts)}}
        return super().with_parts(body, segment, _unfolded(parts) if segment == SYSTEM else parts)

    def new_message(self, role: str, parts: list[Json], as_string: bool = False) -> Json:
        return super().new_message(role, parts)  # content is never a string here

    def with_marker(self, part: Json, marker: Marker | None) -> Json:
        if marker is None:
            return _bare(part)
        ttl = {"ttl": marker.ttl} if marker.ttl else {}
        return {**_bare(part), CACHE_POINT: {"type": "default", **ttl}}

    def result_with_text(self, part: Json, text: str) -> Json:
        return {**part, "toolResult": super().result_with_text(part["toolResult"], text)}

    def unmark(self, body: Json) -> Json:
        bare = dict(body)
        if tools := (body.get("toolConfig") or {}).get("tools"):
            bare["toolConfig"] = {**body["toolConfig"], "tools": _without_points(tools)}
        if body.get("system"):
            bare["system"] = _without_points(body["system"])
        if messages := self.messages(body):
            bare["messages"] = [{**item, "content": _without_points(item["content"])} for item in messages]
        return bare

    def with_plain_texts(self, body: Json) -> Json:
        return dict(body)  # content is never a string here

    def _read_tools(self, tools: Any) -> Segment:
        return segment("tools", [_block(tool, "tools") for tool in tools])

    def _read_system(self, system: Any) -> Segment:
        return segment("system", _blocks(system or [], "system"))

    def _read_message(self, message: Json) -> Segment:
        role = message["role"]
        found = _blocks(message["content"], role)
        return segment(role, found, blocks.digest_of(blocks.fields(message, "content")))

    def _describe(self, body: Json, segments: list[Segment], url: str) -> Outline:
        native, output = body.get("additionalModelRequestFields") or {}, body.get("outputConfig") or {}
        output, thinking = {**native.get("output_config", {}), **output}, native.get("thinking")
        thinking_off = thinking is not None and thinking.get("type") == "disabled"
        choice = (body.get("toolConfig") or {}).get("toolChoice")
        found = _PATH.search(url)
        return Outline(
            self.name,
            unquote(found[1] or found[2]) if found else body.get("modelId") or "",
            segments,
            blocks.settings((
                ("toolChoice", "messages", None if choice == {"auto": {}} else choice),
                ("thinking", "messages", None if thinking_off else thinking),
                ("outputConfig.effort", "messages", output.get("effort")),
                ("outputConfig.textFormat", "messages", output.get("textFormat") or output.get("format")),
                ("images", "messages", any(item.has_image for item in segments) or None),
            )),
            partial="promptVariables" in body,
            may_think=not thinking_off or any(item.has_thinking for item in segments),
            server_tools=any(block.kind == "server_tool" for block in segments[TOOLS].blocks),
            output_limit=int((body.get("inferenceConfig") or {}).get("maxTokens") or 0),
        )  # fmt: skip

    def ping(self, body: Json, tokens: int) -> Json | None:
        thinking = (body.get("additionalModelRequestFields") or {}).get("thinking") or {}
        # A thinking budget must fit under the limit, and a guardrail bills for all that it reads.
        if thinking.get("type") == "enabled" or body.get("guardrailConfig"):
            return None
        return {
            **body,
            "inferenceConfig": {**(body.get("inferenceConfig") or {}), "maxTokens": max(1, tokens)},
        }

    def _read_usage(self, response: Json) -> Usage | None:
        counts = response.get("usage")
        fresh = count(counts, "inputTokens")
        if fresh is None or not counts:
            return None
        read = count(counts, "cacheReadInputTokens", "cacheReadInputTokenCount")
        write = count(counts, "cacheWriteInputTokens", "cacheWriteInputTokenCount")
        output = count(counts, "outputTokens") or 0
        by_ttl: dict[str, int] = {}
        for detail in counts.get("cacheDetails") or ():
            if tokens := count(detail, "inputTokens"):
                by_ttl[detail["ttl"]] = by_ttl.get(detail["ttl"], 0) + tokens
        tier = (response.get("serviceTier") or {}).get("type")
        return Usage(
            read or 0,
            max(write or 0, sum(by_ttl.values())),
            fresh,
            output,
            by_ttl,
            # The total includes cached tokens, so it can show that absent counts are zero.
            cache_reported=read is not None
            or write is not None
            or counts.get("totalTokens") == fresh + output,
            tier=tier if tier in ("flex", "priority", "reserved") else "",
        )

    def merge_event(self, response: Json, event: Json) -> bool:
        metadata = event.get("metadata") or {}
        response.update({key: metadata[key] for key in ("usage", "serviceTier") if key in metadata})
        return "usage" in metadata

    def is_output(self, event: Json) -> bool:
        return "contentBlockDelta" in event or "contentBlockStart" in event


def _folded(content: Iterable[Json] | None) -> list[Json]:
    """A cache point with no part before it goes on the part after it."""
    parts: list[Json] = []
    opening: Json = {}
    for part in content or ():
        if not _is_point(part):
            parts.append(part if parts else {**part, **opening})
        elif parts:
            parts[-1] = {**parts[-1], **part}
        else:
            opening = part
    return parts


def _is_point(part: Json) -> bool:
    return CACHE_POINT in part and len(part) == 1


def _blocks(content: list[Json], role: str) -> list[Block]:
    found = [_block(part, role) for part in _folded(content)]
    # Bedrock refuses a cache point that opens a list or follows another, and folding has merged those.
    marked = [number for number, block in enumerate(found) if block.marker]
    if marked and (_is_point(content[0]) or sum(map(_is_point, content)) > len(marked)):
        block = found[marked[0]]
        found[marked[0]] = replace(block, marker=block.marker and replace(block.marker, nested=True))
    return found


def _unfolded(parts: list[Json]) -> list[Json]:
    content = []
    for part in parts:
        content += [_bare(part), {CACHE_POINT: part[CACHE_POINT]}] if CACHE_POINT in part else [part]
    return content


def _bare(part: Json) -> Json:
    return {key: value for key, value in part.items() if key != CACHE_POINT}


def _without_points(content: list[Json]) -> list[Json]:
    return [bare for part in content if (bare := _bare(part))]


def _block(part: Json, role: str) -> Block:
    if CACHE_POINT not in part:
        return _unmarked_block(part, role)
    # An empty `ttl` is not the default: Bedrock refuses it like any unknown lifetime.
    point = part[CACHE_POINT]
    marker = Marker(CACHE_POINT, (point["ttl"] or "empty") if "ttl" in point else "")
    return replace(_unmarked_block(_bare(part), role), marker=marker)


def _unmarked_block(part: Json, role: str) -> Block:
    kind = next(iter(part), "")
    if role == "tools":
        tool = blocks.tool_block(part, part[kind].get("name"))
        return tool if kind == "toolSpec" else replace(tool, kind="server_tool")
    if kind == "text":
        # Unlike Anthropic, Bedrock takes a marker on blank text: clients put one after a document.
        block = blocks.text_block(part[kind], role)
        return replace(block, markable=True) if part[kind].isspace() else block
    if kind in _MEDIA:
        # A cache point after any document but a PDF is refused.
        return blocks.media_block(kind, part, kind != "document" or part[kind].get("format") == "pdf")
    if kind == "toolResult":
        inner = [_unmarked_block(nested, "tool") for nested in part[kind].get("content") or ()]
        return blocks.result_block(blocks.fields(part[kind], "content"), inner)
    if kind == "toolUse":
        return blocks.data_block("tool_use", part[kind])
    if kind == "reasoningContent":
        return blocks.data_block("thinking", part, markable=False)
    return blocks.data_block(kind, part, kind in ("guardContent", "searchResult"))
