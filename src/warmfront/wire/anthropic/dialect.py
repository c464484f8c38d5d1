"""How a conversation is written in Anthropic Messages."""

from collections.abc import Iterator, Sequence

from warmfront.wire.content import (
    PDF,
    Media,
    Piece,
    ToolChange,
    ToolResult,
    ToolUse,
)
from warmfront.wire.definitions import FunctionTool, name_of
from warmfront.wire.dialect import Dialect, HostRules
from warmfront.wire.outline import Json

_DEFAULT_LIMIT = 8192  # the API has no default of its own
_TOOL_EXTRAS = ("allowed_callers", "defer_loading", "eager_input_streaming", "input_examples", "strict")
_RESULT_FIELDS = ("type", "tool_use_id", "content", "is_error")
_BETA = "anthropic-beta"
_CLEAR_AT = "mid-conversation-system-clear-at-2026-08-21"
_TOOL_CHANGES = "mid-conversation-tool-changes-2026-07-01"
_INLINE_TOOLS = "inline-tools-2026-09-15"


class AnthropicDialect(Dialect):
    name = "anthropic"
    path = "/v1/messages"
    takes_prefill = True
    shaping_options = ("stream", "stop_sequences", "output_format", "output_config.format")

    def body(self, rules: HostRules, system: Sequence[str], tools: list[Json], messages: list[Json]) -> Json:
        head = {"tools": tools, "system": self.content(system)}
        return {**{field: value for field, value in head.items() if value}, "messages": messages}

    def limit(self, rules: HostRules, options: Json, tokens: int | None) -> Json:
        thinking = (options.get("thinking") or {}).get("budget_tokens", 0)
        return {"max_tokens": _DEFAULT_LIMIT + thinking if tokens is None else tokens, **options}

    def function(self, function: FunctionTool) -> Json:
        return function.spelled("input_schema", _TOOL_EXTRAS)

    def owns(self, tool: Json) -> bool:
        return "input_schema" in tool

    def result(self, result: ToolResult) -> Json:
        part = {"type": "tool_result", "tool_use_id": result.id, "content": self.content(result.parts)}
        return part | ({"is_error": True} if result.error else {}) | result.fields

    def assistant(self, text: str, calls: Sequence[ToolUse]) -> list[Json]:
        uses = [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.input} for c in calls]
        return [{"role": "assistant", "content": self.parts([text] if text else []) + uses}]

    def media(self, media: Media) -> Json | None:
        source = {"type": "base64", "media_type": media.type, "data": media.data}
        return {
            "type": "image" if media.is_image else "document",
            "source": {"type": "url", "url": media.url} if media.url else source,
        }

    def read_media(self, part: Json) -> Media | None:
        match part.get("source") if part.get("type") in ("image", "document") else None:
            case {"type": "base64", "media_type": str(kind), "data": str(data)}:
                return Media(kind, data)
            case {"type": "url", "url": str(url)}:
                return Media("image/" if part["type"] == "image" else PDF, url=url)
        return None

    def is_attachment(self, part: Json) -> bool:
        match part:
            case {"type": "image" | "document", "source": {"type": "file" | "text" | "content"}}:
                return True
            case {"type": "search_result", "source": str(), "content": list()} | {"type": "tool_reference"}:
                return True
        return super().is_attachment(part)

    def read_reply(self, response: Json) -> list[Json] | None:
        if response.get("role", "assistant") != "assistant" or "content" not in response:
            return None
        content = [
            {field: value for field, value in part.items() if value is not None and field != "parsed_output"}
            for part in self.format.message_parts(response)
            if part.get("type") != "text" or part["text"].strip()
        ]
        return [{"role": "assistant", "content": content}] if content else []

    def pieces(self, message: Json) -> Iterator[Piece]:
        for part in self.format.message_parts(message):
            if part.get("type") == "tool_use":
                echo = {"toolset_name": part["toolset_name"]} if part.get("toolset_name") else {}
                yield ToolUse(part["id"], part["name"], part["input"], echo)
            elif part.get("type") == "tool_result":
                inner = [self.read_part(nested) for nested in self.format.message_parts(part)]
                fields = {name: value for name, value in part.items() if name not in _RESULT_FIELDS}
                yield ToolResult(part["tool_use_id"], "", inner, bool(part.get("is_error")), fields)
            else:
                yield self.read_part(part)

    def takes_system_messages(self, rules: HostRules) -> bool:
        return rules.system_messages

    def reminder(self, rules: HostRules, texts: Sequence[str]) -> Json | None:
        if not _takes_betas(rules):
            return None
        return {"role": "system", "content": self.content(texts), "clear_at": "next_user_message"}

    def appends(self, rules: HostRules, change: ToolChange) -> bool:
        return _takes_betas(rules)

    def tool_change(self, change: ToolChange, known: set[str]) -> list[Json]:
        parts = [{"type": "tool_removal", "tool": _reference(name)} for name in change.removed]
        for tool in change.added:
            inline = {"type": "tool_definition", "definition": tool}
            name = name_of(tool)
            parts.append({"type": "tool_addition", "tool": _reference(name) if name in known else inline})
        return parts

    def is_paused(self, response: Json) -> bool:
        return response.get("stop_reason") == "pause_turn"

    def is_cut_short(self, response: Json) -> bool:
        return response.get("stop_reason") in ("max_tokens", "refusal", "model_context_window_exceeded")

    def headers(self, body: Json) -> dict[str, str]:
        betas = set()
        for message in body["messages"]:
            if "clear_at" in message:
                betas.add(_CLEAR_AT)
            for part in self.format.message_parts(message) if message["role"] == "system" else ():
                if "tool" in part:
                    betas.add(_TOOL_CHANGES)
                    betas.update([_INLINE_TOOLS] if "definition" in part["tool"] else ())
        return {_BETA: ",".join(sorted(betas))} if betas else {}

    def arguments(self, body: Json, model: str, headers: dict[str, str]) -> Json:
        arguments = super().arguments(body, model, headers)
        if _BETA in headers:
            # This header would otherwise replace the caller's own betas, or be replaced by them.
            names = [*headers[_BETA].split(","), *arguments["extra_headers"][_BETA].split(",")]
            names += body.get("betas") or ()
            arguments["extra_headers"][_BETA] = ",".join(sorted({name.strip() for name in names}))
        return arguments


def _takes_betas(rules: HostRules) -> bool:
    """The append-only forms are documented for Anthropic's own API only."""
    return rules.system_messages and rules.provider == "anthropic"


def _reference(name: str) -> Json:
    return {"type": "tool_reference", "name": name}
