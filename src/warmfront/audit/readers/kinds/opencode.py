"""opencode's sessions, from `opencode export` or as one stored file for each message."""

from collections.abc import Iterable

from msgspec import Struct, field

from warmfront.accounts.record import Source
from warmfront.audit.readers.counts import native_format
from warmfront.audit.readers.kinds.agents import AgentReader, AgentThread, as_title
from warmfront.audit.readers.reader import Found, ReadingContext, elapsed, identity
from warmfront.audit.readers.rows import objects_in
from warmfront.audit.readers.times import Time
from warmfront.wire import Json, Usage


class _OpencodeCounts(Struct):
    input: int  # without what was read or written
    output: int = 0
    reasoning: int = 0
    total: int | None = None
    cache: dict[str, int] = {}

    def usage(self) -> Usage:
        read, write = self.cache.get("read", 0), self.cache.get("write", 0)
        # Versions differ on whether `output` includes the reasoning. The total tells, where there is one.
        is_included = self.total == self.input + read + write + self.output
        return Usage(read, write, self.input, self.output + (0 if is_included else self.reasoning))


class _OpencodeRow(Struct):
    """A session's `info`, or a message's."""

    id: str
    role: str | None = None
    session: str | None = field(default=None, name="sessionID")
    parent: str | None = field(default=None, name="parentID")
    model: str = field(default="", name="modelID")
    title: str = ""
    version: str = ""
    directory: str | None = None
    path: dict[str, str] = {}
    time: dict[str, Time] = {}
    tokens: _OpencodeCounts | None = None
    mode: str = ""


class OpencodeReader(AgentReader[_OpencodeRow]):
    kind = "opencode"
    shape = _OpencodeRow
    caveat = "Dollars for opencode are at API prices, also on a subscription."

    def __init__(self, context: ReadingContext) -> None:
        super().__init__(context)
        self._thread: AgentThread | None = None

    @staticmethod
    def claims(row: Json) -> bool:
        info = row.get("info")
        if isinstance(info, dict) and "messages" in row:
            return str(info.get("id")).startswith("ses")
        message = info if isinstance(info, dict) else row
        return "sessionID" in message and "role" in message

    def parts(self, row: Json) -> Iterable[Json] | None:
        if not isinstance(row.get("info"), dict):
            return None
        messages = [row, *objects_in(row.get("messages"))]
        return [step for message in messages for step in _steps(message)]

    def read(self, row: _OpencodeRow, source: Source) -> Found:
        if row.role is None:
            self._thread = self.thread(row.id, row.directory, is_subagent=bool(row.parent))
            self._thread.title, self._thread.version = as_title(row.title), row.version
            return ()
        if not row.tokens or not (usage := row.tokens.usage()).input:  # an aborted call logs zeros
            return ()
        if not self._thread or self._thread.name != row.session:
            self._thread = self.thread(row.session or source.file, row.path.get("cwd"))
        call = self.next_call(self._thread, source, native_format(row.model), row.model)
        call.usage, call.identity = usage, identity(row.id)
        call.time = self.time(row.time.get("created"), source)
        call.duration = elapsed(call.time, self.time(row.time.get("completed"), source))
        if row.mode == "compaction":
            call.conversation = ""  # a summary has a prompt of its own
            self._thread.compact()
        return (call,)


def _steps(message: Json) -> list[Json]:
    """A message of several steps took a call for each, but has only the last one's counts itself."""
    info = message.get("info")
    if not isinstance(info, dict):
        return []
    steps = [part for part in objects_in(message.get("parts")) if part.get("type") == "step-finish"]
    if len(steps) <= 1:
        return [info]
    earlier = [{**info, "id": step.get("id"), "tokens": step.get("tokens")} for step in steps[:-1]]
    return [*earlier, {**info, "tokens": steps[-1].get("tokens")}]
