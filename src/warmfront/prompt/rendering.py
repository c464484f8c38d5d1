"""A conversation's entries as a request without markers.

What an entry becomes depends only on the entries up to the next reply. That is why each request
extends the one before.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from warmfront.engine.declared import longest_prefix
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
)
from warmfront.prompt.material import tagged
from warmfront.prompt.target import Target
from warmfront.prompt.tools import name_of
from warmfront.wire import Json


class Rendered(NamedTuple):
    body: Json  # shares objects with the state
    transient: int  # blocks at the end that will not be sent again
    declared: list[str]  # the texts whose ends other conversations share
    answered: list[tuple[int, Reply]]  # each reply, after this many messages


class Turn(NamedTuple):
    """What stands between two replies."""

    messages: list[Json]
    transient: int
    self_clearing: bool  # what is for one call is in a form that the provider hides afterwards


def render(state: State, target: Target) -> Rendered:
    dialect = target.dialect
    messages: list[Json] = []
    answered: list[tuple[int, Reply]] = []
    known = {name_of(tool) for tool in state.tools}
    start = 0
    for index, entry in enumerate(state.entries):
        if isinstance(entry, Reply):
            messages += render_turn(state.entries[start:index], target, known).messages
            answered.append((len(messages), entry))
            messages += entry.messages
            start = index + 1
    last = render_turn(state.entries[start:], target, known)
    messages += last.messages

    system = [text for text in state.system if text]
    core = dialect.body(target.rules, system, [target.tool(tool) for tool in state.tools], messages)
    options = dict(state.options)
    body = dialect.limit(target.rules, options, options.pop("max_tokens", None))
    for field, value in core.items():
        body[field] = {**value, **body[field]} if isinstance(body.get(field), dict) else value
    if len(offered := offered_tools(state)) < len(known):
        body = dialect.restrict(body, [target.tool(tool) for tool in offered])
    head = len(dialect.format.messages(body)) - len(messages)
    return Rendered(
        dialect.with_model(body, state.model),
        last.transient,
        _declared(state),
        [(head + count, reply) for count, reply in answered],
    )


def messages_of(entries: Sequence[Entry], state: State, target: Target) -> list[Json]:
    """Entries as the user gave them: without the system prompt, and with no split."""
    whole = [User(entry.parts) if isinstance(entry, User) else entry for entry in entries]
    return target.dialect.format.messages(render(replace(state, system=[], entries=whole), target).body)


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


def offered_tools(state: State) -> list[Json]:
    """The tools that the model may call now, sorted by name."""
    tools = {name_of(tool): tool for tool in state.tools}
    for entry in state.entries:
        if isinstance(entry, ToolChange):
            tools = {name: tool for name, tool in tools.items() if name not in entry.removed}
            tools |= {name_of(tool): tool for tool in entry.added}
    return [tools[name] for name in sorted(tools)]


def _split(user: User) -> list[Part]:
    first, *rest = user.parts
    if user.stable and isinstance(first, str) and first != user.stable:
        return [user.stable, first[len(user.stable) :], *rest]
    return user.parts


def _declared(state: State) -> list[str]:
    """The engine cuts every text that starts with a declared one, which must not happen to a sent text."""
    users = [entry for entry in state.entries if isinstance(entry, User)]
    shared = dict.fromkeys(text for text in (*state.system[:2], *(user.stable for user in users)) if text)
    texts = [*state.system, *(part for user in users for part in _split(user) if isinstance(part, str))]
    for text in texts:
        while text not in shared and (prefix := longest_prefix(text, list(shared))):
            del shared[prefix]
    return list(shared)
