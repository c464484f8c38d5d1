"""A conversation's entries as a request without markers.

What an entry becomes depends only on the entries up to the next reply. That is why each request
extends the one before.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import chain, compress, count, repeat
from operator import attrgetter, is_not
from typing import Any, NamedTuple

from msgspec.structs import replace

from warmfront.prompt.history import (
    Entry,
    Material,
    Notice,
    Part,
    Prefill,
    Reply,
    Result,
    State,
    Summary,
    ToolChange,
    User,
    is_for_one_call,
    open_turn,
)
from warmfront.prompt.material import tagged
from warmfront.prompt.target import Target
from warmfront.prompt.tools import name_of
from warmfront.rewrite.declared import longest_prefix
from warmfront.wire import Json


class Rendered(NamedTuple):
    body: Json  # shares objects with the state
    transient: int  # blocks at the end that will not be sent again
    declared: list[str]  # the texts whose ends other conversations share
    head: int  # messages that hold the system prompt
    rounds: list["Round"]  # those that have their reply


class Turn(NamedTuple):
    """What stands between two replies."""

    messages: list[Json]
    transient: int
    self_clearing: bool  # what is for one call is in a form that the provider hides afterwards


class Round(NamedTuple):
    """A turn and its reply, whose messages never change again."""

    reply: Reply
    messages: list[Json]
    length: int  # of the history up to its end, in messages
    end: int  # the index of the entry after the reply
    texts: list[str]  # the user's, as they are sent
    stable: list[str]  # the prefixes declared for them
    changes: list[ToolChange]

    @property
    def asked(self) -> int:
        """How many messages of the history its request held."""
        return self.length - len(self.reply.messages)


class Renderer:
    """Remembers the rounds of the last history that it rendered, so that a turn costs only what is new."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._tools: list[Json] = []
        self._spelled: list[Json] = []
        self._entries: list[Entry] = []
        self._rounds: list[Round] = []

    def render(self, state: State) -> Rendered:
        target, dialect = self._target, self._target.dialect
        if state.tools is not self._tools:
            self._tools, self._spelled = state.tools, [target.tool(tool) for tool in state.tools]
            self._entries, self._rounds = [], []
        rounds = self._rounds_in(state)
        start = rounds[-1].end if rounds else 0
        changes = list(_each("changes", rounds))
        known = _defined(state, changes)
        turn = state.entries[start:]
        last = render_turn(turn, target, known)
        messages = [*_each("messages", rounds), *last.messages]

        core = dialect.body(target.rules, [text for text in state.system if text], self._spelled, messages)
        options = dict(state.options)
        body = dialect.limit(target.rules, options, options.pop("max_tokens", None))
        for field, value in core.items():
            body[field] = {**value, **body[field]} if isinstance(body.get(field), dict) else value
        changes += [entry for entry in turn if isinstance(entry, ToolChange)]
        if changes and len(offered := offered_tools(state.tools, changes)) < len(known):
            body = dialect.restrict(body, [target.tool(tool) for tool in offered])
        texts, stable = _spoken(turn)
        declared = _declared(
            [*state.system[:2], *_each("stable", rounds), *stable],
            [*state.system, *_each("texts", rounds), *texts],
        )
        head = len(dialect.format.messages(body)) - len(messages)
        return Rendered(dialect.with_model(body, state.model), last.transient, declared, head, rounds)

    def _rounds_in(self, state: State) -> list[Round]:
        entries, end = state.entries, open_turn(state.entries)
        same = shared_length(self._entries, entries)
        rounds = self._rounds[: bisect_right(self._rounds, same, key=attrgetter("end"))]
        start, length = (rounds[-1].end, rounds[-1].length) if rounds else (0, 0)
        if start == end:
            return rounds
        known = _defined(state, _each("changes", rounds))
        for index in range(start, end):
            if isinstance(reply := entries[index], Reply):
                turn, start = entries[start:index], index + 1
                messages = render_turn(turn, self._target, known).messages + reply.messages
                length += len(messages)
                changes = [entry for entry in turn if isinstance(entry, ToolChange)]
                rounds.append(Round(reply, messages, length, start, *_spoken(turn), changes))
        self._entries, self._rounds = entries[:end], rounds
        return rounds


def _defined(state: State, changes: Iterable[ToolChange]) -> set[str]:
    return {name_of(tool) for tool in chain(state.tools, _each("added", changes))}


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """For how long two lists hold the very same objects."""
    return next(compress(count(), map(is_not, first, second)), min(len(first), len(second)))


def _each(field: str, items: Iterable[object]) -> Iterable[Any]:
    return chain.from_iterable(map(attrgetter(field), items))


