"""A conversation's trims so far, and the messages that they give."""

from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field

from warmfront.rewrite.trim import notes
from warmfront.rewrite.trim.history import History, Passage, part_text
from warmfront.rewrite.trim.records import TrimmedPart, TrimRecord
from warmfront.rewrite.trim.timing import Selection, settled_end
from warmfront.rewrite.trim.transcript import Transcript
from warmfront.rewrite.trim.words import words_in
from warmfront.wire import Json, Segment, SegmentMemo
from warmfront.wire.editor import edit_body, edit_outline
from warmfront.wire.edits import DropThinking, ReplaceMessage
from warmfront.wire.outline import FIRST_MESSAGE

# Bytes. A message with more left in it, such as an image beside a note, is built again on every turn.
_LARGEST_KEPT = 4_000


@dataclass(slots=True)
class _ChangedMessage:
    """What is trimmed in one message, and the edit that was last built for it."""

    names: dict[Passage, list[notes.Span]] = field(default_factory=dict)
    loses_thinking: bool = False
    # The edit is used again only for the very same message, markers included. Equal bytes give one Segment.
    source: Segment | None = None
    edit: ReplaceMessage | None = None


class TrimmedHistory:
    """Applies trim records to a `History`, and writes new ones."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.records: list[TrimRecord] = []
        # Whether every turn so far was trimmed as schedule.py would, and this one is to be.
        self.is_on_schedule = True
        self.stored: dict[bytes, bytes] = {}  # the lists of records as they were last read, by key
        self._changed: defaultdict[int, _ChangedMessage] = defaultdict(_ChangedMessage)

    @property
    def edge(self) -> int:
        """The message before which the last trim has left little to do."""
        return self.records[-1].edge if self.records else 0

    @property
    def is_left_to_others(self) -> bool:
        """Whether the provider has compacted the history, or another warmfront has trimmed it."""
        return self.history.has_compaction or (self.history.has_notes and not self.records)

    def trimmed_passages(self) -> list[Passage]:
        return [passage for changed in self._changed.values() for passage in changed.names]

    def apply(self, record: TrimRecord) -> None:
        history = self.history
        names = {(part.message, part.number): part.names for part in record.parts}
        for passage in history.whole:
            if (passage.message, passage.number) in names:
                passage.trimmed_at = record.length
                self._change(passage.message).names[passage] = names[passage.message, passage.number]
        history.whole = [passage for passage in history.whole if not passage.trimmed_at]
        for reply in [history.replies[number] for number in record.thinking]:
            reply.thinking = 0
            for index in range(reply.start, reply.end):
                self._change(index).loses_thinking = True
        self.records.append(record)
        self.is_on_schedule &= record.is_scheduled

    def _change(self, index: int) -> _ChangedMessage:
        self._changed[index].edit = None
        return self._changed[index]

    def add(self, selection: Selection, transcript: Transcript, is_scheduled: bool) -> TrimRecord:
        """Make a new trim."""
        present = self._words_that_stay(set(selection.passages), transcript)
        parts = []
        for passage in reversed(selection.passages):  # the newest holder of a name keeps it
            text = notes.removable_text(transcript.tool_parts(passage.message)[passage.number])
            parts.append(TrimmedPart(passage.message, passage.number, notes.choose_names(text, present)))
        losing = set(selection.thinking)
        thinking = [number for number, reply in enumerate(self.history.replies) if reply in losing]
        length, edge = transcript.settled, settled_end(selection, self.history)
        record = TrimRecord(length, transcript.fingerprint(length), edge, parts[::-1], thinking, is_scheduled)
        self.apply(record)
        return record

    def _words_that_stay(self, going: set[Passage], transcript: Transcript) -> set[str]:
        kept_names = {
            (p.message, p.number): spans for c in self._changed.values() for p, spans in c.names.items()
        }
        kept_names |= {(passage.message, passage.number): [] for passage in going}
        words: set[str] = set()
        for index in range(len(transcript.segments)):
            words.update(words_in(transcript.spoken_text(index)))
            for number, part in enumerate(transcript.tool_parts(index)):
                if (spans := kept_names.get((index, number))) is None:
                    words.update(words_in(part_text(part)))
                elif spans:
                    text = notes.removable_text(part)
                    words.update(text[start:end] for start, end in spans)
        return words

    def edits(self, transcript: Transcript) -> list[ReplaceMessage]:
        edits = []
        for index, changed in self._changed.items():
            segment, place = transcript.segments[index], transcript.head + index
            edit = changed.edit
            if edit is None or changed.source is not segment or edit.segment != place:
                edit = ReplaceMessage(place, *_rebuilt(transcript, index, changed))
                is_small = edit.outline is None or edit.outline.size <= _LARGEST_KEPT
                changed.source, changed.edit = segment, edit if is_small else None
            edits.append(edit)
        return edits


def _rebuilt(
    transcript: Transcript, index: int, changed: _ChangedMessage
) -> tuple[Json | None, Segment | None]:
    """A message as it is sent, and its outline. Both are None if it held only thinking."""
    format, tool_calls, message = transcript.format, transcript.tool_calls, transcript.message(index)
    if changed.names:
        parts = tool_calls.read(message)
        contents = {
            passage.number: notes.shortened(parts[passage.number], passage.call.tool, spans)
            for passage, spans in changed.names.items()
        }
        message = tool_calls.rewritten(message, contents)
    if changed.loses_thinking:
        message = tool_calls.detached_from_thinking(message)
    body = {format.messages_field: [message]}
    outline = format.outline(body, SegmentMemo())
    if changed.loses_thinking:
        drop = [DropThinking(FIRST_MESSAGE, FIRST_MESSAGE + 1)]
        body, outline = edit_body(format, body, outline, drop), edit_outline(format, outline, drop)
    if len(outline.segments) == FIRST_MESSAGE:
        return None, None
    # A copy, since it outlives the call, and the caller may change its own objects.
    return deepcopy(body[format.messages_field][0]), outline.segments[FIRST_MESSAGE]
