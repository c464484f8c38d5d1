"""The proxy and the fake provider as processes of their own, so that each one's CPU time can be told."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import anthropic
import httpx2
import psutil

WARMFRONT = (sys.executable, "-m", "warmfront")
KEY = "sk-dummy-" + "0" * 32


class Served(NamedTuple):
    url: str
    pid: int


@contextmanager
def _serving(command: str, *options: object) -> Iterator[Served]:
    arguments = [*WARMFRONT, command, "--port", "0", *map(str, options)]
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"HOME": home, "XDG_DATA_HOME": home}
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, env=environment) as process:
            try:
                found = re.search(r"http://[\d.:]+\d", process.stdout.readline())
                if not found:
                    raise RuntimeError(f"warmfront {command} did not start")
                yield Served(found[0], process.pid)
            finally:
                process.terminate()


@contextmanager
def proxy(upstream_url: str, *options: object) -> Iterator[Served]:
    with _serving("proxy", "--upstream", upstream_url, *options) as served:
        yield served


@contextmanager
def fake_provider() -> Iterator[str]:
    with _serving("mock") as served:
        yield served.url


def client(url: str) -> anthropic.Anthropic:
    return anthropic.Anthropic(api_key=KEY, base_url=url, max_retries=0)


def reset(fake_url: str) -> None:
    httpx2.post(f"{fake_url}/_mock/reset").raise_for_status()


def expect_hits(fake_url: str) -> None:
    """Fails unless the calls since the last reset were marked, as a time without that work would flatter."""
    if not httpx2.get(f"{fake_url}/_mock/bill").json()["hit_rate"]:
        raise RuntimeError("no call read from the cache")
    reset(fake_url)


def cpu_seconds(pid: int) -> float:
    """Of a running process and its children."""
    process = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True)))
