"""Requests in every API format, and a pipeline that checks each result against what must always hold."""

import json
import random
from collections import Counter
from datetime import UTC, datetime

from msgspec.structs import replace

from warmfront.cache import Prefix
from warmfront.rewrite.pipeline import Pipeline, RewriteOptions
from warmfront.rewrite.stage import StageInput
from warmfront.rules import Rulebook
from warmfront.state.store import MemoryStore
from warmfront.wire import SegmentMemo, detect_format

START = 1_800_000_000.0
NAMES = ("Ana", "Bo", "Chen", "Dev", "Eli", "Femi", "민준", "Hana", "Ivo", "Jun", "Kai", "Lea")
WORDS = ("order", "refund", "check", "never", "always", "policy", "ask", "before", "after", "환불", "café")
LOCAL = "http://127.0.0.1:9"
# name -> (path, model, provider). The provider picks the rules; nothing here is sent anywhere.
APIS = {
    "claude": ("/v1/messages", "claude-sonnet-4-6", "anthropic"),
    "binding": ("/v1/messages", "claude-sonnet-5-5", "anthropic"),
    "haiku": ("/v1/messages", "claude-haiku-4-5", "anthropic"),
    "chat": ("/v1/chat/completions", "gpt-6.1-sol", "openai"),
    "responses": ("/v1/responses", "gpt-6.1-sol", "openai"),
    "local-chat": ("/v1/chat/completions", "llama-3", None),
    "local-responses": ("/v1/responses", "llama-3", None),
    "converse": ("/model/anthropic.claude-sonnet-5-5/converse", "", "bedrock"),
    "gemini": ("/v1/models/gemini-2.5-pro:generateContent", "", None),
    "interactions": ("/v1/interactions", "gemini-2.5-pro", None),
}
RULEBOOK = Rulebook()


def prose(lines, seed=0):
    rng = random.Random(seed)
    return "\n".join(" ".join(rng.choices(WORDS, k=12)) + "." for _ in range(lines))


POLICY = prose(150)


def stamp(now):
    return datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%d %H:%M:%S")


def tools(count):
    schema = {"type": "object", "properties": {"why": {"type": "string"}, "answer": {"type": "string"}}}
    return [{"name": f"tool_{n}", "description": prose(4, n), "input_schema": schema} for n in range(count)]


def thinking(signature):
    return {"type": "thinking", "thinking": "Hm.", "signature": signature}


def request(api, system, turns, declared=()):
    """`turns` are (kind, text) with the kinds user, assistant, call and result. A call's text is its id."""
    path, model, _ = APIS[api]
    name = detect_format(LOCAL + path).name
    body = {"model": model} if model else {}
    functions = [
        {"name": t["name"], "description": t["description"], "parameters": t["input_schema"]}
        for t in declared
    ]
    messages = [_message(name, *turn) for turn in turns]
    if name == "anthropic":
        return body | {"max_tokens": 99, "tools": list(declared), "system": system, "messages": messages}
    if name == "chat":
        functions = [{"type": "function", "function": function} for function in functions]
        return body | {"tools": functions, "messages": [{"role": "system", "content": system}, *messages]}
    if name == "converse":
        specs = [
            {"toolSpec": {"name": f["name"], "inputSchema": {"json": f["parameters"]}}} for f in functions
        ]
        return {"toolConfig": {"tools": specs}, "system": [{"text": system}], "messages": messages}
    if name == "gemini":
        instruction = {"parts": [{"text": system}]}
        return {
            "tools": [{"functionDeclarations": functions}],
            "systemInstruction": instruction,
            "contents": messages,
        }
    field = "instructions" if name == "responses" else "system_instruction"
    return body | {"tools": [{"type": "function", **f} for f in functions], field: system, "input": messages}


