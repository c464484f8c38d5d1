"""Gemini's generateContent, on the Gemini API and on Google Cloud. It has no markers."""

import re
from typing import Any
from urllib.parse import unquote

from msgspec.structs import replace

from warmfront.wire import blocks
from warmfront.wire.format import Format
from warmfront.wire.gemini.arguments import body_for
from warmfront.wire.gemini.spelling import camel, field, listed
from warmfront.wire.gemini.usage import GeminiUsage
from warmfront.wire.outline import SYSTEM, TOOLS, Block, Json, Outline, Segment, segment

_PATH = re.compile(r"/([^/:]+):(?:streamG|g)enerateContent(?:\?|/?$)")
_KINDS = {"thought": "thinking", "functionCall": "tool_use", "functionResponse": "tool_result"}


class GenerateContent(Format):
    name = "gemini"
    vendor = "gemini"
    usage_reader = GeminiUsage()
    operation = "generate_content"
    system_field = "systemInstruction"
    messages_field = "contents"

    def serves(self, path: str) -> bool:
        return _PATH.search(path) is not None

    def recognises(self, body: Json) -> bool:
        return "contents" in body

    def as_sent(self, arguments: Json) -> Json:
        return body_for(arguments)

    def streams(self, url: str, body: Json) -> bool:
        return ":streamGenerateContent" in url

    def tools(self, body: Json) -> list[Json]:
        """Each function declaration, and each built-in tool, as a part of its own."""
        parts: list[Json] = []
        for tool in listed(body.get("tools")):
            for name, value in tool.items():
                if value is not None:
                    parts += listed(value) if camel(name) == "functionDeclarations" else [{name: value}]
        return parts

    def system(self, body: Json) -> Any:
        return (field(body, self.system_field) or {}).get("parts")

    def messages(self, body: Json) -> list[Json]:
        return listed(body["contents"])

    def text_part(self, text: str) -> Json:
        return {"text": text}

    def content_parts(self, content: Any) -> list[Json]:
        return listed(content)

    def message_parts(self, message: Json) -> list[Json]:
        return listed(message.get("parts"))

    def message_with(self, message: Json, parts: list[Json]) -> Json:
        return {**message, "parts": parts}

    def with_parts(self, body: Json, segment: int, parts: list[Json]) -> Json:
        if segment == TOOLS:
            functions = [part for part in parts if "name" in part]
            built_in = [part for part in parts if "name" not in part]
            return {**body, "tools": [{"functionDeclarations": functions}] * bool(functions) + built_in}
        if segment == SYSTEM:
            name = "system_instruction" if "system_instruction" in body else self.system_field
            return {**body, name: self.message_with(body.get(name) or {}, parts)}
        return super().with_parts(body, segment, parts)

    def unmark(self, body: Json) -> Json:
        return dict(body)

    def with_plain_texts(self, body: Json) -> Json:
        return dict(body)

    def _read_tools(self, tools: Any) -> Segment:
        return segment("tools", [blocks.tool_block(t, t.get("name") or list(t), False) for t in tools])

    def _is_server_tool(self, tool: Json) -> bool:
        return "name" not in tool

    def _read_system(self, system: Any) -> Segment:
        return segment("system", [_block(part, "system") for part in listed(system)])

    def _read_message(self, message: Json) -> Segment:
        role = "assistant" if message.get("role") == "model" else "user"
        return segment(role, [_block(part, role) for part in self.message_parts(message)])

    def _describe(self, body: Json, segments: list[Segment], url: str) -> Outline:
        found = _PATH.search(url)
        return Outline(
            self.name,
            unquote(found[1]) if found else body.get("model") or "",
            segments,
            partial=bool(field(body, "cachedContent")),
            output_limit=int(field(field(body, "generationConfig") or {}, "maxOutputTokens") or 0),
        )


def _block(part: Json, role: str) -> Block:
    part = {camel(name): value for name, value in part.items() if value is not None and value is not False}
    if "text" in part and len(part) == 1:
        return blocks.text_block(part["text"], role, markable=False)
    if part.get("inlineData") or part.get("fileData"):
        return blocks.media_block("image" if is_image(part) else "document", part, markable=False)
    kind = next((_KINDS[name] for name in _KINDS if name in part), next(iter(part), ""))
    block = blocks.data_block("signed_text" if kind == "text" else kind, part, markable=False)
    call = part.get("functionCall") or part.get("functionResponse") or {}
    if media := listed(call.get("parts")):
        # A result's images count as they do elsewhere, and not by the length of their encoding.
        size = len(blocks.encode({**call, "parts": None})) + sum(_block(each, role).size for each in media)
        block = replace(block, size=size)
    return blocks.for_call(block, call.get("id"))


def is_image(part: Json) -> bool:
    media = field(part, "inlineData") or field(part, "fileData") or {}
    return str(field(media, "mimeType")).startswith("image/")
