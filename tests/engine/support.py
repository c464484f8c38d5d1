import json
from random import Random

from benchmarks.prose import prose
from warmfront import Engine
from warmfront.testing import FakeProvider

MESSAGES = "https://api.anthropic.com/v1/messages"
CHAT = "https://api.openai.com/v1/chat/completions"
RESPONSES = "https://api.openai.com/v1/responses"
START = 1_800_000_000.0
MARKER = {"type": "ephemeral"}
HOUR = {"type": "ephemeral", "ttl": "1h"}


def text(tokens, seed):
    return prose(Random(str(seed)), tokens)


def part(words, marker=None):
    return {"type": "text", "text": words, **({"cache_control": marker} if marker else {})}


def turns(*contents):
    return [{"role": ("user", "assistant")[n % 2], "content": it} for n, it in enumerate(contents)]


def claude(system, *contents, model="claude-sonnet-4-6", **more):
    return {"model": model, "max_tokens": 500, "system": system, "messages": turns(*contents), **more}


def gpt(system, *contents, model="gpt-6.1-sol", **more):
    return {"model": model, "messages": [{"role": "system", "content": system}, *turns(*contents)], **more}


def responses(system, *contents, model="gpt-6.1-sol", **more):
    return {"model": model, "input": [{"role": "developer", "content": system}, *turns(*contents)], **more}


APIS = [(MESSAGES, claude), (CHAT, gpt), (RESPONSES, responses)]


def marker_count(body):
    dumped = json.dumps(body)
    return dumped.count('"cache_control"') + dumped.count('"prompt_cache_breakpoint"')


def reading(body):
    """All that the model reads, and every setting: without markers, and with adjacent texts joined."""

    def content(value):
        found = []
        for item in [{"type": "text", "text": value}] if isinstance(value, str) else value:
            item = entry(item) if isinstance(item, dict) else item
            if isinstance(item, dict) and set(item) == {"type", "text"}:
                item = (found.pop() if found and isinstance(found[-1], str) else "") + item["text"]
            found.append(item)
        return found

    def entry(item):
        skipped = ("cache_control", "prompt_cache_breakpoint", "prompt_cache_key", "prompt_cache_options")
        lists = ("content", "system", "output", "tools", "messages")
        return {
            key: content(value) if key in lists and isinstance(value, str | list) else value
            for key, value in item.items()
            if key not in skipped
        }

    items = body.get("input")
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    return json.dumps(entry({**body, "input": items and content(items)}))


class Rig:
    """An engine in front of a fake provider, on a clock that only the test moves."""

    def __init__(self, url=MESSAGES, **options):
        self.url, self.now = url, START
        self.engine, self.provider = Engine(**options), FakeProvider(now=START)
        self.pings = []

    def wait(self, seconds):
        end = self.now + seconds
        while (due := self.engine.next_due()) is not None and due < end:
            for ping in self.engine.due(now=due):
                self.pings.append(self.engine.observe(ping, self.provider.send(ping.url, ping.body, now=due)))
        self.now = end

    def send(self, body, after=10, **options):
        self.wait(after)
        self.plan = self.engine.plan(self.url, body, now=self.now, **options)
        self.reply = self.provider.send(self.url, self.plan.body, now=self.now)
        return self.engine.observe(self.plan, self.reply, now=self.now)
