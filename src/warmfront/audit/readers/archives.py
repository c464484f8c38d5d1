"""Inspect's `.eval` files: zip archives with a JSON document for each sample."""

import io
import sys
from collections.abc import Iterator

from warmfront.audit.readers.rows import MAX_ROW, TOO_LONG, BadRow, NotALog, Row, decode

_ZIP = b"PK\x03\x04"
_FIRST_NAME = 30  # the offset of the first member's name
_FIRST_MEMBERS = (b"_journal/", b"header.json", b"samples/")


def is_eval_archive(head: bytes) -> bool:
    return head.startswith(_ZIP) and head.startswith(_FIRST_MEMBERS, _FIRST_NAME)


def eval_rows(stream: io.BufferedReader) -> Iterator[Row]:
    if sys.version_info >= (3, 14):
        import zipfile
    else:
        from backports.zstd import zipfile  # which can read members that are compressed with zstd

    try:
        with zipfile.ZipFile(stream) as archive:
            # A sample that was run again is stored again, and its name then leads to the last copy.
            for name in dict.fromkeys(archive.namelist()):
                if name.startswith("samples/"):
                    with archive.open(name) as member:
                        yield 1, 0, _sample(member.read(MAX_ROW + 1))
    except (zipfile.BadZipFile, RuntimeError) as error:  # the latter for a password or an unknown method
        raise NotALog(f"an unreadable archive ({error})") from None


def _sample(text: bytes) -> object:
    try:
        return decode(text) if len(text) <= MAX_ROW else BadRow(TOO_LONG)
    except BadRow as error:
        return error
