"""`warmfront run`. Every vendor's variable points at loopback, so no default upstream is in reach."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest
from aiohttp import web

from tests.proxy.support import KEY, PATIENCE, WARMFRONT, Upstream, request, serving
from tests.proxy.test_process import audited
from warmfront.journal.files import data_folder
from warmfront.testing import FakeProvider

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

APPLICATION = """
import json, sys
import anthropic, openai
body = json.load(sys.stdin)
with anthropic.Anthropic() as claude, openai.OpenAI() as gpt:
    for _ in range(3):
        claude.messages.create(**body, extra_headers={"x-warmfront-route": "orders"})
    print(gpt.responses.create(model="gpt-6.1-sol", input="Hi").output_text)
sys.exit(3)
"""
PLAIN_APPLICATION = """
import os, sys, urllib.request
urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", sys.stdin.buffer.read())
"""


@pytest.fixture
def provider(monkeypatch):
    provider = FakeProvider()
    with provider.serve() as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{url}/claude")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/gpt/v1")
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield provider


def run(*arguments):
    command = [*WARMFRONT, "run", *arguments]
    return subprocess.run(
        command, input=json.dumps(request()), capture_output=True, text=True, timeout=PATIENCE
    )


def test_it_keeps_the_upstreams_and_the_exit_code_and_prints_this_runs_audit(provider):
    run("--no-audit", "--observe-only", "--", sys.executable, "-c", PLAIN_APPLICATION)
    assert provider.calls[0].body == request()
    done = run("--", sys.executable, "-c", APPLICATION)
    assert (done.returncode, done.stdout) == (3, "OK.\n")
    assert ("orders" in done.stderr, "4 requests" in done.stderr) == (True, True), done.stderr
    paths = [call.url.split("/", 3)[3] for call in provider.calls[1:]]
    assert paths == [*["claude/v1/messages"] * 3, "gpt/v1/responses"]
    assert [call.usage.read > 0 for call in provider.calls[1:4]] == [False, True, True]
    assert audited()["requests"] == 5


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        (["sh", "-c", "exit 0", "--help"], 0, "no call to a model was logged"),
        (["sh", "-c", "kill -9 $$"], 137, "no call"),
        (["no-such-program"], 127, "cannot run 'no-such-program': No such file"),
        (["/"], 126, "cannot run '/'"),
    ],
)
def test_exit_codes_are_a_shells(provider, command, code, message, scratch_home):
    done = run(*command)
    assert (done.returncode, message in done.stderr) == (code, True), done.stderr
    assert list(scratch_home.rglob("*.jsonl")) == []


LISTENER = """
import os, signal
numbers = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("ready", flush=True)
while (number := signal.sigwait(numbers)) != signal.SIGTERM:
    print(number.name, flush=True)
os._exit(42)
"""
# A test runner in the background passes on SIGINT as ignored. With a terminal, this takes control of it.
LAUNCHER = """
import fcntl, os, signal, sys, termios
for number in (signal.SIGINT, signal.SIGHUP):
    signal.signal(number, signal.SIG_DFL)
if os.isatty(0):
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.mark.parametrize("terminal", [False, True])
def test_each_signal_reaches_the_command_once(provider, terminal):
    keyboard, screen = os.openpty()
    command = [sys.executable, "-c", LAUNCHER, *WARMFRONT, "run", "--", sys.executable, "-c", LISTENER]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    stdin = screen if terminal else subprocess.DEVNULL
    with subprocess.Popen(command, stdin=stdin, start_new_session=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            if terminal:
                os.write(keyboard, b"\x03")
            else:
                process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == "SIGINT\n"
            process.send_signal(signal.SIGHUP)
            assert process.stdout.readline() == "SIGHUP\n"
        finally:
            process.terminate()
        assert (process.stdout.read(), process.wait()) == ("", 42)
    os.close(keyboard)
    os.close(screen)


def test_no_earlier_runs_log_is_deleted(provider):
    folder = data_folder() / "runs"
    folder.mkdir(parents=True)
    for number in range(150):
        (folder / f"run-{number}.jsonl").write_text("\n")
    run("--no-audit", "--", "true")
    assert len(list(folder.iterdir())) == 150


def test_the_applications_own_metrics_folder_is_left_alone(provider, tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    done = run("--no-audit", "--", "sh", "-c", "echo $PROMETHEUS_MULTIPROC_DIR")
    assert (done.stdout, list(tmp_path.iterdir())) == (f"{tmp_path}\n", [])


@pytest.mark.parametrize("is_whole_url", [False, True])
async def test_a_gateways_redirect_brings_the_call_and_its_key_to_that_gateway(is_whole_url, monkeypatch):
    async def respond(incoming, _):
        if not incoming.path.startswith("/old/"):
            return web.json_response({})
        location = (url if is_whole_url else "") + incoming.path.replace("/old/", "/v1/")
        return web.Response(status=307, headers={"Location": location})

    gateway, vendor = Upstream(respond), Upstream()
    program = "import openai; openai.OpenAI().chat.completions.create(model='llama', messages=[])"
    async with serving(gateway) as url, serving(vendor) as vendor_url:
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/old")
        # The built-in addresses become loopback. --upstream would outrank OPENAI_BASE_URL.
        stand_in = f"upstreams.VENDORS.update(dict.fromkeys(upstreams.VENDORS, {vendor_url!r}))"
        main = f"from warmfront.proxy import upstreams; {stand_in}; from warmfront.cli import main; main()"
        command = ["-c", main, "run", "--no-audit", "--", sys.executable, "-c", program]
        process = await asyncio.create_subprocess_exec(sys.executable, *command)
        assert await process.wait() == 0
    last = gateway.received[-1]
    assert (last.target, last.headers["authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert vendor.received == []


def test_a_log_that_is_a_pipe_is_not_said_to_be_empty(provider):
    done = run("--log", "/dev/stdout", "--", sys.executable, "-c", PLAIN_APPLICATION)
    assert ("call" in json.loads(done.stdout), "is not a file" in done.stderr) == (True, True)
