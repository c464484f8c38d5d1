"""Claude Code's transcripts. One reply is spread over several rows, each repeating its usage."""

import re
from typing import ClassVar

from msgspec import Raw, Struct
from msgspec.structs import replace

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.intake import Skip
from warmfront.audit.readers.kinds.agents import AgentReader, AgentThread, as_title, blocks_of
from warmfront.audit.readers.reader import Found, ReadingContext, elapsed, identity
from warmfront.audit.readers.times import Time
from warmfront.wire import FORMATS, Json

_OPEN_REPLIES = 1_000  # tool results and other agents' rows can fall between the rows of a reply
_WITHOUT_SESSION = ("summary", "file-history-snapshot")
# The start of a content's JSON shows what kind it is, without the time that decoding it takes.
_OPENING_BYTES = 256
_TOOL_RESULT = re.compile(rb'"tool_(?:use_id|result)"')
_TOOL_REFERENCE = re.compile(rb'"tool_reference"')
_SKILL = re.compile(rb'"Skill"')
_SKILL_ATTACHMENTS = ("command_permissions", "invoked_skills")
_FORMAT = FORMATS["anthropic"]


class _ClaudeMessage(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    usage: Json | None = None
    diagnostics: Json | None = None
    content: Raw = Raw()


class _ClaudeNote(Struct, rename="camel", gc=False):
    """The `attachment` or the `data` of a row."""

    type: str = ""
    hook_name: str | None = None
    is_initial: bool | None = None
    agent_id: str | None = None
    message: "ClaudeRow | str | None" = None  # in agent_progress: a row of the sub-agent's own transcript


class ClaudeRow(Struct, rename="camel", gc=False):
    type: str = ""
    session_id: str | None = None
    subtype: str | None = None
    timestamp: Time = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    agent_id: str | None = None
    cwd: str | None = None
    version: str | None = None
    permission_mode: str | None = None
    message: _ClaudeMessage | str | None = None
    attachment: _ClaudeNote | None = None
    data: _ClaudeNote | str | None = None
    ai_title: str | None = None
    custom_title: str | None = None


class _OpenReply(Struct, gc=False):
    """A reply of which more rows may come."""

    call: CallRecord
    thread: AgentThread
    message: _ClaudeMessage  # of the row with the latest counts
    ended: Time


class ClaudeCodeReader(AgentReader[ClaudeRow]):
    kind = "claude-code"
    shape: ClassVar[type] = ClaudeRow
    quick_shape: ClassVar[type | None] = ClaudeRow
    caveat = (
        "Dollars are at API prices, also on a subscription. Claude Code's transcripts leave out the calls "
        "that compact a history, and some versions log too few output tokens."
    )

    def __init__(self, context: ReadingContext) -> None:
        super().__init__(context)
        self._threads: dict[str, AgentThread] = {}  # by name
        self._replies: dict[str, _OpenReply] = {}
        self._titles: dict[str | None, str] = {}  # by session
        self._modes: dict[str, str] = {}  # the permission mode, by thread
        self._named_by_user: set[str | None] = set()

    @staticmethod
    def claims(row: Json) -> bool:
        if row.get("type") in _WITHOUT_SESSION or ("type" in row and "sessionId" in row):
            return True
        return row.get("type") in ("user", "assistant") and isinstance(row.get("message"), dict)

    def is_familiar(self, row: ClaudeRow) -> bool:
        return (row.session_id is not None and row.type != "") or row.type in _WITHOUT_SESSION

    def read(self, row: ClaudeRow, source: Source) -> Found:
        if row.type == "assistant":
            return self._read_reply(row, source)
        if row.type == "user":
            self._read_prompt(row, self._thread(row, source))
        elif isinstance(row.data, _ClaudeNote):
            return self._read_progress(row, row.data, source)
        elif row.attachment:
            self._read_attachment(row.attachment, self._thread(row, source))
        elif row.subtype == "compact_boundary":
            self._thread(row, source).compact()
        elif row.custom_title:
            self._titles[row.session_id] = as_title(row.custom_title)
            self._named_by_user.add(row.session_id)
        elif row.ai_title and row.session_id not in self._named_by_user:
            self._titles[row.session_id] = as_title(row.ai_title)
        return ()

    def finish(self) -> Found:
        return map(self._closed, self._replies.values())

    def _thread(self, row: ClaudeRow, source: Source) -> AgentThread:
        name = row.session_id or source.file
        if row.is_sidechain:
            name += f"/{row.agent_id or 'agents'}"
        if name not in self._threads:
            self._threads[name] = self.thread(name, row.cwd, is_subagent=bool(row.is_sidechain))
        return self._threads[name]

    def _read_prompt(self, row: ClaudeRow, thread: AgentThread) -> None:
        thread.asked = row.timestamp
        thread.blocks += 1
        if not isinstance(row.message, _ClaudeMessage):
            return
        content = row.message.content
        if _TOOL_RESULT.search(content, 0, _OPENING_BYTES):
            if _TOOL_REFERENCE.search(content, 0, _OPENING_BYTES):
                thread.events.add("tool-search")
        elif not row.is_meta:
            thread.note_prompt(content)
        if row.permission_mode:
            if self._modes.setdefault(thread.name, row.permission_mode) != row.permission_mode:
                thread.events.add("mode")
            self._modes[thread.name] = row.permission_mode
        if self.context.histories:
            thread.add_blocks("user", blocks_of(content))

    def _read_progress(self, row: ClaudeRow, note: _ClaudeNote, source: Source) -> Found:
        """The sub-agent's own file may hold the same calls. The ids of their replies make them count once."""
        if note.type != "agent_progress" or not isinstance(note.message, ClaudeRow):
            return ()
        inner = replace(note.message, session_id=row.session_id, cwd=row.cwd, version=row.version)
        inner.is_sidechain, inner.agent_id = True, note.agent_id
        inner.timestamp = inner.timestamp or row.timestamp
        return self.read(inner, source)

    def _read_attachment(self, note: _ClaudeNote, thread: AgentThread) -> None:
        # A process lists its skills as it starts. In the middle of a conversation, that is a new process.
        restarted = note.type == "skill_listing" and note.is_initial and not thread.compacted
        if thread.calls and (restarted or note.hook_name == "SessionStart:resume"):
            thread.events.add("resume")
        elif note.type in _SKILL_ATTACHMENTS:
            thread.events.add("skill")

    def _read_reply(self, row: ClaudeRow, source: Source) -> Found:
        message = row.message
        if not isinstance(message, _ClaudeMessage) or not message.usage or message.model == "<synthetic>":
            return ()
        key = message.id or str(source)
        reply = self._replies.get(key)
        if reply is None:
            reply = self._replies[key] = self._opened(row, message, source)
        elif _output(message) >= _output(reply.message):  # earlier rows can date from early in the stream
            reply.message = message
        reply.ended = row.timestamp
        self._note_content(reply.thread, message.content)
        message.content = Raw()  # it would keep its whole line in memory
        if len(self._replies) > _OPEN_REPLIES:
            return (self._closed(self._replies.pop(next(iter(self._replies)))),)
        return ()

    def _opened(self, row: ClaudeRow, message: _ClaudeMessage, source: Source) -> _OpenReply:
        thread = self._thread(row, source)
        thread.version = row.version or ""
        call = self.next_call(thread, source, _FORMAT.name, message.model or "")
        call.time, thread.asked = self.time(thread.asked or row.timestamp, source), None
        call.identity = identity(message.id) if message.id else 0
        if self.context.histories and thread.messages:
            call.body = {"messages": list(thread.messages)}
        return _OpenReply(call, thread, message, row.timestamp)

    def _note_content(self, thread: AgentThread, content: Raw) -> None:
        thread.blocks += 1
        if _SKILL.search(content, 0, _OPENING_BYTES):
            thread.events.add("skill")
        if self.context.histories:
            thread.add_blocks("assistant", blocks_of(content))

    def _closed(self, reply: _OpenReply) -> CallRecord | Skip:
        call, message = reply.call, reply.message
        response = {"usage": message.usage, "model": call.model, "diagnostics": message.diagnostics}
        call.usage = _FORMAT.usage(response)
        if call.usage is None:
            return Skip("bad", "its `usage` holds no valid token counts", call.source)
        call.duration = elapsed(call.time, self.time(reply.ended, call.source))
        call.title = self._titles.get(call.conversation, reply.thread.title)
        return call


def _output(message: _ClaudeMessage) -> float:
    output = message.usage.get("output_tokens") if message.usage else 0
    return output if isinstance(output, int | float) else 0
