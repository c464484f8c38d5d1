"""What a conversation holds, which is also what `to_json` writes. Nothing here carries a marker."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from warmfront.prompt.tokens import Calibration
from warmfront.rewrite.trim.options import TrimOptions
from warmfront.wire import Json
from warmfront.wire.content import HistoryItem, Part, ToolChange, ToolResult, ToolUse

VERSION = 1
_Layers = Annotated[list[str], Meta(min_length=3, max_length=3)]


class UserMessage(HistoryItem, tag="user"):
    parts: Annotated[list[Part], Meta(min_length=1)]
    stable: str = ""  # the declared prefix that the first part starts with


class Material(HistoryItem, tag="material"):
    """Documents, the time, recalled memory: what came with one call."""

    parts: list[Part]
    once: bool = False  # goes when the call is answered


class Notice(HistoryItem, tag="notice"):
    """The application speaking, after the system prompt was frozen."""

    text: str
    # once: for one call. history: until it is compacted away. update: until the system prompt is rebuilt.
    lasts: Literal["once", "history", "update", "always"] = "history"


class Prefill(HistoryItem, tag="prefill"):
    text: str


class RequestTiming(Struct, omit_defaults=True):
    """A request that went out."""

    time: float
    lifetime: int  # seconds for which its prefix should stay cached


class ModelReply(HistoryItem, tag="reply"):
    messages: list[Json]  # as the provider wrote them
    calls: list[ToolUse] = field(default_factory=list)
    sent: RequestTiming | None = None
    usage: Json | None = None  # None once it no longer describes the entries before this one
    paused: bool = False  # the provider waits to be asked to go on


class HistorySummary(HistoryItem, tag="summary"):
    text: str


Item = UserMessage | Material | Notice | Prefill | ToolResult | ToolChange | ModelReply | HistorySummary


class ConversationState(Struct, kw_only=True):
    """All that the next request depends on."""

    version: int = VERSION
    model: str
    format: str
    url: str = ""
    provider: str | None = None
    budget: int | None = None
    result_limit: int | None = None
    trim: TrimOptions | None = None
    options: Json = {}
    system: _Layers  # one text per layer, frozen
    told: _Layers  # the same with the updates that were appended since
    checked: bool = True  # the prompt has been looked at since the last reply
    tools: list[Json] = []  # frozen too; later changes are entries
    entries: list[Item] = []
    sent: RequestTiming | None = None  # the request that awaits its reply
    survived: float = 0  # the longest pause, in seconds, after which the provider still read the prefix
    calibration: Calibration = field(default_factory=Calibration)
    compactions: int = 0
    failed_summaries: int = 0  # in a row
    cut: list[Json] = []  # the messages that compaction removed
    full_results: dict[str, list[Part]] = {}


class _Header(Struct):
    version: int


def dump(state: ConversationState) -> str:
    return msgspec.json.encode(state).decode()


def load(saved: str | bytes) -> ConversationState:
    if not isinstance(saved, str | bytes):
        raise TypeError(f"from_json takes the text that to_json gave, not {type(saved).__name__}")
    text = saved.decode("utf-8-sig") if isinstance(saved, bytes) else saved.removeprefix("\ufeff")
    try:
        version = msgspec.json.decode(text, type=_Header).version
        if version == VERSION:
            return msgspec.json.decode(text, type=ConversationState)
    except msgspec.MsgspecError as error:
        raise ValueError(f"this is not a saved conversation: {error}") from None
    raise ValueError(f"the conversation was saved in version {version}; this warmfront reads {VERSION}")


def open_turn(entries: list[Item], end: int | None = None) -> int:
    """Where the entries after the last reply start; with `end`, after the last reply before that index."""
    index = len(entries) if end is None else end
    while index and not isinstance(entries[index - 1], ModelReply):
        index -= 1
    return index


def replies(entries: list[Item]) -> list[ModelReply]:
    return [entry for entry in entries if isinstance(entry, ModelReply)]


def last_reply(entries: list[Item]) -> ModelReply:
    """An empty one before the first."""
    return next((entry for entry in reversed(entries) if isinstance(entry, ModelReply)), ModelReply([]))


def full_result(state: ConversationState, call: ToolUse | str) -> list[Part]:
    """Some hosts number their calls anew in every reply, so the latest call that fits is meant."""
    key = call if isinstance(call, str) else call.id
    found, fits = state.full_results.get(key), False
    # The note in a capped result names it by a key of its own.
    for entry in () if found and isinstance(call, str) else state.entries:
        if isinstance(entry, ModelReply):
            fits = not isinstance(call, ToolUse) or call in entry.calls
        elif fits and isinstance(entry, ToolResult) and entry.id == key:
            found = state.full_results.get(entry.whole, entry.parts)
    if found is None:
        raise KeyError(f"no result of tool call {key!r} is held")
    return found


def is_for_one_call(entry: Item) -> bool:
    if isinstance(entry, Material):
        return entry.once
    return isinstance(entry, Prefill) or (isinstance(entry, Notice) and entry.lasts == "once")


def unanswered(entries: list[Item]) -> list[ToolUse]:
    answered = {entry.id for entry in entries[open_turn(entries) :] if isinstance(entry, ToolResult)}
    return [call for call in last_reply(entries).calls if call.id not in answered]
