"""What is never trimmed, and which calls are safe to repeat.

Tools are judged by the words in their names, so that the rules hold for agents that were never seen.
Each rule errs one way: keeping too much only costs money, and so does not inviting a repeat.
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from warmfront.rewrite.trim.failures import exit_code, reports_error
from warmfront.wire.tool_calls import CallPart, ResultPart, strings_in

_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Tools through which the model and a person speak. Some names run their words together, as `askuser` does.
_TALKING_TOOL = re.compile(
    r"""\b(?:
        ask | questions? | human | elicit\w* | clarif\w+ | confirm | confirmation | approval | feedback
      | answer | reply | respond | say | speak | tell | notify | finish | completion | task\ complete
      | (?:ask|contact|prompt|message|wait|await|wait\ for|to)\ ?(?:user|human|customer|operator)
      | (?:user|human|customer|operator)\ ?(?:input|prompt|answer|reply|response|message|choice)
      | (?:request|get|await|wait\ for)\ ?input | (?:send|post|final)\ ?(?:message|answer|response)
    )\b""",
    re.VERBOSE,
)
_INSTRUCTION_TOOL = re.compile(r"skill|instruction|guideline|playbook|\b(?:plan|polic(?:y|ies)|rules)\b")
# Whatever the tool is called, these arguments are the model's words to someone.
_SPOKEN_ARGUMENTS = ("answer", "message", "question", "reply", "response")
_INSTRUCTION_FILE = re.compile(
    r"""\b(?:skill|agents?|claude|gemini|qwen|instructions)(?:\.\w{1,20})?\.md\b  # CLAUDE.local.md too
      | \.\w{1,20}rules\b                                                         # .cursorrules
      | (?<![\w-])(?:skills|rules)[/\\]\S{0,200}\.mdc?\b""",
    re.VERBOSE | re.IGNORECASE,
)
_INSTRUCTION_TEXT = re.compile(r"\s*(?:<(?:skill|instructions)|---\s+name:)")
_USERS_TEXT = re.compile(
    r"\s*(?:the )?user(?: has|'s)? (?:answer|repl|respon|said|says|chose|selected|provided)", re.IGNORECASE
)
_USER_INTERRUPTS = "The user sent"  # Claude Code puts what is typed during a call into its result
_SHORT_ARGUMENT = 300  # characters: a path or a command, as against a file's content
# Characters. A failed command that prints more, such as a run of tests, is an agent's ordinary work.
# It goes like any other output, and its note gives the exit code.
_LONG_FAILURE = 2_000

# Only a name's first word is taken for its verb: later on, `list` and `view` are what gets changed.
_READING_VERB = re.compile(
    r"(?:read|get|ls|cat|show|find|grep|glob|look|fetch|describe|screenshot)\b"
    # These are nouns too, as in `list_clear`. They are verbs alone, or with a plural or a file as object.
    r"|(?:list|view|search|lookup)(?:$| .*(?:[^su]s|\bfile|\bdir|\bdirectory)$)"
)
# A second action, as in `find_and_modify`, or a read that uses something up, as in `get_next_job`.
_DOES_MORE = re.compile(
    r"\b(?:and|or|then|next|new|ack|add|append|apply|book|cancel|charge|claim|clear|create|delete|drop|edit"
    r"|exec|execute|insert|lock|mark|modify|move|pay|pop|post|put|refund|remove|replace|reset|run|save|send"
    r"|set|submit|update|upload|write)\b"
)
# Arguments that choose what a tool does, and those that give it something to send.
_ACTION_ARGUMENT = re.compile(r"\b(?:method|verb|action|operation|op|command)$")
_SENT_ARGUMENTS = ("body", "data", "form", "json", "payload")


def call_stays(call: CallPart, keep_tools: Iterable[str]) -> bool:
    """Whether the call and its result stay whole, whatever their age."""
    if call.fixed or _is_kept_tool(call.tool):
        return True
    if any(fnmatchcase(call.tool, pattern) for pattern in keep_tools):
        return True
    return _INSTRUCTION_FILE.search(short_arguments(call)) is not None


def input_stays(call: CallPart) -> bool:
    """Whether its long arguments are something that the model said."""
    given = call.input if isinstance(call.input, dict) else {}
    spoken = strings_in([given.get(name) for name in _SPOKEN_ARGUMENTS])
    return any(len(text) > _SHORT_ARGUMENT for text in spoken)


def result_stays(result: ResultPart) -> bool:
    text = result.text
    if result.fixed or result.error or _stays_as_error(result):
        return True
    return bool(_INSTRUCTION_TEXT.match(text) or _USERS_TEXT.match(text) or _USER_INTERRUPTS in text)


def _stays_as_error(result: ResultPart) -> bool:
    if exit_code(result):
        return len(result.text) < _LONG_FAILURE
    return reports_error(result.text)


def short_arguments(call: CallPart) -> str:
    """What a call is about: the start of each of its arguments."""
    return "\n".join(text[:_SHORT_ARGUMENT] for text in strings_in(call.input))


def only_reads(call: CallPart) -> bool:
    """False where in doubt, as with a shell."""
    # The server's name in `mcp__search__deploy` says nothing of what the tool does.
    return _is_reading(call.tool.rpartition("__")[2]) and not _asks_for_a_change(call.input)


def _asks_for_a_change(given: object) -> bool:
    """As `fetch` does with the method POST, which may stand among its options."""
    for name, value in given.items() if isinstance(given, dict) else ():
        if value and (name in _SENT_ARGUMENTS or _asks_for_a_change(value)):
            return True
        is_action = isinstance(value, str) and _ACTION_ARGUMENT.search(_words_of(name))
        if is_action and not _is_reading(value[:_SHORT_ARGUMENT]):
            return True
    return False


def _is_reading(name: str) -> bool:
    words = _words_of(name)
    return bool(_READING_VERB.match(words)) and not _DOES_MORE.search(words)


@lru_cache(maxsize=1024)
def _is_kept_tool(tool: str) -> bool:
    """Here the server's name counts, as in `mcp__skills__load`."""
    words = _words_of(tool)
    return bool(_TALKING_TOOL.search(words) or _INSTRUCTION_TOOL.search(words))


def _words_of(name: str) -> str:
    """`files_readText` gives "files read text"."""
    return " ".join(_NAME_WORD.findall(name)).lower()
