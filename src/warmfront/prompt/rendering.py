"""A conversation's entries as a request without markers.

What an entry becomes depends only on the entries up to the next reply. That is why each request
extends the one before.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import chain, compress, repeat
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from warmfront.prompt.history import (
    ConversationState,
    HistorySummary,
    Item,
    Material,
    ModelReply,
    Notice,
    Prefill,
    UserMessage,
    is_for_one_call,
    open_turn,
)
from warmfront.prompt.material import tagged
from warmfront.prompt.target import Target
from warmfront.rewrite.declared import longest_prefix
from warmfront.wire import Json
from warmfront.wire.content import Part, ToolChange, ToolResult
from warmfront.wire.definitions import name_of


class Rendered(NamedTuple):
    """A whole request, with what the engine needs to know to mark it."""

    body: Json  # shares objects with the state
    transient: int  # blocks at the end that will not be sent again
    declared: list[str]  # the texts whose ends other conversations share
    head: int  # messages that hold the system prompt
    rounds: list["Round"]  # those that have their reply


class RenderedTurn(NamedTuple):
    """What stands between two replies."""

    messages: list[Json]
    transient: int
    self_clearing: bool  # what is for one call is in a form that the provider hides afterwards


class Round(NamedTuple):
    """A turn and its reply, whose messages never change again."""

    reply: ModelReply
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
        self._entries: list[Item] = []
        self._rounds: list[Round] = []

    def render(self, state: ConversationState) -> Rendered:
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

    def _rounds_in(self, state: ConversationState) -> list[Round]:
        entries, end = state.entries, open_turn(state.entries)
        same = shared_length(self._entries, entries)
        rounds = self._rounds[: bisect_right(self._rounds, same, key=attrgetter("end"))]
        start, length = (rounds[-1].end, rounds[-1].length) if rounds else (0, 0)
        if start == end:
            return rounds
        known = _defined(state, _each("changes", rounds))
        for index in range(start, end):
            if isinstance(reply := entries[index], ModelReply):
                turn, start = entries[start:index], index + 1
                messages = render_turn(turn, self._target, known).messages + reply.messages
                length += len(messages)
                changes = [entry for entry in turn if isinstance(entry, ToolChange)]
                rounds.append(Round(reply, messages, length, start, *_spoken(turn), changes))
        self._entries, self._rounds = entries[:end], rounds
        return rounds


def _defined(state: ConversationState, changes: Iterable[ToolChange]) -> set[str]:
    return {name_of(tool) for tool in chain(state.tools, _each("added", changes))}


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """For how long two lists hold the very same objects."""
    differences = (
        index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one is not other
    )
    return next(differences, min(len(first), len(second)))


def _each(field: str, items: Iterable[object]) -> Iterable[Any]:
    return chain.from_iterable(map(attrgetter(field), items))


def messages_of(entries: Sequence[Item], state: ConversationState, target: Target) -> list[Json]:
    """Entries as the user gave them: without the system prompt, and with no split."""
    whole = [UserMessage(entry.parts) if isinstance(entry, UserMessage) else entry for entry in entries]
    rendered = Renderer(target).render(replace(state, entries=whole))
    return target.dialect.format.messages(rendered.body)[rendered.head :]


def render_turn(entries: Sequence[Item], target: Target, known: set[str]) -> RenderedTurn:
    """`known` names the tools that are defined so far, and gains those that this turn adds."""
    turn = _TurnBuilder(target, has_user=any(isinstance(entry, UserMessage) for entry in entries))
    for entry in entries:
        if isinstance(entry, ToolChange):
            turn.add_tool_change(entry, known)
        else:
            turn.add(entry)
    return turn.finish()


class _TurnBuilder:
    """Sorts a turn's entries into the order in which they are sent, which is that of the lists below."""

    def __init__(self, target: Target, has_user: bool) -> None:
        self._target = target
        # Some models ignore a system message that comes straight after a tool result.
        self._notices_as_system = has_user and target.dialect.takes_system_messages(target.rules)
        self._results: list[Json] = []
        self._lasting: list[Part] = []
        self._once: list[Part] = []  # for this call only
        self._reminders: list[str] = []  # instructions for this call only
        self._notices: list[str] = []
        self._tool_changes: list[Json] = []
        self._prefill: list[Json] = []

    def add(self, entry: Item) -> None:
        dialect = self._target.dialect
        match entry:
            case ToolResult():
                self._results.append(dialect.result(entry))
                if not dialect.results_hold_media:
                    self._lasting += [part for part in entry.parts if not isinstance(part, str)]
            case UserMessage():
                self._lasting += _split(entry) if self._target.rules.marker_field else entry.parts
            case Material():
                (self._once if entry.once else self._lasting).extend(entry.parts)
            case HistorySummary():
                self._lasting.append(tagged("earlier-conversation", entry.text))
            case Prefill() if prefills(self._target):
                self._prefill = dialect.assistant(entry.text, ())
            case Prefill():
                self._reminders.append(f"Begin your reply with exactly this text:\n{entry.text}")
            case Notice():
                self._add_notice(entry)

    def _add_notice(self, notice: Notice) -> None:
        if is_for_one_call(notice):
            self._reminders.append(notice.text)
        elif self._notices_as_system:
            self._notices.append(notice.text)
        else:
            self._lasting.append(tagged("system-notice", notice.text))

    def add_tool_change(self, change: ToolChange, known: set[str]) -> None:
        added = [self._target.tool(tool) for tool in change.added]
        self._tool_changes += self._target.dialect.tool_change(ToolChange(added, change.removed), known)
        known.update(map(name_of, added))

    def finish(self) -> RenderedTurn:
        dialect, rules = self._target.dialect, self._target.rules
        after: list[Json] = []
        clearing = None
        # Only one system message may stand between two turns.
        if self._notices or self._tool_changes:
            after = dialect.system_message(rules, self._notices, self._tool_changes)
        if not after and (clearing := self._self_clearing_reminder()):
            after = [clearing]
        else:
            self._once += [tagged("system-notice", text) for text in self._reminders]
        transient = len(self._once) + len(self._prefill)
        if self._once or clearing:
            transient += count_blocks(after, self._target)
        messages = self._spoken_messages() + after + self._prefill
        return RenderedTurn(messages, transient, self_clearing=bool(clearing) and not self._once)

    def _self_clearing_reminder(self) -> Json | None:
        """Bound thinking forbids taking a reminder out again, but the provider can hide it."""
        follows_something = self._results or self._lasting or self._once
        if self._reminders and self._target.rules.binds_thinking and follows_something:
            return self._target.dialect.reminder(self._target.rules, self._reminders)
        return None

    def _spoken_messages(self) -> list[Json]:
        dialect = self._target.dialect
        if dialect.one_user_message:
            spoken = [*self._results, *self._lasting, *self._once]
            return [dialect.user(spoken)] if spoken else []
        return self._results + [dialect.user(parts) for parts in (self._lasting, self._once) if parts]


