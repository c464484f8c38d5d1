"""`warmfront audit`: from logs to what was spent, why the cache missed, and what to do next."""

import atexit
import gc
import io
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from warmfront.audit.processes import GC_THRESHOLD
from warmfront.audit.report import Cause, Report
from warmfront.audit.reports import data, gates
from warmfront.audit.reports.files import make_output_private, private_draft
from warmfront.audit.reports.progress import progress_bar
from warmfront.audit.reports.wording import printable
from warmfront.audit.termination import unwinding_on_termination

UNUSABLE, UNDER_RATE, CAUSE_FOUND, WORSE = 1, 3, 4, 5  # exit codes; 2 is a wrong command line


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


def _time(text: str) -> str:
    from warmfront.audit.window import read_time

    try:
        read_time(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return text


def _option(declared: str, help: str, **settings: Any) -> Any:
    """`declared` is the option as --help shows it, such as '--html FILE'."""
    flag, _, metavar = declared.partition(" ")
    return typer.Option(flag, metavar=metavar or None, help=help, **settings)


def command(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PATH",
            help="Log files, folders, globs, URLs, or - for standard input. Without any: the proxy's log.",
        ),
    ] = None,
    since: Annotated[
        str | None,
        _option("--since WHEN", "Start here: 2027-01-04, yesterday or 7d. In UTC.", parser=_time),
    ] = None,
    until: Annotated[
        str | None, _option("--until WHEN", "End here. A date includes that day.", parser=_time)
    ] = None,
    model: Annotated[str | None, _option("--model NAME", "Treat every call as this model's.")] = None,
    rules: Annotated[
        Path | None, _option("--rules FILE", "Add your own models and prices from a TOML file.")
    ] = None,
    scheduler: Annotated[
        str | None, _option("--scheduler ADDRESS", "Do the work on this Dask cluster.")
    ] = None,
    by: Annotated[
        str | None,
        _option("--by NAME", "Break the spend down by route, model, day, conversation or a tag."),
    ] = None,
    everything: Annotated[bool, _option("--all", "Print every route, cause and simulated bill.")] = False,
    as_json: Annotated[bool, _option("--json", "Print the report as JSON.")] = False,
    html: Annotated[Path | None, _option("--html FILE", "Also write a page to explore in a browser.")] = None,
    export: Annotated[
        Path | None, _option("--export FILE", "Also write one row per call, as .csv or .parquet.")
    ] = None,
    write_policy: Annotated[
        Path | None,
        _option("--write-policy FILE", "Also write a policy, so that new processes start out right."),
    ] = None,
    policy: Annotated[
        Path | None, _option("--policy FILE", "Say whether this policy still matches the prompts.")
    ] = None,
    no_replay: Annotated[
        bool, _option("--no-replay", "Do not simulate what each fix would save. Faster.")
    ] = False,
    fail_under: Annotated[
        float | None,
        _option(
            "--fail-under RATE",
            "Exit with 3 if a smaller share of the input was read from the cache.",
            parser=_rate,
        ),
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        _option("--fail-on CAUSE", "Exit with 4 if this cause, or 'any', is found.", callback=_causes),
    ] = None,
    baseline: Annotated[
        Path | None,
        _option("--baseline FILE", "Exit with 5 if caching got worse since this --json report."),
    ] = None,
) -> None:
    """Show what your LLM calls cost, and the one change that would save most.

    Providers charge far less for the start of a prompt that they saw a moment ago.
    The audit reads your logs and finds where you paid in full instead, and why. It sends nothing anywhere.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    selection = {"since": since, "until": until, "by": by}
    options = {"model": model, "replay": not no_replay, "scheduler": scheduler, "policy": policy}
    try:
        earlier = gates.read_baseline(baseline) if baseline else None
        report = _run(paths or _default_paths(), rules, html, export, write_policy, **selection, **options)
    except (ValueError, OSError) as error:
        for line in str(error).split("\n"):
            _complain(line)
        raise typer.Exit(UNUSABLE) from None
    _show(report, as_json, everything)
    for written in filter(None, (html, export, write_policy)):
        print(printable(f"Wrote {written}"), file=sys.stderr)
    raise typer.Exit(_check(report, fail_under, fail_on or [], earlier))


def _give_ordinary_mode(draft: Path, path: Path) -> None:
    """A policy holds no prompt text, and is for other accounts to load. It keeps the mode that it had."""
    if path.is_file():
        shutil.copymode(path, draft)
    elif draft != path:
        draft.unlink()
        draft.touch(exist_ok=False)  # under the user's umask


def _run(
    logs: list[str],
    rules: Path | None,
    html: Path | None,
    export: Path | None,
    new_policy: Path | None,
    **options: Any,
) -> Report:
    # An audit and its imports make millions of objects and hardly any cycles, even at the exit.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)

    from warmfront.audit import audit
    from warmfront.rules import Rulebook

    rulebook = Rulebook.from_file(rules) if rules else Rulebook.from_environment()
    # The files are opened first, so that a long run cannot end at a path that cannot be written.
    with unwinding_on_termination(), ExitStack() as stack:
        page = stack.enter_context(private_draft(html, logs)) if html else None
        if new_policy:
            options["write_policy"] = draft = stack.enter_context(private_draft(new_policy, logs))
            _give_ordinary_mode(draft, new_policy)
        on_call = None
        if export:
            write = data.exporter(str(export))
            on_call = stack.enter_context(write(stack.enter_context(private_draft(export, logs))))
        progress = stack.enter_context(progress_bar())
        report = audit(logs, rules=rulebook, progress=progress, on_call=on_call, **options)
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


def _show(report: Report, as_json: bool, everything: bool) -> None:
    make_output_private()
    if as_json:
        print(data.to_json(report))
    else:
        from warmfront.audit.reports.terminal import print_report

        print_report(report, everything=everything)


def _check(
    report: Report, fail_under: float | None, fail_on: list[str], earlier: gates.Baseline | None
) -> int:
    """Prints each check that fails. Returns the exit code."""
    checks = (
        (UNDER_RATE, "--fail-under", [] if fail_under is None else gates.below(report, fail_under)),
        (CAUSE_FOUND, "--fail-on", gates.found(report, fail_on)),
        (WORSE, "--baseline", gates.worse(report, earlier) if earlier else []),
    )
    for _, option, failures in checks:
        for failure in failures:
            _complain(f"{option}: {failure}")
    return next((code for code, _, failures in checks if failures), 0)


def _complain(line: str) -> None:
    print(f"warmfront audit: {printable(line)}", file=sys.stderr)
