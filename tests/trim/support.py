"""An agent that keeps its whole history, in any API format, and sends it through an engine to the fake."""

from random import Random

from benchmarks.prose import prose
from warmfront import Engine, Rulebook, serialize
from warmfront.prompt.target import find_target
from warmfront.rewrite.trim.notes import OPENING
from warmfront.testing import FakeProvider, Refused, Reply, ToolCall
from warmfront.wire.content import ToolResult, ToolUse

START = 1_800_000_000.0
COLD = 2 * 86_400
TARGETS = {
    "anthropic": ("claude-sonnet-4-6", "anthropic"),
    "binding": ("claude-sonnet-5-5", "anthropic"),
    "chat": ("gpt-6.1-sol", "chat"),
    "automatic": ("gpt-5", "chat"),
    "responses": ("gpt-6.1-sol", "responses"),
    "converse": ("us.anthropic.claude-sonnet-4-6", "converse"),
    "gemini": ("gemini-2.5-flash", "gemini"),
}
SYSTEM = prose(Random(1), 1_500)


def text(seed, tokens=800):
    return f"Page {seed}\n{prose(Random(seed), tokens)}"


def holds(body, content):
    return serialize(content)[1:-1] in serialize(body)


def notes_in(body):
    return serialize(body).count(OPENING)


class Agent:
    def __init__(self, target="anthropic", engine=None, provider=None, task="Tidy the shop.", **options):
        self.model, format = TARGETS[target]
        self.url, self.dialect, self.rules = find_target(Rulebook(), self.model, format, "", None)
        self.engine = engine or Engine(trim=True, **options)
        self.provider = provider or FakeProvider(now=START)
        self.system, self.fields = SYSTEM, {"thinking": {"type": "adaptive"}} if target == "binding" else {}
        self.history, self.plans, self.refusals = [self.dialect.user([task])], [], 0

    def body(self):
        body = self.dialect.body(self.rules, [self.system], [], list(self.history))
        return self.dialect.with_model(self.dialect.limit(self.rules, self.fields, 4_000) | body, self.model)

    def ask(self, reply="Done.", after=5):
        """Send the history, and append the reply. Gives the plan that was served."""
        self.provider.advance(after)
        plan = self.engine.plan(self.url, self.body(), self.provider.clock())
        self.provider.script(reply)
        try:
            response = self.provider.send(self.url, plan.body)
        except Refused as refusal:
            self.refusals += 1
            plan = self.engine.failed(plan, refusal.status, refusal.message)
            response = self.provider.send(self.url, plan.body)
        self.engine.observe(plan, response)
        self.history += self.dialect.read_reply(response)
        self.plans.append(plan)
        return plan

    def call(self, tool, given, result, after=5, thinking="", error=False):
        start = len(self.history)
        plan = self.ask(Reply(tool_calls=[ToolCall(tool, given)], thinking=thinking), after)
        pieces = [piece for message in self.history[start:] for piece in self.dialect.pieces(message)]
        [use] = [piece for piece in pieces if isinstance(piece, ToolUse)]
        answer = self.dialect.result(
            ToolResult(use.id, tool, result if isinstance(result, list) else [result], error)
        )
        self.history.append(self.dialect.user([answer]) if self.dialect.one_user_message else answer)
        return plan

    def read(self, pages, **more):
        return [self.call("read_page", {"page": page}, text(page), **more) for page in pages]

    def come_back(self, after=COLD):
        """End the turn, and start the next after a pause."""
        self.ask()
        self.history.append(self.dialect.user(["Go on."]))
        plan = self.ask(after=after)
        self.history.append(self.dialect.user(["And then?"]))
        return plan

    def trims(self):
        return sum(plan.figures.get("trims", 0) for plan in self.plans)

    def messages_sent(self, plan):
        format = self.dialect.format
        return format.messages(format.with_plain_texts(format.unmark(plan.body)))

    def extends(self, later, earlier):
        sent = self.messages_sent(earlier)
        return serialize(self.messages_sent(later)[: len(sent)]) == serialize(sent)
