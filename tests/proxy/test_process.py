"""`warmfront proxy` as a process: its options, signals, restarts and a full disk."""

import asyncio
import json
import os
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from urllib.parse import urlsplit

import aiohttp
import pytest
from aiohttp import web
from typer.testing import CliRunner

from tests.proxy.support import (
    HEADERS,
    MANUAL,
    PATIENCE,
    WARMFRONT,
    Upstream,
    get,
    logged,
    post,
    request,
    serving,
    started,
    until,
)
from tests.proxy.test_relay import SSE, answer_to
from warmfront.cli import build_app
from warmfront.journal import default_log_path, log_files
from warmfront.testing import FakeProvider

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def audited(*paths):
    done = subprocess.run(
        [*WARMFRONT, "audit", "--json", "--no-replay", *paths], capture_output=True, check=True
    )
    return json.loads(done.stdout)


def test_it_logs_privately_to_the_data_folder_and_a_bare_audit_reads_that():
    provider = FakeProvider()
    with (
        provider.serve() as upstream,
        started("proxy", "--upstream", upstream, "--log-size", 0.003) as (_, url),
    ):
        assert urlsplit(url).hostname == "127.0.0.1"
        for number in range(6):
            post(f"{url}/v1/messages", request(f"Question {number}?"))
    files = log_files(default_log_path())
    assert len(files) > 1
    assert {stat.S_IMODE(path.stat().st_mode) for path in (*files, files[0].parent)} == {0o600, 0o700}
    report, bill = audited(), provider.bill()
    assert (report["requests"], report["tokens"]["read"]) == (6, bill.read)
    assert bill.hit_rate > 0.8


