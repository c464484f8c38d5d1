"""`warmfront run`"""

import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, echo

from warmfront.cli import serving
from warmfront.cli.options import CallOptions, with_option_groups


@with_option_groups
def command(
    program: Annotated[
        list[str], Argument(metavar="COMMAND", help="The command and its arguments, after --.")
    ],
    calls: CallOptions,
    audit: Annotated[bool, Option(help="Print the audit at the end, on standard error.")] = True,
) -> None:
    """Run a command with its LLM calls going through a proxy, then print the audit."""
    import asyncio

    from warmfront.proxy.codex import CodexRedirection
    from warmfront.proxy.command import run_command
    from warmfront.proxy.environment import Redirection
    from warmfront.proxy.server import serve
    from warmfront.proxy.upstreams import Upstreams, parse_upstreams

    serving.log_to_stderr()
    with serving.plain_errors():
        redirection = Redirection(os.environ, parse_upstreams(calls.upstream or ()))
        codex = CodexRedirection(program, redirection)
        upstreams = Upstreams(redirection.upstreams)
        path = (calls.log or _new_log()).expanduser().absolute()
        # No warnings of misses: the command may be drawing on the terminal, and the audit says the same.
        interceptor = calls.open_interceptor(log=path, warn=False)

    async def run() -> int:
        async with serve(interceptor, upstreams, grace=1) as url:
            port = int(url.rpartition(":")[2])
            return await run_command(codex.command(port), redirection.environment(port))

    try:
        code = asyncio.run(run())
    except OSError as error:
        echo(f"warmfront: cannot run {program[0]!r}: {error.strerror}", err=True)
        raise Exit(127 if isinstance(error, FileNotFoundError) else 126) from None
    finally:
        if calls.log is None and path.exists() and not path.stat().st_size:
            path.unlink()
    if audit:
        _print_audit(path)
    raise Exit(code)


def _new_log() -> Path:
    """A file for this run alone, so that its audit leaves out other runs, also simultaneous ones."""
    from warmfront.journal.files import data_folder

    data_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    return data_folder() / "runs" / f"run-{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{os.getpid()}.jsonl"


def _print_audit(log: Path) -> None:
    from warmfront.journal.files import keeps_lines
    from warmfront.proxy.report import audit_command

    if not keeps_lines(log):
        echo(f"warmfront: there is no audit, since the log {log} is not a file.", err=True)
        return
    if (auditing := audit_command(log)) is None:
        echo(
            "warmfront: no call to a model was logged. A program is seen only if it takes its base URL from "
            "ANTHROPIC_BASE_URL, OPENAI_BASE_URL or GOOGLE_GEMINI_BASE_URL.",
            err=True,
        )
        return
    echo(err=True)
    # Standard output stays the command's own, so that it can be piped.
    subprocess.run(auditing, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=False)
    echo(f"\nLog: {log}", err=True)