def messages_of(entries: Sequence[Entry], state: State, target: Target) -> list[Json]:
    """Entries as the user gave them: without the system prompt, and with no split."""
    whole = [User(entry.parts) if isinstance(entry, User) else entry for entry in entries]
    rendered = Renderer(target).render(replace(state, entries=whole))
    return target.dialect.format.messages(rendered.body)[rendered.head :]


def render_turn(entries: Sequence[Entry], target: Target, known: set[str]) -> Turn:
    """Tool results, the user's part, what is for one call, a system message, a prefill. Adds to `known`."""
    dialect, rules = target.dialect, target.rules
    # Some models ignore a system message that comes straight after a tool result.
    as_system = dialect.takes_system_messages(rules) and any(isinstance(e, User) for e in entries)
    results: list[Json] = []
    lasting: list[Part] = []
    once: list[Part] = []
    notices: list[str] = []
    reminders: list[str] = []
    changes: list[Json] = []
    prefill: list[Json] = []
    for entry in entries:
        match entry:
            case Result():
                results.append(dialect.result(entry))
                if not dialect.results_hold_media:
                    lasting += [part for part in entry.parts if not isinstance(part, str)]
            case User():
                lasting += _split(entry) if rules.marker_field else entry.parts
            case Material():
                (once if entry.once else lasting).extend(entry.parts)
            case Summary():
                lasting.append(tagged("earlier-conversation", entry.text))
            case Prefill() if prefills(target):
                prefill = dialect.assistant(entry.text, ())
            case Prefill():
                reminders.append(f"Begin your reply with exactly this text:\n{entry.text}")
            case Notice() if is_for_one_call(entry):
                reminders.append(entry.text)
            case Notice() if as_system:
                notices.append(entry.text)
            case Notice():
                lasting.append(tagged("system-notice", entry.text))
            case ToolChange():
                added = [target.tool(tool) for tool in entry.added]
                changes += dialect.tool_change(ToolChange(added, entry.removed), known)
                known.update(map(name_of, added))

    # Only one system message may stand between two turns.
    system = dialect.system_message(rules, notices, changes) if notices or changes else []
    clearing = (
        dialect.reminder(rules, reminders) if reminders and rules.binds_thinking and not system else None
    )
    if clearing and (results or lasting or once):
        after = [clearing]
    else:
        once += [tagged("system-notice", text) for text in reminders]
        after, clearing = system, None
    if dialect.one_user_message:
        spoken = [*results, *lasting, *once]
        messages = [dialect.user(spoken)] if spoken else []
    else:
        messages = results + [dialect.user(parts) for parts in (lasting, once) if parts]
    transient = len(once) + len(prefill) + (count_blocks(after, target) if once or clearing else 0)
    return Turn(messages + after + prefill, transient, bool(clearing) and not once)


def prefills(target: Target) -> bool:
    """A reply cannot be begun for a model that thinks first, so there the model is asked to begin so."""
    return target.dialect.takes_prefill and not target.rules.binds_thinking


def count_blocks(messages: Iterable[Json], target: Target) -> int:
    return sum(len(target.dialect.format.message_parts(message)) for message in messages)


def offered_tools(defined: list[Json], entries: Iterable[Entry]) -> list[Json]:
    """The tools that the model may call after `entries`, sorted by name."""
    tools = {name_of(tool): tool for tool in defined}
    for entry in entries:
        if isinstance(entry, ToolChange):
            tools = {name: tool for name, tool in tools.items() if name not in entry.removed}
            tools |= {name_of(tool): tool for tool in entry.added}
    return [tools[name] for name in sorted(tools)]


def _split(user: User) -> list[Part]:
    first, *rest = user.parts
    if user.stable and isinstance(first, str) and first != user.stable:
        return [user.stable, first[len(user.stable) :], *rest]
    return user.parts


def _spoken(turn: Sequence[Entry]) -> tuple[list[str], list[str]]:
    users = [entry for entry in turn if isinstance(entry, User)]
    texts = [part for user in users for part in _split(user) if isinstance(part, str)]
    return texts, [user.stable for user in users if user.stable]


def _declared(prefixes: list[str], texts: list[str]) -> list[str]:
    """The engine cuts every text that starts with a declared one, which must not happen to a sent text."""
    shared = dict.fromkeys(filter(None, prefixes))
    for text in compress(texts, map(str.startswith, texts, repeat(tuple(shared)))):
        while text not in shared and (prefix := longest_prefix(text, list(shared))):
            del shared[prefix]
    return list(shared)
