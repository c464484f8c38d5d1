"""What these tests share: a model for each API format, and a way to see what a model would read."""

from random import Random

from benchmarks.prose import prose, toolbox
from warmfront import Conversation, Prompt
from warmfront.testing import FakeProvider
from warmfront.wire import SegmentMemo, detect_format

START = 1_800_000_000.0
BINDING, PLAIN = "claude-sonnet-5-5", "claude-sonnet-4-6"
TARGETS = {
    "binding": {"model": BINDING, "thinking": {"type": "adaptive"}},
    "anthropic": {"model": PLAIN},
    "chat": {"model": "gpt-6.1-sol"},
    "early chat": {"model": "gpt-5"},
    "responses": {"model": "gpt-6.1-sol", "format": "responses"},
    "converse": {"model": "us.anthropic.claude-sonnet-4-6"},
    "gemini": {"model": "gemini-2.5-flash"},
}
RULES = prose(Random(1), 2_200)
TOOLS = toolbox(Random(2), 3, 40)
TOOL = TOOLS[0]["name"]


def text(tokens, seed=0):
    return prose(Random(seed), tokens)


def conversation(target="anthropic", prompt=None, **settings):
    return Conversation(prompt or Prompt(stable=[RULES], tools=TOOLS), **TARGETS[target] | settings)


class Line(FakeProvider):
    """A fake provider with a frozen clock, which answers a conversation's next request."""

    def __init__(self, **options):
        super().__init__(now=START, **options)

    def turn(self, chat, *replies, after=20):
        self.advance(after)
        url, headers, body = chat.http_request(now=self.clock())
        self.script(*replies)
        chat.add(self.send(url, body, headers))
        return self.calls[-1]

    def say(self, chat, content, *replies, after=20, **material):
        chat.user(content, **material)
        return self.turn(chat, *replies, after=after)


def outline(call):
    return detect_format(call.url).outline(call.body, SegmentMemo(), call.url)


def blocks(call):
    """A fingerprint of each block, with its role."""
    return [(segment.role, block.digest) for segment in outline(call).segments for block in segment.blocks]


def extends(later, earlier):
    return blocks(later)[: len(blocks(earlier))] == blocks(earlier)


def all_parts(call):
    format, segments = detect_format(call.url), outline(call).segments
    return [part for index in range(len(segments)) for part in format.parts(call.body, index)]


def marked(call):
    """The raw parts that carry a marker."""
    found = [block for segment in outline(call).segments for block in segment.blocks]
    return [part for part, block in zip(all_parts(call), found, strict=True) if block.marker]
