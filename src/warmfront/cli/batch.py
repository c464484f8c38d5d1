"""`warmfront batch`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from warmfront.bulk.batch import BatchPlanner, BatchSummary
from warmfront.bulk.files import BatchFile
from warmfront.rules import check_provider

_TROUBLE = 2


def command(
    file: Annotated[Path, typer.Argument(help="A batch of Anthropic's or OpenAI's requests.")],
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
    try:
        batch = BatchFile(file)
        planner = BatchPlanner(
            (item.request for item in batch),
            provider=provider and check_provider(provider),
            lifetime=lifetime,
            split=split,
        )
        primers = _write(planner, batch, output, prime)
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
        typer.echo(f"Left {prime} empty: too few requests share a prefix for priming to pay.")


def _write(planner: BatchPlanner, batch: BatchFile, output: Path, prime: Path | None) -> int:
    """Gives the number of priming requests."""
    primers = 0
    with batch.writer(output) as write, batch.writer(prime) if prime else nullcontext() as write_primer:
        for index, item in enumerate(batch):
            write(item.with_body(planner.mark(index, item.request)))
            if write_primer and (primer := planner.primer(index, item.request)):
                primers += 1
                write_primer(item.with_body(primer, custom_id=f"warmfront-prime-{primers}"))
        if not planner.summary.requests:
            raise ValueError("the file holds no requests")
    return primers


def _described(summary: BatchSummary, output: Path) -> str:
    lines = [f"Wrote {_requests(summary.requests)} to {output}, {summary.marked:,} with new markers."]
    lines += [
        f"  {count:,} without new markers: {reason}." for reason, count in summary.unmarked.most_common()
    ]
    if summary.endings_unwritten:
        lines.append(f"Turned off the provider's own cache write for {_requests(summary.endings_unwritten)}.")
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
