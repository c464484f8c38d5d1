"""Seeded filler: text, tools and messages in the Anthropic Messages format."""

import json
from collections.abc import Iterator
from random import Random

from warmfront.wire.outline import BYTES_PER_TOKEN, Json

_VOCABULARY = """account address agent amount answer balance branch buffer carrier change check client column
commit config credit customer damaged delivery deploy detail driver error export field filter folder handler
import index invoice item label limit module network notice option order package parcel parser payment policy
query queue reason record refund region release report request return review route schema server service
socket status storage stream table ticket timeout token update value version warehouse window worker the a of
to and in for with when must should never always before after each every"""
WORDS = _VOCABULARY.split()


def prose(rng: Random, tokens: int) -> str:
    """About that many tokens, in lines of a dozen words."""
    size, lines = max(tokens, 2) * BYTES_PER_TOKEN, []
    while size > 0:
        lines.append(" ".join(rng.choices(WORDS, k=min(12, size // 6 + 1))).capitalize() + ".")
        size -= len(lines[-1]) + 1
    return "\n".join(lines)


def toolbox(rng: Random, count: int, tokens: int = 150) -> list[Json]:
    schema = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
    return [
        {"name": f"{rng.choice(WORDS)}_{number}", "description": prose(rng, tokens), "input_schema": schema}
        for number in range(count)
    ]


def user(text: str) -> Json:
    return {"role": "user", "content": text}


def assistant(text: str) -> Json:
    return {"role": "assistant", "content": text}


def tool_round(rng: Random, tools: list[Json], tokens: int, calls: int = 1) -> list[Json]:
    """An assistant turn that calls tools, and their results, which hold that many tokens in all."""
    ids = [f"toolu_{rng.getrandbits(64):016x}" for _ in range(calls)]
    uses = [
        {"type": "tool_use", "id": id_, "name": rng.choice(tools)["name"], "input": {"query": prose(rng, 8)}}
        for id_ in ids
    ]
    results = [
        {"type": "tool_result", "tool_use_id": id_, "content": prose(rng, tokens // calls)} for id_ in ids
    ]
    return [{"role": "assistant", "content": uses}, {"role": "user", "content": results}]


def questions(count: int, documents: int) -> Iterator[Json]:
    """Requests that go round the documents, with one question each."""
    rng = Random(0)
    texts = [prose(rng, 2000) for _ in range(documents)]
    for number in range(count):
        system, messages = texts[number % documents], [user(f"Question {number}")]
        yield {"model": "claude-sonnet-5-5", "max_tokens": 50, "system": system, "messages": messages}


def as_chat(body: Json) -> Json:
    """The same request in the Chat Completions format. Texts and tool rounds only."""
    messages = [{"role": "system", "content": body["system"]}]
    for message in body["messages"]:
        content = message["content"]
        if isinstance(content, str):
            messages.append(dict(message))
        elif message["role"] == "user":
            messages += [
                {"role": "tool", "tool_call_id": it["tool_use_id"], "content": it["content"]}
                for it in content
            ]
        else:
            calls = [
                {"id": it["id"], "type": "function", "function": {"name": it["name"], "arguments": arguments}}
                for it in content
                for arguments in [json.dumps(it["input"])]
            ]
            messages.append({"role": "assistant", "content": None, "tool_calls": calls})
    chat = {"model": body["model"], "max_completion_tokens": body["max_tokens"], "messages": messages}
    for tool in body.get("tools", ()):
        function = {
            "name": tool["name"],
            "description": tool["description"],
            "parameters": tool["input_schema"],
        }
        chat.setdefault("tools", []).append({"type": "function", "function": function})
    return chat
