"""From a stream of bytes to the JSON values in it, each with its line number."""

import codecs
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

Row = tuple[int, int, "bytes | BadRow"]  # line, offset, text

_OTHER_KINDS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet; unpack it first",
    b"BZh": "compressed with bzip2; use gzip, xz or zstd",
    b"%PDF": "a PDF document",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"PAR1": "a Parquet file; export it as JSON Lines",
    b"SQLite format": "a SQLite database; export its rows as JSON Lines",
    b"<": "HTML or XML",
}
_ARRAY = re.compile(rb"\s*\[\s*[{\]]")
_INDENTED = re.compile(rb"\s*\{[^\r\n]*[\r\n]")
_ONE_LINE_OBJECT = re.compile(rb'^\{.*\}[ \t\r]*$|\n\{"', re.M)
_BETWEEN_VALUES = re.compile(r"[\s,\[\]\ufeff]*")


class BadRow(ValueError):
    """A row that cannot be used. Like rows have the same message."""


class NotALog(ValueError):
    """The message says what the file is instead."""


def is_lines(stream: io.BufferedReader) -> bool:
    """Whether the stream is JSON Lines, as against an array or indented JSON."""
    head = stream.peek(BUFFER).removeprefix(codecs.BOM_UTF8)
    for magic, kind in _OTHER_KINDS.items():
        if head.startswith(magic):
            raise NotALog(f"not a log: it is {kind}")
    if head[257:262] == b"ustar":
        raise NotALog("not a log: it is a tar archive; unpack it first")
    if b"\0" in head[:512] and b'{"' not in head[:512]:
        raise NotALog("not a log: it is a binary file")
    if _ARRAY.match(head):
        return False
    if b"\n" not in head:
        return b"\r" not in head
    return not _INDENTED.match(head) or _ONE_LINE_OBJECT.search(head) is not None


def lines(stream: io.BufferedReader, start: int = 0, stop: int | None = None) -> Iterator[Row]:
    """The lines that begin from byte `start` up to `stop`, blank ones too, numbered from 1."""
    number, offset = 0, start
    if start:
        stream.seek(start - 1)
        offset += _pass_line(stream) - 1
    readline = stream.readline
    while (stop is None or offset < stop) and (line := readline(MAX_ROW)):
        number += 1
        size = len(line)
        if size == MAX_ROW and not line.endswith(b"\n"):
            size += _pass_line(stream)
            yield number, offset, BadRow(TOO_LONG)
        else:
            yield number, offset, line
        offset += size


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
        yield from _values(reader)


def _values(reader: io.TextIOWrapper) -> Iterator[Row]:
    decoder = json.JSONDecoder()
    text, position, line = "", 0, 1
    while True:
        gap = _BETWEEN_VALUES.match(text, position)
        start = gap.end() if gap else position
        line += text.count("\n", position, start)
        try:
            position = decoder.raw_decode(text, start)[1]
        except json.JSONDecodeError as error:
            text, position = text[start:], 0
            # No JSON token holds a line break, so an error ahead of one is not for want of text.
            broken = "\n" in text[error.pos - start :]
            if not broken and len(text) >= MAX_ROW:
                yield line, 0, BadRow(f"{TOO_LONG}; the rest of the file is not read")
                return
            if not broken and (more := reader.read(max(BUFFER, len(text)))):
                text += more
                continue
            if text:
                problem = f"not valid JSON ({error.msg}); the rest of the file is not read"
                place = line + text.count("\n", 0, error.pos - start)
                yield place, 0, BadRow(CUT_OFF if _ends_early(error) else problem)
            return
        except (RecursionError, ValueError):
            yield (
                line,
                0,
                BadRow("nested too deeply or holds a huge number; the rest of the file is not read"),
            )
            return
        yield line, 0, text[start:position].encode()
        line += text.count("\n", start, position)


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
