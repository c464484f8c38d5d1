"""Anthropic Messages, which Bedrock's InvokeModel and Google Cloud also take."""

import re
from typing import Any
from urllib.parse import unquote

from msgspec.structs import replace

from warmfront.wire import blocks
from warmfront.wire.anthropic import settings
from warmfront.wire.anthropic.usage import AnthropicUsage
from warmfront.wire.format import Format
from warmfront.wire.outline import Block, Json, Outline, Segment, Setting, require_names, segment

_PATH = re.compile(
    r"(?:^|/v1|/anthropic)/messages$|/anthropic/models/(?!count-tokens)[^/]+:(?:streamR|r)awPredict$"
    r"|/model/[^?]*(?:anthropic|claude|inference-profile)[^?]*/invoke(?:-with-response-stream)?$"
)
_MODEL_IN_URL = re.compile(r"/models/([^/:]+):|/model/(.+)/invoke")
# An unknown type is never marked, since a marker in the wrong place is a 400.
_MARKABLE = (
    "tool_use",
    "server_tool_use",
    "mcp_tool_use",
    "container_upload",
    "compaction",
    "tool_addition",
    "tool_removal",
)
_SERVER_TOOLS = ("web_search", "web_fetch", "code_execution", "tool_search", "advisor", "mcp_toolset")
# A request with one of these is refused without room for output, or does more than read the prompt.
_NO_PING = (
    "output_format",
    "compaction",
    "context_management",
    "thread",
    "container",
    "fallback_credit_token",
)
_PLAIN_TEXT = {"type", "text"}  # the fields of a text that has no citations
_OPENAI_ROLES = ("system", "developer")


class AnthropicMessages(Format):
    name = "anthropic"
    vendor = "anthropic"
    usage_reader = AnthropicUsage()
    path = "/v1/messages"
    refuses_unknown_fields = True
    system_field = "system"

    def serves(self, path: str) -> bool:
        return _PATH.search(path) is not None

    def recognises(self, body: Json) -> bool:
        messages, tools = body.get("messages"), body.get("tools")
        if not isinstance(messages, list | tuple):
            return False
        items = [
            item
            for item in (*messages, *(tools if isinstance(tools, list | tuple) else ()))
            if isinstance(item, dict)
        ]
        if any("tool_calls" in item or "function" in item for item in items):
            return False
        if items and items[0].get("role") in _OPENAI_ROLES:
            return False
        return "system" in body or "anthropic_version" in body or str(body.get("model")).startswith("claude")

    def ping_url(self, url: str) -> str:
        return url.replace(":streamRawPredict", ":rawPredict").replace(
            "/invoke-with-response-stream", "/invoke"
        )

    def offered_credit(self, response: Json) -> str:
        return str((response.get("stop_details") or {}).get("fallback_credit_token") or "")

    def claimed_credit(self, body: Json) -> str:
        token = body.get("fallback_credit_token")
        return str((token.get("token") if isinstance(token, dict) else token) or "")

    def _read_tools(self, tools: Any) -> Segment:
        return segment("tools", [_tool(tool) for tool in tools])

    def _is_server_tool(self, tool: Json) -> bool:
        return bool((tool.get("type") or "").startswith(_SERVER_TOOLS))

    def _read_system(self, system: Any) -> Segment:
        return segment("system", [_block(part, "system") for part in self.content_parts(system or None)])

    def _read_message(self, message: Json) -> Segment:
        role = message["role"]
        if isinstance(content := message.get("content"), str):
            found = [blocks.text_block(content, role)]
        else:
            found = [_block(part, role) for part in content or ()]
        if message.get("clear_at"):
            found = [replace(block, markable=False) for block in found]
        return segment(role, found, blocks.header(message, "content"))

    def _describe(self, body: Json, segments: list[Segment], url: str) -> Outline:
        model = body.get("model") or _model_in(url)
        thinks = not settings.thinking_is_off(body.get("thinking"))
        # Few messages hold any of what bears on the request as a whole.
        unusual = [each for each in segments if each.has_image or each.cites or each.has_unseen]
        return Outline(
            self.name,
            model,
            _without_results_of_code(segments, unusual) if unusual else segments,
            _settings(model, body, unusual),
            tail_marker=blocks.marker_of(body),
            partial=bool(body.get("thread")),
            may_think=thinks or any(each.has_thinking for each in segments),
            server_tools="mcp_servers" in body,
            output_limit=int(body.get("max_tokens") or 0),
        )

    def ping(self, body: Json, tokens: int) -> Json | None:
        # These are refused without room for output, and leaving them out would change the prefix.
        if (
            (body.get("thinking") or {}).get("type") == "enabled"
            or (body.get("tool_choice") or {}).get("type") in ("any", "tool")
            or (body.get("output_config") or {}).get("format")
            or any(body.get(name) for name in _NO_PING)
        ):
            return None
        return {**{key: value for key, value in body.items() if key != "stream"}, "max_tokens": tokens}

    def with_least_output(self, body: Json) -> Json | None:
        # A thinking budget is part of the prefix, and must fit under the limit.
        least = int((body.get("thinking") or {}).get("budget_tokens") or 0) + 1
        runs_tools = body.get("mcp_servers") or any(map(self._is_server_tool, self.tools(body)))
        if least > 1 and runs_tools:
            return None
        return {**body, "max_tokens": min(least, body.get("max_tokens") or least)}


