"""`warmfront batch`."""

import os
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Annotated, NoReturn

import typer

from warmfront.bulk.batch import PRIMED_FROM, BatchPlanner, BatchRequest, BatchSummary
from warmfront.rules import check_provider
from warmfront.wire import Json, batch_line, decode_body, encode_body

_TROUBLE = 2


def command(
    file: Annotated[
        Path, typer.Argument(help="Anthropic's or OpenAI's batch requests, one JSON object a line.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write the marked batch.")],
    prime: Annotated[
        Path | None,
        typer.Option(help="Also write a small batch to run first, which warms the shared prefixes."),
    ] = None,
    lifetime: Annotated[
        str, typer.Option(help="The markers' lifetime, such as 1h. By default the shortest.")
    ] = "",
    split: Annotated[
        bool,
        typer.Option("--split", help="Split texts on every model. Use it if no reply will be continued."),
    ] = False,
    provider: Annotated[str | None, typer.Option(help="Who will run it, if not the model's vendor.")] = None,
) -> None:
    """Add cache markers to a batch file, where its requests share a prefix."""
    if prime and prime.resolve() in (file.resolve(), output.resolve()):
        _fail("--prime needs a file of its own")
    if file.exists() and not file.is_file():
        _fail(f"{file} is not a regular file. It is read twice, so a pipe will not do.")
    try:
        planner = BatchPlanner(
            (line.request for line in _lines(file)),
            provider=provider and check_provider(provider),
            lifetime=lifetime,
            split=split,
        )
        primers = _write(planner, file, output, prime)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}")
    except ValueError as error:
        _fail(str(error))
    typer.echo(_described(planner.summary, output))
    if prime and primers:
        typer.echo(
            f"Wrote {_requests(primers)} to {prime}. Send that batch first, and this one once it has ended."
        )
    elif prime:
        typer.echo(f"Left {prime} empty: no prefix that can be marked is shared by {PRIMED_FROM} requests.")


@dataclass(frozen=True)
class _FileLine:
    source: bytes
    value: Json
    field: str  # the one that holds the request's body
    request: BatchRequest


def _lines(path: Path) -> Iterator[_FileLine]:
    with path.open("rb") as file:
        start = file.peek(2)[:2]
    encoding = "utf-16" if start in (BOM_UTF16_LE, BOM_UTF16_BE) else "utf-8-sig"  # as PowerShell saves it
    with path.open(encoding=encoding) as file:
        try:
            for number, text in enumerate(file, start=1):
                if source := text.strip().encode():
                    yield _line(source, f"{path}, line {number}")
        except UnicodeError:
            raise ValueError(f"{path} is not UTF-8 text") from None


def _line(source: bytes, place: str) -> _FileLine:
    try:
        value = decode_body(source)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{place}: not one JSON object ({error})") from None
    found = batch_line(value)
    if found is None:
        raise ValueError(f"{place}: a request needs `custom_id`, and `params` or else `url` and `body`")
    return _FileLine(source, value, found.field, BatchRequest(found.url, value[found.field]))


def _write(planner: BatchPlanner, file: Path, output: Path, prime: Path | None) -> int:
    """Gives the number of priming requests."""
    primers = 0
    with ExitStack() as stack:
        marked = stack.enter_context(_replacing(output))
        priming = stack.enter_context(_replacing(prime)) if prime else None
        for index, line in enumerate(_lines(file)):
            body = planner.mark(index, line.request)
            changed = body is not line.request.body
            marked.write(
                encode_body(line.value | {line.field: body}, line.source) if changed else line.source
            )
            marked.write(b"\n")
            if priming and (primer := planner.primer(index, line.request)):
                primers += 1
                value = line.value | {"custom_id": f"warmfront-prime-{primers}", line.field: primer}
                priming.write(encode_body(value, line.source) + b"\n")
        if not planner.summary.requests:
            raise ValueError(f"{file} holds no requests")
    return primers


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


def _described(summary: BatchSummary, output: Path) -> str:
    lines = [f"Wrote {_requests(summary.requests)} to {output}, {summary.marked:,} with new markers."]
    lines += [f"  {count:,} unchanged: {reason}." for reason, count in summary.unmarked.most_common()]
    if summary.marked:
        lines.append(
            f"At best, {summary.readable_tokens / summary.tokens:.0%} of about {summary.tokens:,} input "
            "tokens will be read from the cache. In a batch no hit is promised."
        )
    return "\n".join(lines)


def _requests(count: int) -> str:
    return "1 request" if count == 1 else f"{count:,} requests"


def _fail(message: str) -> NoReturn:
    typer.echo(f"warmfront batch: {message}", err=True)
    raise typer.Exit(_TROUBLE)
