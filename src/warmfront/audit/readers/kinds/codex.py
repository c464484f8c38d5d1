"""Codex's rollouts. They log a running total of tokens, and a fork opens with a copy of its parent."""

from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

from warmfront.accounts.record import Source
from warmfront.audit.readers.counts import inclusive_usage
from warmfront.audit.readers.kinds.agents import AgentReader, as_title, blocks_of
from warmfront.audit.readers.reader import Found, ReadingContext, elapsed, identity
from warmfront.audit.readers.rows import decode
from warmfront.audit.readers.times import Time
from warmfront.wire import Json

_TYPES = frozenset({"session_meta", "turn_context", "event_msg", "response_item", "compacted"})
_ITEM_FIELDS = ("content", "call_id", "name", "arguments", "input", "output", "summary", "encrypted_content")
_COPY_SECONDS = 1.0  # the rows that a fork inherits are all stamped within this time of it
_Count = Annotated[int, Meta(ge=0, le=2**62)]


class _CodexCounts(Struct, frozen=True, gc=False):
    input_tokens: _Count
    cached_input_tokens: _Count | None = None
    cache_write_input_tokens: _Count | None = None
    output_tokens: _Count = 0


class _CodexUsage(Struct, gc=False):
    total_token_usage: _CodexCounts | None = None
    last_token_usage: _CodexCounts | None = None


class _CodexSettings(Struct, gc=False):
    model: str | None = None
    service_tier: str | None = None


class _CodexPayload(_CodexSettings, gc=False):
    type: str = ""
    id: str | None = None
    forked_from_id: str | None = None
    turn_id: str | None = None
    role: str | None = None
    cwd: str | None = None
    cli_version: str | None = None
    thread_name: str | None = None
    source: Any = None
    info: _CodexUsage | None = None
    thread_settings: _CodexSettings | None = None
    # These are decoded only for a title or a history.
    message: Raw = Raw()
    replacement_history: Raw = Raw()
    content: Raw = Raw()
    call_id: Raw = Raw()
    name: Raw = Raw()
    arguments: Raw = Raw()
    input: Raw = Raw()
    output: Raw = Raw()
    summary: Raw = Raw()
    encrypted_content: Raw = Raw()

    def item(self) -> Json:
        """As it stands in a request's `input`."""
        fields = {name: decode(text) for name in _ITEM_FIELDS if len(text := getattr(self, name))}
        return {"type": self.type, **({"role": self.role} if self.role else {}), **fields}


class _CodexRow(Struct, gc=False):
    type: str
    payload: _CodexPayload
    timestamp: Time = None


class CodexReader(AgentReader[_CodexRow]):
    kind = "codex"
    shape = quick_shape = _CodexRow
    caveat = "Dollars for Codex are at API prices, also on a subscription."

    def __init__(self, context: ReadingContext) -> None:
        super().__init__(context)
        self._thread = self.thread("", None)
        self._parent = self._turn = self._model = ""
        self._tier: str | None = None
        self._forked: float | None = None
        self._total: _CodexCounts | None = None
        self._started: Time = None  # when the request that is being answered was sent
        self._history: list[Json] = []  # what that request held

    @staticmethod
    def claims(row: Json) -> bool:
        return isinstance(row.get("payload"), dict) and "type" in row and "timestamp" in row

    def is_familiar(self, row: _CodexRow) -> bool:
        return row.type in _TYPES

    def read(self, row: _CodexRow, source: Source) -> Found:
        payload = row.payload
        if row.type == "response_item":
            self._read_item(payload, row.timestamp)
        elif payload.type == "token_count" and payload.info:
            return self._read_counts(payload.info, row.timestamp, source)
        elif row.type == "session_meta":
            self._open(payload, self.time(row.timestamp, source))
        elif row.type == "compacted":
            self._thread.compact()
            if self.context.histories:
                self._thread.messages = blocks_of(payload.replacement_history)
        elif row.type == "turn_context" or payload.type == "task_started":
            self._model, self._tier = payload.model or self._model, payload.service_tier or self._tier
            self._turn, self._started = payload.turn_id or self._turn, None
        else:
            self._read_event(payload)
        return ()

    def _read_event(self, event: _CodexPayload) -> None:
        if settings := event.thread_settings:
            self._model, self._tier = settings.model or self._model, settings.service_tier
        elif event.thread_name:
            self._thread.title = as_title(event.thread_name)
        elif event.type == "user_message":
            self._thread.note_prompt(event.message)

    def _read_item(self, item: _CodexPayload, stamp: Time) -> None:
        thread = self._thread
        if item.role in ("user", "developer") or item.type.endswith("_output"):
            thread.asked = stamp
        elif self._started is None:
            self._started, thread.asked = thread.asked or stamp, None
            self._history = list(thread.messages)
        if self.context.histories:
            thread.messages.append(item.item())

    def _open(self, meta: _CodexPayload, time: float | None) -> None:
        self._turn = meta.id or ""
        if meta.id == self._thread.name:
            self._thread.events.add("resume")
        elif not self._parent or meta.id != self._parent:
            is_subagent = isinstance(meta.source, dict) and "subagent" in meta.source
            self._thread = self.thread(meta.id or "", meta.cwd, is_subagent=is_subagent)
            self._forked, self._total = time if meta.forked_from_id else None, None
        self._thread.version = meta.cli_version or ""
        self._parent = meta.forked_from_id or ""

    def _read_counts(self, info: _CodexUsage, stamp: Time, source: Source) -> Found:
        last, total = info.last_token_usage, info.total_token_usage
        if last is None or not last.input_tokens or (total is not None and total == self._total):
            return ()  # the event is a repeat unless the running total has moved
        self._total = total
        call = self.next_call(self._thread, source, "responses", self._model)
        call.conversation = call.conversation or source.file
        call.usage = inclusive_usage(
            last.input_tokens,
            last.cached_input_tokens,
            last.cache_write_input_tokens,
            last.output_tokens,
            self._tier,
        )
        call.time, call.duration = self._timing(stamp, source)
        # Equal totals in unrelated sessions are different calls, so the turn is part of the identity.
        call.identity = identity(self._turn, total, last) if self._turn and total else 0
        call.body = {"input": self._history} if self._history else None
        self._started, self._history = None, []
        return (call,)

    def _timing(self, stamp: Time, source: Source) -> tuple[float | None, float | None]:
        end = self.time(stamp, source)
        if self._forked is not None and end is not None and end - self._forked < _COPY_SECONDS:
            self.context.caveats["fork"] = (
                "A Codex fork copies its parent's calls without their times. "
                "They count once when the parent's file is read too."
            )
            return None, None
        start = self.time(self._started or self._thread.asked, source) or end
        return start, elapsed(start, end)
