"""Whole commands, with their start-up and worker processes; peak memory is that of the largest process.
`prefixcash diagnose` gets the calls of the next section's logs in its own format, with a conversation id on
each, which warmfront has to work out. ccusage is a compiled program that totals Claude Code transcripts and
explains nothing; warmfront reads the same made-up transcripts and diagnoses them.
"""

import json
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import msgspec
from xxhash import xxh3_64_hexdigest

from benchmarks.audit_speed import write_log
from benchmarks.figures import Figure, Run, run
from benchmarks.prose import as_chat
from benchmarks.readers import write_transcripts
from benchmarks.sandbox import PEERS, ROOT
from warmfront import strip
from warmfront.wire import FORMATS

CCUSAGE = ROOT / ".bench" / "node" / "node_modules" / ".bin" / "ccusage"
_AUDIT = [sys.executable, "-m", "warmfront", "audit", "--json"]


def for_prefixcash(log: Path, target: Path) -> None:
    with log.open("rb") as lines, target.open("wb") as output:
        for line in lines:
            record = msgspec.json.decode(line)
            chat, usage = as_chat(strip(record["request"])), FORMATS["anthropic"].usage(record["response"])
            counts = {"prompt_tokens": usage.input, "prompt_tokens_details": {"cached_tokens": usage.read}}
            row = chat | {
                "ts": datetime.fromtimestamp(record["time"], UTC).isoformat(),
                "session_id": xxh3_64_hexdigest(chat["messages"][1]["content"].encode()),
                "provider": "openai",
                "usage": counts | {"completion_tokens": usage.output},
            }
            output.write(msgspec.json.encode(row) + b"\n")


def _compared(table: str, runs: dict[str, Run]) -> Iterator[Figure]:
    peer = next(iter(runs.values()))
    for name, done in runs.items():
        yield Figure(name, "CPU s", done.cpu, table)
        yield Figure(name, "Wall s", done.wall, table)
        yield Figure(name, "Peak MB", done.peak_mb, table)
        yield Figure(name, "CPU ratio", done.cpu / peer.cpu, table)


def _ours(path: Path) -> dict[str, Run]:
    return {"warmfront, no replay": run([*_AUDIT, "--no-replay", path]), "warmfront": run([*_AUDIT, path])}


def _write_both(log: Path, requests: int) -> None:
    write_log(log, requests, faulty=log.stem == "faulty")
    for_prefixcash(log, log.with_suffix(".prefixcash"))


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    requests, logs = 20_000 if full else 8_000, [scratch / "healthy.jsonl", scratch / "faulty.jsonl"]
    with ProcessPoolExecutor() as pool:  # both are written before anything is timed
        list(pool.map(partial(_write_both, requests=requests), logs))
    for log in logs:
        diagnose = [PEERS / "prefixcash", "diagnose", "--json", "--file", log.with_suffix(".prefixcash")]
        runs = {"prefixcash": run(diagnose), **_ours(log)}
        if len(json.loads(runs["prefixcash"].output)) < requests // 40:
            raise RuntimeError("prefixcash did not see the conversations")
        yield from _compared(f"{requests:,} requests, {log.stat().st_size / 1e6:.0f} MB, {log.stem}", runs)

    if not CCUSAGE.exists():
        yield Figure("ccusage", "CPU s", "not measured: it needs npm", "Transcripts")
        return
    size = write_transcripts(scratch / "claude", 1000 if full else 500)
    os.environ["CLAUDE_CONFIG_DIR"] = str(scratch / "claude")
    runs = {"ccusage": run([CCUSAGE, "claude", "daily", "--json", "--offline"]), **_ours(scratch / "claude")}
    theirs, ours = json.loads(runs["ccusage"].output), json.loads(runs["warmfront"].output)
    if theirs["totals"]["cacheReadTokens"] != ours["tokens"]["read"]:
        raise RuntimeError(f"the totals differ: {theirs['totals']} and {ours['tokens']}")
    yield from _compared(f"Transcripts, {size / 1e6:.0f} MB", runs)
