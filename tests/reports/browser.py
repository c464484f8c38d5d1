"""Headless Chromium. `python -m tests.reports.browser PICTURE` draws the README's picture."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_FLAGS = (
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--hide-scrollbars",
)  # fmt: skip


def find():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


def visit(page, *flags, size=(1200, 900), dark=False):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [
            find(), *_FLAGS, *["--no-sandbox"] * (os.geteuid() == 0), f"--user-data-dir={profile}",
            f"--window-size={size[0]},{size[1]}", f"--blink-settings=preferredColorScheme={0 if dark else 1}",
            *flags, Path(page).resolve().as_uri(),
        ]  # fmt: skip
        environment = {**os.environ, "HOME": profile}
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=180, env=environment
        ).stdout


def draw(picture):
    from tests.readers.samples import jsonl
    from tests.reports.traffic import day

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "simulated.jsonl").write_bytes(jsonl(day()))
        audit = [sys.executable, "-m", "warmfront", "audit", "simulated.jsonl", "--html", "report.html"]
        subprocess.run(audit, cwd=folder, check=True)
        visit(Path(folder, "report.html"), f"--screenshot={Path(picture).resolve()}", size=(1180, 1142))


if __name__ == "__main__":
    draw(sys.argv[1])
