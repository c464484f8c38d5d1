"""Finds the tool calls and tool results in a message, and writes it again with some of them shortened."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, ClassVar

from msgspec import DecodeError, Struct
from msgspec.json import Decoder, Encoder

from warmfront.wire.blocks import MARKER_FIELDS
from warmfront.wire.outline import Json

# Decimals keep the digits of the arguments that stay.
_decode_arguments = Decoder(float_hook=Decimal).decode
_encode_arguments = Encoder(decimal_format="number").encode
_TEXT_TYPES = ("text", "input_text", "output_text")
_IMAGE_TYPES = ("image", "image_url", "input_image")


class CallPart(Struct, frozen=True):
    """A tool call as a request holds it."""

    id: str
    tool: str
    input: Any
    fixed: bool = False  # the API would refuse it, or its result, in any other form


class ResultPart(Struct, frozen=True):
    """A tool result as a request holds it."""

    id: str
    text: str
    images: int = 0
    error: bool = False
    fixed: bool = False  # it holds more than text and images, such as tool definitions or cited documents
    exit_code: int | None = None  # of a command, where the API has a field for it


class ToolCalls(ABC):
    """One API's spelling of tool calls and results. No method changes its arguments."""

    text_type: ClassVar[str] = "text"

    @abstractmethod
    def _parts_field(self, message: Json) -> str:
        """The field that lists a message's calls or results. Empty where the message itself is one."""

    @abstractmethod
    def _read(self, part: Json) -> Iterator[CallPart | ResultPart]:
        """Nothing, a call or a result. A call that the provider has run can hold its result too."""

    @abstractmethod
    def _with_input(self, call: Json, given: Any) -> Json: ...

    @abstractmethod
    def _with_text(self, result: Json, text: str) -> Json: ...

    def provider_edits_history(self, body: Json) -> bool:
        """Whether the request asks the provider to clear or compact its history."""
        return False

    def needs_thinking_of_turn(self, body: Json) -> bool:
        """Whether all the thinking since the user last spoke must be sent back."""
        return False

    def may_lose_thinking(self, message: Json) -> bool:
        """Whether this part of a reply can be sent without that reply's thinking."""
        return True

    def detached_from_thinking(self, message: Json) -> Json:
        """A part of a reply, as it must be sent once that reply's thinking is left out."""
        return message

    def read(self, message: Json) -> list[CallPart | ResultPart]:
        return [found for part in self._parts(message) for found in self._read(part)]

    def rewritten(self, message: Json, contents: Mapping[int, Any]) -> Json:
        """`contents` has a new input or a new text for some of what `read` gives, by their numbers."""
        parts, number = self._parts(message), 0
        for index, part in enumerate(parts):
            for found in self._read(part):
                if number in contents:
                    write = self._with_input if isinstance(found, CallPart) else self._with_text
                    parts[index] = write(parts[index], contents[number])
                number += 1
        field = self._parts_field(message)
        if not field:
            return parts[0]
        return {**message, field: parts[0] if isinstance(message[field], dict) else parts}

    def _parts(self, message: Json) -> list[Json]:
        field = self._parts_field(message)
        parts = message.get(field) if field else message
        if isinstance(parts, dict):
            return [parts]
        return list(parts) if isinstance(parts, list | tuple) else []

    def _result(self, call_id: str, content: Any, error: bool = False) -> ResultPart:
        """For content that is a string, or a list of parts with a `type`."""
        if isinstance(content, str) or not content:
            return ResultPart(call_id, content or "", error=error)
        if not isinstance(content, list | tuple) or not all(isinstance(part, dict) for part in content):
            return ResultPart(call_id, "", error=error, fixed=True)
        texts = [part["text"] for part in content if part.get("type") in _TEXT_TYPES]
        images = sum(part.get("type") in _IMAGE_TYPES for part in content)
        return ResultPart(call_id, "\n".join(texts), images, error, fixed=len(texts) + images < len(content))

    def _content(self, old: Any, text: str) -> Any:
        """`text` in place of such content, with the caller's marker if that stood inside it."""
        if not isinstance(old, list | tuple):
            return text
        marker = {field: part[field] for part in old for field in MARKER_FIELDS if field in part}
        return [{"type": self.text_type, "text": text, **marker}]


def is_made_by_code(call: Json) -> bool:
    """A call made by code that the provider runs answers to that code, not to the model."""
    return bool((call.get("caller") or {}).get("type", "direct") != "direct")


def read_arguments(text: Any) -> Any:
    """OpenAI's APIs hold a call's input as JSON text, which a model can get wrong. That stays text."""
    try:
        found = _decode_arguments(text)
    except (DecodeError, TypeError):
        return text
    return found if isinstance(found, dict) else text


def write_arguments(given: Any, old: Any) -> Any:
    """The inverse of `read_arguments`, in the form that the `old` arguments had."""
    return _encode_arguments(given).decode() if isinstance(old, str) and isinstance(given, dict) else given


def strings_in(data: Any) -> Iterator[str]:
    """Every string among the values of some JSON, in order."""
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list | tuple):
        for value in data.values() if isinstance(data, dict) else data:
            yield from strings_in(value)
