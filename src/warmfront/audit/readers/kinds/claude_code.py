"""Claude Code's transcripts. One reply is spread over several rows, each repeating its usage."""

from pathlib import PureWindowsPath

from msgspec import Struct

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Skip
from warmfront.audit.readers.reader import Context, Found, Reader, elapsed, identity
from warmfront.audit.readers.times import Time
from warmfront.wire import FORMATS, Json

_OPEN_REPLIES = 1_000  # tool results and other agents' rows can fall between the rows of a reply
_WITHOUT_SESSION = ("summary", "file-history-snapshot")
_read_usage = FORMATS["anthropic"].usage


class _Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    usage: Json | None = None


class _Row(Struct, rename="camel", gc=False):
    type: str
    session_id: str | None = None
    subtype: str | None = None
    timestamp: Time = None
    is_sidechain: bool | None = None
    agent_id: str | None = None
    cwd: str | None = None
    message: _Message | str | None = None


class _Thread(Struct, gc=False):
    """The main conversation of a session, or one sub-agent's."""

    name: str
    route: str
    asked: Time = None  # when the last user message or tool result was written
    compacted: bool = False


class _Reply(Struct, gc=False):
    exchange: CallRecord
    counts: Json
    ended: Time


def agent_route(agent: str, folder: str | None, is_subagent: bool = False) -> str:
    # Windows paths take both kinds of slash.
    project = PureWindowsPath(folder or "").name
    return agent + (f"/{project}" if project else "") + (" sub-agents" if is_subagent else "")


class ClaudeCodeReader(Reader[_Row]):
    kind = "claude-code"
    shape = _Row
    stateless = False
    skim = _Row
    caveat = (
        "Dollars are at API prices, also on a subscription. Claude Code's transcripts leave out the calls "
        "that compact a history, and some versions log too few output tokens."
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._threads: dict[tuple[str | None, bool, str | None], _Thread] = {}
        self._replies: dict[str, _Reply] = {}

    @staticmethod
    def claims(row: Json) -> bool:
        if row.get("type") in _WITHOUT_SESSION or ("type" in row and "sessionId" in row):
            return True
        return row.get("type") in ("user", "assistant") and isinstance(row.get("message"), dict)

    def is_familiar(self, row: _Row) -> bool:
        return row.session_id is not None or row.type in _WITHOUT_SESSION

    def read(self, row: _Row, source: Source) -> Found:
        if row.type == "assistant":
            return self._answer(row, source)
        if row.type == "user":
            self._thread(row, source).asked = row.timestamp
        elif row.subtype == "compact_boundary":
            self._thread(row, source).compacted = True
        return ()

    def finish(self) -> Found:
        return map(self._closed, self._replies.values())

    def _thread(self, row: _Row, source: Source) -> _Thread:
        key = (row.session_id, bool(row.is_sidechain), row.agent_id)
        thread = self._threads.get(key)
        if thread is None:
            name = (row.session_id or source.file) + (f"/{row.agent_id or 'agents'}" if key[1] else "")
            thread = self._threads[key] = _Thread(name, agent_route(self.kind, row.cwd, key[1]))
        return thread

    def _answer(self, row: _Row, source: Source) -> Found:
        message = row.message
        if not isinstance(message, _Message) or not message.usage or message.model == "<synthetic>":
            return ()
        key = message.id or str(source)
        if reply := self._replies.get(key):
            reply.ended = row.timestamp
            # Earlier rows can hold a count from early in the stream.
            if _output(message.usage) >= _output(reply.counts):
                reply.counts = message.usage
            return ()
        thread = self._thread(row, source)
        exchange = CallRecord(
            source=source, kind=self.kind, format="anthropic", model=message.model or "", route=thread.route,
            conversation=thread.name, time=self.time(thread.asked or row.timestamp, source),
            compacted=thread.compacted, identity=identity(key) if message.id else 0,
        )  # fmt: skip
        thread.asked, thread.compacted = None, False
        self._replies[key] = _Reply(exchange, message.usage, row.timestamp)
        if len(self._replies) > _OPEN_REPLIES:
            return (self._closed(self._replies.pop(next(iter(self._replies)))),)
        return ()

    def _closed(self, reply: _Reply) -> CallRecord | Skip:
        exchange = reply.exchange
        exchange.usage = _read_usage({"usage": reply.counts, "model": exchange.model})
        if exchange.usage is None:
            return Skip("bad", "its `usage` holds no valid token counts", exchange.source)
        exchange.duration = elapsed(exchange.time, self.time(reply.ended, exchange.source))
        return exchange


def _output(counts: Json) -> float:
    output = counts.get("output_tokens")
    return output if isinstance(output, (int, float)) else 0
