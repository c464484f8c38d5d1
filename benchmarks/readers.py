"""Each log reader alone, on made-up agent conversations of 30 turns: reading, fingerprinting, dropping
repeats and putting the calls in time order, in one process, without diagnosis. CPU leaves out the
interpreter's start-up; peak memory includes it. The last row is the whole command, start-up included.
"""

import gzip
import shutil
import sys
from collections.abc import Callable, Iterator
from itertools import count, takewhile
from pathlib import Path

from benchmarks.figures import Figure, run
from tests.readers import samples
from warmfront import strip
from warmfront.accounts.record import CallRecord
from warmfront.clients import Interceptor
from warmfront.journal import Journal
from warmfront.wire import FORMATS, SegmentMemo

_KINDS = {
    "Codex": samples.codex, "pi": samples.pi,
    "Exchange log": samples.exchange, "Exchange log, streams": samples.streamed,
    "Bare bodies": samples.bodies, "LiteLLM": samples.litellm, "Bedrock": samples.bedrock,
    "OpenTelemetry": samples.otel, "Langfuse": samples.langfuse, "HAR": samples.har,
    "Batch files": samples.batch, "claude-trace": samples.claude_trace, "OpenHands": samples.openhands,
    "Inspect": samples.inspect, "mini-swe-agent": samples.mini_swe_agent, "opencode": samples.opencode,
    "Cline": samples.cline, "Gemini CLI": samples.gemini_cli, "claude -p": samples.claude_stream,
}  # fmt: skip
_READ = """
import sys, time
from warmfront.audit.readers import open_logs
start = time.process_time()
with open_logs(sys.argv[1]) as logs:
    calls = sum(1 for _ in logs.exchanges())
print(calls, time.process_time() - start)
"""


def _session(number: int, **text: str) -> Iterator[samples.Call]:
    """Requests of about 37 KB."""
    start = samples.START + 200 * number
    return samples.conversation(30, f"session-{number}", start, 150, 280, **text)


def write_log(path: Path, kind: Callable, megabytes: float, **text: str) -> int:
    with path.open("wb") as file:
        for number in takewhile(lambda _: file.tell() < megabytes * 1e6, count()):
            file.write(samples.jsonl(kind(_session(number, **text))))
        return file.tell()


def write_transcripts(folder: Path, megabytes: float) -> int:
    """Claude Code sessions of 150 calls and 1 MB, laid out as under its settings folder."""
    size = 0
    for number in count():
        if size >= megabytes * 1e6:
            break
        project = folder / "projects" / f"project-{number % 8}"
        project.mkdir(parents=True, exist_ok=True)
        calls = samples.conversation(150, f"session-{number}", samples.START + 1000 * number, words=800)
        size += (project / f"session-{number}.jsonl").write_bytes(samples.jsonl(samples.claude_code(calls)))
    return size


def _write_own_log(path: Path, sessions: int) -> int:
    journal, format, memo = Journal(path), FORMATS["anthropic"], SegmentMemo()
    for number in range(sessions):
        for call in _session(number):
            outline = format.outline(call.request, memo)
            entry = CallRecord(
                time=call.time, url=samples.URL, format=format.name, model=samples.MODEL, status=200,
                usage=format.usage(call.reply), outline=outline, sent=outline,
            )  # fmt: skip
            journal.write(entry, secret=b"benchmark")
    journal.close()
    return path.stat().st_size


def _write_wrapped_log(path: Path, sessions: int) -> int:
    """As `wrap` writes it, with its markers, for agents of 100 calls."""
    path.unlink()
    now = float(samples.START)
    interceptor = Interceptor(log=path, warn=False, clock=lambda: now)
    for number in range(sessions):
        for call in samples.conversation(100, f"session-{number}", samples.START + 3000 * number, 300, 30):
            now, request = call.time, strip(call.request)
            interceptor.begin(samples.URL, request, {"x-api-key": "benchmark" * 4}).answered(call.reply)
    interceptor.close()
    return path.stat().st_size


def _reading(row: str, path: Path, size: int) -> Iterator[Figure]:
    done = run([sys.executable, "-c", _READ, path])
    calls, cpu = done.output.split()
    yield Figure(row, "MB", round(size / 1e6))
    yield Figure(row, "Calls", int(calls))
    yield Figure(row, "MB per CPU second", round(size / 1e6 / float(cpu)))
    yield Figure(row, "Peak MB", round(done.peak_mb))


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    path = scratch / "log.jsonl"
    yield from _reading("warmfront's log, which holds no text", path, _write_own_log(path, 300))
    yield from _reading("warmfront's log of wrapped agents", path, _write_wrapped_log(path, 60))
    for name, kind in _KINDS.items():
        yield from _reading(name, path, write_log(path, kind, 15))
    size = write_log(path, samples.exchange, 30, line="선착장에서 표를 팔고 마지막 배 시간을 알려 주세요")
    yield from _reading("Exchange log, Korean", path, size)
    path.write_bytes(gzip.compress(path.read_bytes(), 1))
    yield from _reading("Exchange log, Korean, gzip", path, size)
    for name, megabytes in (("small", 1), ("ten times", 300), *[("huge", 7_000)] * full):
        yield from _reading(f"Exchange log, {name}", path, write_log(path, samples.exchange, megabytes))
    path.unlink()

    folder = scratch / "claude"
    for name, megabytes in (("Claude Code", 30), ("Claude Code, ten times", 300)):
        size = write_transcripts(folder, megabytes)
        yield from _reading(name, folder, size)
    done = run([sys.executable, "-m", "warmfront", "audit", "--no-replay", "--json", folder])
    row = "Claude Code, the whole `audit --no-replay`"
    yield Figure(row, "MB", round(size / 1e6))
    yield Figure(row, "MB per CPU second", round(size / 1e6 / done.cpu))
    yield Figure(row, "Peak MB", round(done.peak_mb))
    shutil.rmtree(folder)
