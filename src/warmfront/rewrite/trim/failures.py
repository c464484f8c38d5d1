"""Tells from a tool's result that the call failed, since several APIs have no flag for that."""

import re
from typing import Any

from msgspec import DecodeError
from msgspec.json import decode

from warmfront.wire.tool_calls import ResultPart

_END = 300  # characters at either end of a result, where a tool says how the call went
# The first words name a failure: "An error occurred", "14 validation errors", "<tool_use_error>", "KeyError".
_FAILED_OPENING = re.compile(
    r"""\s*[<\[(]?
    (?!(?:no|0|import|from|class)\ )  # a clean report, or source code
    (?:[\w.']+:?\ ){0,4}
    (?: [\w.]*(?:error|exception)(?:s?(?![\w./-])|\.(?!\w)|s?\.[\w.]+:\ )  # but no file such as errors.py
      | (?:traceback|failed|failure|fatal|timed\ out)\b
    )""",
    re.VERBOSE | re.IGNORECASE,
)
# "Exit code: 1", "exited with code 2", "exit status 3", "<returncode>4"
_EXIT_CODE = re.compile(
    r"(?:exit(?:ed with)?|return)[ _]?(?:code|status)[:> ]{1,3}(-?\d{1,10})", re.IGNORECASE
)
_NUMBER = re.compile(r"-?\d{1,10}")
# A field of a dict as Python prints it, or of JSON that was cut short. A long value gives only its start.
_PRINTED_FIELD = re.compile(r"""["'](\w+)["']: ?["']?([\w-]+|\{(?!\})|\[(?!\]))""")
_NOTHING = ("", "0", "false", "none", "null", "{}", "[]")


def exit_code(result: ResultPart) -> int:
    """That of the command whose output this is, or 0. The first counts: later ones are part of the output."""
    if result.exit_code is not None:
        return result.exit_code
    if fields := _fields(result.text):
        codes = [str(value) for name, value in fields if name in ("exitcode", "returncode")]
    else:
        codes = _EXIT_CODE.findall(_ends(result.text))
    return next(map(int, filter(_NUMBER.fullmatch, codes)), 0)


def reports_error(text: str) -> bool:
    return bool(_FAILED_OPENING.match(text[:_END])) or any(_tells_of_error(*each) for each in _fields(text))


def _ends(text: str) -> str:
    return f"{text[:_END]}\n{text[-_END:]}"


def _fields(text: str) -> list[tuple[str, Any]]:
    """Of an object, and of the objects directly in it. What lies deeper is the tool's data."""
    if not text[:_END].lstrip().startswith("{"):
        return []
    try:
        outer = decode(text)
        objects = [outer, *(value for value in outer.values() if isinstance(value, dict))]
        found = [field for each in objects for field in each.items()]
    except (DecodeError, RecursionError):
        found = _PRINTED_FIELD.findall(_ends(text))
    return [(name.lower().replace("_", ""), value) for name, value in found]


def _tells_of_error(name: str, value: Any) -> bool:
    match name:
        case "error" | "errors" | "iserror" | "errormessage" | "exception":
            return str(value).lower() not in _NOTHING
        case "success" | "ok":
            return str(value).lower() == "false"
        case "status":
            return str(value).lower() in ("error", "failed", "failure")
    return False
