"""What a conversation is made of, in no API's spelling. A `Dialect` reads and writes these.

Saved conversations hold them as they are, so their field names and tags are a stored format.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from warmfront.wire.outline import Json

Part = str | Json  # text, or a content part in the conversation's API format
PDF = "application/pdf"


class HistoryItem(Struct, tag_field="is", omit_defaults=True, forbid_unknown_fields=True):
    """The base of all that a conversation's history can hold."""


class ToolUse(Struct, frozen=True, omit_defaults=True):
    """The model's request to run a tool."""

    id: str
    name: str
    input: Any
    echo: Json = {}  # fields that its result must carry


class ToolResult(HistoryItem, tag="result"):
    """The application's answer to a `ToolUse` with the same id."""

    id: str
    name: str
    parts: list[Part]
    error: bool = False
    fields: Json = {}  # any others, in the API's own spelling
    whole: str = ""  # where it was capped: the key under which the conversation holds all of it


class ToolChange(HistoryItem, tag="tools"):
    """Tools that were offered or withdrawn in the middle of a conversation."""

    added: list[Json] = []
    removed: list[str] = []


class Media(NamedTuple):
    """An image or a PDF, as base64 or at a URL."""

    type: str  # "image/png"; for a URL, perhaps only "image/"
    data: str = ""
    url: str = ""

    @property
    def is_image(self) -> bool:
        return self.type.startswith("image/")


Piece = Part | ToolUse | ToolResult


def texts_of(pieces: Sequence[Piece]) -> list[str]:
    """Cited and annotated text counts. Gemini's thoughts, which are also held as `text`, do not."""
    found = [p.get("text") if isinstance(p, dict) and not p.get("thought") else p for p in pieces]
    return [text for text in found if isinstance(text, str)]


def joined_text(parts: Sequence[Part]) -> str:
    """The text among `parts`, for an API whose tool results hold only one string."""
    return "\n".join(part for part in parts if isinstance(part, str))


def json_text(data: object) -> str:
    """A tool's structured result as text, with its keys sorted."""
    return msgspec.json.encode(data, order="sorted").decode()
