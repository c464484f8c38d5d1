"""The audit's HTML report on the proxy's own log."""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

from warmfront.journal import log_files

REFRESH_SECONDS = 30
_WAITING = b"""<!doctype html><meta charset="utf-8"><meta name="color-scheme" content="light dark">
<title>warmfront</title><p style="font: 1rem system-ui; margin: 3rem">No calls have been logged yet.</p>"""


class ReportFailed(Exception):
    """The audit did not produce a page."""


def audit_command(log: Path) -> list[str] | None:
    """None while the log is empty. -P keeps a `warmfront` folder in the working directory from being run."""
    files = [str(path) for path in log_files(log) if path.is_file() and path.stat().st_size]
    return [sys.executable, "-P", "-m", "warmfront", "audit", *files] if files else None


class LiveReport:
    """Audits in another process, so that no stream waits for it and its memory is given back."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._turn = asyncio.Lock()
        self._page = _WAITING
        self._made_from: list[tuple[Path, int]] = []
        self._rest_until = 0.0

    async def page(self) -> bytes:
        async with self._turn:
            sizes = [(path, path.stat().st_size) for path in log_files(self._log)]
            if sizes != self._made_from and time.monotonic() >= self._rest_until:
                started = time.monotonic()
                self._page, self._made_from = await self._audit(), sizes
                # A page left open on a large log would otherwise keep the machine's cores busy.
                took = time.monotonic() - started
                self._rest_until = started + 10 * took if took > REFRESH_SECONDS / 2 else 0.0
            return self._page

    async def _audit(self) -> bytes:
        if (command := audit_command(self._log)) is None:
            return _WAITING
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
                raise ReportFailed(errors.decode(errors="replace").strip()[-500:])
            return page.read_bytes()
