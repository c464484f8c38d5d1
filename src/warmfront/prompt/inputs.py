"""Reading what a caller gives a conversation: options, content, documents and replies."""

from collections.abc import Iterable

from warmfront.prompt.attachments import native_part, read_mcp_result, result_parts
from warmfront.prompt.history import Item, Material, Notice, Prefill, UserMessage
from warmfront.prompt.material import as_text, document, listed
from warmfront.prompt.serializer import from_sdk
from warmfront.prompt.target import Target
from warmfront.rewrite.declared import checked_prefixes, longest_prefix
from warmfront.wire import Json, SegmentMemo, UnreadableRequest
from warmfront.wire.blocks import unmarked
from warmfront.wire.content import Part, ToolResult

_NO_OPTIONS = {
    **dict.fromkeys(
        ("messages", "input", "contents", "system", "instructions", "tools", "model"),
        "it comes from the Prompt and the conversation",
    ),
    **dict.fromkeys(
        ("repair", "keep_alive", "override", "log", "record", "holdout"), "give it to wrap(client, ...)"
    ),
    "stable": "give it to Prompt(...), or to chat.user(text, stable=[...])",
}


def read_options(options: Json) -> Json:
    fields = {}
    for name, value in options.items():
        if name in _NO_OPTIONS:
            raise TypeError(f"{name} is not an option: {_NO_OPTIONS[name]}")
        try:
            fields[name] = from_sdk(value)
        except TypeError as error:
            raise TypeError(f"{name}= is taken for a field of the request, but {error}") from None
    return fields


def user_entry(parts: list[Part], stable: str | Iterable[str]) -> UserMessage:
    if not parts:
        raise ValueError("a user message needs some text or another content part")
    prefixes = checked_prefixes([stable] if isinstance(stable, str) else stable)
    first = parts[0]
    return UserMessage(parts, (longest_prefix(first, prefixes) or "") if isinstance(first, str) else "")


def given_parts(content: object, target: Target) -> list[Part]:
    parts: list[Part] = []
    for given in listed(content):
        part = from_sdk(given)
        if isinstance(given, bytes) or not isinstance(part, str | dict):
            raise TypeError(f"content must be text or a list of content parts, not {type(given).__name__}")
        if isinstance(part, dict) and "role" in part:
            raise TypeError("this is a whole message: give it to chat.add(...), or give only its content")
        parts.append(native_part(part, target.dialect) or part)
    return parts


def _read_parts(content: object, target: Target) -> list[Part]:
    """Checked, and without markers."""
    [message] = checked([target.dialect.user([*given_parts(content, target), ""])], target)
    parts = [target.dialect.read_part(part) for part in target.dialect.format.message_parts(message)]
    return [part for part in parts if not isinstance(part, str) or part.strip()]


def read_result(call_id: str, content: object, error: bool, target: Target) -> ToolResult:
    """Content parts stay content parts. Any other data becomes JSON text."""
    given = from_sdk(content)
    if mcp_result := read_mcp_result(given):
        mcp_content, is_mcp_error = mcp_result
        return ToolResult(call_id, "", _read_parts(mcp_content, target), error or is_mcp_error)
    items = [
        unmarked(p) if isinstance(p, dict) else p for p in (given if isinstance(given, list) else [given])
    ]
    if parts := result_parts(items, target.dialect):
        return ToolResult(call_id, "", _read_parts(parts, target), error)
    return ToolResult(call_id, "", [as_text("" if content is None else content)], error)


def read_reply(given: object, target: Target) -> list[Json] | None:
    """None for a message that is not the model's."""
    dialect = target.dialect
    if not isinstance(given, dict):
        raise TypeError(f"add() takes a response or a message, not {type(given).__name__}")
    if given.get("error"):
        raise ValueError("this is an error, not a reply; the conversation is unchanged")
    if dialect.role(given) in ("user", "tool", "system", "developer"):
        return None
    messages = dialect.read_reply(given)
    if messages is None:
        raise ValueError(
            f"this is no response or message of the {dialect.name} format. Give the whole response, "
            "not its content; for another API, give the conversation format="
        )
    return checked(messages, target)


def checked(messages: list[Json], target: Target) -> list[Json]:
    """Without markers. One malformed message in the history would fail every later request."""
    format = target.dialect.format
    body = {format.messages_field: messages}
    try:
        format.outline(body, SegmentMemo())
    except UnreadableRequest:
        raise ValueError(f"this content does not have the shape of the {format.name} format") from None
    return format.messages(format.unmark(body))


def call_entries(
    target: Target, documents: object, notes: object, instruction: str | None, prefill: str | None, keep: bool
) -> list[Item]:
    for name, text in (("instruction", instruction), ("prefill", prefill)):
        if not isinstance(text, str | None):
            raise TypeError(f"{name} must be text, not {type(text).__name__}")
    parts = [part for given in listed(documents) for part in _document_parts(given, target)]
    texts = [as_text(note) for note in listed(notes) if note is not None]
    parts += [text for text in texts if text.strip()]
    entries: list[Item] = [Material(parts, once=not keep)] if parts else []
    if instruction and instruction.strip():
        entries.append(Notice(as_text(instruction), "history" if keep else "once"))
    if prefill and prefill.strip():
        entries.append(Prefill(as_text(prefill).rstrip()))  # trailing space is refused
    return entries


def _document_parts(given: object, target: Target) -> list[Part]:
    """The API's own document or image part stays one: as text, the model would get its base64."""
    if isinstance(given, bytes):
        raise TypeError("a document must be text, data or a content part, not bytes")
    if given is None or (isinstance(given, str) and not given.strip()):
        return []
    if not isinstance(given, str) and isinstance(native_part(from_sdk(given), target.dialect), dict):
        return _read_parts([given], target)
    return [document(given)]
