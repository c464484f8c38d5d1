"""CPU of `Engine.plan` plus `Engine.observe` beside `json.dumps` of the same request.

Each figure is the mean over a conversation's next 20 turns, every request decoded afresh as a proxy
would see it, and the best of three such conversations. "First sight" is a request of which the engine
has seen no part, as after a restart. Memory is the process's growth under the default cap of 256 MB.
"""

import base64
import gc
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random

import psutil

from benchmarks.figures import Figure, run
from benchmarks.prose import as_chat, prose, tool_round, toolbox, user
from warmfront import Engine
from warmfront.wire.outline import Json

ANTHROPIC, CHAT = "https://api.anthropic.com/v1/messages", "https://api.openai.com/v1/chat/completions"
TURNS = 20


def conversation(rng: Random, rounds: int, result: int, tools: int = 20, extra: str = "") -> Iterator[Json]:
    """The last requests of an agent's conversation."""
    box, system = toolbox(rng, tools, 100), prose(rng, 2_000)
    messages = [user(prose(rng, 60))]
    if extra == "images":
        data = [base64.b64encode(rng.randbytes(750_000)).decode() for _ in range(5)]
        sources = [{"type": "base64", "media_type": "image/png", "data": image} for image in data]
        messages = [{"role": "user", "content": [{"type": "image", "source": it} for it in sources]}]
    for number in range(rounds + TURNS // 2):
        messages += tool_round(rng, box, result)
        if extra == "Korean":
            words = "".join(chr(rng.randrange(0xAC00, 0xD7A4)) for _ in range(result))
            messages[-1]["content"][0]["content"] = words
        if number >= rounds - TURNS // 2 - 1:
            yield {"model": "claude-sonnet-5-5", "max_tokens": 1024, "tools": box, "system": system,
                   "messages": list(messages)}  # fmt: skip


def reply(plan_read: int, size: int, chat: bool) -> Json:
    write = max(0, size // 4 - plan_read)
    if chat:
        details = {"cached_tokens": plan_read, "cache_write_tokens": write}
        return {"usage": {"prompt_tokens": plan_read + write, "prompt_tokens_details": details}}
    counts = {"cache_read_input_tokens": plan_read, "cache_creation_input_tokens": write}
    return {"usage": {"input_tokens": 3, "output_tokens": 50, **counts}}


def timed(engine: Engine, bodies: Iterator[Json], chat: bool) -> list[tuple[float, float, int]]:
    """Per request: the engine's seconds, those of json.dumps, and its bytes."""
    found = []
    for turn, body in enumerate(bodies):
        text = json.dumps({**as_chat(body), "model": "gpt-6.1-sol"} if chat else body)
        ours, theirs = json.loads(text), json.loads(text)
        start = time.process_time()
        json.dumps(theirs)
        dumped = time.process_time()
        plan = engine.plan(CHAT if chat else ANTHROPIC, ours, now=1e9 + turn * 20)
        engine.observe(plan, reply(plan.expected_read, plan.outline.size if plan.outline else 0, chat))
        found.append((time.process_time() - dumped, dumped - start, len(text)))
        del plan  # or the next turn's time would include freeing this request, which any caller pays
    return found


def many_conversations(count: int) -> None:
    rng, engine, process = Random(0), Engine(), psutil.Process()
    box, system = toolbox(rng, 5), prose(rng, 1_500)
    openings = [[user(f"{number}: {prose(rng, 20)}")] for number in range(count)]
    exchange = tool_round(rng, box, 200)
    gc.collect()
    before, start = process.memory_info().rss, time.process_time()
    for turn in range(2):
        for number, opening in enumerate(openings):
            body = {"model": "claude-sonnet-5-5", "max_tokens": 1024, "tools": box, "system": system}
            now = 1e9 + 5 * (turn + number / count)
            plan = engine.plan(ANTHROPIC, {**body, "messages": opening + exchange * turn}, now=now)
            engine.observe(plan, reply(plan.expected_read, plan.outline.size if plan.outline else 0, False))
    print((time.process_time() - start) / count / 2, process.memory_info().rss - before)


def measure(scratch: Path, full: bool) -> Iterator[Figure]:
    sizes = {
        "agent, 50 KB": {"rounds": 14, "result": 450},
        "agent, 200 KB": {"rounds": 70, "result": 550},
        "agent, 1 MB": {"rounds": 250, "result": 900},
        "agent, 10 MB": {"rounds": 2_500, "result": 900},
        "Chat Completions, 50 KB": {"rounds": 14, "result": 450},
        "2,000 messages": {"rounds": 1_000, "result": 30},
        "500 tools": {"rounds": 14, "result": 450, "tools": 500},
        "5 MB with images": {"rounds": 14, "result": 450, "extra": "images"},
        "Korean": {"rounds": 14, "result": 450, "extra": "Korean"},
    }
    for row, size in sizes.items():
        engine, chat = Engine(), row.startswith("Chat")
        runs = [timed(engine, conversation(Random(seed), **size), chat) for seed in range(3)]
        ours, theirs = (
            min(sum(t[n] for t in turns[1:]) / (len(turns) - 1) for turns in runs) for n in (0, 1)
        )
        yield Figure(row, "request, KB", round(runs[0][TURNS // 2][2] / 1000))
        yield Figure(row, "plan + observe, ms", ours * 1e3)
        yield Figure(row, "json.dumps, ms", theirs * 1e3)
        yield Figure(row, "ratio", ours / theirs)
        yield Figure(row, "first sight, ms", min(turns[0][0] for turns in runs) * 1e3)
    for count in (10_000, 100_000) if full else (500, 5_000):
        code = f"from benchmarks.engine_speed import many_conversations as go; go({count})"
        seconds, grown = map(float, run([sys.executable, "-c", code]).output.split())
        yield Figure(f"{count:,} live conversations", "plan + observe, ms", seconds * 1e3, "Conversations")
        yield Figure(f"{count:,} live conversations", "memory, MB", round(grown / 1e6), "Conversations")