def prefills(target: Target) -> bool:
    """A reply cannot be begun for a model that thinks first, so there the model is asked to begin so."""
    return target.dialect.takes_prefill and not target.rules.binds_thinking


def count_blocks(messages: Iterable[Json], target: Target) -> int:
    return sum(len(target.dialect.format.message_parts(message)) for message in messages)


def offered_tools(defined: list[Json], entries: Iterable[Item]) -> list[Json]:
    """The tools that the model may call after `entries`, sorted by name."""
    tools = {name_of(tool): tool for tool in defined}
    for entry in entries:
        if isinstance(entry, ToolChange):
            tools = {name: tool for name, tool in tools.items() if name not in entry.removed}
            tools |= {name_of(tool): tool for tool in entry.added}
    return [tools[name] for name in sorted(tools)]


def _split(user: UserMessage) -> list[Part]:
    first, *rest = user.parts
    if user.stable and isinstance(first, str) and first != user.stable:
        return [user.stable, first[len(user.stable) :], *rest]
    return user.parts


def _spoken(turn: Sequence[Item]) -> tuple[list[str], list[str]]:
    users = [entry for entry in turn if isinstance(entry, UserMessage)]
    texts = [part for user in users for part in _split(user) if isinstance(part, str)]
    return texts, [user.stable for user in users if user.stable]


def _declared(prefixes: list[str], texts: list[str]) -> list[str]:
    """The engine splits every text that starts with a declared one, which must not happen to a sent text."""
    shared = dict.fromkeys(filter(None, prefixes))
    for text in compress(texts, map(str.startswith, texts, repeat(tuple(shared)))):
        while text not in shared and (prefix := longest_prefix(text, list(shared))):
            del shared[prefix]
    return list(shared)
