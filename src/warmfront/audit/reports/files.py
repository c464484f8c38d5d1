"""Where a report is written. A report can quote prompts, so only its owner may read it."""

import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_LOG_SUFFIXES = (".jsonl", ".ndjson", ".json", ".har", ".gz", ".xz", ".zst")


@contextmanager
def private_draft(path: Path, logs: list[str]) -> Iterator[Path]:
    """Gives a file to write to. It takes the place of `path` only once it is complete."""
    if path.exists():
        _refuse_to_replace(path, logs)
        if not path.is_file():  # a pipe, or a device such as /dev/stdout
            yield path
            return
    target = path.resolve()
    try:
        handle, name = tempfile.mkstemp(prefix=f".{target.name}.", suffix=".part", dir=target.parent)
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from None
    draft = Path(name)
    try:
        os.close(handle)
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _refuse_to_replace(path: Path, logs: list[str]) -> None:
    # `--html a.jsonl b.jsonl` is an easy slip, and would cost the user a log.
    is_audited = any(os.path.exists(log) and path.samefile(log) for log in logs)
    if is_audited or path.suffix.lower() in _LOG_SUFFIXES:
        raise ValueError(f"will not write over {path}, which looks like a log")
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")


def make_output_private() -> None:
    """With `> report.json` the shell makes the file, for all to read. One that is in use is left alone."""
    with suppress(OSError, AttributeError):  # not a file, not ours, or a system without such modes
        output = os.fstat(sys.stdout.fileno())
        if stat.S_ISREG(output.st_mode) and not output.st_size:
            os.fchmod(sys.stdout.fileno(), output.st_mode & stat.S_IRWXU)