def _message(name, kind, text):
    role = "assistant" if kind in ("assistant", "call") else "user"
    if name == "gemini":
        call, result = {"functionCall": {"name": text}}, {"functionResponse": {"name": text, "response": {}}}
        call |= {"thoughtSignature": text} if text.startswith("toolu_") else {}
        part = {"call": call, "result": result}.get(kind, {"text": text})
        return {"role": "model" if role == "assistant" else "user", "parts": [part]}
    if name == "converse":
        call = {"toolUse": {"toolUseId": text, "name": "tool_0", "input": {}}}
        result = {"toolResult": {"toolUseId": text, "content": [{"text": "done"}]}}
        return {"role": role, "content": [{"call": call, "result": result}.get(kind, {"text": text})]}
    if kind in ("user", "assistant"):
        if name == "interactions":
            step = "user_input" if kind == "user" else "model_output"
            return {"type": step, "content": [{"type": "text", "text": text}]}
        return {"role": role, "content": text}
    if name == "anthropic":
        call = {"type": "tool_use", "id": text, "name": "tool_0", "input": {}}
        result = {"type": "tool_result", "tool_use_id": text, "content": "done"}
        return {"role": role, "content": [call if kind == "call" else result]}
    if name == "chat":
        call = {"id": text, "type": "function", "function": {"name": "tool_0", "arguments": "{}"}}
        result = {"role": "tool", "tool_call_id": text, "content": "done"}
        return {"role": role, "tool_calls": [call]} if kind == "call" else result
    if kind == "call":
        return {"type": "function_call", "call_id": text, "name": "tool_0", "arguments": "{}"}
    if name == "responses":
        return {"type": "function_call_output", "call_id": text, "output": "done"}
    return {"type": "function_result", "call_id": text, "result": "done"}


def histories(name, length):
    """The turns of each request in a conversation of replies and tool calls."""
    turns = [("user", f"Question {name}")]
    for step in range(length):
        call = f"toolu_{random.Random(f'{name} {step}').randbytes(12).hex()}"
        answer = [("assistant", f"Answer {name} {step}"), ("user", f"And {step}?")]
        added = answer if step % 2 else [("call", call), ("result", call)]
        yield list(turns)
        turns += added


def words(value, key=""):
    """Every word of content, leaving out the fields that only give a message its shape."""
    if isinstance(value, str):
        return Counter(() if key in ("type", "role") else value.split())
    items = (
        value.items()
        if isinstance(value, dict)
        else [(key, v) for v in value]
        if isinstance(value, list)
        else ()
    )
    found = Counter()
    for name, item in items:
        found.update(words(item, name))
    return found


class Bench:
    compares_replay = False  # also repair each outline alone, as a replay does, and expect the same

    def __init__(self, api="claude", store=None):
        path, _, self._provider = APIS[api]
        self.api, self.url, self.now = api, LOCAL + path, START
        self.format = detect_format(self.url)
        self.store = store or MemoryStore()
        self._memo, self._replay_store = SegmentMemo(), MemoryStore()
        self.restart()

    def restart(self):
        self.pipeline = Pipeline(RewriteOptions(repair=True), self.store)

    def prefix(self, body):
        outline = self.format.outline(body, self._memo, self.url)
        return Prefix(outline, RULEBOOK.resolve(self.url, self.format.name, outline.model, self._provider))

    def repair(self, body, scope="", route="route", refused=False):
        before, prefix = json.dumps(body), self.prefix(body)
        asked = StageInput(
            format=self.format,
            outline=prefix.outline,
            rules=prefix.rules,
            now=self.now,
            scope=scope,
            route=route,
            url=self.url,
            body=body,
            thinking_refused=refused,
        )
        repaired = self.pipeline.run(asked)
        self.now += 7
        assert json.dumps(body) == before
        assert repaired.names or json.dumps(repaired.body) == before
        assert not words(repaired.body) - words(body), "a word is not from this request"
        assert not words(body) - words(repaired.body) or "thinking-dropped" in repaired.names
        if self.compares_replay:
            replay = Pipeline(RewriteOptions(repair=True), self._replay_store)
            replayed = replay.run(replace(asked, body=None))
            assert (replayed.names, layout(replayed)) == (repaired.names, layout(repaired))
        return repaired

    def send(self, system, turns=(("user", "Hello"),), declared=(), **options):
        return self.repair(request(self.api, system, turns, declared), **options)

    def teach(self, system, conversations=3, length=3):
        """`system` is a function of a user's name and the time."""
        for name in NAMES[:conversations]:
            for turns in histories(name, length):
                self.send(system(name, self.now), turns)

    def extends(self, earlier, later):
        """Whether the later request holds all of the earlier one that was meant to be cached."""
        prefix = self.prefix(earlier.body)
        lasting = earlier.hints(prefix).limit or prefix.end
        if earlier.transient_blocks:
            # A message that holds nothing but moved lines goes with them.
            lasting = max([end for end, _, _ in prefix.blocks_back(lasting)], default=0)
        return self.prefix(later.body).key(lasting) == prefix.key(lasting)


def layout(rewritten):
    sizes = [(each.role, [block.size for block in each.blocks]) for each in rewritten.outline.segments]
    return sizes, list(rewritten.shared_ends), rewritten.transient_blocks
