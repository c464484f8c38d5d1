"""Runs every command from the interpreter of a plain install, as `make test-install` makes one."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from warmfront.cli import COMMANDS

WARMFRONT = Path(sys.executable).with_name("warmfront")
MODEL = "claude-sonnet-4-6"
used = set()


def run(*arguments):
    used.add(arguments[0])
    return subprocess.run([WARMFRONT, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def server(*arguments):
    used.add(arguments[0])
    with subprocess.Popen(
        [WARMFRONT, *arguments, "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def run_every_command():
    assert "Simulated" in run("demo")
    assert "$" in run("cost", MODEL, "--prefix", "20k", "--rate", "6/h")
    for name in ("one", "two"):
        messages = [{"role": "user", "content": "Hello"}]
        body = {
            "model": MODEL,
            "max_tokens": 9,
            "system": f"{name}\n" + "Be kind.\n" * 900,
            "messages": messages,
        }
        Path(f"{name}.json").write_text(json.dumps(body))
    assert (
        "system"
        in subprocess.run([WARMFRONT, "diff", "one.json", "two.json"], capture_output=True, text=True).stdout
    )
    used.add("diff")
    rows = [json.dumps({"custom_id": name, "params": body}) for name in ("one", "two")]
    Path("batch.jsonl").write_text("\n".join(rows))
    run("batch", "batch.jsonl", "--output", "marked.jsonl")
    assert "cache_control" in Path("marked.jsonl").read_text()
    check = ["check", "--model", MODEL, "--yes", "--pause", "0"]
    with server("mock") as mock, server("proxy", "--upstream", mock, "--log", "calls.jsonl") as proxy:
        run(*check, "--url", proxy)
        run("run", "--upstream", mock, "--no-audit", "--", WARMFRONT, *check)
    assert json.loads(run("audit", "calls.jsonl", "--json"))["requests"] == 4
    run("audit", "calls.jsonl", "--html", "report.html")
    assert "<svg" in Path("report.html").read_text()


if __name__ == "__main__":
    assert not any(map(find_spec, ("anthropic", "openai", "boto3", "google"))), "a vendor's SDK is installed"
    with tempfile.TemporaryDirectory() as home:
        os.chdir(home)
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(HOME=home, PATH=path, ANTHROPIC_API_KEY="dummy", LANG="C.UTF-8")
        run_every_command()
    assert used == set(COMMANDS), f"not tried: {set(COMMANDS) - used}"
    files = [path for path in Path(sysconfig.get_path("purelib")).rglob("*") if path.is_file()]
    size = sum(path.stat().st_size for path in files if path.suffix != ".pyc")
    print(f"Every command works from a plain install of {size / 1e6:.0f} MB, bytecode aside.")
