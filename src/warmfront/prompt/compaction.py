"""Compacting a history: where it can be parted, what stays, and the request for its summary."""

from bisect import bisect_left
from collections.abc import Callable
from itertools import pairwise

from msgspec.structs import replace

from warmfront.prompt.economics import CompactionCosts
from warmfront.prompt.history import (
    ConversationState,
    HistorySummary,
    Item,
    Material,
    ModelReply,
    Notice,
    UserMessage,
    open_turn,
    replies,
)
from warmfront.prompt.rendering import Rendered, Renderer, count_blocks
from warmfront.prompt.serializer import from_sdk
from warmfront.prompt.target import Target
from warmfront.prompt.turns import rebuilt
from warmfront.wire import Json
from warmfront.wire.content import ToolChange, ToolResult, ToolUse, texts_of

_ASK = (
    "The older messages of this conversation are about to be removed. Write the summary that will stand "
    "in their place: the user's goals and constraints, what was decided, the facts, names and figures "
    "found, what has been done and what remains. Keep what still matters of any earlier summary. Use the "
    "conversation's language and at most {words} words. Call no tool, and reply with the summary alone."
)
_STEPS_REMOVED = "Some earlier steps of the task below were removed to save space."
_WORDS_PER_TOKEN = 0.6
_SUMMARY_OUTPUT = 8192  # leaves room for thinking


class SummaryError(RuntimeError):
    """The summarizer gave no usable summary. The history is as it was."""


def first_kept(
    state: ConversationState, costs: CompactionCosts, tokens_from: Callable[[int], int]
) -> int | None:
    """The index of the first entry that stays, or None where compacting is not worth it."""
    entries = state.entries
    places = _places(entries)
    if not places:
        return None
    goal = costs.head + costs.kept - costs.summary
    found = min(bisect_left(places, True, key=lambda place: tokens_from(place) <= goal), len(places) - 1)
    place = places[found]
    whole = [later for later in places[found:] if not isinstance(entries[later], ModelReply)]
    if whole and replies(entries[whole[0] :]):
        place = whole[0]
    elif (
        found
        and not replies(entries[place:])
        and tokens_from(places[found - 1]) <= costs.head + costs.room / 2
    ):
        place = places[found - 1]  # the newest exchange is what the next question is about
    left = tokens_from(place)
    # Where the newest turn alone overflows, compacting on every call would be a sliding window.
    return None if left > costs.budget and costs.size - left < costs.room / 4 else place


def _places(entries: list[Item]) -> list[int]:
    """Before a user's turn, or before a reply to tool results. Neither parts a call from its result."""
    places = []
    for index, (before, entry) in enumerate(pairwise(entries), 1):
        if isinstance(entry, ModelReply):
            if isinstance(entries[open_turn(entries, index)], ToolResult):
                places.append(index)
        elif isinstance(before, ModelReply) and not before.calls and not before.paused:
            places.append(index)
    return places


def shortened(
    state: ConversationState, target: Target, place: int, summary: str | None, system: list[str]
) -> ConversationState:
    """The state after compaction. In the middle of a task, the message that set the task stays."""
    gone, kept = state.entries[:place], state.entries[place:]
    opening: list[Item] = [entry for entry in gone if isinstance(entry, HistorySummary)]
    task: list[Item] = []
    if isinstance(kept[0], ModelReply):
        opening = opening or [HistorySummary(_STEPS_REMOVED)]
        asked = max((index for index, entry in enumerate(gone) if isinstance(entry, UserMessage)), default=0)
        for entry in gone[open_turn(gone, asked) :]:
            if isinstance(entry, ModelReply):
                break
            task += [entry] if isinstance(entry, UserMessage | Material) else []
    else:
        opening = [entry for entry in opening if entry != HistorySummary(_STEPS_REMOVED)]
    standing = [
        e for e in gone if isinstance(e, ToolChange) or (isinstance(e, Notice) and e.lasts == "always")
    ]
    entries = [*([HistorySummary(summary)] if summary else opening), *task, *standing, *kept]
    return rebuilt(replace(state, entries=entries), target, system)


def summary_request(
    state: ConversationState, target: Target, place: int, costs: CompactionCosts, cold: bool
) -> Rendered:
    """The usual request with an instruction appended, so that it reads the warm prefix and writes nothing.

    A cold cache has nothing to read, so then only the part that goes is sent.
    """
    end = open_turn(state.entries)
    results = [entry for entry in state.entries[end:] if isinstance(entry, ToolResult)]
    entries = state.entries[:place] if cold else [*state.entries[:end], *results]
    ask = Material([_ASK.format(words=max(round(costs.summary * _WORDS_PER_TOKEN), 20))], once=True)
    asking = replace(state, entries=[*entries, ask], options=_plain(state.options, target))
    rendered = Renderer(target).render(asking)
    messages = target.dialect.format.messages(rendered.body)
    warm = rendered.head + (0 if cold else rendered.rounds[-1].asked)
    return rendered._replace(transient=count_blocks(messages[warm:], target))


def _plain(options: Json, target: Target) -> Json:
    plain = from_sdk(options)
    for path in target.dialect.shaping_options:
        *parents, field = path.split(".")
        (plain.get(parents[0], {}) if parents else plain).pop(field, None)
    choice = plain.get("tool_choice")
    if (choice.get("type") if isinstance(choice, dict) else choice) not in ("auto", "none", "allowed_tools"):
        plain.pop("tool_choice", None)
    if "max_tokens" in plain:
        plain["max_tokens"] = max(plain["max_tokens"], _SUMMARY_OUTPUT)
    return {name: value for name, value in plain.items() if value != {}}


def summary_in(answer: object, target: Target) -> str:
    """`answer` is the summary, or the provider's response."""
    found = from_sdk(answer)
    if isinstance(found, dict):
        if target.dialect.is_cut_short(found):
            raise SummaryError("the summary was cut short or refused")
        pieces = [p for m in target.dialect.read_reply(found) or () for p in target.dialect.pieces(m)]
        found = "".join(texts_of(pieces))
        if any(isinstance(piece, ToolUse) for piece in pieces):
            raise SummaryError("the model called a tool instead of summarizing")
    if not isinstance(found, str) or not found.strip():
        raise SummaryError("the summarizer returned no text")
    return found.strip()
