"""OpenAI's Chat Completions and Responses, and the hosts that copy them."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import msgspec

from warmfront.prompt.dialects.base import PDF, Dialect, Media, Piece, text_and_rest
from warmfront.prompt.history import Part, Result, ToolCall, ToolChange
from warmfront.prompt.tools import Function, name_of
from warmfront.rules import Rules
from warmfront.wire import Json
from warmfront.wire.blocks import encode

_OWN_HOSTS = ("openai", "azure")
_OTHER_HOSTS_FIELDS = (
    "cache_control",
    "cache_salt",
    "provider",
    "session_id",
)  # which the SDK has no argument for
_LEAST_OUTPUT = 16  # on Responses
_NOT_SENT_BACK = ("annotations", "audio", "parsed", "parsed_arguments")


class _OpenAI(Dialect):
    one_user_message = False
    system_role: ClassVar[str]

    def _head(self, rules: Rules, system: Sequence[str]) -> list[Json]:
        if not system:
            return []
        # A host that finds prefixes by itself needs no boundaries, and may take only a string here.
        layers = list(system) if rules.marker_field else ["\n\n".join(system)]
        return [{"role": self._system_role(rules), "content": self.content(layers)}]

    def _system_role(self, rules: Rules) -> str:
        return self.system_role if rules.provider in _OWN_HOSTS else "system"

    def takes_system_messages(self, rules: Rules) -> bool:
        # Elsewhere a chat template may refuse a later system message, or a gateway lift it to the top.
        return rules.provider in _OWN_HOSTS

    def system_message(self, rules: Rules, texts: Sequence[str], changes: Sequence[Json]) -> list[Json]:
        said = [{"role": self._system_role(rules), "content": self.content(texts)}] if texts else []
        return [*changes, *said]

    def appends(self, rules: Rules, change: ToolChange) -> bool:
        return rules.provider == "openai" and not change.added

    def restrict(self, body: Json, allowed: list[Json]) -> Json:
        choice = body.get("tool_choice", "auto")
        if choice not in ("auto", "required"):
            return body
        return {**body, "tool_choice": self._allowed(choice, allowed) if allowed else "none"}

    @abstractmethod
    def _allowed(self, mode: str, tools: list[Json]) -> Json: ...

    def arguments(self, body: Json, model: str, headers: dict[str, str]) -> Json:
        arguments = dict(super().arguments(body, model, headers))
        if extra := {field: arguments.pop(field) for field in _OTHER_HOSTS_FIELDS if field in arguments}:
            arguments["extra_body"] = {**extra, **arguments.get("extra_body", {})}
        return arguments


class Chat(_OpenAI):
    name = "chat"
    path = "/v1/chat/completions"
    system_role = "system"
    shaping_options = ("stream", "stream_options", "stop", "n", "response_format", "max_completion_tokens")
    results_hold_media = False

    def body(self, rules: Rules, system: Sequence[str], tools: list[Json], messages: list[Json]) -> Json:
        return {**({"tools": tools} if tools else {}), "messages": self._head(rules, system) + messages}

    def limit(self, rules: Rules, options: Json, tokens: int | None) -> Json:
        field = "max_completion_tokens" if rules.provider in _OWN_HOSTS else "max_tokens"
        return options if tokens is None else {field: tokens, **options}

    def function(self, function: Function) -> Json:
        return {"type": "function", "function": function.spelled("parameters", ["strict"])}

    def owns(self, tool: Json) -> bool:
        return "function" in tool

    def result(self, result: Result) -> Json:
        text, _ = text_and_rest(result.parts)
        return {"role": "tool", "tool_call_id": result.id, "content": _flagged(text, result.error)}

    def assistant(self, text: str, calls: Sequence[ToolCall]) -> list[Json]:
        message: Json = {"role": "assistant", "content": text or None}
        if calls:
            message["tool_calls"] = [{"id": c.id, "type": "function", "function": _called(c)} for c in calls]
        return [message]

    def media(self, media: Media) -> Json | None:
        if media.is_image:
            return {"type": "image_url", "image_url": {"url": _as_url(media)}}
        file = {"filename": "document.pdf", "file_data": _as_url(media)}
        return None if media.url else {"type": "file", "file": file}

    def read_media(self, part: Json) -> Media | None:
        image = part.get("image_url")
        return _from_url(
            image.get("url") if isinstance(image, dict) else image, (part.get("file") or {}).get("file_data")
        )

    def read_reply(self, response: Json) -> list[Json] | None:
        message = response["choices"][0].get("message") if response.get("choices") else response
        if not message or message.get("role") != "assistant" or message.get("type") == "message":
            return None
        kept = _sent_back(message)
        if "tool_calls" in kept:
            kept["tool_calls"] = [_sent_back(call) for call in kept["tool_calls"]]
        if "refusal" in kept and not kept.get("content"):
            kept["content"] = kept.pop("refusal")
        return [kept] if kept.get("content") or "tool_calls" in kept else []

    def pieces(self, message: Json) -> Iterator[Piece]:
        parts = [self.read_part(part) for part in self.format.content_parts(message.get("content") or None)]
        if message.get("role") == "tool":
            yield Result(message["tool_call_id"], "", parts)
            return
        if any(message.get(field) for field in ("reasoning", "reasoning_content", "reasoning_details")):
            yield {"type": "reasoning"}
        yield from parts
        for call in message.get("tool_calls") or ():
            called = call.get("function") or call["custom"]
            yield ToolCall(call["id"], called["name"], _input_of(called))

    def is_cut_short(self, response: Json) -> bool:
        reasons = [choice.get("finish_reason") for choice in response.get("choices") or ()]
        return "length" in reasons or "content_filter" in reasons

    def _allowed(self, mode: str, tools: list[Json]) -> Json:
        named = [{"type": tool["type"], tool["type"]: {"name": name_of(tool)}} for tool in tools]
        return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": named}}


class Responses(_OpenAI):
    name = "responses"
    path = "/v1/responses"
    system_role = "developer"
    shaping_options = ("stream", "stream_options", "background", "text.format", "max_output_tokens")

    def body(self, rules: Rules, system: Sequence[str], tools: list[Json], messages: list[Json]) -> Json:
        # `instructions` takes no breakpoint, so the system prompt is the first message.
        return {**({"tools": tools} if tools else {}), "input": self._head(rules, system) + messages}

    def limit(self, rules: Rules, options: Json, tokens: int | None) -> Json:
        return options if tokens is None else {"max_output_tokens": max(tokens, _LEAST_OUTPUT), **options}

    def function(self, function: Function) -> Json:
        # Here alone `strict` is on unless it is stated.
        extras = ("defer_loading", "strict")
        return {"type": "function", "strict": False, **function.spelled("parameters", extras)}

    def owns(self, tool: Json) -> bool:
        return tool.get("type") == "function" and "name" in tool

    def result(self, result: Result) -> Json:
        if result.parts == [{"type": result.fields.get("type")}]:
            return result.fields
        text, rest = text_and_rest(result.parts)
        parts: list[Part] = [_flagged(text, result.error), *rest] if text or result.error else [*rest]
        output = self.content(parts or [""])
        return {"type": "function_call_output", "call_id": result.id, "output": output} | result.fields

    def assistant(self, text: str, calls: Sequence[ToolCall]) -> list[Json]:
        said = [{"role": "assistant", "content": text}] if text else []
        return said + [{"type": "function_call", "call_id": call.id, **_called(call)} for call in calls]

    def media(self, media: Media) -> Json | None:
        if media.is_image:
            return {"type": "input_image", "image_url": _as_url(media), "detail": "auto"}
        if media.url:
            return {"type": "input_file", "file_url": media.url}
        return {"type": "input_file", "filename": "document.pdf", "file_data": _as_url(media)}

    def read_media(self, part: Json) -> Media | None:
        return _from_url(part.get("image_url"), part.get("file_data") or part.get("file_url"))

    def read_reply(self, response: Json) -> list[Json] | None:
        if isinstance(response.get("output"), list) and "call_id" not in response:
            return [_without_parsed(item) for item in response["output"]]
        return [_without_parsed(response)] if self.role(response) == "assistant" else None

    def role(self, message: Json) -> str:
        return str(
            message.get("role") or (message.get("type") and ("tool" if _answers(message) else "assistant"))
        )

    def pieces(self, message: Json) -> Iterator[Piece]:
        kind = message.get("type") or "message"
        if kind == "function_call":
            yield ToolCall(message["call_id"], message["name"], _input_of(message))
        elif kind == "function_call_output":
            yield Result(
                message["call_id"], "", list(map(self.read_part, self.format.message_parts(message)))
            )
        elif call_id := _answers(message):
            # An output that is not text, such as a screenshot, goes out as it came.
            output = message.get("output")
            fields = {
                name: value
                for name, value in message.items()
                if name != "output" or not isinstance(output, str)
            }
            yield Result(call_id, "", [output if isinstance(output, str) else {"type": kind}], fields=fields)
        elif (message.get("call_id") and kind.endswith("_call")) or kind == "mcp_approval_request":
            given = message.get("input", message)
            call_id, name = message.get("call_id") or message["id"], message.get("name") or kind
            yield ToolCall(call_id, name, given, {"type": f"{kind}_output"})
        else:
            yield from map(self.read_part, self.format.message_parts(message))

    def appends(self, rules: Rules, change: ToolChange) -> bool:
        return rules.provider == "openai" and (not change.added or rules.style == "breakpoints")

    def tool_change(self, change: ToolChange, known: set[str]) -> list[Json]:
        new = [tool for tool in change.added if name_of(tool) not in known]
        return [{"type": "additional_tools", "role": "developer", "tools": new}] if new else []

    def is_cut_short(self, response: Json) -> bool:
        return response.get("status") in ("incomplete", "failed", "cancelled")

    def _allowed(self, mode: str, tools: list[Json]) -> Json:
        naming = ("type", "name", "server_label")
        named = [{field: tool[field] for field in naming if field in tool} for tool in tools]
        return {"type": "allowed_tools", "mode": mode, "tools": named}


def _answers(item: Json) -> str:
    """The id of the call that a Responses item is the result of, if it is one."""
    is_output = str(item.get("type")).endswith("_output")
    return (item.get("call_id") if is_output else item.get("approval_request_id")) or ""


def _flagged(text: str, error: bool) -> str:
    return f"Error: {text}" if error else text


def _called(call: ToolCall) -> Json:
    return {"name": call.name, "arguments": encode(call.input).decode()}


def _input_of(called: Json) -> Any:
    """A model can write arguments that are not JSON. The caller then gets the text, to report back."""
    text = called.get("arguments", called.get("input")) or "{}"
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text)
    return text


def _sent_back(message: Json) -> Json:
    """Without what the SDK adds to a reply, and the empty fields that some hosts refuse in a request."""
    return {
        field: _sent_back(value) if field == "function" else value
        for field, value in message.items()
        if field not in _NOT_SENT_BACK and value is not None and value != []
    }


def _without_parsed(item: Json) -> Json:
    kept = {
        name: value for name, value in item.items() if value is not None and not name.startswith("parsed")
    }
    if isinstance(kept.get("content"), list):
        kept["content"] = [_without_parsed(part) for part in kept["content"]]
    return kept


def _as_url(media: Media) -> str:
    return media.url or f"data:{media.type};base64,{media.data}"


def _from_url(image: str | None, file: str | None) -> Media | None:
    url = image or file
    if not url:
        return None
    kind, inline, data = url.removeprefix("data:").partition(";base64,")
    media = Media(kind, data) if inline else Media("image/" if image else PDF, url=url)
    return media if media.is_image or media.type == PDF else None
