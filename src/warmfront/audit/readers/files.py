"""From what the user names to open streams of bytes: paths, folders, globs, pipes and URLs."""

import codecs
import glob
import gzip
import io
import json
import lzma
import os
import re
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from msgspec import Struct

from warmfront.audit.intake import UnreadableLog
from warmfront.compat import zstd

BUFFER = 1 << 18
MAX_WINDOW_BITS = 28  # a compressed file may ask for 2 ** 28 bytes of memory to be unpacked
READ_ERRORS = (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError, zstd.ZstdError)

_LOG_NAME = re.compile(
    r"\.(jsonl?|ndjson|har|log|eval|[ct]sv|ya?ml)([.-][\d.-]+)?(\.(gz|xz|zstd?))?$|\.(gz|xz|zstd?)$", re.I
)


class InputFile(Struct, frozen=True):
    """A file to be audited."""

    name: str  # as shown to the user
    location: str  # an absolute path or a URL, which means the same on every worker
    size: int


class _ByteSource(io.RawIOBase):
    """A stream over a function that returns the next bytes, or none at the end."""

    def __init__(self, next_piece: Callable[[], bytes]) -> None:
        self._next_piece = next_piece
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(self._next_piece())
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def _unxz(stream: IO[bytes]) -> Iterator[bytes]:
    """Unlike `LZMAFile`, this limits the memory that a file can ask for."""
    data = b""
    while data := data or stream.read(BUFFER):
        unpacker = lzma.LZMADecompressor(memlimit=1 << MAX_WINDOW_BITS)
        while not unpacker.eof:
            if unpacker.needs_input and not (data := data or stream.read(BUFFER)):
                raise EOFError
            piece, data = unpacker.decompress(data, BUFFER), b""
            if piece:
                yield piece
        data = unpacker.unused_data.lstrip(b"\0")  # another stream may follow, after padding


def _unpacked(stream: IO[bytes], magic: bytes) -> Callable[[], bytes] | None:
    # read1 hands over all that precedes the damage in a cut-off file.
    if magic.startswith(b"\x1f\x8b"):
        return partial(gzip.GzipFile(fileobj=stream).read1, BUFFER)
    if magic.startswith(b"\xfd7zXZ"):
        return partial(next, _unxz(stream), b"")
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        limits: dict[int, int] = {zstd.DecompressionParameter.window_log_max: MAX_WINDOW_BITS}
        return partial(zstd.ZstdFile(stream, options=limits).read1, BUFFER)
    return None


@contextmanager
def open_log(file: InputFile, buffer: int = BUFFER) -> Iterator[io.BufferedReader]:
    """The file as UTF-8. The stream can seek only if that is how the file is stored."""
    with ExitStack() as stack:
        raw: Any = _fsspec().open(file.location).open() if is_url(file.location) else io.FileIO(file.location)
        stream: Any = stack.enter_context(io.BufferedReader(raw, buffer))
        if next_piece := _unpacked(stream, stream.peek(6)[:6]):
            stream = io.BufferedReader(_ByteSource(next_piece), BUFFER)
        if stream.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), "replace")
            stack.enter_context(text)
            stream = io.BufferedReader(_ByteSource(lambda: text.read(BUFFER).encode()), BUFFER)
        yield stream


def open_private(path: str | Path) -> IO[bytes]:
    """Opens a scratch file to append to, which only its owner can read."""
    return open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600))


def is_url(name: str) -> bool:
    return re.match(r"[a-z][a-z0-9+]+://", name) is not None


def find_files(paths: Iterable[str | os.PathLike[str]], scratch: Path) -> list[InputFile]:
    """Each file once, in the order named. What can be read only once is copied into `scratch`."""
    files: dict[str, InputFile] = {}
    for number, path in enumerate([os.fspath(path) for path in paths]):
        try:
            found = list(_remote(path) if is_url(path) else _local(path, scratch / f"input-{number}"))
        except OSError as error:
            missing = isinstance(error, FileNotFoundError)
            reason = "no such file or folder" if missing else error.strerror or error
            raise UnreadableLog(f"{_shown(path) if is_url(path) else path}: {reason}") from error
        if not found:
            raise UnreadableLog(
                f"{path}: no log files there (*.jsonl, *.ndjson, *.json, *.har, *.log, *.csv, *.yaml)"
            )
        for file in found:
            files.setdefault(file.location, file)
    return list(files.values())


def _local(path: str, spool: Path) -> Iterator[InputFile]:
    if path == "-":
        yield _spooled("<stdin>", sys.stdin.buffer, spool)
        return
    is_pattern = glob.has_magic(path) and not os.path.exists(path)
    path = os.path.expanduser(path)
    for match in sorted(glob.glob(path, recursive=True)) if is_pattern else [path]:
        if os.path.isdir(match):
            inside = (str(Path(folder, name)) for folder, _, names in os.walk(match) for name in names)
            for name in sorted(filter(_LOG_NAME.search, inside)):
                if os.path.isfile(name):
                    yield _stored(name)
        elif os.path.isfile(match):
            yield _stored(match)
        else:
            with open(match, "rb") as pipe:
                yield _spooled(match, pipe, spool)


def _stored(path: str) -> InputFile:
    name = os.fsencode(path).decode(errors="replace")
    return InputFile(name, os.path.realpath(path), os.path.getsize(path))


def _spooled(name: str, stream: IO[bytes], spool: Path) -> InputFile:
    with open_private(spool) as copy:
        shutil.copyfileobj(stream, copy)
    return InputFile(name, str(spool), spool.stat().st_size)


def _remote(url: str) -> Iterator[InputFile]:
    try:
        system, path = _fsspec().url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise UnreadableLog(f"{_shown(url)}: {error}") from error
    named = False
    if glob.has_magic(path) and not url.startswith("http"):
        found = system.glob(path, detail=True)
    elif (info := system.info(path))["type"] == "file":
        found, named = {path: info}, True
    else:
        found = {
            name: info for name, info in system.find(path, detail=True).items() if _LOG_NAME.search(name)
        }
    for name, info in sorted(found.items()):
        if info["type"] == "file":
            location = url if named else system.unstrip_protocol(name)
            yield InputFile(_shown(location), location, info["size"] or 0)


def _shown(url: str) -> str:
    """A signed URL carries its credential, which no report may show."""
    return re.sub(r"(?<=//)[^/]*@|\?.*", "", url)


def _fsspec() -> Any:
    try:
        import fsspec  # type: ignore[import-untyped, unused-ignore]
    except ImportError as error:
        raise UnreadableLog("reading a URL needs fsspec: pip install 'warmfront[cluster]'") from error
    return fsspec
