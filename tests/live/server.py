"""A llama.cpp server on loopback, as `make test-live` installs it."""

import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx2

LIVE = Path(__file__).parents[2] / ".live"
PROGRAM, MODEL = LIVE / "llama" / "bin" / "llama-server", "smollm2.gguf"
# One slot and one thread keep the counts the same from run to run.
FLAGS = (
    "--ctx-size",
    "8192",
    "--parallel",
    "1",
    "--threads",
    "1",
    "--flash-attn",
    "on",
    "--cache-ram",
    "1024",
)
# The model's own template leaves the tools out of the prompt.
_TEMPLATE = Path(__file__).with_name("chatml.jinja")


@contextmanager
def serving(
    command: Sequence[object], health: str, log: Path, seconds: float = 120
) -> Iterator[tuple[str, int]]:
    """Run a command with `--port` added, until it answers at `health`. Yields its URL and process id."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with running([*command, "--port", port], url + health, log, seconds) as process:
        yield url, process


@contextmanager
def running(command: Sequence[object], health: str, log: Path, seconds: float = 120) -> Iterator[int]:
    """Run a command until it answers at the URL `health`. Yields its process id."""
    with (
        log.open("wb") as output,
        subprocess.Popen(list(map(str, command)), stdout=output, stderr=output) as process,
    ):
        try:
            deadline = time.monotonic() + seconds
            while not _answers(health):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield process.pid
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()


def _answers(url: str) -> bool:
    try:
        return httpx2.get(url, trust_env=False, verify=False).is_success
    except httpx2.TransportError:
        return False


@contextmanager
def llama_server(log: Path, *flags: str) -> Iterator[str]:
    command = [
        PROGRAM,
        "--model",
        LIVE / MODEL,
        "--host",
        "127.0.0.1",
        "--offline",
        "--no-ui",
        *FLAGS,
        *flags,
    ]
    with serving([*command, "--chat-template-file", _TEMPLATE], "/health", log) as (url, _):
        yield url