def _settings(model: str, body: Json, segments: list[Segment]) -> tuple[Setting, ...]:
    output, choice, speed = body.get("output_config") or {}, body.get("tool_choice"), body.get("speed")
    return blocks.settings(
        [
            ("speed", "system", None if speed == "standard" else speed),
            ("citations", "system", any(each.cites for each in segments) or None),
            ("tool_choice", "messages", None if choice == {"type": "auto"} else choice),
            ("thinking", "messages", settings.thinking(model, body.get("thinking"))),
            ("output_config.effort", "messages", settings.effort(model, output.get("effort"))),
            ("output_config.format", "messages", output.get("format") or body.get("output_format")),
            ("images", "messages", any(each.has_image for each in segments) or None),
        ]
    )


def _model_in(url: str) -> str:
    found = _MODEL_IN_URL.search(url)
    return unquote(found[1] or found[2]) if found else ""


def _tool(tool: Json) -> Block:
    """A toolset defers its members one by one, and then takes no marker."""
    members = [
        bool(config and config.get("defer_loading")) for config in (tool.get("configs") or {}).values()
    ]
    by_default = bool((tool.get("default_config") or {}).get("defer_loading"))
    # Only an MCP server's toolset can have members of both kinds.
    deferred = (
        by_default and all(members) if tool.get("type") == "mcp_toolset" else by_default or any(members)
    )
    markable = not (by_default or any(members))
    return blocks.tool_block(tool, tool.get("name") or tool.get("type"), markable, deferred)


def _block(part: Json, role: str) -> Block:
    markers = blocks.markers_in(part)
    if not markers:
        return _unmarked_block(part, role)
    marker = blocks.marker_of(part)
    if marker is None or len(markers) > 1:
        earlier = tuple(each.ttl for each in markers[:-1])
        require_names(*earlier)
        marker = replace(markers[-1], nested=marker is None, earlier=earlier)
    return replace(_unmarked_block(blocks.unmarked(part), role), marker=marker)


def _unmarked_block(part: Json, role: str) -> Block:
    kind = part["type"]
    if kind == "text":
        if part.keys() == _PLAIN_TEXT or not blocks.fields(part, *_PLAIN_TEXT):
            return blocks.text_block(part["text"], role)
        return blocks.data_block(kind, part, bool(part["text"].strip()))
    if kind in ("thinking", "redacted_thinking"):
        return blocks.data_block("thinking", part, markable=False)
    if kind in ("image", "document", "search_result"):
        return _source(kind, part)
    if kind == "tool_result":
        block = _tool_result(part)
    else:
        block = blocks.data_block(kind, part, kind in _MARKABLE or kind.endswith("_tool_result"))
    if (caller := part.get("caller")) and str(caller.get("type")).startswith("code_execution"):
        block = _unseen(block)
    return blocks.for_call(block, part.get("tool_use_id") or part.get("id"))


def _source(kind: str, part: Json) -> Block:
    is_text = kind == "search_result" or (
        kind == "document" and part["source"].get("type") in ("text", "content")
    )
    block = blocks.data_block(kind, part) if is_text else blocks.media_block(kind, part)
    return replace(block, cites=bool((part.get("citations") or {}).get("enabled")))


def _tool_result(part: Json) -> Block:
    content = part.get("content")
    if isinstance(content, str):
        inner = [blocks.text_block(content, "tool")]
    else:
        inner = [_unmarked_block(nested, "tool") for nested in content or ()]
    return blocks.result_block(blocks.fields(part, "content"), inner)


def _unseen(block: Block) -> Block:
    """A call that the model's own code made, or its result. It is not in the prompt, and takes no marker."""
    return replace(block, digest=b"", size=0, markable=False, has_image=False)


def _without_results_of_code(segments: list[Segment], unusual: list[Segment]) -> list[Segment]:
    """Only the call says who made it, and its result stands in another message."""
    calls = {
        block.identity
        for each in unusual
        for block in each.blocks
        if block.kind == "tool_use" and not block.digest
    }
    return [_without_results(each, calls) for each in segments] if calls else segments


def _without_results(message: Segment, calls: set[bytes]) -> Segment:
    kept = tuple(_unseen(block) if block.identity in calls else block for block in message.blocks)
    return message if kept == message.blocks else segment(message.role, kept, message.header)
