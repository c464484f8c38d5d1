"""Cline's ui_messages.json: what one task showed on the screen, with a row for each request."""

from pathlib import PureWindowsPath
from typing import Any

from msgspec import Struct, ValidationError, convert

from warmfront.accounts.record import Source
from warmfront.audit.readers.counts import as_sum, native_format
from warmfront.audit.readers.kinds.agents import AgentReader
from warmfront.audit.readers.reader import Found, ReadingContext, identity
from warmfront.audit.readers.rows import BadRow, embedded
from warmfront.audit.readers.times import Time
from warmfront.wire import Json, Usage

_REQUEST = "api_req_started"
_SUMS = ("deleted_api_reqs", "subagent_usage")  # of requests that have no row of their own


class _ClineCounts(Struct, rename="camel"):
    tokens_in: int | None = None  # without what was read or written
    tokens_out: int | None = None
    cache_reads: int | None = None
    cache_writes: int | None = None
    api_protocol: str | None = None  # only Cline's forks write this, and they count the cache in `tokens_in`

    def usage(self) -> Usage:
        read, write, fresh = self.cache_reads or 0, self.cache_writes or 0, self.tokens_in or 0
        if self.api_protocol and fresh >= read + write:
            fresh -= read + write
        return Usage(read, write, fresh, self.tokens_out or 0, cache_reported=self.cache_reads is not None)


class _ClineRow(Struct, rename="camel"):
    ts: Time
    say: str | None = None
    ask: str | None = None
    text: str | None = None
    model_info: Json | None = None
    conversation_history_deleted_range: Any = None


class ClineReader(AgentReader[_ClineRow]):
    kind = "cline"
    shape = _ClineRow

    def __init__(self, context: ReadingContext) -> None:
        super().__init__(context)
        self._thread = self.thread("", None)
        self._model = ""
        self._deleted_range: Any = None

    @staticmethod
    def claims(row: Json) -> bool:
        return "ts" in row and row.get("type") in ("say", "ask")

    def read(self, row: _ClineRow, source: Source) -> Found:
        thread = self._thread
        thread.name = thread.name or PureWindowsPath(source.file).parent.name + f"/{row.ts}"
        self._model = str((row.model_info or {}).get("modelId") or self._model)
        if row.say == "user_feedback" or (row.say in ("task", "text") and not thread.calls):
            thread.note_prompt(row.text)
        elif row.ask in ("resume_task", "resume_completed_task"):
            thread.events.add("resume")
        if row.say != _REQUEST and row.say not in _SUMS:
            return ()
        usage = _usage(row.text)
        if not usage.input:  # cancelled before it was answered
            return ()
        thread.compacted = row.conversation_history_deleted_range not in (None, self._deleted_range)
        self._deleted_range = row.conversation_history_deleted_range
        call = self.next_call(thread, source, native_format(self._model), self._model)
        call.usage, call.time, call.identity = (
            usage,
            self.time(row.ts, source),
            identity(str(row.ts), row.text),
        )
        if row.say in _SUMS:
            call.usage, call.conversation = as_sum(usage), ""
        return (call,)


def _usage(text: str | None) -> Usage:
    try:
        return convert(embedded(text), _ClineCounts).usage()
    except ValidationError as error:
        raise BadRow(f"not a valid cline row: {error}") from None
