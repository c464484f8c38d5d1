"""From a stream of bytes to the JSON values in it, each with its line number."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from warmfront.audit.readers.files import BUFFER

MAX_ROW = 256 << 20  # bytes in one line, or in one value of an indented file
TOO_LONG = f"over the limit of {MAX_ROW >> 20} MB for one JSON value"
NOT_JSON = "not valid JSON"
CUT_OFF = "cut off before its end"

_REST_UNREAD = "; the rest of the file is not read"
# A small compressed file can unpack to more empty lines than could be passed in an hour.
_LINE_SAMPLE, _SHORTEST_MEAN_LINE = 100_000, 16

Row = tuple[int, int, Any]  # a line, an offset, and the value there or a `BadRow`

_OTHER_KINDS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet; unpack it, or save it as CSV",
    b"BZh": "compressed with bzip2; use gzip, xz or zstd",
    b"%PDF": "a PDF document",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"PAR1": "a Parquet file; export it as JSON Lines",
    b"SQLite format": "a SQLite database; export its rows as JSON Lines",
    b"<": "HTML or XML",
}
_JSON_START = re.compile(rb"\s*[\[{]")
_ARRAY = re.compile(rb"\s*\[\s*[{\]]")
_INDENTED = re.compile(rb"\s*\{[^\r\n]*[\r\n]")
_ONE_LINE_OBJECT = re.compile(rb'^\{.*\}[ \t\r]*$|\n\{"', re.M)
_BETWEEN_VALUES = re.compile(r"[\s,\[\]\ufeff]*")
_find_end = json.JSONDecoder().raw_decode


class BadRow(ValueError):
    """A row that cannot be used. Like rows have the same message."""


class NotALog(ValueError):
    """The message says what the file is instead."""


def refuse_other_files(head: bytes) -> None:
    """Raises `NotALog` for a file that its first bytes show to be something else."""
    for magic, kind in _OTHER_KINDS.items():
        if head.startswith(magic):
            raise NotALog(f"not a log: it is {kind}")
    if head[257:262] == b"ustar":
        raise NotALog("not a log: it is a tar archive; unpack it first")
    if b"\0" in head[:512] and b'{"' not in head[:512]:
        raise NotALog("not a log: it is a binary file")


def starts_as_json(head: bytes) -> bool:
    return _JSON_START.match(head) is not None


def is_json_lines(head: bytes) -> bool:
    """As against an array, or indented JSON."""
    if _ARRAY.match(head):
        return False
    if b"\n" not in head:
        return b"\r" not in head
    if head[: head.index(b"\n")].rstrip().endswith(b"}") and head.startswith(b"{"):
        return True  # the usual case, which the patterns below would take long to find
    return not _INDENTED.match(head) or _ONE_LINE_OBJECT.search(head) is not None


def lines(
    stream: io.BufferedReader, start: int = 0, stop: int | None = None
) -> Iterator[tuple[int, int, bytes | BadRow]]:
    """The lines that begin from byte `start` up to `stop`, blank ones too, with their numbers and offsets."""
    number, offset = 0, start
    if start:
        stream.seek(start - 1)
        offset += _pass_line(stream) - 1
    while (stop is None or offset < stop) and (line := stream.readline(MAX_ROW)):
        number += 1
        size = len(line)
        if size == MAX_ROW and not line.endswith(b"\n"):
            size += _pass_line(stream)
            yield number, offset, BadRow(TOO_LONG)
        else:
            yield number, offset, line
        offset += size
        if number % _LINE_SAMPLE == 0 and offset - start < number * _SHORTEST_MEAN_LINE:
            raise NotALog(f"not a log: its first {number:,} lines are nearly all empty")


def _pass_line(stream: io.BufferedReader) -> int:
    size = 0
    while piece := stream.readline(BUFFER):
        size += len(piece)
        if piece.endswith(b"\n"):
            break
    return size


def values(stream: io.BufferedReader) -> Iterator[Row]:
    """The items of top-level arrays, and other top-level values, however they are laid out."""
    with io.TextIOWrapper(stream, "utf-8", "replace") as reader:
        text, position, line = "", 0, 1
        while True:
            gap = _BETWEEN_VALUES.match(text, position)
            start = gap.end() if gap else position
            line += text.count("\n", position, start)
            try:
                position = _find_end(text, start)[1]
                yield line, 0, decode(text[start:position].encode())
                line += text.count("\n", start, position)
            except json.JSONDecodeError as error:
                text, position = text[start:], 0
                # No JSON token holds a line break, so an error ahead of one is not for want of text.
                may_go_on = "\n" not in text[error.pos - start :] and len(text) < MAX_ROW
                if may_go_on and (more := reader.read(max(BUFFER, len(text)))):
                    text += more
                    continue
                if text:
                    yield line + text.count("\n", 0, error.pos - start), 0, _why_broken(error, len(text))
                return
            except (RecursionError, ValueError):
                yield line, 0, BadRow(f"nested too deeply or holds a huge number{_REST_UNREAD}")
                return


def _why_broken(error: json.JSONDecodeError, size: int) -> BadRow:
    if size >= MAX_ROW:
        return BadRow(TOO_LONG + _REST_UNREAD)
    return BadRow(CUT_OFF if _ends_early(error) else f"{NOT_JSON} ({error.msg}){_REST_UNREAD}")


def decode(text: bytes | str | msgspec.Raw) -> Any:
    try:
        try:
            return msgspec.json.decode(text)
        except ValueError:
            # JavaScript logs hold halves of emoji, and Python's hold NaN. Neither should cost a call.
            lenient = text if isinstance(text, str) else bytes(text).decode("utf-8-sig", "replace")
            value = json.loads(lenient.rstrip().removesuffix(","), parse_constant=lambda _: None)
            return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    except RecursionError:
        raise BadRow("nested too deeply") from None
    except json.JSONDecodeError as error:
        raise BadRow(CUT_OFF if _ends_early(error) else NOT_JSON) from None
    except ValueError:
        raise BadRow(NOT_JSON) from None


def _ends_early(error: json.JSONDecodeError) -> bool:
    return error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")


def embedded(value: Any) -> Any:
    """Many logs keep JSON inside a string. Any other value comes back as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return decode(value)
        except BadRow:
            pass
    return value


def objects_in(value: Any) -> list[dict[str, Any]]:
    """The objects in what should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
