"""Reads and writes batch files: one request a line, or the JSON body that creates a Message Batch."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from warmfront.bulk.batch import BatchRequest
from warmfront.wire import Json, batch_line, decode_body, encode_body
from warmfront.wire.batches import BATCH_FIELD
from warmfront.wire.undecoded import Undecoded

_LARGEST_BODY = 256 * 2**20  # Anthropic's limit for a batch


@dataclass(frozen=True)
class BatchItem:
    """One request of a file, in its envelope."""

    source: bytes
    value: Json
    field: str  # the one that holds the request's body
    request: BatchRequest

    def with_body(self, body: Json, **envelope: str) -> bytes:
        if body is self.request.body and not envelope:
            return self.source
        return encode_body(self.value | envelope | {self.field: body}, self.source)


class BatchFile:
    """Can be read any number of times. Raises `ValueError`, naming the place, for what is no batch."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is not a regular file. It is read twice, so a pipe will not do.")
        self._path = path
        self._body = self._as_one_body()

    def __iter__(self) -> Iterator[BatchItem]:
        if self._body:
            for number, source in enumerate(self._body[BATCH_FIELD].copy(), start=1):
                yield _item(bytes(source), f"{self._path}, request {number}")
            return
        with self._text() as file:
            for number, line in enumerate(file, start=1):
                # Joining files leaves their byte-order marks in the middle.
                if source := line.removeprefix("\ufeff").strip().encode():
                    yield _item(source, f"{self._path}, line {number}")

    @contextmanager
    def writer(self, path: Path) -> Iterator[Callable[[bytes], None]]:
        """Takes the items of a new file that is laid out as this one is."""
        opening, between, closing = b"", b"\n", b"\n"
        if self._body:
            others = {name: value for name, value in self._body.items() if name != BATCH_FIELD}
            opening = encode_body(others | {BATCH_FIELD: []}).removesuffix(b"]}") + b"\n"
            between, closing = b",\n", b"\n]}\n"
        with _replacing(path) as file:

            def write(item: bytes) -> None:
                file.write((between if file.tell() else opening) + item)

            yield write
            if file.tell():
                file.write(closing)

    def _as_one_body(self) -> Json | None:
        if self._path.stat().st_size > _LARGEST_BODY:
            return None
        with self._text() as file:
            first = next((line for line in file if line.strip()), "")
            if '"custom_id"' in first and f'"{BATCH_FIELD}"' not in first:
                return None  # which spares reading a file of lines whole
            text = first + file.read()
        try:
            body = decode_body(text.encode(), BATCH_FIELD)
        except (ValueError, RecursionError):
            return None
        return body if isinstance(body.get(BATCH_FIELD), Undecoded) else None

    @contextmanager
    def _text(self) -> Iterator[IO[str]]:
        try:
            with self._path.open(encoding="utf-8-sig") as file:
                yield file
        except UnicodeError:
            raise ValueError(f"{self._path} is not UTF-8 text, which the providers require") from None


def _item(source: bytes, place: str) -> BatchItem:
    try:
        value = decode_body(source)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{place}: not one JSON object ({error})") from None
    found = batch_line(value)
    if found is None:
        raise ValueError(f"{place}: a request needs `custom_id`, and `params` or else `url` and `body`")
    return BatchItem(source, value, found.field, BatchRequest(found.url, value[found.field]))


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file, private to its owner, that takes the place of `path` only once it is complete."""
    path = path.resolve()
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise ValueError(f"cannot write {path}: give a regular file in a folder that exists")
    with TemporaryDirectory(dir=path.parent, prefix=".warmfront-") as folder:
        draft = Path(folder, path.name)
        draft.touch(mode=0o600)
        with draft.open("wb") as file:
            yield file
        os.replace(draft, path)