def test_the_switches_reach_the_engine(tmp_path):
    provider, stable, log = FakeProvider(), tmp_path / "scaffold.txt", tmp_path / "calls.jsonl"
    stable.write_bytes(b"\xef\xbb\xbf" + MANUAL.replace("\n", "\r\n").encode())
    options = ["--stable", stable, "--override", "--record", "--log", log, "--allow-host", "llm.example"]
    own = {"type": "text", "text": "Be kind.", "cache_control": {"type": "ephemeral"}}
    with provider.serve() as upstream, started("proxy", "--upstream", upstream, *options) as (_, url):
        for question in ("One?", "Two?"):
            post(f"{url}/v1/messages", request(MANUAL + question, system=[own]))
        assert get(f"{url}/health", headers={"Host": "llm.example"}).status_code == 200
    sent = provider.calls[1]
    assert [block["text"] for block in sent.body["messages"][0]["content"]] == [MANUAL, "Two?"]
    assert ("cache_control" in sent.body["system"][0], sent.usage.read > 2000) == (False, True)
    assert "orders with care" in log.read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--upstream", "openai=localhost:8000"], "must be an http:// or https:// URL"),
        (["--observe-only", "--repair"], "cannot be combined with --repair"),
        (["--stable", "absent.txt"], "No such file or directory: absent.txt"),
        (["--state", "postgres://db"], "not postgres://"),
        (["--log", "."], "Cannot open the log"),
        ([], "Address already in use"),
    ],
)
def test_what_cannot_work_ends_it_with_one_line(options, message, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        command = [*WARMFRONT, "proxy", "--upstream", f"http://127.0.0.1:{port}", "--port", port, *options]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    [line] = done.stderr.splitlines()
    assert (done.returncode, message in line) == (2, True), line


def refuses_connections(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) != 0


def paused_streams():
    """An upstream whose streams stop after their opening until `go_on` is set, the opening, and the rest."""
    chunks, go_on = answer_to(request(stream=True)).chunks, asyncio.Event()
    opening, rest = b"".join(chunks[:4]), b"".join(chunks[4:])

    async def respond(incoming, _):
        response = web.StreamResponse(headers=SSE)
        await response.prepare(incoming)
        await response.write(opening)
        await go_on.wait()
        await response.write(rest)
        return response

    return respond, go_on, opening, rest


@pytest.mark.parametrize("ending", ["streams finish", "grace runs out", "second signal"])
async def test_sigterm_with_streams_open(ending, tmp_path):
    respond, go_on, opening, rest = paused_streams()
    log = tmp_path / "calls.jsonl"
    grace = 0.1 if ending == "grace runs out" else 600
    async with serving(Upstream(respond)) as upstream, aiohttp.ClientSession(headers=HEADERS) as session:
        with started("proxy", "--upstream", upstream, "--log", log, "--grace", grace) as (process, url):
            replies = [await session.post(f"{url}/v1/messages", json=request(stream=True)) for _ in range(3)]
            assert [await reply.content.readexactly(len(opening)) for reply in replies] == [opening] * 3
            process.terminate()
            await until(lambda: refuses_connections(url))
            if ending == "streams finish":
                go_on.set()
            elif ending == "second signal":
                process.send_signal(signal.SIGINT)
            ends = await asyncio.gather(*(reply.read() for reply in replies), return_exceptions=True)
            await until(lambda: process.poll() is not None)
            assert (process.returncode, process.stderr.read()) == (0, "")
    cut = ending != "streams finish"
    assert all(isinstance(end, aiohttp.ClientPayloadError) if cut else end == rest for end in ends)
    assert [(entry.partial, entry.usage.input > 2000) for entry in logged(log)] == [(cut, True)] * 3


class Chat:
    """An application with its user's name at the front of its prompt, on a model that binds its thinking."""

    def __init__(self, name):
        self.name, self.messages = name, []

    def body(self):
        self.messages.append({"role": "user", "content": f"{self.name} asks question {len(self.messages)}."})
        system = f"The user is {self.name}.\n{MANUAL}"
        return request(system=system, messages=self.messages, thinking={"type": "adaptive"})

    def add(self, reply):
        self.messages.append({"role": "assistant", "content": reply["content"]})
        return reply["usage"]

    def turn(self, url):
        reply = post(f"{url}/v1/messages", self.body())
        assert reply.status_code == 200, reply.text
        return self.add(reply.json())


def repaired_chat(url):
    """A conversation that began after the proxy had learned which line changes."""
    for number in range(5):
        Chat(f"Visitor {number}").turn(url)
    chat = Chat("Ada")
    assert chat.turn(url)["cache_read_input_tokens"] > 2000
    return chat


def has_thinking(call):
    return '"thinking": "' in json.dumps(call.body["messages"])


def test_after_kill_9_the_log_is_readable_and_a_repair_goes_on(tmp_path):
    provider, log = FakeProvider(), tmp_path / "calls.jsonl"
    with provider.serve() as upstream:
        command = ["proxy", "--upstream", upstream, "--repair", "--log", log]
        with started(*command) as (process, url), ThreadPoolExecutor(4) as pool:
            chat = repaired_chat(url)
            chat.turn(url)
            busy = [pool.submit(Chat(f"Caller {number}").turn, url) for number in range(40)]
            busy[5].result()
            process.kill()
        answered = 7 + sum(call.exception() is None for call in busy)
        with started(*command) as (_, url):
            assert chat.turn(url)["cache_read_input_tokens"] > 2000
    assert ({call.status for call in provider.calls}, has_thinking(provider.calls[-1])) == ({200}, True)
    report = audited(log)
    assert (answered < report["requests"] <= len(provider.calls), report["skipped"]) == (True, 0)


def test_with_its_state_lost_a_conversation_goes_on_without_its_thinking(tmp_path):
    provider = FakeProvider()
    with provider.serve() as upstream:
        with started("proxy", "--upstream", upstream, "--repair", "--state", tmp_path / "lost.db") as (
            _,
            url,
        ):
            chat = repaired_chat(url)
        with started("proxy", "--upstream", upstream, "--repair", "--state", tmp_path / "new.db") as (_, url):
            chat.turn(url)
    refused, retried = provider.calls[-2:]
    assert ("bound to a different" in refused.error, retried.status, has_thinking(retried)) == (
        True,
        200,
        False,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="changes the limits of another process")
def test_a_full_disk_breaks_no_call_and_logging_resumes(tmp_path):
    import resource

    provider, log = FakeProvider(), tmp_path / "calls.jsonl"
    with (
        provider.serve() as upstream,
        started("proxy", "--upstream", upstream, "--repair", "--log", log) as (process, url),
    ):
        chat = repaired_chat(url)
        # No file may grow past this size: the log takes part of one more line, and the state nothing.
        usual = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (log.stat().st_size + 50, usual[1]))
        assert all(each.turn(url)["cache_read_input_tokens"] > 2000 for each in (chat, Chat("Grace"), chat))
        assert get(f"{url}/health").json()["unlogged_requests"] == 3
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, usual)
        chat.turn(url)
        process.terminate()
        warnings = process.communicate()[1]
    assert (warnings.count("Cannot write to the log"), warnings.count("keeping it in memory")) == (1, 1)
    assert {call.status for call in provider.calls} == {200}
    report = audited(log)
    assert (report["requests"], report["skipped"]) == (7, 1)


