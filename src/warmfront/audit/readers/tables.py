"""Rows from files that are not JSON: CSV as spreadsheets save it, and VCR's YAML."""

import csv
import io
import re
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

from warmfront.audit.readers.rows import BadRow, NotALog, Row

# A line that names one of these columns is the header. Titles may stand above it.
_HEADER = re.compile(rb"usage.input.tokens|tokens.prompt", re.IGNORECASE)
COLUMNS = "all columns"  # in each row: the names in the header, since empty cells are left out
_DELIMITERS = ",;\t|"
_TWO_WAY_DATE = re.compile(r"\b(\d\d?)[./-](\d\d?)[./-](\d{4}|\d\d)\b(?![./-])")
_MONTHS = 12
_SERIAL_DATE = re.compile(r"[4-7]\d{4}([.,]\d+)?")  # days since _SERIAL_START, as a spreadsheet stores a date
_SERIAL_START = date(1899, 12, 30)
_DATE_COLUMNS = ("created_at", "usage_date_utc", "usage_time_utc")
_ZERO_FRACTION = re.compile(r"[.,]00?$")
_EXPONENT = re.compile(r"(\d)[.,](\d+)[eE]\+?(\d\d?)")
_GROUPED = re.compile(r"\d{1,3}([,.'\u2019\s]\d{2,3})*[,.'\u2019\s]\d{3}|\d+")

_CASSETTE = re.compile(rb"^interactions:\s*$", re.MULTILINE)
MAX_CASSETTE = 64 << 20
_MAX_ALIASES, _MAX_DEPTH = 16, 100  # past these, a small YAML file can unfold into more than memory holds


def is_csv(head: bytes) -> bool:
    return b'{"' not in head and _HEADER.search(head) is not None


def is_cassette(head: bytes) -> bool:
    return _CASSETTE.search(head) is not None


def csv_rows(stream: io.BufferedReader) -> Iterator[Row]:
    """Each row as a dict, with the names of its columns in lower case and its date in ISO 8601."""
    day_first = _is_day_first(stream.peek().decode(errors="replace"))
    with io.TextIOWrapper(stream, "utf-8-sig", "replace", newline="") as text:
        for lines_before, header in enumerate(text, 1):  # noqa: B007
            if _HEADER.search(header.encode()):
                break
        delimiter = max(_DELIMITERS, key=header.count)
        table = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
        try:
            names = list(map(_column_name, next(csv.reader([header], delimiter=delimiter))))
            for cells in table:
                row = {name: cell.strip() for name, cell in zip(names, cells, strict=False) if cell.strip()}
                if row and list(map(_column_name, cells)) != names:
                    yield lines_before + table.line_num, 0, _dated(row, day_first) | {COLUMNS: names}
        except csv.Error as error:
            yield lines_before + table.line_num, 0, BadRow(f"not valid CSV ({error}); the rest is not read")


def whole_number(row: dict[str, Any], column: str) -> int | None:
    """A count from a CSV row, however its thousands are separated. None for an empty cell."""
    if (cell := row.get(column)) is None:
        return None
    digits = _ZERO_FRACTION.sub("", str(cell))
    if (found := _EXPONENT.fullmatch(digits)) and len(found[2].rstrip("0")) <= int(found[3]) <= len(found[2]):
        digits = found[1] + found[2][: int(found[3])]  # no digit was rounded away
    if not _GROUPED.fullmatch(digits) or len(digits) > 20:
        raise BadRow(f"`{column}` is not a whole number")
    return int(re.sub(r"\D", "", digits))


def _column_name(cell: str) -> str:
    return re.sub(r"\W+", "_", cell.strip(' "\t\ufeff').lower())


def _is_day_first(text: str) -> bool | None:
    """Whether 01/02/2027 is in February, going by the file's other dates. None where they do not tell."""
    dates = [found for found in _TWO_WAY_DATE.finditer(text) if not text[found.start() - 1].isalpha()]
    day_first = any(int(found[1]) > _MONTHS for found in dates)
    month_first = any(int(found[2]) > _MONTHS for found in dates)
    return None if day_first == month_first else day_first


def _dated(row: dict[str, str], day_first: bool | None) -> dict[str, Any]:
    for column in row.keys() & _DATE_COLUMNS:
        cell = row[column]
        if _SERIAL_DATE.fullmatch(cell):
            since_epoch = timedelta(float(cell.replace(",", "."))) - (date(1970, 1, 1) - _SERIAL_START)
            row[column] = str(since_epoch.total_seconds())
        elif day_first is not None and (found := _TWO_WAY_DATE.match(cell)):
            day, month = found.group(1, 2) if day_first else found.group(2, 1)
            row[column] = f"20{found[3][-2:]}/{month}/{day}{cell[found.end() :]}"
    return row


def cassette_rows(stream: io.BufferedReader) -> Iterator[Row]:
    import yaml  # type: ignore[import-untyped, unused-ignore]

    text = stream.read(MAX_CASSETTE + 1)
    if len(text) > MAX_CASSETTE:
        raise NotALog(f"over the limit of {MAX_CASSETTE >> 20} MB for a cassette")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        aliases = depth = 0
        for event in yaml.parse(text, loader):
            aliases += isinstance(event, yaml.AliasEvent)
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if aliases > _MAX_ALIASES or depth > _MAX_DEPTH:
                raise NotALog(f"YAML with over {_MAX_ALIASES} aliases or {_MAX_DEPTH} levels is not read")
        cassette = yaml.load(text, loader)
    except yaml.YAMLError as error:
        raise NotALog(f"not valid YAML ({getattr(error, 'problem', None) or 'unreadable text'})") from None
    yield 1, 0, cassette
