"""Appending to a conversation. Each function checks all that it is given before it changes anything."""

from collections.abc import Iterable, Sequence
from itertools import chain, count

from msgspec.structs import replace

from warmfront.prompt.history import (
    ConversationState,
    Item,
    ModelReply,
    Notice,
    Prefill,
    UserMessage,
    is_for_one_call,
    last_reply,
    open_turn,
    replies,
    unanswered,
)
from warmfront.prompt.inputs import checked, given_parts, user_entry
from warmfront.prompt.material import capped
from warmfront.prompt.rendering import offered_tools, prefills, render_turn
from warmfront.prompt.target import Target
from warmfront.wire import Json, SegmentMemo
from warmfront.wire.content import ToolChange, ToolResult, ToolUse
from warmfront.wire.definitions import name_of
from warmfront.wire.editor import edit_body
from warmfront.wire.edits import DropThinking

# The calls whose times decide the markers' lifetime. Forgetting any of them costs a rehearsal of the rest.
_REMEMBERED_CALLS, _FORGOTTEN_AT_ONCE = 32, 12
# Providers refuse empty messages and blank texts.
NO_REPLY, _NO_OUTPUT = "(no reply)", "(no output)"


def check_ready(state: ConversationState, needs_input: bool = True) -> None:
    """Raises where the provider would refuse the request."""
    if waiting := unanswered(state.entries):
        listed_calls = ", ".join(f"{call.name} ({call.id})" for call in waiting)
        raise ValueError(f"these tool calls need chat.result(call, ...) first: {listed_calls}")
    start = open_turn(state.entries)
    paused = last_reply(state.entries).paused
    if (
        needs_input
        and not paused
        and not any(isinstance(e, UserMessage | ToolResult) for e in state.entries[start:])
    ):
        raise ValueError("there is nothing to answer: call chat.user(...) first")


def add_user(
    state: ConversationState, target: Target, content: object, limit: int, stable: str | Iterable[str]
) -> None:
    """Text, or content parts of the conversation's format, tool results among them."""
    add_message(state, target, target.dialect.user([*given_parts(content, target), ""]), limit, stable)


def add_results(state: ConversationState, results: Sequence[ToolResult], limit: int) -> None:
    waiting = {call.id: call for call in unanswered(state.entries)}
    names = ", ".join(waiting) or "none"
    calls = [waiting.pop(result.id, None) for result in results]
    for result, call in zip(results, calls, strict=True):
        if call is None:
            raise ValueError(f"no tool call {result.id!r} is waiting for a result; waiting: {names}")
    start = open_turn(state.entries)
    for result, call in zip(results, filter(None, calls), strict=True):
        parts = [part for part in result.parts if not isinstance(part, str) or part.strip()] or [_NO_OUTPUT]
        key = unused_key(state, call.id)
        shown = capped(parts, limit, state.calibration, key)
        whole = "" if shown is parts else key
        if whole:
            state.full_results[whole] = parts
        state.entries.append(
            ToolResult(call.id, call.name, shown, result.error, call.echo | result.fields, whole)
        )
    if results:
        # Tools that run in parallel finish in any order, and some APIs match results to calls by position.
        order = {call.id: place for place, call in enumerate(last_reply(state.entries).calls)}
        state.entries[start:] = sorted(
            state.entries[start:], key=lambda e: order[e.id] if isinstance(e, ToolResult) else len(order)
        )


def unused_key(state: ConversationState, call_id: str) -> str:
    """For `full_results`. Some hosts number their calls anew in every reply."""
    keys = chain([call_id], (f"{call_id}-{number}" for number in count(1)))
    return next(key for key in keys if key not in state.full_results)


def add_message(
    state: ConversationState, target: Target, message: Json, limit: int, stable: str | Iterable[str] = ()
) -> None:
    """A user's, a tool's or a system message, as the conversation's API spells it."""
    dialect = target.dialect
    [bare] = checked([message], target)
    pieces = list(dialect.pieces(bare))
    parts = [p for p in pieces if isinstance(p, dict) or (isinstance(p, str) and p.strip())]
    results = [piece for piece in pieces if isinstance(piece, ToolResult)]
    role = dialect.role(bare)
    entries: list[Item] = []
    if role in ("system", "developer") and all(isinstance(part, str) for part in parts):
        lasts_once = bare.get("clear_at") == "next_user_message"
        entries += [Notice(str(part), "once" if lasts_once else "history") for part in parts]
    elif role != "user" and (parts or not results):
        raise ValueError(f"a conversation cannot hold this {bare.get('type') or role} message")
    elif parts or not results:
        entries.append(user_entry(parts, stable))
    add_results(state, results, limit)
    state.entries += entries


def add_reply(state: ConversationState, target: Target, reply: ModelReply) -> None:
    """Settle what was for this call only, and append the reply."""
    turn = state.entries[open_turn(state.entries) :]
    last = state.entries[-1] if state.entries else None
    if isinstance(last, ModelReply) and not last.paused and not reply.usage:
        # The items of one reply, given one at a time.
        state.entries.pop()
        reply = replace(last, messages=last.messages + reply.messages)
    else:
        check_ready(state, needs_input=bool(reply.usage))  # a scripted greeting needs no question
    reply = _completed(reply, turn, target)
    state.entries[len(state.entries) - len(turn) :] = _settled(state, turn, reply, target)
    state.sent, state.checked = None, False
    _forget_oldest_times(state.entries)


