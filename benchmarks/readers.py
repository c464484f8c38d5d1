"""Each log reader, on made-up agent conversations of 30 turns, in a small log and one ten times as large.
"Reading" is the library in one process, without its start-up: it reads, fingerprints, drops repeats and puts
the calls in time order. "The command" is the whole of `warmfront audit --no-replay` on the larger log, with
its start-up. Logs that hold no prompt text have many more calls in a megabyte.
"""

import gzip
import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, takewhile
from pathlib import Path

import yaml

from benchmarks.figures import Figure, run
from tests.readers import samples
from warmfront import strip
from warmfront.accounts.record import CallRecord
from warmfront.clients import Interceptor
from warmfront.journal import Journal
from warmfront.wire import FORMATS, SegmentMemo

_KINDS = {
    "Exchange log": samples.exchange,
    "Exchange log, streams": samples.streamed,
    "Bare bodies": samples.bodies,
    "Claude Code": samples.claude_code,
    "`claude -p`": samples.claude_stream,
    "Codex": samples.codex,
    "pi": samples.pi,
    "Gemini CLI": samples.gemini_cli,
    "opencode": samples.opencode,
    "Cline": samples.cline,
    "mini-swe-agent": samples.mini_swe_agent,
    "OpenHands": samples.openhands,
    "Inspect": samples.inspect,
    "HAR": samples.har,
    "claude-trace": samples.claude_trace,
    "LiteLLM": samples.litellm,
    "Bedrock": samples.bedrock,
    "OpenTelemetry": samples.otel,
    "Langfuse": samples.langfuse,
    "Batch files": samples.batch,
}
_CONSOLE_COLUMNS = (
    "usage_date_utc,model_version,api_key,workspace,usage_type,context_window,usage_input_tokens_no_cache,"
    "usage_input_tokens_cache_write_5m,usage_input_tokens_cache_write_1h,usage_input_tokens_cache_read,"
    "usage_output_tokens"
)
_KOREAN = "선착장에서 표를 팔고 마지막 배 시간을 알려 주세요"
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


def _write_own_log(path: Path, megabytes: float) -> int:
    path.unlink(missing_ok=True)
    journal, format, memo = Journal(path), FORMATS["anthropic"], SegmentMemo()
    for number in takewhile(lambda done: not done or path.stat().st_size < megabytes * 1e6, count()):
        for call in _session(number):
            outline = format.outline(call.request, memo)
            record = CallRecord(
                time=call.time,
                url=samples.URL,
                format=format.name,
                model=samples.MODEL,
                status=200,
                usage=format.usage(call.reply),
                outline=outline,
                sent=outline,
            )
            journal.write(record, secret=b"benchmark")
    journal.close()
    return path.stat().st_size


def _write_wrapped_log(path: Path, megabytes: float) -> int:
    """With its markers, for agents of 100 calls."""
    path.unlink(missing_ok=True)
    now = float(samples.START)
    interceptor = Interceptor(log=path, warn=False, clock=lambda: now)
    for number in takewhile(lambda done: not done or path.stat().st_size < megabytes * 1e6, count()):
        for call in samples.conversation(100, f"session-{number}", samples.START + 3000 * number, 300, 30):
            now, request = call.time, strip(call.request)
            interceptor.begin(samples.URL, request, {"x-api-key": "benchmark" * 4}).answered(call.reply)
    interceptor.close()
    return path.stat().st_size


def _write_compressed_korean(path: Path, megabytes: float) -> int:
    size = write_log(path, samples.exchange, megabytes, line=_KOREAN)
    path.write_bytes(gzip.compress(path.read_bytes(), 1))
    return size


def _write_cassette(path: Path, megabytes: float) -> int:
    calls = (call for number in count() for call in _session(number))
    with path.open("w") as file:
        file.write("version: 1\ninteractions:\n")
        for interaction in takewhile(lambda _: file.tell() < megabytes * 1e6, samples.vcr(calls)):
            yaml.dump([interaction], file, getattr(yaml, "CSafeDumper", yaml.SafeDumper))
        return file.tell()


def _write_console_export(path: Path, megabytes: float) -> int:
    with path.open("w") as file:
        print(_CONSOLE_COLUMNS, file=file)
        for number in takewhile(lambda _: file.tell() < megabytes * 1e6, count()):
            day, key = f"2026-11-{number % 30 + 1:02}", f"key-{number // 30}"
            print(f"{day},{samples.MODEL},{key},Main,standard,≤ 200k,{number},2000,0,40000,500", file=file)
        return file.tell()


def _figures(row: str, path: Path, write: Callable[..., int], megabytes: float) -> Iterator[Figure]:
    for column, wanted in (("small", megabytes / 10), ("large", megabytes)):
        size = write(path, megabytes=wanted)
        reading = run([sys.executable, "-c", _READ, path])
        calls, seconds = map(float, reading.output.split())
        yield Figure(row, f"Reading, {column}: MB a CPU second", size / 1e6 / seconds)
    command = run([sys.executable, "-m", "warmfront", "audit", "--no-replay", "--json", path])
    if not calls or json.loads(command.output)["requests"] != calls:
        raise RuntimeError(f"{row}: the audit did not count the {calls:.0f} calls that were read")
    yield Figure(row, "Large: MB", size / 1e6)
    yield Figure(row, "Large: calls", round(calls))
    yield Figure(row, "Reading: peak MB", round(reading.peak_mb))
    yield Figure(row, "The command: CPU s", command.cpu)
    path.unlink()


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    path, scale = scratch / "log.jsonl", 10 if full else 1
    yield from _figures("warmfront's log", path, _write_own_log, 6 * scale)
    yield from _figures("warmfront's log, as `wrap` writes it", path, _write_wrapped_log, 6 * scale)
    for name, kind in _KINDS.items():
        yield from _figures(name, path, partial(write_log, kind=kind), 10 * scale)
    yield from _figures("Exchange log, Korean, gzip", path, _write_compressed_korean, 10 * scale)
    yield from _figures("VCR cassette", scratch / "log.yaml", _write_cassette, 10 * scale)
    yield from _figures("Anthropic Console (CSV)", scratch / "log.csv", _write_console_export, scale)
