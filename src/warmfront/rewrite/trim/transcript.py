"""The messages of one request, after its head."""

from collections.abc import Iterator
from itertools import accumulate

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from warmfront.wire import Format, Json, Outline, Segment
from warmfront.wire.dialects import TOOL_CALLS
from warmfront.wire.outline import FIRST_MESSAGE
from warmfront.wire.tool_calls import CallPart, ResultPart
from warmfront.wire.undecoded import decoded


class Transcript:
    """A view of a request's conversation, in which messages count from 0 and are decoded only when read.

    A reply is a run of the model's messages. The messages up to the end of the last reply are settled:
    clients often change what follows it, such as a reminder, on the next turn.
    """

    def __init__(self, format: Format, body: Json, outline: Outline, scope: str = "") -> None:
        self.format, self.body, self.outline, self._scope = format, body, outline, scope
        self.tool_calls = TOOL_CALLS[format.name]
        self.head = outline.head
        self.segments: list[Segment] = outline.segments[self.head :]
        self.settled = next(self.reply_ends(), 0)
        self._held = format.held_messages(body)
        self._seed = xxh3_64_intdigest(f"{scope}\0{format.name}".encode())
        atoms = [segment.atoms for segment in self.segments]
        self._atoms = memoryview(b"".join(atoms))
        self._atom_ends = list(accumulate(map(len, atoms), initial=0))

    def fingerprint(self, length: int) -> int:
        """Of the first `length` messages. The head, the model and the markers are no part of it."""
        return xxh3_64_intdigest(self._atoms[: self._atom_ends[length]], self._seed)

    def reply_ends(self) -> Iterator[int]:
        """The number of messages up to the end of each reply, the newest first."""
        later_role = ""
        for index in range(len(self.segments) - 1, -1, -1):
            role = self.segments[index].role
            if role == "assistant" and later_role != "assistant":
                yield index + 1
            later_role = role

    def as_it_was(self, reply_end: int) -> "Transcript":
        """The earlier request whose last reply ended there."""
        later = range(reply_end, len(self.segments))
        length = next((index for index in later if self.segments[index].role == "assistant"), later.stop)
        outline = replace(self.outline, segments=self.outline.segments[: self.head + length])
        return Transcript(self.format, self.body, outline, self._scope)

    def user_speaks_at(self, index: int) -> bool:
        return index < len(self.segments) and is_from_user(self.segments[index])

    def message(self, index: int) -> Json:
        message: Json = decoded(self._held[self.head - FIRST_MESSAGE + index])
        return message

    def tool_parts(self, index: int) -> list[CallPart | ResultPart]:
        return self.tool_calls.read(self.message(index))

    def spoken_text(self, index: int) -> str:
        """A message's own words, without its tool calls and results."""
        if self.segments[index].role == "tool":
            return ""
        parts = self.format.message_parts(self.message(index))
        return "\n".join(text for part in parts if isinstance(text := part.get("text"), str))


def is_from_user(segment: Segment) -> bool:
    """Whether a person speaks here. Some APIs also give the user's role to tool results."""
    return segment.role == "user" and all(block.kind != "tool_result" for block in segment.blocks)


def first_call_end(outline: Outline) -> int:
    """The number of segments up to the first tool call, or 0. These tell one conversation from another."""
    for index, segment in enumerate(outline.segments):
        if segment.has_call and segment.role == "assistant":
            return index + 1
    return 0


def is_mostly_results(outline: Outline) -> bool:
    """Whether tool results take up more of the conversation than all else."""
    messages = outline.segments[outline.head :]
    results = sum(block.size for each in messages for block in each.blocks if block.kind == "tool_result")
    return 2 * results > sum(each.size for each in messages)
