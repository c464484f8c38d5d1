"""Gemini's generateContent, on the Gemini API and on Google Cloud. It has no markers.

Its JSON may spell any field in camel case or in snake case, and may give a lone item for a list.
"""

import re
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from warmfront.wire import blocks
from warmfront.wire.format import Format, count
from warmfront.wire.outline import SYSTEM, TOOLS, Block, Json, Outline, Segment, segment
from warmfront.wire.usage import Usage

_PATH = re.compile(r"/([^/:]+):(?:streamG|g)enerateContent(?:\?|/?$)")
_TIERS = {"flex": "flex", "priority": "priority", "ON_DEMAND_FLEX": "flex", "ON_DEMAND_PRIORITY": "priority"}


class GenerateContent(Format):
    name = "gemini"
    system_field = "systemInstruction"
    messages_field = "contents"

    def serves(self, path: str) -> bool:
        return _PATH.search(path) is not None

    def tools(self, body: Json) -> list[Json]:
        """Each function declaration, and each built-in tool, as a part of its own."""
        parts: list[Json] = []
        for tool in _listed(body.get("tools")):
            for name, value in tool.items():
                if value is not None:
                    parts += _listed(value) if camel(name) == "functionDeclarations" else [{name: value}]
        return parts

    def system(self, body: Json) -> Any:
        return (field(body, self.system_field) or {}).get("parts")

    def messages(self, body: Json) -> list[Json]:
        return _listed(body["contents"])

    def text_part(self, text: str) -> Json:
        return {"text": text}

    def content_parts(self, content: Any) -> list[Json]:
        return _listed(content)

    def message_parts(self, message: Json) -> list[Json]:
        return _listed(message.get("parts"))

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

    def _read_system(self, system: Any) -> Segment:
        return segment("system", [_block(part, "system") for part in _listed(system)])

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
            server_tools=any("name" not in tool for tool in self.tools(body)),
            output_limit=int(field(field(body, "generationConfig") or {}, "maxOutputTokens") or 0),
        )

    def _read_usage(self, response: Json) -> Usage | None:
        counts = {camel(name): value for name, value in (field(response, "usageMetadata") or {}).items()}
        prompt, total = count(counts, "promptTokenCount"), count(counts, "totalTokenCount") or 0
        tool_results = count(counts, "toolUsePromptTokenCount") or 0
        output = (count(counts, "candidatesTokenCount") or 0) + (count(counts, "thoughtsTokenCount") or 0)
        if prompt is None and total > output + tool_results:  # as with some documents given by URL
            prompt = total - output - tool_results
        return read_usage(
            prompt=prompt,
            cached=count(counts, "cachedContentTokenCount"),
            tool_results=tool_results,
            output=output,
            model=field(response, "modelVersion"),
            tier=counts.get("serviceTier") or counts.get("trafficType"),
        )

    def merge_event(self, response: Json, event: Json) -> bool:
        response.update({key: event[key] for key in ("modelVersion", "responseId") if key in event})
        if counts := event.get("usageMetadata"):
            response["usageMetadata"] = {**response.get("usageMetadata", {}), **counts}
        blocked = "blockReason" in (event.get("promptFeedback") or ())
        return blocked or any(choice.get("finishReason") for choice in event.get("candidates") or ())

    def is_output(self, event: Json) -> bool:
        return any((choice.get("content") or {}).get("parts") for choice in event.get("candidates") or ())


def read_usage(
    prompt: int | None, cached: int | None, tool_results: int | None, output: int, model: Any, tier: Any
) -> Usage | None:
    """Google leaves out a count that is zero. What its own tools return is input, but outside the prompt."""
    if prompt is None:
        return None
    read = cached or 0
    return Usage(
        read=read,
        fresh=(prompt if read > prompt else prompt - read) + (tool_results or 0),
        output=output,
        inconsistent=read > prompt,
        model=str(model or ""),
        tier=_TIERS.get(tier, ""),
        context=prompt if tool_results else None,
    )


@lru_cache(maxsize=256)
def camel(name: str) -> str:
    return re.sub(r"_(\w)", lambda found: found[1].upper(), name)


def field(item: Json, name: str) -> Any:
    """The value of a field in either spelling. `name` is in camel case."""
    return item.get(name) or next((value for key, value in item.items() if camel(key) == name), None)


def _listed(value: Any) -> list[Json]:
    if isinstance(value, str):
        raise TypeError("a string stands where an object or a list belongs")
    return [value] if isinstance(value, dict) else list(value or ())


def _block(part: Json, role: str) -> Block:
    part = {camel(name): value for name, value in part.items() if value is not None and value is not False}
    if "text" in part and len(part) == 1:
        return blocks.text_block(part["text"], role, markable=False)
    if media := part.get("inlineData") or part.get("fileData"):
        image = str(field(media, "mimeType")).startswith("image/")
        return blocks.media_block("image" if image else "document", part, markable=False)
    kinds = {"thought": "thinking", "functionCall": "tool_use", "functionResponse": "tool_result"}
    kind = next((kinds[name] for name in kinds if name in part), next(iter(part), ""))
    return blocks.data_block("signed_text" if kind == "text" else kind, part, markable=False)