def _completed(reply: ModelReply, turn: list[Item], target: Target) -> ModelReply:
    """The reply with its prefill in front, and with the tool calls that the application must answer."""
    dialect = target.dialect
    messages = reply.messages or dialect.assistant(NO_REPLY, ())
    begun = [entry.text for entry in turn if isinstance(entry, Prefill)]
    if begun and prefills(target):
        messages = _continuing(begun[-1], reply.messages, target)
    pieces = [piece for message in messages for piece in dialect.pieces(message)]
    served = {piece.id for piece in pieces if isinstance(piece, ToolResult)}  # by the provider itself
    calls = [piece for piece in pieces if isinstance(piece, ToolUse) and piece.id not in served]
    return replace(reply, messages=messages, calls=calls)


def _settled(state: ConversationState, turn: list[Item], reply: ModelReply, target: Target) -> list[Item]:
    """The turn and its reply as they stay in the history."""
    lasting = [entry for entry in turn if not is_for_one_call(entry)]
    if len(lasting) == len(turn):
        return [*turn, reply]
    unbound = without_its_thinking(reply, target) if target.rules.binds_thinking else reply
    if unbound is not reply and _must_stay(state, turn, reply, target):
        return [*turn, reply]
    return [*lasting, replace(unbound, usage=None)]  # the usage counted what now goes


def _forget_oldest_times(entries: list[Item]) -> None:
    timed = [index for index, entry in enumerate(entries) if isinstance(entry, ModelReply) and entry.sent]
    if len(timed) > _REMEMBERED_CALLS:
        for index in timed[:_FORGOTTEN_AT_ONCE]:
            entries[index] = replace(entries[index], sent=None, usage=None)


def _must_stay(state: ConversationState, turn: list[Item], reply: ModelReply, target: Target) -> bool:
    """The reply's thinking is bound to all that was sent, so the two go or stay together.

    The oldest thinking may be left out, but none from the middle, nor from under a tool call.
    """
    if reply.calls or reply.paused or render_turn(turn, target, set()).self_clearing:
        return True
    return any(without_its_thinking(earlier, target) is not earlier for earlier in replies(state.entries))


def _continuing(begun: str, messages: list[Json], target: Target) -> list[Json]:
    dialect = target.dialect
    parts = [dialect.read_part(p) for message in messages for p in dialect.format.message_parts(message)]
    if parts and isinstance(parts[0], str):
        begun += str(parts.pop(0))
    return [{"role": "assistant", "content": dialect.parts([begun, *parts])}]


def without_its_thinking(reply: ModelReply, target: Target) -> ModelReply:
    """The reply itself if it holds no thinking."""
    format = target.dialect.format
    body = {format.messages_field: reply.messages}
    outline = format.outline(body, SegmentMemo())
    if not any(segment.has_thinking for segment in outline.segments):
        return reply
    bare = edit_body(format, body, outline, [DropThinking(0, len(outline.segments))])
    messages = [message for message in format.messages(bare) if format.message_parts(message)]
    return replace(reply, messages=messages or target.dialect.assistant(NO_REPLY, ()))


def after_edit(entries: Iterable[Item], target: Target) -> list[Item]:
    """The entries that can follow a prefix which has changed, with its tool changes folded in."""
    kept: list[Item] = []
    for entry in entries:
        if isinstance(entry, ModelReply):
            # What was for one call stayed only for the sake of bound thinking.
            start = open_turn(kept)
            kept[start:] = [e for e in kept[start:] if not is_for_one_call(e)]
            reply = without_its_thinking(entry, target) if target.rules.binds_thinking else entry
            kept.append(replace(reply, usage=None))
        elif not isinstance(entry, ToolChange):
            kept.append(entry)
    return kept


def rebuilt(state: ConversationState, target: Target, system: list[str]) -> ConversationState:
    """The state under a new system prompt, which has the updates that were appended until now."""
    entries = [e for e in state.entries if not (isinstance(e, Notice) and e.lasts == "update")]
    return replace(
        state,
        system=system,
        told=system,
        tools=offered_tools(state.tools, state.entries),
        entries=after_edit(entries, target),
    )


def change_tools(state: ConversationState, target: Target, added: list[Json], removed: list[str]) -> bool:
    """True if the prefix was kept."""
    offered = offered_tools(state.tools, state.entries)
    if missing := sorted(set(removed) - set(map(name_of, offered))):
        raise ValueError(f"there is no tool named {missing[0]!r} to remove")
    change = ToolChange([tool for tool in added if tool not in offered], removed)
    if not change.added and not change.removed:
        return True
    defined = [*state.tools, *(t for e in state.entries if isinstance(e, ToolChange) for t in e.added)]
    by_name = {name_of(tool): tool for tool in defined}
    new = ToolChange([tool for tool in change.added if name_of(tool) not in by_name], removed)
    redefined = any(by_name.get(name_of(tool), tool) != tool for tool in change.added)
    started = bool(replies(state.entries))
    state.entries.append(change)
    if started and not redefined and target.dialect.appends(target.rules, new):
        return True
    state.tools, state.entries = offered_tools(state.tools, state.entries), after_edit(state.entries, target)
    return not started
