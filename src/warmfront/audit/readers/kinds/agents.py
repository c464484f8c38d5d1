"""What the transcripts of coding agents share. They log token counts and messages, but not requests."""

from functools import lru_cache
from pathlib import PureWindowsPath
from typing import Any

from msgspec import Raw

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.readers.reader import Reader, Shape
from warmfront.audit.readers.rows import decode, objects_in
from warmfront.audit.readers.times import Time
from warmfront.wire import Json

TITLE_LENGTH = 80


class AgentThread:
    """One conversation of an agent or a sub-agent, and what has happened in it since its last call."""

    def __init__(self, name: str, route: str) -> None:
        self.name = name
        self.route = route
        self.title = ""
        self.version = ""  # of the agent's program
        self.calls = 0
        self.asked: Time = None  # when the model was last given something to answer
        self.compacted = False
        self.events: set[str] = set()
        self.blocks = 0
        self.messages: list[Json] = []  # kept only where the context asks for histories

    def compact(self) -> None:
        self.compacted, self.messages = True, []

    def note_prompt(self, prompt: Any) -> None:
        """The user typed something. Until the log names the conversation, the first such text does."""
        if self.calls:
            self.events.add("prompt")
        if self.title:
            return
        texts = [block["text"] for block in blocks_of(prompt) if isinstance(block.get("text"), str)]
        typed = [text for text in texts if not text.lstrip().startswith("<")]  # agents add context in tags
        if typed:
            self.title = as_title(typed[0])

    def add_blocks(self, role: str, blocks: list[Json]) -> None:
        """Extends a history in Anthropic's format, where one role's blocks in a row are one message."""
        if self.messages and self.messages[-1]["role"] == role:
            self.messages[-1] = {"role": role, "content": self.messages[-1]["content"] + blocks}
        elif blocks:
            self.messages.append({"role": role, "content": blocks})


class AgentReader(Reader[Shape]):
    """The base of readers of transcripts."""

    stateless = False

    def thread(self, name: str, folder: str | None, *, is_subagent: bool = False) -> AgentThread:
        project = project_name(folder or "")
        route = f"{self.kind}/{project}" if project else self.kind
        return AgentThread(name, f"{route} sub-agents" if is_subagent else route)

    def next_call(self, thread: AgentThread, source: Source, format: str, model: str) -> CallRecord:
        """A record of the thread's next call, with the clues that were noted since the last."""
        clues = {}
        if thread.version:
            clues["client_version"] = thread.version
        if thread.events:
            clues["event"] = ",".join(sorted(thread.events))
            thread.events.clear()
        if thread.blocks:
            clues["blocks"] = str(thread.blocks)
        call = CallRecord(
            source=source,
            kind=self.kind,
            format=format,
            model=model,
            route=thread.route,
            conversation=thread.name,
            title=thread.title,
            compacted=thread.compacted,
            clues=clues,
        )
        thread.calls += 1
        thread.compacted, thread.blocks = False, 0
        return call


@lru_cache(maxsize=256)
def project_name(folder: str) -> str:
    """The project that a working folder belongs to. A git worktree belongs to its repository."""
    path = PureWindowsPath(folder)  # which takes both kinds of slash
    names = list(path.parts[1:] if path.anchor else path.parts)
    for index, name in enumerate(names):
        # Codex keeps its worktrees at home, each with a folder that is named for the project.
        if name.endswith("worktrees") and ".codex" not in names:
            names[index:] = [name.removesuffix("worktrees").rstrip(".-_")]
            break
    meaningful = [name for name in names if name and not name.isdigit() and name != ".claude"]
    return meaningful[-1] if meaningful else ""


def as_title(text: str) -> str:
    title = " ".join(text[: 4 * TITLE_LENGTH].split())
    return title if len(title) <= TITLE_LENGTH else title[: TITLE_LENGTH - 3] + "..."


def blocks_of(content: Any) -> list[Json]:
    """A message's content, which may still be JSON text, as a list of blocks."""
    if isinstance(content, Raw):
        content = decode(content) if len(content) else None
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return objects_in(content)
