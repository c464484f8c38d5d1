"""Codex's rollouts. They log a running total of tokens, and a fork opens with a copy of its parent."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.readers.kinds.claude_code import agent_route
from warmfront.audit.readers.reader import Context, Found, Reader, elapsed, identity, inclusive_usage
from warmfront.audit.readers.times import Time
from warmfront.wire import Json

_TYPES = frozenset({"session_meta", "turn_context", "event_msg", "response_item", "compacted"})
_COPY_SECONDS = 1.0  # the rows that a fork inherits are all stamped within this time of it
_Count = Annotated[int, Meta(ge=0, le=2**62)]


class _Counts(Struct, frozen=True, gc=False):
    input_tokens: _Count
    cached_input_tokens: _Count | None = None
    cache_write_input_tokens: _Count | None = None
    output_tokens: _Count = 0


class _Info(Struct, gc=False):
    total_token_usage: _Counts | None = None
    last_token_usage: _Counts | None = None


class _Payload(Struct, gc=False):
    type: str = ""
    id: str | None = None
    forked_from_id: str | None = None
    turn_id: str | None = None
    role: str | None = None
    model: str | None = None
    cwd: str | None = None
    source: Any = None
    info: _Info | None = None


class _Row(Struct, gc=False):
    type: str
    payload: _Payload
    timestamp: Time = None


class CodexReader(Reader[_Row]):
    kind = "codex"
    shape = _Row
    stateless = False
    skim = _Row
    caveat = "Dollars for Codex are at API prices, also on a subscription."

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._session = self._parent = self._lineage = self._model = ""
        self._route = self.kind
        self._forked: float | None = None
        self._total: _Counts | None = None
        self._asked: Time = None  # when the model was last given something to answer
        self._started: Time = None  # when the request that is being answered was sent
        self._compacted = False

    @staticmethod
    def claims(row: Json) -> bool:
        return isinstance(row.get("payload"), dict) and "type" in row and "timestamp" in row

    def is_familiar(self, row: _Row) -> bool:
        return row.type in _TYPES

    def read(self, row: _Row, source: Source) -> Found:
        payload = row.payload
        if row.type == "response_item":
            if payload.role in ("user", "developer") or payload.type.endswith("_output"):
                self._asked = row.timestamp
            elif self._started is None:
                self._started, self._asked = self._asked or row.timestamp, None
        elif payload.type == "token_count" and payload.info:
            return self._counted(payload.info, row.timestamp, source)
        elif row.type == "session_meta":
            self._open(payload, self.time(row.timestamp, source))
        elif row.type == "compacted":
            self._compacted = True
        elif row.type == "turn_context" or payload.type == "task_started":
            self._model = payload.model or self._model
            self._lineage = payload.turn_id or self._lineage
            self._started = None
        return ()

    def _open(self, meta: _Payload, time: float | None) -> None:
        self._lineage = meta.id or ""
        if not self._parent or meta.id != self._parent:
            is_subagent = isinstance(meta.source, dict) and "subagent" in meta.source
            self._session, self._route = meta.id or "", agent_route(self.kind, meta.cwd, is_subagent)
            self._forked, self._total = time if meta.forked_from_id else None, None
        self._parent = meta.forked_from_id or ""

    def _counted(self, info: _Info, stamp: Time, source: Source) -> Found:
        last = info.last_token_usage
        repeated = info.total_token_usage is not None and info.total_token_usage == self._total
        if last is None or repeated or not last.input_tokens:
            return ()
        self._total = info.total_token_usage
        end = self.time(stamp, source)
        start = self.time(self._started or self._asked, source) or end
        if self._forked is not None and end is not None and end - self._forked < _COPY_SECONDS:
            start = None
            self.context.caveats["fork"] = (
                "A Codex fork copies its parent's calls without their times. "
                "They count once when the parent's file is read too."
            )
        usage = inclusive_usage(
            last.input_tokens, last.cached_input_tokens, last.cache_write_input_tokens, last.output_tokens
        )
        exchange = CallRecord(
            source=source, kind=self.kind, format="responses", model=self._model, route=self._route,
            conversation=self._session or source.file, time=start, duration=elapsed(start, end), usage=usage,
            compacted=self._compacted,
            # Equal totals in unrelated sessions are different calls, so the turn is part of the identity.
            identity=identity(self._lineage, self._total, last) if self._lineage and self._total else 0,
        )  # fmt: skip
        self._started, self._compacted = None, False
        return (exchange,)
