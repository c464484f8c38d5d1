"""What a conversation needs of an API format: how to write each kind of message, and to read it back."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Protocol

from warmfront.wire import FORMATS, Format, Json
from warmfront.wire.content import PDF, Media, Part, Piece, ToolChange, ToolResult, ToolUse
from warmfront.wire.definitions import FunctionTool


class HostRules(Protocol):
    """What a dialect needs to know of the host and the model. `warmfront.rules.Rules` fits it."""

    @property
    def provider(self) -> str: ...
    @property
    def style(self) -> str: ...
    @property
    def marker_field(self) -> str: ...
    @property
    def system_messages(self) -> bool: ...


class Dialect(ABC):
    """Writes a `Conversation`'s requests in one API format, and reads the replies."""

    name: ClassVar[str]
    path: ClassVar[str]
    # One user message holds the tool results and all that follows them.
    one_user_message: ClassVar[bool] = True
    takes_prefill: ClassVar[bool] = False
    results_hold_media: ClassVar[bool] = True
    # Any other would fail every request for as long as it is in the history.
    media_types: ClassVar[tuple[str, ...]] = ("image/png", "image/jpeg", "image/gif", "image/webp", PDF)
    # The options, as dotted paths, that would keep a summary from being plain text in one piece.
    shaping_options: ClassVar[tuple[str, ...]]
    model_field: ClassVar[str] = "model"
    usage_field: ClassVar[str] = "usage"
    assistant_role: ClassVar[str] = "assistant"

    @property
    def format(self) -> Format:
        return FORMATS[self.name]

    @abstractmethod
    def body(self, rules: HostRules, system: Sequence[str], tools: list[Json], messages: list[Json]) -> Json:
        """A request without its model and options."""

    @abstractmethod
    def limit(self, rules: HostRules, options: Json, tokens: int | None) -> Json:
        """`options` with an output limit, where one is given or the API demands one."""

    @abstractmethod
    def function(self, function: FunctionTool) -> Json: ...

    @abstractmethod
    def result(self, result: ToolResult) -> Json:
        """A part of the user's message, or else a message of its own."""

    def with_media_in_results(self) -> "Dialect":
        """A spelling in which each result holds its own images. It is for measuring, and is never sent."""
        return self

    @abstractmethod
    def assistant(self, text: str, calls: Sequence[ToolUse]) -> list[Json]: ...

    @abstractmethod
    def media(self, media: Media) -> Json | None:
        """One of `media_types`. None where this API cannot take it in that form, as by URL."""

    def attachment(self, media: Media) -> Json | None:
        """`media` of any type, or None where this API does not take it."""
        if media.url:  # only its server knows the type
            return self.media(media)
        kind = media.type.partition(";")[0].strip().lower()
        kind = "image/jpeg" if kind == "image/jpg" else kind  # a common mistake, which the APIs refuse
        return self.media(media._replace(type=kind)) if kind in self.media_types else None

    @abstractmethod
    def read_media(self, part: Json) -> Media | None:
        """`part` may be any data, however much it resembles an attachment."""

    @abstractmethod
    def read_reply(self, response: Json) -> list[Json] | None:
        """The messages to send back. None if this is not one of the API's responses."""

    @abstractmethod
    def pieces(self, message: Json) -> Iterator[Piece]:
        """A message's texts, tool calls and tool results, with every other part as it is."""

    def streamed(self, body: Json) -> Json:
        """The request as a stream that reports its usage."""
        return {**body, "stream": True}

    def unstored(self, body: Json) -> Json:
        """The request, such that the provider does not keep its reply."""
        return body

    def spelled_out(self, message: Json) -> Json:
        """The message with the fields that the vendor takes for granted and other servers demand."""
        return message

    def read_options(self, body: Json) -> Json:
        """The fields of a request that are neither its prompt nor its model. The inverse of `limit`."""
        prompt = ("model", self.model_field, "tools", self.format.system_field, self.format.messages_field)
        return {name: value for name, value in body.items() if name not in prompt and value not in (None, {})}

    def owns(self, tool: Json) -> bool:
        """Whether a function is in this API's spelling already, and so goes out with all its fields."""
        return False

    def is_attachment(self, part: Json) -> bool:
        """Whether a dict in a tool's result is a content part, and not data."""
        return self.read_media(part) is not None

    def role(self, message: Json) -> str:
        role = message.get("role")
        return "assistant" if role == self.assistant_role else str(role)

    def content(self, parts: Sequence[Part]) -> Any:
        if len(parts) == 1 and isinstance(parts[0], str):
            return parts[0]
        return self.parts(parts)

    def parts(self, parts: Sequence[Part]) -> list[Json]:
        return [self.format.text_part(part) if isinstance(part, str) else part for part in parts]

    def read_part(self, part: Part) -> Part:
        """Text that has nothing attached becomes a string."""
        text = part if isinstance(part, str) else part.get("text")
        return text if isinstance(text, str) and part == self.format.text_part(text) else part

    def user(self, parts: Sequence[Part]) -> Json:
        return {"role": "user", "content": self.content(parts)}

    def system_message(self, rules: HostRules, texts: Sequence[str], changes: Sequence[Json]) -> list[Json]:
        """For a model that takes them in mid-conversation. `changes` come from `tool_change`."""
        return [{"role": "system", "content": self.content([*texts, *changes])}]

    def takes_system_messages(self, rules: HostRules) -> bool:
        return False

    def reminder(self, rules: HostRules, texts: Sequence[str]) -> Json | None:
        """A message that stays in the history but is shown for one turn, if the API has one."""
        return None

    def appends(self, rules: HostRules, change: ToolChange) -> bool:
        """Whether the change can be made without touching the tool list."""
        return False

    def tool_change(self, change: ToolChange, known: set[str]) -> list[Json]:
        """What states the change in the history. `known` names the tools defined before it."""
        return []

    def restrict(self, body: Json, allowed: list[Json]) -> Json:
        """A request in which only `allowed` may be called, for an API that withdraws tools that way."""
        return body

    def is_paused(self, response: Json) -> bool:
        return False

    def is_cut_short(self, response: Json) -> bool:
        return False

    def with_model(self, body: Json, model: str) -> Json:
        return {"model": model, **body}

    def headers(self, body: Json) -> dict[str, str]:
        return {}

    def arguments(self, body: Json, model: str, headers: dict[str, str]) -> Json:
        """The request as keyword arguments of the vendor's SDK."""
        if headers:
            body = {**body, "extra_headers": {**headers, **body.get("extra_headers", {})}}
        return body
