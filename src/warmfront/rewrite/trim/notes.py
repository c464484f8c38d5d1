"""The short texts that stand where something was trimmed. Their variable words come from what they replace.

A conversation that is under way depends on this wording, byte for byte. If it changes, so must
`records.VERSION`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from warmfront.rewrite.trim.failures import exit_code
from warmfront.rewrite.trim.words import names_in
from warmfront.wire.blocks import IMAGE_SIZE
from warmfront.wire.tool_calls import CallPart, ResultPart, strings_in

OPENING = "[Trimmed: "
_LONG_ARGUMENT = 400  # characters
_ARGUMENT_START = 100  # what stays of a long argument, so that the model still sees what the call did
_NAMES_SHARE, _MOST_NAMES_SIZE = 0.3, 4_000  # of the trimmed text, and in characters
_SAFE_TO_REPEAT = "Repeat the call to see them."
_NOT_TO_REPEAT = "It has run; use a read-only call to see them."

Span = tuple[int, int]  # where a name starts and ends in the trimmed text


class CalledTool(NamedTuple):
    """What a result's note says of its call."""

    name: str
    only_reads: bool  # with the input that it was given


def removable_text(part: CallPart | ResultPart) -> str:
    if isinstance(part, ResultPart):
        return part.text
    return "\n".join(text for text in strings_in(part.input) if len(text) >= _LONG_ARGUMENT)


def removable_size(part: CallPart | ResultPart) -> int:
    images = part.images if isinstance(part, ResultPart) else 0
    return len(removable_text(part).encode()) + images * IMAGE_SIZE


def is_note(part: CallPart | ResultPart) -> bool:
    return removable_text(part).startswith(OPENING, 0 if isinstance(part, ResultPart) else _ARGUMENT_START)


def choose_names(text: str, present: set[str]) -> list[Span]:
    """The names in `text` that the context would lose, as far as they fit. Adds them to `present`."""
    room = min(len(text) * _NAMES_SHARE, _MOST_NAMES_SIZE)
    spans, searched = [], 0
    for name in names_in(text):
        if name not in present and len(name) < room:
            searched = text.index(name, searched)
            spans.append((searched, searched + len(name)))
            present.add(name)
            room -= len(name) + 1
    return spans


def shortened(part: CallPart | ResultPart, tool: CalledTool, spans: Sequence[Span]) -> Any:
    """A result's new text, or a call's new input."""
    text = removable_text(part)
    names = " Names: " + " ".join(text[start:end] for start, end in spans) if spans else ""
    if isinstance(part, CallPart):
        return _short_input(part.input, [names])
    advice = _SAFE_TO_REPEAT if tool.only_reads else _NOT_TO_REPEAT
    failure = f", reporting failure with exit code {code}" if (code := exit_code(part)) else ""
    return f"{OPENING}{_amount(part)} from {tool.name}{failure}. {advice}{names}]"


def _amount(result: ResultPart) -> str:
    characters = f"{len(result.text):,} characters"
    if not result.images:
        return characters
    return f"{result.images} {'image' if result.images == 1 else 'images'} and {characters}"


def _short_input(given: Any, names: list[str]) -> Any:
    """The input keeps its shape. The first long argument takes the `names`."""
    if isinstance(given, dict):
        return {key: _short_input(value, names) for key, value in given.items()}
    if isinstance(given, list | tuple):
        return [_short_input(value, names) for value in given]
    if not isinstance(given, str) or len(given) < _LONG_ARGUMENT:
        return given
    rest = f"{len(given) - _ARGUMENT_START:,} more characters that the tool got."
    return f"{given[:_ARGUMENT_START]}{OPENING}{rest}{names.pop() if names else ''}]"
