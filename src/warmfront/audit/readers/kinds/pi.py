"""The pi coding agent's sessions."""

from msgspec import Struct

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.readers.kinds.claude_code import agent_route
from warmfront.audit.readers.reader import Context, Found, Reader, elapsed, identity, native_format
from warmfront.audit.readers.times import Time
from warmfront.wire import Json, Usage

_TYPES = frozenset({
    "session", "message", "model_change", "thinking_level_change", "compaction", "branch_summary",
    "custom", "custom_message", "label", "session_info",
})  # fmt: skip
_FORMATS = {
    "anthropic-messages": "anthropic", "openai-completions": "chat", "openai-responses": "responses",
    "openai-codex-responses": "responses", "azure-openai-responses": "responses",
    "bedrock-converse-stream": "converse", "google-generative-ai": "gemini", "google-vertex": "gemini",
}  # fmt: skip


class _Counts(Struct, rename="camel", gc=False):
    input: int  # without what was read or written
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write1h: int = 0


class _Message(Struct, gc=False):
    api: str = ""
    model: str = ""
    usage: _Counts | None = None
    timestamp: Time = None  # of the request's start


class _Row(Struct, gc=False):
    type: str
    timestamp: Time
    id: str | None = None
    cwd: str | None = None
    message: _Message | None = None


class PiReader(Reader[_Row]):
    kind = "pi"
    shape = _Row
    stateless = False
    skim = _Row

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._session, self._route, self._compacted = "", self.kind, False

    @staticmethod
    def claims(row: Json) -> bool:
        return "timestamp" in row and isinstance(row.get("type"), str) and row["type"] in _TYPES

    def is_familiar(self, row: _Row) -> bool:
        return row.type in _TYPES

    def read(self, row: _Row, source: Source) -> Found:
        if row.type == "session":
            self._session, self._route = row.id or "", agent_route(self.kind, row.cwd)
        self._compacted = self._compacted or row.type == "compaction"
        message = row.message
        counts = message.usage if message else None
        # An aborted call logs zeros.
        if not message or not counts or not (counts.input or counts.cache_read or counts.cache_write):
            return ()
        start = self.time(message.timestamp or row.timestamp, source)
        by_ttl = {"1h": counts.cache_write1h} if counts.cache_write1h else {}
        usage = Usage(counts.cache_read, counts.cache_write, counts.input, counts.output, by_ttl)
        exchange = CallRecord(
            source=source, kind=self.kind, format=_FORMATS.get(message.api) or native_format(message.model),
            model=message.model, route=self._route, conversation=self._session or source.file, time=start,
            duration=elapsed(start, self.time(row.timestamp, source)), usage=usage,
            compacted=self._compacted, identity=identity(start, message.model, repr(counts)) if start else 0,
        )  # fmt: skip
        self._compacted = False
        return (exchange,)
