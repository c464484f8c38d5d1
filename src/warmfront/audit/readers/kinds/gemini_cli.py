"""Gemini CLI's sessions: one document, or a header and then a line for each message."""

from collections.abc import Iterable
from pathlib import PureWindowsPath
from typing import Any

from msgspec import Struct

from warmfront.accounts.record import Source
from warmfront.audit.readers.kinds.agents import AgentReader, as_title
from warmfront.audit.readers.reader import Found, ReadingContext, identity
from warmfront.audit.readers.rows import objects_in
from warmfront.audit.readers.times import Time
from warmfront.wire import Json, Usage

_MESSAGE_TYPES = ("user", "gemini", "info", "warning", "error")
_HASH_LENGTH = 64


class _GeminiCliCounts(Struct):
    input: int  # with what was read
    cached: int = 0
    tool: int = 0
    output: int = 0
    thoughts: int = 0


class _GeminiCliRow(Struct, rename="camel"):
    session_id: str | None = None
    kind: str | None = None
    summary: str | None = None
    id: str | None = None
    type: str | None = None
    timestamp: Time = None
    model: str | None = None
    tokens: _GeminiCliCounts | None = None
    content: Any = None


class GeminiCliReader(AgentReader[_GeminiCliRow]):
    kind = "gemini-cli"
    shape = _GeminiCliRow
    caveat = "Dollars for Gemini CLI are at API prices, also on a free or a paid plan."

    def __init__(self, context: ReadingContext) -> None:
        super().__init__(context)
        self._thread = self.thread("", None)

    @staticmethod
    def claims(row: Json) -> bool:
        if ("projectHash" in row and "sessionId" in row) or row.keys() in ({"$set"}, {"$rewindTo"}):
            return True
        return row.get("type") in _MESSAGE_TYPES and row.keys() >= {"id", "timestamp", "content"}

    def parts(self, row: Json) -> Iterable[Json] | None:
        session = row["$set"] if isinstance(row.get("$set"), dict) else row  # `$set` updates the header
        return (
            None
            if session is row and "messages" not in row
            else [session, *objects_in(session.get("messages"))]
        )

    def read(self, row: _GeminiCliRow, source: Source) -> Found:
        if row.session_id:
            self._thread = self.thread(row.session_id, _project(source), is_subagent=row.kind == "subagent")
        if row.summary:
            self._thread.title = as_title(row.summary)
        elif row.type == "user":
            self._thread.note_prompt(row.content)
        if not (counts := row.tokens) or not counts.input:
            return ()
        call = self.next_call(self._thread, source, "gemini", row.model or "")
        call.conversation = call.conversation or source.file
        call.time = self.time(row.timestamp, source)
        fresh = counts.input - counts.cached + counts.tool
        call.usage = Usage(counts.cached, 0, fresh, counts.output + counts.thoughts)
        # A message is logged again each time that it grows.
        call.identity = identity(call.conversation, row.id) if row.id else 0
        return (call,)


def _project(source: Source) -> str | None:
    """A session is kept in PROJECT/chats. Older versions have only a hash for PROJECT."""
    folder = PureWindowsPath(source.file).parent
    return folder.parent.name if folder.name == "chats" and len(folder.parent.name) != _HASH_LENGTH else None
