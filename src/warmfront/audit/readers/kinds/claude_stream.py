"""What `claude -p --output-format stream-json` prints: a transcript's rows, and then the session's totals."""

from collections import Counter, defaultdict
from typing import Any

from msgspec import Struct, field

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Skip
from warmfront.audit.readers.counts import as_sum
from warmfront.audit.readers.kinds.claude_code import ClaudeCodeReader, ClaudeRow
from warmfront.audit.readers.reader import Found, ReadingContext, identity
from warmfront.rules.names import canonical
from warmfront.wire import Json, Usage


class _SessionCounts(Struct, rename="camel"):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0


class _StreamRow(ClaudeRow):
    session_id: str | None = field(default=None, name="session_id")
    parent: str | None = field(default=None, name="parent_tool_use_id")
    version: str | None = field(default=None, name="claude_code_version")
    totals: dict[str, _SessionCounts] | None = field(default=None, name="modelUsage")


class _StreamSession:
    def __init__(self) -> None:
        self.folder: str | None = None
        self.version: str | None = None
        self.result: _StreamRow | None = None  # the last: its totals include those of earlier turns
        self.source = Source("", 0)
        self.listed: dict[str, Counter[str]] = defaultdict(Counter)  # by model: tokens of calls with rows


class ClaudeStreamReader(ClaudeCodeReader):
    kind = "claude-stream"
    shape = quick_shape = _StreamRow
    caveat = (
        "Dollars are at API prices, also on a subscription. `claude -p` prints no row for some calls, so "
        "what its totals hold beyond the rows counts as one more request for each model."
    )

    def __init__(self, context: ReadingContext) -> None:
        super().__init__(context)
        self._sessions: dict[str, _StreamSession] = defaultdict(_StreamSession)

    @staticmethod
    def claims(row: Json) -> bool:
        return "type" in row and "session_id" in row and "sessionId" not in row

    def read(self, row: Any, source: Source) -> Found:
        session = self._sessions[row.session_id or source.file]
        row.cwd = session.folder = row.cwd or session.folder
        row.version = session.version = row.version or session.version
        row.is_sidechain, row.agent_id = bool(row.parent), row.parent
        if row.totals:
            session.result, session.source = row, source
        return list(map(self._listed, super().read(row, source)))

    def finish(self) -> Found:
        yield from map(self._listed, super().finish())
        for name, session in self._sessions.items():
            totals = session.result.totals if session.result else None
            for model, counts in (totals or {}).items():
                yield from self._rest(name, session, model, counts)

    def _listed(self, call: CallRecord | Skip) -> CallRecord | Skip:
        if isinstance(call, CallRecord) and (usage := call.usage):
            session = (
                self._sessions.get(call.conversation) or self._sessions[call.conversation.rpartition("/")[0]]
            )
            tokens = session.listed[canonical(call.model)]
            tokens.update(read=usage.read, write=usage.write, fresh=usage.fresh, output=usage.output)
        return call

    def _rest(self, name: str, session: _StreamSession, model: str, counts: _SessionCounts) -> Found:
        rest = Counter(
            read=counts.cache_read_input_tokens,
            write=counts.cache_creation_input_tokens,
            fresh=counts.input_tokens,
            output=counts.output_tokens,
        )
        rest -= session.listed[canonical(model)]  # which leaves no count below zero
        if rest:
            yield CallRecord(
                source=session.source,
                kind=self.kind,
                format="anthropic",
                model=model,
                route=self.thread(name, session.folder).route,
                usage=as_sum(Usage(rest["read"], rest["write"], rest["fresh"], rest["output"])),
                identity=identity(name, model, repr(counts)),
            )
