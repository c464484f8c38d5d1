"""Carrying a conversation over to another model or API format, and reading one out of a request."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from warmfront.engine import strip
from warmfront.prompt.history import ConversationState, Item, Material, ModelReply, UserMessage
from warmfront.prompt.rendering import offered_tools
from warmfront.prompt.target import Target
from warmfront.prompt.tokens import Calibration
from warmfront.prompt.turns import add_message, add_reply, after_edit, without_its_thinking
from warmfront.wire import FORMATS, Json, SegmentMemo, detect_format, guess_format
from warmfront.wire.content import Media, Part, ToolResult, ToolUse, texts_of
from warmfront.wire.definitions import as_function, name_of
from warmfront.wire.dialects import DIALECTS
from warmfront.wire.outline import FIRST_MESSAGE, SYSTEM

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_PORTABLE_OPTIONS = ("max_tokens",)
_LEFT_OUT = "[An attachment was left out here.]"
_THINKING = ("thinking", "redacted_thinking", "reasoning", "reasoningContent")


def carry_over(
    state: ConversationState, source: Target, target: Target, model: str
) -> tuple[ConversationState, list[str]]:
    """The state for another target, and one line for each kind of thing that could not come along."""
    move = _Translator(source, target)
    tools, options = offered_tools(state.tools, state.entries), state.options
    if source.dialect is not target.dialect:
        tools = [tool for tool in tools if move.keeps_tool(tool)]
        move.lost.update(f"the option {name}" for name in options if name not in _PORTABLE_OPTIONS)
        options = {name: options[name] for name in _PORTABLE_OPTIONS if name in options}
    entries = after_edit([move.entry(entry) for entry in state.entries], target)
    same_tokens = (source.rules.model, source.dialect) == (target.rules.model, target.dialect)
    moved = replace(
        state,
        model=model,
        format=target.dialect.name,
        options=options,
        tools=tools,
        entries=entries,
        sent=None,
        survived=0,
        calibration=state.calibration if same_tokens else Calibration(),
    )
    return moved, [what if count == 1 else f"{what} ({count} times)" for what, count in move.lost.items()]


class _Translator:
    """Rewrites a history's entries for another target, and counts what it has to leave behind."""

    def __init__(self, source: Target, target: Target) -> None:
        self.source, self.target = source, target
        self.lost: Counter[str] = Counter()
        self._ids: dict[str, str] = {}  # of the latest reply's calls
        self._used: set[str] = set()

    def keeps_tool(self, tool: Json) -> bool:
        function = as_function(tool)
        if function is None:
            self.lost[f"the provider's own tool {name_of(tool)}"] += 1
            return False
        spelled = as_function(self.target.tool(tool))
        dropped = [n for n, value in function.extras.items() if value and spelled and n not in spelled.extras]
        self.lost.update(f"the tool field {name}" for name in dropped)
        return True

    def entry(self, entry: Item) -> Item:
        if isinstance(entry, ModelReply):
            return self._reply(entry)
        if self.source.dialect is self.target.dialect:
            return entry
        if isinstance(entry, ToolResult):
            return replace(entry, id=self._ids[entry.id], parts=self._parts(entry.parts), fields={})
        return (
            replace(entry, parts=self._parts(entry.parts))
            if isinstance(entry, UserMessage | Material)
            else entry
        )

    def _reply(self, reply: ModelReply) -> ModelReply:
        source, target = self.source, self.target
        if source.dialect is target.dialect:
            # Thinking is signed for one model and one account.
            bare = without_its_thinking(reply, source)
            self.lost.update(["thinking"] if bare is not reply else [])
            return bare
        pieces = [piece for message in reply.messages for piece in source.dialect.pieces(message)]
        self.lost.update(_kind(piece) for piece in pieces if isinstance(piece, dict) and _kind(piece))
        self.lost.update("the provider's own tool calls" for piece in pieces if isinstance(piece, ToolResult))
        self._ids = {call.id: self._portable(call.id) for call in reply.calls}
        calls = [
            # Only OpenAI's formats can hold arguments that are not an object.
            ToolUse(self._ids[c.id], c.name, c.input if isinstance(c.input, dict) else {"input": c.input})
            for c in reply.calls
        ]
        text = "".join(texts_of(pieces))
        text = text if text.strip() else "" if calls else "(no text)"
        return ModelReply(target.dialect.assistant(text, calls), calls, reply.sent)

    def _portable(self, given: str) -> str:
        found, number = given, len(self._used)
        while found in self._used or not _PORTABLE_ID.fullmatch(found):
            found, number = f"call_{number}", number + 1
        self._used.add(found)
        return found

    def _parts(self, parts: Sequence[Part]) -> list[Part]:
        return [part if isinstance(part, str) else self._part(part) for part in parts]

    def _part(self, part: Json) -> Part:
        media = self.source.dialect.read_media(part)
        if media and (written := self.target.dialect.attachment(media)):
            return written
        if texts := texts_of([part]):
            return texts[0]
        self.lost[_described(media) if media else _kind(part)] += 1
        return _LEFT_OUT


def _described(media: Media) -> str:
    if media.url:
        return f"{'an image' if media.is_image else 'a PDF'} given by URL"
    return f"an attachment of type {media.type}"


def _kind(part: Json) -> str:
    """What is lost of a part that is not plain text; empty if nothing is."""
    kind = part.get("type") or next(iter(part), "")
    if kind in _THINKING or part.get("thought"):
        return "thinking"
    if isinstance(part.get("text"), str):
        return "citations" if part.get("citations") or part.get("annotations") else ""
    return f"a part of type {kind}"


class RequestParts(NamedTuple):
    system: list[str]
    tools: list[Json]
    messages: list[Json]
    settings: Json  # the arguments of a Conversation
    options: Json


def take_apart(body: Json, stable: list[str], settings: Json) -> RequestParts:
    format = FORMATS.get(settings.get("format", "")) or detect_format(str(settings.get("url", "")))
    format = format or guess_format(body)
    if format is None or format.name not in DIALECTS:
        raise ValueError("this is no request of an API format that a conversation can hold")
    outline = format.outline(body, SegmentMemo(), str(settings.get("url", "")))
    if outline.partial:
        raise ValueError("the provider holds part of this request's prompt, so it cannot be taken over")
    dialect = DIALECTS[format.name]
    # `strip` tells the format by the body, and on the wire a body may leave its model to the URL.
    body = strip({dialect.model_field: "", **body}, stable)
    messages, head = format.messages(body), outline.head - FIRST_MESSAGE
    system = [*format.parts(body, SYSTEM), *(piece for m in messages[:head] for piece in dialect.pieces(m))]
    settings = {"model": outline.model, **settings, "format": format.name}
    options = dialect.read_options(body)
    return RequestParts(texts_of(system), format.tools(body), messages[head:], settings, options)


def add_history(
    state: ConversationState, target: Target, messages: list[Json], limit: int, stable: Iterable[str]
) -> None:
    for replied, group in groupby(messages, lambda message: target.dialect.role(message) == "assistant"):
        if replied:
            add_reply(state, target, ModelReply(list(group)))
        else:
            for message in group:
                add_message(state, target, message, limit, stable)
    # The prefix is written anew here, so thinking that was bound to the old one cannot follow it.
    state.entries = after_edit(state.entries, target)
