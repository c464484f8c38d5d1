"""What a conversation holds, which is also what `to_json` writes. Nothing here carries a marker."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from warmfront.prompt.tokens import Calibration
from warmfront.wire import Json

VERSION = 1
Part = str | Json  # text, or a content part in the conversation's API format
_Layers = Annotated[list[str], Meta(min_length=3, max_length=3)]


class _Entry(Struct, tag_field="is", omit_defaults=True, forbid_unknown_fields=True):
    pass


class User(_Entry, tag="user"):
    parts: Annotated[list[Part], Meta(min_length=1)]
    stable: str = ""  # the declared prefix that the first part starts with


class Material(_Entry, tag="material"):
    """Documents, the time, recalled memory: what came with one call."""

    parts: list[Part]
    once: bool = False  # goes when the call is answered


class Notice(_Entry, tag="notice"):
    """The application speaking, after the system prompt was frozen."""

    text: str
    # once: for one call. history: until it is cut. update: until the system prompt is rebuilt.
    lasts: Literal["once", "history", "update", "always"] = "history"


class Prefill(_Entry, tag="prefill"):
    text: str


class ToolCall(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    input: Any
    echo: Json = {}  # fields that its result must carry


class Result(_Entry, tag="result"):
    id: str
    name: str
    parts: list[Part]
    error: bool = False
    fields: Json = {}  # any others, in the API's own spelling
    whole: str = ""  # its key in `full_results`, if it was capped


class ToolChange(_Entry, tag="tools"):
    added: list[Json] = []
    removed: list[str] = []


class Sent(Struct, omit_defaults=True):
    """A request that went out."""

    time: float
    lifetime: int  # seconds for which its prefix should stay cached


class Reply(_Entry, tag="reply"):
    messages: list[Json]  # as the provider wrote them
    calls: list[ToolCall] = []
    sent: Sent | None = None
    usage: Json | None = None  # None once it no longer describes the entries before this one
    paused: bool = False  # the provider waits to be asked to go on


class Summary(_Entry, tag="summary"):
    text: str


Entry = User | Material | Notice | Prefill | Result | ToolChange | Reply | Summary


class State(Struct, kw_only=True):
    version: int = VERSION
    model: str
    format: str
    url: str = ""
    provider: str | None = None
    budget: int | None = None
    result_limit: int | None = None
    options: Json = {}
    system: _Layers  # one text per layer, frozen
    told: _Layers  # the same with the updates that were appended since
    checked: bool = True  # the prompt has been looked at since the last reply
    tools: list[Json] = []  # frozen too; later changes are entries
    entries: list[Entry] = []
    sent: Sent | None = None  # the request that awaits its reply
    survived: float = 0  # the longest pause, in seconds, after which the provider still read the prefix
    calibration: Calibration = field(default_factory=Calibration)
    compactions: int = 0
    cut: list[Json] = []
    full_results: dict[str, list[Part]] = {}


class _Header(Struct):
    version: int


def dump(state: State) -> str:
    return msgspec.json.encode(state).decode()


def load(saved: str | bytes) -> State:
    if not isinstance(saved, str | bytes):
        raise TypeError(f"from_json takes the text that to_json gave, not {type(saved).__name__}")
    text = saved.decode("utf-8-sig") if isinstance(saved, bytes) else saved.removeprefix("\ufeff")
    try:
        version = msgspec.json.decode(text, type=_Header).version
        if version == VERSION:
            return msgspec.json.decode(text, type=State)
    except msgspec.MsgspecError as error:
        raise ValueError(f"this is not a saved conversation: {error}") from None
    raise ValueError(f"the conversation was saved in version {version}; this warmfront reads {VERSION}")


def open_turn(entries: list[Entry], end: int | None = None) -> int:
    """Where the entries after the last reply start; with `end`, after the last reply before that index."""
    index = len(entries) if end is None else end
    while index and not isinstance(entries[index - 1], Reply):
        index -= 1
    return index


def replies(entries: list[Entry]) -> list[Reply]:
    return [entry for entry in entries if isinstance(entry, Reply)]


def last_reply(entries: list[Entry]) -> Reply:
    """An empty one before the first."""
    return next((entry for entry in reversed(entries) if isinstance(entry, Reply)), Reply([]))


def full_result(state: State, call: ToolCall | str) -> list[Part]:
    """Some hosts number their calls anew in every reply, so the latest call that fits is meant."""
    key = call if isinstance(call, str) else call.id
    found, fits = state.full_results.get(key), False
    # The note in a capped result names it by a key of its own.
    for entry in () if found and isinstance(call, str) else state.entries:
        if isinstance(entry, Reply):
            fits = not isinstance(call, ToolCall) or call in entry.calls
        elif fits and isinstance(entry, Result) and entry.id == key:
            found = state.full_results.get(entry.whole, entry.parts)
    if found is None:
        raise KeyError(f"no result of tool call {key!r} is held")
    return found


def is_for_one_call(entry: Entry) -> bool:
    if isinstance(entry, Material):
        return entry.once
    return isinstance(entry, Prefill) or (isinstance(entry, Notice) and entry.lasts == "once")


def unanswered(entries: list[Entry]) -> list[ToolCall]:
    answered = {entry.id for entry in entries[open_turn(entries) :] if isinstance(entry, Result)}
    return [call for call in last_reply(entries).calls if call.id not in answered]
