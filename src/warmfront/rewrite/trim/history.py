"""What trimming knows of one conversation. It grows with it, so that a turn reads only what is new."""

from array import array
from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass, field

from warmfront.rewrite.trim import keeping, notes
from warmfront.rewrite.trim.transcript import Transcript, is_from_user
from warmfront.rewrite.trim.words import file_hashes, line_hashes
from warmfront.wire.content import json_text
from warmfront.wire.tool_calls import CallPart, ResultPart, strings_in

_SHORTEST = 400  # bytes: below this, a note saves too little for the risk
# Arguments in which agents explain a call, in other words each time.
_REMARKS = ("description", "explanation", "justification", "reason")


@dataclass(slots=True, eq=False)
class Passage:
    """A long tool result, or the long arguments of a call."""

    message: int
    number: int  # among the message's calls and results
    call: "ToolStep"
    is_result: bool
    size: int
    stays: bool
    trimmed_at: int = 0  # the conversation's length when it was trimmed
    lines: "array[int] | None" = None  # hashes, read when first needed

    @property
    def was_refetched(self) -> bool:
        earlier = self.call.earlier
        return self.is_result and earlier is not None and 0 < earlier.trimmed_at <= self.message


@dataclass(slots=True, eq=False)
class ToolStep:
    """One tool call."""

    tool: notes.CalledTool
    reply: int  # the number of the reply that made it
    signature: int  # equal for calls of one tool with the same input
    files: tuple[int, ...]  # hashes of the file names that it mentions
    stays: bool
    earlier: Passage | None  # the long result of the last equal call


@dataclass(slots=True, eq=False)
class ReplySpan:
    """One reply of the model: the messages from `start` up to `end`."""

    start: int
    end: int
    calls: list[ToolStep] = field(default_factory=list)
    thinking: int = 0  # the size of its thinking that is still sent
    may_lose_thinking: bool = True
    lines: set[int] | None = None  # hashes of the lines that it wrote, while it is recent


