"""The audit's HTML report on the proxy's own log."""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

from warmfront.journal import log_files

REFRESH_SECONDS = 30
_REST = 10  # times as long as a slow audit took
_ERROR_SHOWN = 500  # characters


class ReportFailed(Exception):
    """The audit did not produce a page."""


def audit_command(log: Path) -> list[str] | None:
    """None while the log is empty. -P keeps a `warmfront` folder in the working directory from being run."""
    # Resolved, since /dev/stdout is another file in the audit's process.
    files = [str(path.resolve()) for path in log_files(log) if path.is_file() and path.stat().st_size]
    return [sys.executable, "-P", "-m", "warmfront", "audit", *files] if files else None


class LiveReport:
    """Audits in another process, so that no stream waits for it and its memory is given back."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._turn = asyncio.Lock()
        self._page = ""  # the last good one
        self._problem = ""  # why there is no newer one
        self._made_from: dict[Path, int] = {}  # the sizes of the log's files
        self._rest_until = 0.0

    async def page(self) -> bytes:
        """Always a page. If the audit fails, as when the log rotates under it, the last good one says so."""
        async with self._turn:
            if time.monotonic() >= self._rest_until:
                await self._update()
            return await asyncio.to_thread(self._render)

    async def _update(self) -> None:
        started = time.monotonic()
        try:
            sizes = {path: path.stat().st_size for path in log_files(self._log)}
            if sizes != self._made_from and (command := audit_command(self._log)):
                self._page, self._made_from = await self._audit(command), sizes
            self._problem = ""
        except (ReportFailed, OSError) as error:
            self._problem = str(error) or "it ended without a word"
        # A page left open on a large log would otherwise keep the machine's cores busy.
        took = time.monotonic() - started
        self._rest_until = started + _REST * took if took > REFRESH_SECONDS / 2 else 0.0

    def _render(self) -> bytes:
        from warmfront.audit.reports.html import as_live, waiting_page  # most proxies never need it

        return as_live(self._page or waiting_page(str(self._log)), REFRESH_SECONDS, self._problem).encode()

    async def _audit(self, command: list[str]) -> str:
        with tempfile.TemporaryDirectory(prefix="warmfront-") as folder:
            page = Path(folder) / "report.html"
            quiet, pipe = asyncio.subprocess.DEVNULL, asyncio.subprocess.PIPE
            process = await asyncio.create_subprocess_exec(
                *command, "--html", page, stdin=quiet, stdout=quiet, stderr=pipe
            )
            try:
                _, errors = await process.communicate()
            finally:
                if process.returncode is None:
                    process.terminate()
                    await process.wait()
            if process.returncode or not page.exists():
                raise ReportFailed(errors.decode(errors="replace").strip()[-_ERROR_SHOWN:])
            return await asyncio.to_thread(page.read_text, encoding="utf-8")
