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
from warmfront.wire.anthropic import settings
from warmfront.wire.converse.usage import ConverseUsage
from warmfront.wire.format import Format
from warmfront.wire.outline import SYSTEM, TOOLS, Block, Json, Marker, Outline, Segment, Setting, segment

CACHE_POINT = "cachePoint"
_PATH = re.compile(
    r"/model/(.+)/converse(?:-stream)?(?:\?|/?$)"
    r"|/model/(.*amazon\.nova-(?:\d-)?(?:micro|lite|pro|premier).*)/invoke(?:-with-response-stream)?(?:\?|/?$)"
)
_MEDIA = ("image", "document", "video", "audio")


class Converse(Format):
    name = "converse"
    vendor = "bedrock"
    usage_reader = ConverseUsage()
    tools_field = "toolConfig"
    system_field = "system"

    def serves(self, path: str) -> bool:
        return _PATH.search(path) is not None

    def recognises(self, body: Json) -> bool:
        match body:
            case {"modelId": _} | {"inferenceConfig": _} | {"toolConfig": _}:
                return True
            case {"messages": [{"content": [dict(first), *_]}, *_]}:
                return "type" not in first
        return False

    def ping_url(self, url: str) -> str:
        return url.replace("/converse-stream", "/converse").replace("/invoke-with-response-stream", "/invoke")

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
        found = _PATH.search(url)
        model = unquote(found[1] or found[2]) if found else body.get("modelId") or ""
        thinks = not settings.thinking_is_off(_native(body).get("thinking"))
        return Outline(
            self.name,
            model,
            segments,
            _settings(model, body, segments),
            partial="promptVariables" in body,
            may_think=thinks or any(each.has_thinking for each in segments),
            server_tools=any(block.kind == "server_tool" for block in segments[TOOLS].blocks),
            output_limit=int((body.get("inferenceConfig") or {}).get("maxTokens") or 0),
        )

    def ping(self, body: Json, tokens: int) -> Json | None:
        thinking = _native(body).get("thinking") or {}
        # A thinking budget must fit under the limit, and a guardrail bills for all that it reads.
        if thinking.get("type") == "enabled" or body.get("guardrailConfig"):
            return None
        return {
            **body,
            "inferenceConfig": {**(body.get("inferenceConfig") or {}), "maxTokens": max(1, tokens)},
        }


def _native(body: Json) -> Json:
    """The fields that Bedrock hands to the model in the model's own format."""
    return body.get("additionalModelRequestFields") or {}


def _settings(model: str, body: Json, segments: list[Segment]) -> tuple[Setting, ...]:
    output = {**_native(body).get("output_config", {}), **(body.get("outputConfig") or {})}
    choice = (body.get("toolConfig") or {}).get("toolChoice")
    return blocks.settings(
        [
            ("citations", "system", any(each.cites for each in segments) or None),
            ("toolChoice", "messages", None if choice == {"auto": {}} else choice),
            ("thinking", "messages", settings.thinking(model, _native(body).get("thinking"))),
            ("outputConfig.effort", "messages", settings.effort(model, output.get("effort"))),
            ("outputConfig.textFormat", "messages", output.get("textFormat") or output.get("format")),
            ("images", "messages", any(each.has_image for each in segments) or None),
        ]
    )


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
        block = blocks.media_block(kind, part, kind != "document" or part[kind].get("format") == "pdf")
        return replace(block, cites=bool((part[kind].get("citations") or {}).get("enabled")))
    if kind == "toolResult":
        inner = [_unmarked_block(nested, "tool") for nested in part[kind].get("content") or ()]
        return blocks.for_call(
            blocks.result_block(blocks.fields(part[kind], "content"), inner), part[kind].get("toolUseId")
        )
    if kind == "toolUse":
        return blocks.for_call(blocks.data_block("tool_use", part[kind]), part[kind].get("toolUseId"))
    if kind == "reasoningContent":
        return blocks.data_block("thinking", part, markable=False)
    return blocks.data_block(kind, part, kind in ("guardContent", "searchResult"))