class History:
    """The replies and long passages of a conversation's settled messages. It holds none of their text."""

    def __init__(self, keep_tools: Collection[str] = ()) -> None:
        self.length = 0  # messages read so far
        self.replies: list[ReplySpan] = []
        self.whole: list[Passage] = []  # those not trimmed, in order
        self.has_notes = False  # the client's own messages are trimmed already
        self.has_compaction = False  # the provider ignores all before its own summary
        self.last_user_message = 0
        self._keep_tools = keep_tools
        self._waiting: defaultdict[str, deque[ToolStep]] = defaultdict(deque)  # for a result, by id
        self._last_results: dict[int, Passage] = {}  # by their call's signature

    def extend(self, transcript: Transcript, length: int | None = None) -> None:
        """Read the messages that are new, or those of them before `length`."""
        length = max(self.length, length or transcript.settled)
        for index in range(self.length, length):
            segment = transcript.segments[index]
            if segment.role == "assistant":
                self._read_reply(transcript, index)
            elif is_from_user(segment):
                self.last_user_message = index
            self.has_compaction |= any(block.kind == "compaction" for block in segment.blocks)
            for number, part in enumerate(transcript.tool_parts(index) if self.replies else ()):
                if isinstance(part, CallPart):
                    self._read_call(part, index, number)
                else:
                    self._read_result(part, index, number)
        self.length = length

    def old_replies(self, keep_calls: int) -> int:
        """How many replies lie before both the newest `keep_calls` replies and as many tool calls."""
        calls = 0
        for number in range(len(self.replies) - 1, -1, -1):
            calls += len(self.replies[number].calls)
            if calls >= keep_calls and len(self.replies) - number >= keep_calls:
                return number
        return 0

    def repeats(self, reply: ReplySpan) -> list[Passage]:
        """The results that had been trimmed when this reply asked for them again."""
        earlier = [call.earlier for call in reply.calls if call.earlier]
        return [result for result in earlier if 0 < result.trimmed_at <= reply.start]

    def refetched_size(self) -> int:
        """Of the results that are in the history only because an equal one was trimmed."""
        return sum(passage.size for passage in self.whole if passage.was_refetched)

    def _read_reply(self, transcript: Transcript, index: int) -> None:
        if not self.replies or self.replies[-1].end != index:
            self.replies.append(ReplySpan(index, index))
            self._waiting.clear()  # some hosts number their calls anew in every reply
        reply = self.replies[-1]
        reply.end = index + 1
        reply.thinking += sum(b.size for b in transcript.segments[index].blocks if b.kind == "thinking")
        reply.may_lose_thinking &= transcript.tool_calls.may_lose_thinking(transcript.message(index))

    def _read_call(self, part: CallPart, index: int, number: int) -> None:
        signature = _signature(part)
        call = ToolStep(
            tool=notes.CalledTool(part.tool, keeping.only_reads(part)),
            reply=len(self.replies) - 1,
            signature=signature,
            files=tuple(file_hashes(keeping.short_arguments(part))),
            stays=keeping.call_stays(part, self._keep_tools),
            earlier=self._last_results.pop(signature, None),
        )
        self.replies[-1].calls.append(call)
        self._waiting[part.id].append(call)
        if (size := notes.removable_size(part)) >= _SHORTEST and not notes.is_note(part):
            stays = call.stays or keeping.input_stays(part)
            self.whole.append(Passage(index, number, call, False, size, stays))

    def _read_result(self, part: ResultPart, index: int, number: int) -> None:
        self.has_notes |= notes.is_note(part)
        if not self._waiting[part.id]:
            return
        call = self._waiting[part.id].popleft()
        if (size := notes.removable_size(part)) >= _SHORTEST and not notes.is_note(part):
            passage = Passage(index, number, call, True, size, call.stays or keeping.result_stays(part))
            self.whole.append(passage)
            self._last_results[call.signature] = passage


def _signature(call: CallPart) -> int:
    given = call.input
    if isinstance(given, dict):
        given = {name: value for name, value in given.items() if name not in _REMARKS}
    return hash((call.tool, json_text(given)))


def part_text(part: CallPart | ResultPart) -> str:
    return part.text if isinstance(part, ResultPart) else "\n".join(strings_in(part.input))


def in_use(history: History, transcript: Transcript, recent: int) -> set[Passage]:
    """The passages that the newest `recent` replies still draw on.

    A line that they copied, or a file that they named, keeps only the newest passage that holds it.
    """
    replies = history.replies[-recent:]
    for reply in history.replies[-2 * recent : -recent]:
        reply.lines = None
    lines = set().union(*(_lines_written(reply, transcript) for reply in replies))
    files = {file for reply in replies for call in reply.calls for file in call.files}
    first_recent = len(history.replies) - len(replies)
    used = set()
    for passage in reversed(history.whole):
        if not passage.is_result and passage.call.reply >= first_recent:
            continue  # it is the copy, not the source
        if lines and (copied := lines.intersection(_lines_held(passage, transcript))):
            used.add(passage)
            lines -= copied
        if passage.is_result and (named := files.intersection(passage.call.files)):
            used.add(passage)
            files -= named
    return used


def _lines_written(reply: ReplySpan, transcript: Transcript) -> set[int]:
    if reply.lines is None:
        texts = []
        for index in range(reply.start, reply.end):
            texts += [transcript.spoken_text(index), *map(part_text, transcript.tool_parts(index))]
        reply.lines = line_hashes("\n".join(texts))
    return reply.lines


def _lines_held(passage: Passage, transcript: Transcript) -> "array[int]":
    if passage.lines is None:
        part = transcript.tool_parts(passage.message)[passage.number]
        passage.lines = array("q", line_hashes(notes.removable_text(part)))
    return passage.lines