def test_options_from_the_environment_take_effect(tmp_path, monkeypatch):
    provider, log = FakeProvider(), tmp_path / "calls.jsonl"
    for name, value in {"LOG": log, "RECORD": "true", "OBSERVE_ONLY": "0", "TOKEN": "team\n"}.items():
        monkeypatch.setenv(f"WARMFRONT_{name}", str(value))
    with provider.serve() as upstream, started("proxy", "--upstream", upstream) as (_, url):
        assert post(f"{url}/v1/messages", request()).status_code == 401
        assert post(f"{url}/v1/messages", request(), {"x-warmfront-token": "team"}).status_code == 200
    assert (provider.calls[0].usage.write > 2000, "orders with care" in log.read_text()) == (True, True)


def test_the_port_variable_of_a_kubernetes_service_is_not_an_option():
    arguments = ["proxy", "--upstream", "nowhere"]
    done = CliRunner().invoke(build_app(("proxy",)), arguments, env={"WARMFRONT_PORT": "tcp://10.0.0.1:8484"})
    assert "An upstream must be" in done.output


def test_the_version():
    assert (
        CliRunner().invoke(build_app(("mock",)), ["--version"]).stdout
        == f"warmfront {version('warmfront')}\n"
    )


@pytest.mark.parametrize("shared", [("--host", "0.0.0.0"), ("--allow-host", "llm.example.com")])
def test_where_others_can_reach_it_the_report_needs_the_printed_token(shared):
    with started("proxy", "--upstream", "http://127.0.0.1:9", *shared) as (process, url):
        report = url.replace("0.0.0.0", "127.0.0.1") + "/report"
        token = next(line for line in process.stdout if "/report" in line).split("token=")[1].strip()
        statuses = [get(report, params={"token": shown}).status_code for shown in ("", "é", token)]
        assert statuses == [401, 401, 200]
        assert get(report, headers={"Authorization": f"Bearer {token}"}).status_code == 200


@pytest.mark.parametrize(
    "head",
    [
        b"POST /v1/messages HTTP/1.1\r\nHost: localhost\r\nx-api-key: SECRET\r\r\n",
        b"POST /v1/messages?key=SECRET and more HTTP/1.1\r\n",
        b"POST /v1/messages HTTP/1.1\r\nAuthorization: SECRET" + b"x" * 70_000 + b"\r\n",
    ],
    ids=range(3),
)
def test_a_malformed_request_is_not_quoted_on_standard_error(head):
    with started("proxy", "--upstream", "http://127.0.0.1:9") as (process, url):
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
            connection.sendall(head + b"\r\n")
            assert b" 400 " in connection.recv(100)
        process.terminate()
        assert process.communicate()[1] == ""


def test_the_text_of_an_unexpected_error_is_not_printed():
    program = """if True:
        import asyncio, logging, os
        from warmfront.cli.serving import log_to_stderr
        async def fail():
            raise ValueError(os.environ["HOME"])
        async def main():
            asyncio.create_task(fail())
            await asyncio.sleep(0)
        log_to_stderr()
        asyncio.run(main())
    """
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert ("in fail" in errors, "ValueError" in errors, os.environ["HOME"] in errors) == (True, True, False)


def test_a_standard_error_that_nobody_reads_stalls_nothing():
    program = """if True:
        import logging
        from warmfront.cli.serving import log_to_stderr
        log_to_stderr()
        for _ in range(5000):
            logging.getLogger("warmfront").warning("x" * 1000)
    """
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as process:
        assert process.wait(PATIENCE) == 0
