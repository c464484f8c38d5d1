"""A real Valkey or Redis server on loopback. `make redis-server` installs one."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

INSTALLED = Path(__file__).parents[2] / ".venv" / "redis" / "bin"


class RedisServer:
    def __init__(self, program, folder):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.address = f"redis://127.0.0.1:{self.port}"
        self.url = self.url_with()
        self._command = [
            program,
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--save",
            "",
            "--dir",
            folder,
        ]
        self._process = None

    def url_with(self, database=0, timeout=60):
        """On a busy machine, a healthy server can miss the store's default timeout."""
        return f"{self.address}/{database}?socket_timeout={timeout}&socket_connect_timeout={timeout}"

    def start(self):
        """Starts empty, on the same port each time."""
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + 30
        while self._process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.02)
        self.stop()
        raise RuntimeError(f"{self._command[0]} did not start")

    def stop(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def frozen(self):
        """Connections stay open and get no answer, as behind a broken network."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)


@pytest.fixture
def redis_server(tmp_path):
    path = f"{os.environ.get('PATH', '')}{os.pathsep}{INSTALLED}"
    program = shutil.which("valkey-server", path=path) or shutil.which("redis-server", path=path)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Redis server: run `make redis-server`")
    server = RedisServer(program, str(tmp_path))
    server.start()
    yield server
    server.stop()
