import os

import pytest
from typer.testing import CliRunner

from tests.readers.samples import jsonl
from tests.reports.browser import chromium, find
from tests.reports.traffic import day
from warmfront.cli import build_app


@pytest.fixture(scope="session")
def rows():
    return list(day(conversations=6))


@pytest.fixture
def run(tmp_path, monkeypatch, rows):
    """Runs `warmfront audit` in a folder that holds `day.jsonl`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)
    (tmp_path / "day.jsonl").write_bytes(jsonl(rows))

    def run(*arguments, log=None):
        if log is not None:
            (tmp_path / "day.jsonl").write_bytes(jsonl(log))
        return CliRunner().invoke(build_app(("audit",)), ["audit", *arguments], catch_exceptions=False)

    return run


@pytest.fixture(scope="module")
def browser():
    if not find():
        if os.environ.get("CI"):
            pytest.fail("Chromium is missing: run `make browser`")
        pytest.skip("Chromium is not on PATH; `make browser` installs it")
    with chromium() as started:
        yield started
