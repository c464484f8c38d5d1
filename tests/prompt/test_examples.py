"""Each example runs as a user would run it, against the fake provider on loopback."""

import gc
import io
import runpy
from pathlib import Path

import pytest

from tests.prompt.support import extends, text
from warmfront.prompt import serialize
from warmfront.testing import Failure, FakeProvider, Reply, ToolCall

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def provider(monkeypatch):
    provider = FakeProvider()
    with provider.serve() as url:
        for vendor, path in (("ANTHROPIC", ""), ("OPENAI", "/v1")):
            monkeypatch.setenv(f"{vendor}_BASE_URL", url + path)
            monkeypatch.setenv(f"{vendor}_API_KEY", "dummy")
        yield provider


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments, typed=""):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        gc.collect()  # a connection left open would otherwise warn in some later test
        return capsys.readouterr().out

    return run


def test_the_agent(provider, run, tmp_path):
    (tmp_path / "notes.txt").write_text(text(40_000))
    steps = [("list_folder", "."), ("read_file", "notes.txt"), ("read_file", "../other.txt")]
    provider.script(*[Reply(tool_calls=[ToolCall(name, {"path": path})]) for name, path in steps], "Notes.")
    assert "Notes." in run("agent.py", tmp_path, "What is here?")
    last = provider.calls[-1]
    assert last.usage.hit_rate > 0.95 and extends(last, provider.calls[0])
    assert "characters are left out" in serialize(last.body) and "outside the folder" in serialize(last.body)


def test_the_retrieval_chat_resumes_warm(provider, run, tmp_path):
    (tmp_path / "policy.md").write_text("\n## ".join(text(600, section) for section in range(8)))
    provider.reply = text(700)
    run("retrieval_chat.py", tmp_path, tmp_path / "chat.json", typed="refund policy?\n\nparcel?\ninvoice?\n")
    run("retrieval_chat.py", tmp_path, tmp_path / "chat.json", typed="warehouse?\n")
    before, last = provider.calls[-2:]
    assert last.usage.read == before.usage.read + before.usage.write > 1_000
    assert serialize(last.body).count("<document ") == 3 and last.usage.fresh > 1_800


def test_the_webhook(provider, run):
    shown = run("webhook.py").splitlines()
    written = provider.calls[0].usage.write
    assert shown[:5] == [
        "first blocks identical: True",
        "tails: ticket=42 time=10:00 | ticket=43 time=10:05",
        "blocks when undeclared: 1",
        "strip restores them: True",
        "input untouched: True",
    ]
    assert provider.calls[1].usage.read > 0.99 * written > 1_000


def test_the_webhook_fails_over(provider, run):
    provider.script(*[Failure(529, headers={"x-should-retry": "false"})])
    assert "failed over to gpt-6.1-sol, losing nothing" in run("webhook.py")
    assert "prompt_cache_breakpoint" in provider.calls[1].body["messages"][0]["content"][0]
