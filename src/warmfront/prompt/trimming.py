"""Runs the trimming stage on a conversation, and makes its notes part of the history."""

from collections.abc import Mapping

from msgspec.structs import replace

from warmfront.planner.planner import WarmPart
from warmfront.prompt.history import ConversationState, Item, ModelReply
from warmfront.prompt.rendering import Rendered, Renderer
from warmfront.prompt.target import Target
from warmfront.prompt.turns import NO_REPLY, unused_key
from warmfront.rewrite.stage import StageInput
from warmfront.rewrite.trim.notes import is_note
from warmfront.rewrite.trim.options import TrimOptions
from warmfront.rewrite.trim.stage import Trimming
from warmfront.rules import Rulebook
from warmfront.state.store import MemoryStore
from warmfront.wire import Json, Outline, SegmentMemo
from warmfront.wire.content import ToolResult
from warmfront.wire.dialects import TOOL_CALLS
from warmfront.wire.edits import ReplaceMessage
from warmfront.wire.outline import FIRST_MESSAGE

_MEMORY = 4_000_000


class HistoryTrimmer:
    """What it decides follows from the saved state and the time alone, as in any other process."""

    def __init__(self, options: TrimOptions, target: Target, book: Rulebook) -> None:
        # Some APIs take a result's images in a message of their own. They must still go with that result.
        self._target = target._replace(dialect=target.dialect.with_media_in_results())
        self._options, self._book, self._renderer = options, book, Renderer(self._target)
        self._memo = SegmentMemo(_MEMORY)
        self._stage = Trimming(options, MemoryStore(_MEMORY), book)

    def trimmed(
        self, state: ConversationState, now: float, cold: bool, share_of_budget: float
    ) -> ConversationState:
        """`state` itself, unless a trim is due. `share_of_budget` is how much of it the request takes."""
        format, rules = self._target.dialect.format, self._target.rules
        rendered = self._renderer.render(state)
        outline = format.outline(rendered.body, self._memo, self._target.url)
        head = sum(segment.size for segment in outline.segments[: outline.head])
        last_sent = FIRST_MESSAGE + rendered.head + (rendered.rounds[-1].asked if rendered.rounds else 0)

        def warm_part(part: Outline) -> WarmPart:
            if cold or len(part.segments) < last_sent:
                return WarmPart(0 if cold else head)
            return WarmPart(sum(segment.size for segment in part.segments[:last_sent]))

        request = StageInput(
            format=format, outline=outline, rules=rules, now=now, body=rendered.body, warm_part=warm_part
        )
        edits = self._stage.rewrite_own_history(request, outline.size / share_of_budget).edits
        if not edits:
            return state
        self._stage = Trimming(self._options, MemoryStore(_MEMORY), self._book)  # its trims are history now
        first = FIRST_MESSAGE + rendered.head
        changed = {edit.segment - first: edit.message for edit in edits if isinstance(edit, ReplaceMessage)}
        return self._with_messages(state, rendered, changed)

    def _with_messages(
        self, state: ConversationState, rendered: Rendered, changed: Mapping[int, Json | None]
    ) -> ConversationState:
        """`changed` has new messages by their place in the history, and None for those that go."""
        dialect, entries = self._target.dialect, list[Item]()
        state = replace(state, full_results=dict(state.full_results))
        for round in rendered.rounds:
            turn = [changed.get(index) for index in range(round.length - len(round.messages), round.asked)]
            pieces = [piece for message in turn if message for piece in dialect.pieces(message)]
            results = {piece.id: piece for piece in pieces if isinstance(piece, ToolResult)}
            entries += [
                self._with_note(state, e, results) for e in state.entries[len(entries) : round.end - 1]
            ]
            messages = [
                changed.get(i, message) for i, message in enumerate(round.reply.messages, round.asked)
            ]
            entries.append(self._with_reply(round.reply, messages))
        return replace(state, entries=entries + state.entries[len(entries) :])

    def _with_reply(self, reply: ModelReply, messages: list[Json | None]) -> ModelReply:
        kept = [message for message in messages if message] or self._target.dialect.assistant(NO_REPLY, ())
        return replace(reply, messages=kept, usage=None)  # the usage counted what is now gone

    def _with_note(self, state: ConversationState, entry: Item, results: Mapping[str, ToolResult]) -> Item:
        """`results` are those of the changed messages. The whole stays in the state, for `full_result`."""
        if not isinstance(entry, ToolResult) or entry.id not in results:
            return entry
        trimmed = results[entry.id]
        if self._is_note(entry) or not self._is_note(trimmed):
            return entry
        key = entry.whole or unused_key(state, entry.id)
        # A result that is not plain text, such as a shell's, is held in its fields.
        state.full_results.setdefault(key, [entry.fields] if trimmed.parts == entry.parts else entry.parts)
        return replace(entry, parts=trimmed.parts, fields=entry.fields | trimmed.fields, whole=key)

    def _is_note(self, result: ToolResult) -> bool:
        dialect = self._target.dialect
        spelled = dialect.result(result)
        message = dialect.user([spelled]) if dialect.one_user_message else spelled
        return any(map(is_note, TOOL_CALLS[dialect.format.name].read(message)))
