"""Shows that a long audit is getting on."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """Shows how much is read on standard error, if that is a terminal, and leaves nothing behind."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, SpinnerColumn, TimeElapsedColumn

    columns = (
        SpinnerColumn("line"),
        "{task.description}",
        BarColumn(),
        DownloadColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("Reading", total=None)

        def advance(done: int, total: int) -> None:
            # One byte short of the total, so that the clock runs on through the diagnosis.
            stage = "Reading" if done < total else "Diagnosing"
            bar.update(task, completed=done, total=total + 1, description=stage)

        yield advance
