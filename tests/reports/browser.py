"""Headless Chromium. `python -m tests.reports.browser PICTURE` draws the picture for the docs."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright


def find():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium():
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find(), args=flags, env={**os.environ, "HOME": home}
        )
        yield browser
        browser.close()


def draw(picture):
    from tests.readers.samples import jsonl
    from tests.reports.traffic import week

    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        Path(folder, "simulated.jsonl").write_bytes(jsonl(week()))
        audit = [sys.executable, "-m", "warmfront", "audit", "simulated.jsonl", "--html", "report.html"]
        subprocess.run(audit, cwd=folder, check=True)
        page = browser.new_page(viewport={"width": 1160, "height": 900})
        page.goto(Path(folder, "report.html").as_uri())
        first_cause = page.locator(".cause").first.bounding_box()
        clip = {"x": 0, "y": 0, "width": 1160, "height": first_cause["y"] + first_cause["height"]}
        page.screenshot(path=picture, full_page=True, clip=clip)


if __name__ == "__main__":
    draw(sys.argv[1])
