"""What is never trimmed, and which calls are safe to repeat.

Tools are judged by the words in their names, so that the rules hold for agents that were never seen.
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from warmfront.wire.tool_calls import CallPart, ResultPart, strings_in

_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Tools that hear from the user, or load instructions.
_KEPT_TOOL = re.compile(
    r"\b(?:ask|questions?|human|elicit|clarif\w+|confirm|approval|feedback|plan"
    r"|user (?:input|prompt|answer|reply)|prompt user"
    r"|skills?|instructions?|guidelines?|polic(?:y|ies)|rules|playbook)\b"
)
_READING_TOOL = re.compile(
    r"\b(?:read|get|list|ls|cat|view|show|find|search|grep|glob|look|lookup|fetch|describe"
    r"|snapshot|screenshot)\b"
)
_CHANGING_TOOL = re.compile(
    r"\b(?:add|apply|book|cancel|charge|claim|create|delete|edit|exec|execute|insert|mark|move|next|pay|pop"
    r"|post|put|refund|remove|replace|reset|run|save|send|set|submit|update|upload|write)\b"
)
_INSTRUCTION_FILE = re.compile(
    r"\b(?:SKILL|AGENTS?|CLAUDE|GEMINI)\.md\b|instructions\.md\b|\.\w+rules\b|/(?:skills|rules)/\S*\.mdc?\b"
)
_INSTRUCTION_TEXT = re.compile(r"\s*(?:<(?:skill|instructions)|---\s+name:)")
# For the APIs whose results have no error flag.
_ERROR_TEXT = re.compile(
    r"""\s*(?:\w*(?:error|exception)\b|traceback\b|\{\s*["']error["']\s*:\s*["'{])""", re.I
)
_USER_INTERRUPTS = "The user sent"  # Claude Code puts what is typed during a call into its result
_SHORT_ARGUMENT = 300  # characters: a path or a command, as against a file's content


def call_stays(call: CallPart, keep_tools: Iterable[str]) -> bool:
    """Whether the call and its result stay whole, whatever their age."""
    if call.fixed or _KEPT_TOOL.search(_words_of(call.tool)):
        return True
    if any(fnmatchcase(call.tool, pattern) for pattern in keep_tools):
        return True
    return _INSTRUCTION_FILE.search(short_arguments(call)) is not None


def result_stays(result: ResultPart) -> bool:
    text = result.text
    is_error = result.error or _ERROR_TEXT.match(text)
    return bool(result.fixed or is_error or _INSTRUCTION_TEXT.match(text) or _USER_INTERRUPTS in text)


def short_arguments(call: CallPart) -> str:
    """What a call is about: the start of each of its arguments."""
    return "\n".join(text[:_SHORT_ARGUMENT] for text in strings_in(call.input))


def only_reads(tool: str) -> bool:
    """False where in doubt, as with a shell."""
    words = _words_of(tool)
    return bool(_READING_TOOL.search(words)) and not _CHANGING_TOOL.search(words)


@lru_cache(maxsize=1024)
def _words_of(tool: str) -> str:
    """`mcp__files__readText` gives "read text": the server's name says nothing of the tool."""
    return " ".join(_NAME_WORD.findall(tool.rpartition("__")[2])).lower()
