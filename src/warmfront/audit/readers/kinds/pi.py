"""The pi coding agent's sessions."""

from msgspec import Raw, Struct

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.readers.counts import native_format
from warmfront.audit.readers.kinds.agents import AgentReader, as_title, blocks_of
from warmfront.audit.readers.reader import Found, ReadingContext, elapsed, identity
from warmfront.audit.readers.times import Time
from warmfront.wire import Json, Usage

_TYPES = frozenset(
    {"session", "session_info", "message", "usage", "compaction", "branch_summary", "context_edit"}
    | {"model_change", "thinking_level_change", "custom", "custom_message", "label"}
)
_FORMATS = {
    "anthropic-messages": "anthropic",
    "openai-completions": "chat",
    "openai-responses": "responses",
    "openai-codex-responses": "responses",
    "azure-openai-responses": "responses",
    "bedrock-converse-stream": "converse",
    "google-generative-ai": "gemini",
    "google-vertex": "gemini",
}


class _PiCounts(Struct, rename="camel", gc=False):
    input: int  # without what was read or written
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write1h: int = 0

    def usage(self) -> Usage | None:
        """None for an aborted call, which logs zeros."""
        by_lifetime = {"1h": self.cache_write1h} if self.cache_write1h else {}
        usage = Usage(self.cache_read, self.cache_write, self.input, self.output, by_lifetime)
        return usage if usage.input else None


class _PiMessage(Struct, rename="camel", gc=False):
    role: str = ""
    api: str = ""
    model: str = ""
    usage: _PiCounts | None = None
    timestamp: Time = None  # of the request's start
    tool_call_id: str = ""
    content: Raw = Raw()


class _PiRow(Struct, gc=False):
    type: str
    timestamp: Time
    id: str | None = None
    cwd: str | None = None
    name: str | None = None
    message: _PiMessage | None = None
    # A call outside the conversation, to keep the cache warm or to summarise, stands in the row itself.
    kind: str | None = None
    model: str | None = None
    usage: _PiCounts | None = None


class PiReader(AgentReader[_PiRow]):
    kind = "pi"
    shape = quick_shape = _PiRow

    def __init__(self, context: ReadingContext) -> None:
        super().__init__(context)
        self._thread = self.thread("", None)
        self._model = self._api = ""  # of the last reply

    @staticmethod
    def claims(row: Json) -> bool:
        return "timestamp" in row and isinstance(row.get("type"), str) and row["type"] in _TYPES

    def is_familiar(self, row: _PiRow) -> bool:
        return row.type in _TYPES

    def read(self, row: _PiRow, source: Source) -> Found:
        if row.type == "session":
            self._thread = self.thread(row.id or "", row.cwd)
        elif row.type == "session_info" and row.name:
            self._thread.title = as_title(row.name)
        self._thread.name = self._thread.name or source.file
        call = self._read_message(row.message, row, source) if row.message else self._side_call(row, source)
        if row.type == "compaction":
            self._thread.compact()
        if call is None:
            return ()
        call.identity = identity(call.time, call.model, repr(call.usage)) if call.time else 0
        return (call,)

    def _read_message(self, message: _PiMessage, row: _PiRow, source: Source) -> CallRecord | None:
        thread, call = self._thread, None
        if message.usage and (usage := message.usage.usage()):
            self._model, self._api = message.model, message.api
            call = self.next_call(thread, source, self._format(message.model), message.model)
            call.usage, call.time = usage, self.time(message.timestamp or row.timestamp, source)
            call.duration = elapsed(call.time, self.time(row.timestamp, source))
            if thread.messages:  # pi has a format of its own, which is nearest to Anthropic's
                call.format, call.body = "anthropic", {"messages": list(thread.messages)}
        elif message.role == "user":
            thread.note_prompt(message.content)
        if self.context.histories:
            thread.add_blocks("assistant" if message.role == "assistant" else "user", _blocks(message))
        return call

    def _side_call(self, row: _PiRow, source: Source) -> CallRecord | None:
        if not row.usage or not (usage := row.usage.usage()):
            return None
        model, is_ping = row.model or self._model, row.kind == "cache_warm"
        return CallRecord(
            source=source,
            kind=self.kind,
            format=self._format(model),
            model=model,
            route=self._thread.route,
            conversation=self._thread.name if is_ping else "",  # a summary has a prompt of its own
            time=self.time(row.timestamp, source),
            usage=usage,
            is_ping=is_ping,
        )

    def _format(self, model: str) -> str:
        return (_FORMATS.get(self._api) if model == self._model else None) or native_format(model)


def _blocks(message: _PiMessage) -> list[Json]:
    blocks = list(map(_block, blocks_of(message.content)))
    if message.role == "toolResult":
        return [{"type": "tool_result", "tool_use_id": message.tool_call_id, "content": blocks}]
    return blocks


def _block(block: Json) -> Json:
    if block.get("type") == "toolCall":
        return {
            "type": "tool_use",
            "id": block.get("id"),
            "name": block.get("name"),
            "input": block.get("arguments"),
        }
    if block.get("type") == "image":
        source = {"type": "base64", "media_type": block.get("mimeType"), "data": block.get("data")}
        return {"type": "image", "source": source}
    return block
