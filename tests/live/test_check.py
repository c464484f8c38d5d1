import json
import subprocess
import sys

import pytest

from tests.live.server import MODEL, llama_server


def check(url, api):
    command = [sys.executable, "-m", "warmfront", "check", "--model", MODEL, "--url", url, "--api", api]
    done = subprocess.run([*command, "--pause", "0", "--yes", "--json"], capture_output=True, text=True)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout), done.stderr


@pytest.mark.parametrize("api", ["anthropic", "chat", "responses"])
def test_check_finds_the_servers_cache(llama, api):
    code, result, said = check(llama, api)
    assert (code, result["verdict"], result["notes"], result["usd"]) == (0, "works", [], None)
    assert "self-hosted" in said


def test_check_fails_where_the_cache_is_turned_off(tmp_path):
    with llama_server(tmp_path / "server.log", "--no-cache-prompt") as url:
        code, result, _ = check(url, "chat")
    assert (code, result["verdict"]) == (1, "broken")
