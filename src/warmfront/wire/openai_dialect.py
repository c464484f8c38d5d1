"""What conversations have in common in OpenAI's two APIs, and on the hosts that copy them."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar

import msgspec

from warmfront.wire.blocks import encode
from warmfront.wire.content import (
    PDF,
    Media,
    ToolChange,
    ToolUse,
)
from warmfront.wire.dialect import Dialect, HostRules
from warmfront.wire.outline import Json

OWN_HOSTS = ("openai", "azure")
# Fields of other hosts, for which OpenAI's SDK has no argument.
_OTHER_HOSTS_FIELDS = ("cache_control", "cache_salt", "provider", "session_id")


class OpenAIDialect(Dialect):
    one_user_message = False
    system_role: ClassVar[str]

    def _head(self, rules: HostRules, system: Sequence[str]) -> list[Json]:
        if not system:
            return []
        # A host that finds prefixes by itself needs no boundaries, and may take only a string here.
        layers = list(system) if rules.marker_field else ["\n\n".join(system)]
        return [{"role": self._system_role(rules), "content": self.content(layers)}]

    def _system_role(self, rules: HostRules) -> str:
        return self.system_role if rules.provider in OWN_HOSTS else "system"

    def read_options(self, body: Json) -> Json:
        options = super().read_options(body)
        options.pop("prompt_cache_options", None)  # planned anew
        for limit in ("max_completion_tokens", "max_output_tokens"):
            if limit in options:
                options["max_tokens"] = options.pop(limit)
        return options

    def takes_system_messages(self, rules: HostRules) -> bool:
        # Elsewhere a chat template may refuse a later system message, or a gateway lift it to the top.
        return rules.provider in OWN_HOSTS

    def system_message(self, rules: HostRules, texts: Sequence[str], changes: Sequence[Json]) -> list[Json]:
        said = [{"role": self._system_role(rules), "content": self.content(texts)}] if texts else []
        return [*changes, *said]

    def appends(self, rules: HostRules, change: ToolChange) -> bool:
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


def flagged(text: str, error: bool) -> str:
    return f"Error: {text}" if error else text


def function_call(call: ToolUse) -> Json:
    return {"name": call.name, "arguments": encode(call.input).decode()}


def input_of(called: Json) -> Any:
    """A model can write arguments that are not JSON. The caller then gets the text, to report back."""
    text = called.get("arguments", called.get("input")) or "{}"
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text)
    return text


def as_url(media: Media) -> str:
    return media.url or f"data:{media.type};base64,{media.data}"


def media_at(image: str | None, file: str | None) -> Media | None:
    url = image or file
    if not url:
        return None
    kind, inline, data = url.removeprefix("data:").partition(";base64,")
    media = Media(kind, data) if inline else Media("image/" if image else PDF, url=url)
    return media if media.is_image or media.type == PDF else None
