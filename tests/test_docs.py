"""Runs every example in the manual against the fake provider."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from warmfront.testing import FakeProvider

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# Its examples need the frameworks' own environment, so tests/frameworks runs them.
RUN_ELSEWHERE = {"frameworks.md"}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, *languages):
    return [it for it in FENCE.findall(page.read_text(encoding="utf-8")) if it[0] in languages]


def run(arguments, cwd, environment=None):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env={**os.environ, **(environment or {})},
        capture_output=True, encoding="utf-8", check=False,
    )  # fmt: skip
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in RUN_ELSEWHERE and blocks(page, "python", "console")],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, tmp_path):
    with FakeProvider().serve() as url:
        environment = {
            "ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy",
            "OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "dummy",
        }  # fmt: skip
        script = tmp_path / "example.py"
        script.write_text("\n".join(code for _, code in blocks(page, "python")), encoding="utf-8")
        run([script], tmp_path, environment)
        for _, session in blocks(page, "console"):
            for command in re.findall(r"^\$ warmfront (.*)$", session, re.MULTILINE):
                assert run(["-m", "warmfront", *shlex.split(command, comments=True)], tmp_path, environment)


def test_the_readme_shows_what_the_demo_prints(tmp_path):
    [(_, shown)] = blocks(ROOT / "README.md", "text")
    assert run(["-m", "warmfront", "demo"], tmp_path).startswith(shown)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = FENCE.sub("", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings]


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/(?:guides/)?([\w-]+\.md)", PAGES[0].read_text(encoding="utf-8")))
    assert listed == {page.name for page in PAGES[1:]}
