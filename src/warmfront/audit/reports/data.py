"""The report as JSON, and its calls as CSV or Parquet."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, get_args

import msgspec
from msgspec.structs import astuple, fields

from warmfront.audit.report import REPORT_VERSION, CallRow, Report
from warmfront.audit.reports.wording import printable

Sink = Callable[[CallRow], None]

_BEYOND_ASCII = re.compile(r"[^\0-~]+")
_ROW_GROUP = 20_000
_FORMULA = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


class ExportError(ValueError):
    """The message names the cause."""


def to_json(report: Report) -> str:
    # ASCII only, so that no text from a log can steer the terminal that shows it.
    text = msgspec.json.format(msgspec.json.encode(report), indent=2).decode()
    return _BEYOND_ASCII.sub(lambda found: json.dumps(found[0]).strip('"'), text)


def exporter(name: str) -> Callable[[Path], AbstractContextManager[Sink]]:
    """What writes one row per call to a file, in the format that `name` ends in."""
    suffix = Path(name).suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise ExportError(f"cannot tell the format of {name}: its name must end in .csv or .parquet")
    return _csv if suffix == ".csv" else _parquet


@contextmanager
def _csv(path: Path) -> Iterator[Sink]:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(CallRow.__struct_fields__)

        def write(row: CallRow) -> None:
            time, *rest = astuple(row)
            stamp = (
                "" if time is None else datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
            )
            writer.writerow([stamp, *map(_cell, rest)])

        yield write


def _cell(value: object) -> object:
    if isinstance(value, str):
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(_FORMULA) else text
    if isinstance(value, bool):
        return str(value).lower()
    return round(value, 10) if isinstance(value, float) else value


@contextmanager
def _parquet(path: Path) -> Iterator[Sink]:
    try:
        import pyarrow as arrow  # type: ignore[import-untyped, unused-ignore]
        from pyarrow.parquet import ParquetWriter  # type: ignore[import-untyped, unused-ignore]
    except ImportError as error:
        raise ExportError("writing Parquet needs pyarrow: pip install 'warmfront[parquet]'") from error

    kinds = {int: arrow.int64(), float: arrow.float64(), bool: arrow.bool_()}
    columns = {
        field.name: kinds.get((*get_args(field.type), field.type)[0], arrow.string())
        for field in fields(CallRow)
    }
    columns["time"] = arrow.timestamp("us", "UTC")
    schema = arrow.schema(columns, metadata={"warmfront": str(REPORT_VERSION)})
    held: list[tuple[Any, ...]] = []

    with ParquetWriter(path, schema) as writer:

        def flush() -> None:
            if held:
                writer.write_table(arrow.table(list(map(list, zip(*held, strict=True))), schema=schema))
                held.clear()

        def write(row: CallRow) -> None:
            held.append((None if row.time is None else round(row.time * 1e6), *astuple(row)[1:]))
            if len(held) == _ROW_GROUP:
                flush()

        yield write
        flush()
