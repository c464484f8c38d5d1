"""What every API format offers, and the part of it that they share."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar

from msgspec import MsgspecError
from msgspec.json import Encoder
from xxhash import xxh3_64_digest, xxh32_intdigest

from warmfront.wire.blocks import CACHE_CONTROL, marked, unmarked
from warmfront.wire.memo import SegmentMemo
from warmfront.wire.metering import UsageReader
from warmfront.wire.outline import (
    FIRST_MESSAGE,
    SYSTEM,
    TOOLS,
    Json,
    Marker,
    Outline,
    Segment,
    require_names,
    segment,
)
from warmfront.wire.undecoded import Undecoded, decode_body, decoded
from warmfront.wire.usage import Usage

# What Python raises when JSON has another shape than the API's, or cannot be encoded.
MISSHAPEN = (MsgspecError, AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)
_MOST_FIELDS = 100
_encode_any = Encoder(enc_hook=lambda value: type(value).__name__).encode


class UnreadableRequest(ValueError):
    """The body does not have its API's shape."""


class Format(ABC):
    """One API's shapes: how to recognise, read and rebuild its requests. Each `wire/<api>/` has one.

    No method changes its arguments. Copies share whatever they leave untouched.
    """

    name: ClassVar[str]
    vendor: ClassVar[str]  # the provider that defines it
    usage_reader: ClassVar[UsageReader]
    path: ClassVar[str] = ""  # on the vendor's own host; empty where the path holds the model
    operation: ClassVar[str] = "chat"  # what OpenTelemetry calls such a call
    refuses_unknown_fields: ClassVar[bool] = False
    text_type: ClassVar[str] = "text"
    tools_field: ClassVar[str] = "tools"
    system_field: ClassVar[str] = ""
    messages_field: ClassVar[str] = "messages"
    instruction_role: ClassVar[str] = "system"  # of a message that stands in for the top-level system prompt
    results_take_text: ClassVar[bool] = True  # a text can be added to a message that holds a tool's result
    system_takes_markers: ClassVar[bool] = True  # False: the top-level system prompt is one string

    @abstractmethod
    def serves(self, path: str) -> bool:
        """Whether a URL path, without its trailing slash, is this API's endpoint for generating."""

    @abstractmethod
    def recognises(self, body: Json) -> bool:
        """Whether a body without a URL is this API's, given that no format listed earlier claims it."""

    def streams(self, url: str, body: Json) -> bool:
        """Whether the request asks for its reply as a stream."""
        return self.ping_url(url) != url or bool(body.get("stream"))

    def ping_url(self, url: str) -> str:
        """Where the same request gets its reply whole, as a ping must."""
        return url

    def stores_request(self, body: Json) -> bool:
        """Whether the provider keeps this request's messages, for a later one to continue."""
        return False

    def offered_credit(self, response: Json) -> str:
        """The token with which a declined request may be sent to another model, if it stays the same."""
        return ""

    def claimed_credit(self, body: Json) -> str:
        """The token of an `offered_credit` that this request uses."""
        return ""

    @abstractmethod
    def _read_tools(self, tools: Any) -> Segment: ...

    def _is_server_tool(self, tool: Json) -> bool:
        """Whether the provider runs this tool itself."""
        return False

    @abstractmethod
    def _read_system(self, system: Any) -> Segment: ...

    @abstractmethod
    def _read_message(self, message: Json) -> Segment: ...

    @abstractmethod
    def _describe(self, body: Json, segments: list[Segment], url: str) -> Outline: ...

    def ping(self, body: Json, tokens: int) -> Json | None:
        """A request that reads the same prefix and generates at most `tokens`, if the API has one."""
        return None

    def with_least_output(self, body: Json) -> Json | None:
        """As `ping`, but it may generate as much as its settings demand. None where it could run a tool."""
        return self.ping(body, 1)

    def as_sent(self, arguments: Json) -> Json:
        """The body that the vendor's SDK makes of these keyword arguments. A body stays as it is."""
        return arguments

    def decode(self, data: bytes) -> Json:
        """A body for these methods and msgspec's encoder, in which the prompt is decoded only when used."""
        return decode_body(data, *self.prompt_fields)

    @cached_property
    def prompt_fields(self) -> tuple[str, ...]:
        """The fields whose lists may be left `Undecoded`."""
        return self.tools_field, self.system_field, self.messages_field

    def held_messages(self, body: Json) -> list[Any]:
        """As `messages`, but what is undecoded stays so."""
        held = body.get(self.messages_field)
        return held.copy() if type(held) is Undecoded else self.messages(body)

    def _read_tools_field(self, value: Any) -> Segment:
        tools = self.tools({self.tools_field: value})
        found = self._read_tools(tools)
        found.has_server_tools = any(map(self._is_server_tool, tools))
        return found

    def outline(self, body: Json, memo: SegmentMemo, url: str = "") -> Outline:
        seed = self._seed
        try:
            segments = [
                memo.read_one(body.get(self.tools_field), self._read_tools_field, seed + TOOLS),
                memo.read_one(self.system(body), self._read_system, seed + SYSTEM),
                *memo.read(self.held_messages(body), self._read_message, seed + FIRST_MESSAGE),
            ]
            outline = self._describe(body, segments, url)
            outline.server_tools |= segments[TOOLS].has_server_tools
            outline.fields = self._other_fields(body)
            tail_ttl = outline.tail_marker.ttl if outline.tail_marker else ""
            require_names(outline.model, outline.mode, outline.default_ttl, tail_ttl)
        except MISSHAPEN as error:
            # The error's own text can quote the prompt.
            raise UnreadableRequest(f"not a readable {self.name} request ({type(error).__name__})") from error
        return outline

    def bare_outline(self, body: Json, url: str = "") -> Outline:
        """The model and the settings alone, with no prompt. Raises one of `MISSHAPEN` for another shape."""
        return self._describe(body, [segment("tools", []), segment("system", [])], url)

    def _other_fields(self, body: Json) -> dict[str, bytes]:
        """Any of them may be rendered into the prompt by some server, and so explain a miss."""
        prompt = ("model", "tools", self.system_field, self.messages_field)
        others = [name for name, value in body.items() if value is not None and name not in prompt]
        return {str(name): xxh3_64_digest(_encode_any(body[name])) for name in others[:_MOST_FIELDS]}

    def usage(self, response: Json, outline: Outline | None = None) -> Usage | None:
        """None where the reply reports no usable input count. `outline` is the request's, if known."""
        try:
            found = self.usage_reader.read(response)
        except MISSHAPEN:
            return None
        return found and self.usage_reader.corrected(found, outline)

    @cached_property
    def _seed(self) -> int:
        return xxh32_intdigest(self.name.encode())

    def tools(self, body: Json) -> list[Json]:
        return body.get("tools") or []

    def system(self, body: Json) -> Any:
        return body.get(self.system_field)

    def messages(self, body: Json) -> list[Json]:
        messages = body[self.messages_field]
        if not isinstance(messages, (list, tuple)):
            raise TypeError("the messages are not a list")
        return list(messages)

    def text_part(self, text: str) -> Json:
        return {"type": self.text_type, "text": text}

    def content_parts(self, content: Any) -> list[Json]:
        return [self.text_part(content)] if isinstance(content, str) else list(content or ())

    def message_parts(self, message: Json) -> list[Json]:
        return self.content_parts(message.get("content"))

    def message_with(self, message: Json, parts: list[Json]) -> Json:
        return {**message, "content": parts}

    def parts(self, body: Json, segment: int) -> list[Json]:
        """A new list of the raw parts behind a segment's blocks, in the same order."""
        if segment == TOOLS:
            return list(self.tools(body))
        if segment == SYSTEM:
            return self.content_parts(self.system(body))
        return self.message_parts(decoded(self.held_messages(body)[segment - FIRST_MESSAGE]))

    def with_parts(self, body: Json, segment: int, parts: list[Json]) -> Json:
        if segment == TOOLS:
            return {**body, "tools": parts}
        if segment == SYSTEM:
            stays_string = isinstance(self.system(body), str) and self._is_lone_text(parts)
            return {**body, self.system_field: parts[0]["text"] if stays_string else parts}
        messages, index = self.held_messages(body), segment - FIRST_MESSAGE
        messages[index] = self.edited_message(messages[index], parts)
        return self.with_messages(body, messages)

    def with_messages(self, body: Json, messages: list[Any]) -> Json:
        """`messages` may hold some that are still undecoded."""
        undecoded = type(body.get(self.messages_field)) is Undecoded
        return {**body, self.messages_field: Undecoded(messages) if undecoded else messages}

    def without_system(self, body: Json) -> Json:
        return {name: value for name, value in body.items() if name != self.system_field}

    def edited_message(self, held: Any, parts: list[Json]) -> Json:
        """The message with these parts. A string stays one where it can, since some hosts take no list."""
        message = decoded(held)
        edited = self.message_with(message, parts)
        for field in _CONTENT_FIELDS:
            if isinstance(message.get(field), str) and self._is_lone_text(edited[field]):
                return {**edited, field: edited[field][0]["text"]}
        return edited

    def new_message(self, role: str, parts: list[Json], as_string: bool = False) -> Json:
        return self.edited_message({"role": role, "content": "" if as_string else []}, parts)

    def with_marker(self, part: Json, marker: Marker | None) -> Json:
        return marked(unmarked(part), marker) if marker else unmarked(part)

    def result_with_text(self, part: Json, text: str) -> Json:
        """A tool's result with a text added at its end."""
        if "text" in part:
            return {**part, "text": part["text"] + text}
        return {**part, "content": [*self.content_parts(part.get("content") or None), self.text_part(text)]}

    def _is_lone_text(self, content: Any) -> bool:
        lone = isinstance(content, list) and len(content) == 1 and content[0]
        return isinstance(lone, dict) and lone == self.text_part(lone.get("text", ""))

    def unmark(self, body: Json) -> Json:
        """The request without any marker."""
        bare = {key: value for key, value in body.items() if key != CACHE_CONTROL}
        if tools := self.tools(body):
            bare["tools"] = [unmarked(tool) for tool in tools]
        if isinstance(system := self.system(body), list):
            bare[self.system_field] = [unmarked(part) for part in system]
        if not isinstance(body[self.messages_field], str):
            bare[self.messages_field] = [unmarked(message) for message in self.messages(body)]
        return bare

    def with_plain_texts(self, body: Json) -> Json:
        """The request with each lone text block as a string."""
        plain = dict(body)
        if self.system_field in body:
            plain[self.system_field] = self._plain(body[self.system_field])
        if not isinstance(body[self.messages_field], str):
            plain[self.messages_field] = [
                {key: self._plain(value) if key in _CONTENT_FIELDS else value for key, value in item.items()}
                for item in self.messages(body)
            ]
        return plain

    def _plain(self, content: Any) -> Any:
        return content[0]["text"] if self._is_lone_text(content) else content


_CONTENT_FIELDS = ("content", "output")
