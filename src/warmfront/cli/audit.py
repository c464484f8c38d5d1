"""`warmfront audit`: from logs to hit rates, causes, dollars and simulated fixes."""

import atexit
import gc
import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, get_args

import typer

from warmfront.audit.report import Cause, Report
from warmfront.audit.reports import data, gates
from warmfront.audit.reports.progress import progress_bar
from warmfront.audit.reports.wording import printable
from warmfront.audit.termination import unwinding_on_termination

UNUSABLE, UNDER_RATE, CAUSE_FOUND, WORSE = 1, 3, 4, 5  # exit codes; 2 is a wrong command line
_OUTPUT, _CI = "Output", "Checks for CI"


def _rate(text: str) -> float:
    try:
        rate = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        rate = -1
    if not 0 <= rate <= 1:
        raise typer.BadParameter(f"{text!r} is not a rate. Write one from 0 to 1, such as 0.8, or 80%.")
    return rate


def _causes(given: list[str] | None) -> list[str]:
    known = (*get_args(Cause), "any")
    causes = [cause.strip() for item in given or () for cause in item.split(",")]
    for cause in causes:
        if cause not in known:
            raise typer.BadParameter(f"{cause!r} is not a cause. Choose from: {', '.join(known)}.")
    return causes


def command(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PATH",
            help="Log files, folders, globs, URLs, or - for standard input. Without any: the proxy's log.",
        ),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Read every call as one to this model.")
    ] = None,
    rules: Annotated[
        Path | None, typer.Option(metavar="FILE", help="TOML file of models, aliases and prices.")
    ] = None,
    no_replay: Annotated[
        bool, typer.Option("--no-replay", help="Leave out the simulated bills, which is faster.")
    ] = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Read the logs on this Dask cluster.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the report as JSON.", rich_help_panel=_OUTPUT)
    ] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Print every route, finding and skip.", rich_help_panel=_OUTPUT)
    ] = False,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write the report as one page.", rich_help_panel=_OUTPUT),
    ] = None,
    export: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Also write one row per call, as .csv or .parquet.", rich_help_panel=_OUTPUT
        ),
    ] = None,
    fail_under: Annotated[
        float | None,
        typer.Option(
            metavar="RATE", parser=_rate, help="Exit with 3 if the hit rate is lower.", rich_help_panel=_CI
        ),
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CAUSE",
            callback=_causes,
            help="Exit with 4 if this cause, or 'any', is found. May be repeated.",
            rich_help_panel=_CI,
        ),
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Exit with 5 if a hit rate fell or a cause is new since this --json report.",
            rich_help_panel=_CI,
        ),
    ] = None,
) -> None:
    """Show why the prompt cache misses, what that costs, and what a fix would save."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        earlier = gates.read_baseline(baseline) if baseline else None
        report = _run(paths or _default_paths(), model, rules, not no_replay, scheduler, html, export)
    except (ValueError, OSError) as error:
        for line in str(error).split("\n"):
            _complain(line)
        raise typer.Exit(UNUSABLE) from None

    if as_json:
        print(data.to_json(report))
    else:
        from warmfront.audit.reports.terminal import print_report

        print_report(report, everything=everything)
    for written in filter(None, (html, export)):
        print(printable(f"Wrote {written}"), file=sys.stderr)
    checks = (
        (UNDER_RATE, "--fail-under", [] if fail_under is None else gates.below(report, fail_under)),
        (CAUSE_FOUND, "--fail-on", gates.found(report, fail_on or ())),
        (WORSE, "--baseline", gates.worse(report, earlier) if earlier else []),
    )
    for _, option, failures in checks:
        for failure in failures:
            _complain(f"{option}: {failure}")
    raise typer.Exit(next((code for code, _, failures in checks if failures), 0))


def _run(
    paths: list[str],
    model: str | None,
    rules: Path | None,
    replay: bool,
    scheduler: str | None,
    html: Path | None,
    export: Path | None,
) -> Report:
    # An audit and its imports make millions of objects and hardly any cycles, even at the exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)

    from warmfront.audit import audit
    from warmfront.rules import Rulebook

    rulebook = Rulebook.from_file(rules) if rules else Rulebook.from_environment()
    # Both files are opened first, so that a long run cannot end at a path that cannot be written.
    with unwinding_on_termination(), ExitStack() as stack:
        page = stack.enter_context(_replacing(html, paths)) if html else None
        on_call = None
        if export:
            write = data.exporter(str(export))
            on_call = stack.enter_context(write(stack.enter_context(_replacing(export, paths))))
        progress = stack.enter_context(progress_bar())
        report = audit(
            paths, model=model, replay=replay, rules=rulebook, scheduler=scheduler,
            progress=progress, on_call=on_call,
        )  # fmt: skip
        if page:
            from warmfront.audit.reports.html import to_html

            page.write_text(to_html(report), encoding="utf-8")
    return report


def _default_paths() -> list[str]:
    from warmfront.journal import default_log_path, log_files

    runs = sorted((default_log_path().parent / "runs").glob("*.jsonl"))
    if files := [*log_files(default_log_path()), *runs]:
        print(printable(f"Reading the proxy's logs in {default_log_path().parent}"), file=sys.stderr)
        return [str(file) for file in files]
    raise ValueError(
        f"no log was named, and the proxy has written none to {default_log_path()}.\n"
        "Name a file, a folder or - for standard input, or record one with `warmfront run -- COMMAND`."
    )


@contextmanager
def _replacing(path: Path, logs: list[str]) -> Iterator[Path]:
    """Where to write, so that `path` is replaced only by a complete file."""
    if path.exists():
        # `--html a.jsonl b.jsonl` is an easy slip, and would cost the user a log.
        is_named = any(os.path.exists(log) and path.samefile(log) for log in logs)
        if is_named or path.suffix.lower() in (".jsonl", ".ndjson", ".json", ".har", ".gz", ".xz", ".zst"):
            raise ValueError(f"will not write over {path}, which looks like a log")
        if path.is_dir():
            raise ValueError(f"cannot write {path}: it is a folder")
        if not stat.S_ISREG(path.stat().st_mode):
            yield path
            return
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        draft.touch()
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from None
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _complain(line: str) -> None:
    print(f"warmfront audit: {printable(line)}", file=sys.stderr)
