"""How large a conversation is, against what it may be."""

from msgspec.structs import replace

from warmfront.prompt.cutting import Outlook
from warmfront.prompt.history import State, replies
from warmfront.prompt.rendering import render
from warmfront.prompt.target import Target
from warmfront.prompt.tokens import Size, size_of_request
from warmfront.rules import Rulebook
from warmfront.wire import Json, SegmentMemo, Usage

# The rest is for the reply, for one large turn and for the summary's request.
_SHARE_OF_WINDOW = 0.7
_BUDGET_OF_UNKNOWN_MODEL = 64_000
_LONGEST_RESULT = 20_000
_USUAL_OUTPUT_PRICE = 5.0
_MEMO_BYTES = 4_000_000


class Gauge:
    def __init__(self, target: Target, book: Rulebook) -> None:
        self._target, self._book = target, book
        self._memo = SegmentMemo(_MEMO_BYTES)

    def budget(self, state: State) -> int:
        if state.budget is not None:
            return state.budget
        window = self._book.context_window(self._target.rules)
        return int(window * _SHARE_OF_WINDOW) if window else _BUDGET_OF_UNKNOWN_MODEL

    def check(self, state: State) -> None:
        for name, value in (("budget", state.budget), ("result_limit", state.result_limit)):
            if value is not None and (type(value) is not int or value < 1):
                raise ValueError(f"{name} must be a positive number of tokens, not {value!r}")
        if state.budget is not None and (head := self.head(state)) >= state.budget:
            raise ValueError(
                f"the system prompt and the tools take about {head:,} tokens, "
                f"which leaves nothing of the budget of {state.budget:,}"
            )

    def result_limit(self, state: State) -> int:
        return state.result_limit or min(self.budget(state) // 4, _LONGEST_RESULT)

    def size(self, body: Json) -> Size:
        return size_of_request(body, self._target.dialect.format.outline(body, self._memo, self._target.url))

    def tokens(self, state: State) -> int:
        return state.calibration.request(self.size(render(state, self._target).body))

    def head(self, state: State) -> int:
        return self.tokens(replace(state, entries=[]))

    def outlook(self, state: State, now: float, summarized: bool) -> Outlook:
        rules, size, head = self._target.rules, self.tokens(state), self.head(state)
        answered = replies(state.entries)
        held = answered[-1].sent.lifetime if answered and answered[-1].sent else 0
        lifetime = next((found for found in rules.lifetimes if found.seconds == held), rules.lifetimes[0])
        prices = self._book.prices(rules, size, now) if summarized else None
        output = prices.output / prices.input if prices and prices.input else _USUAL_OUTPUT_PRICE
        read, write = (1.0, 1.0) if rules.style == "none" else (rules.read, lifetime.write)
        growth = max(size - head, 1) / (len(answered) + 1)
        return Outlook(self.budget(state), head, size, growth, read, write, output if summarized else None)

    def learn(self, state: State, usage: Usage) -> None:
        """From the reply to the request that the state now gives."""
        body = render(state, self._target).body
        # With server tools, the count includes results that the request never held.
        outline = self._target.dialect.format.outline(body, self._memo, self._target.url)
        if usage.prompt_tokens and (usage.context is not None or not outline.server_tools):
            state.calibration.learn(size_of_request(body, outline), usage.prompt_tokens)
        if state.sent and 2 * usage.read > usage.input and is_cold(state, state.sent.time):
            state.survived = state.sent.time - _last_call(state)[0]


def is_cold(state: State, now: float) -> bool:
    """Keep-alives, or a provider that holds entries longer than it promises, show as pauses survived."""
    time, lifetime = _last_call(state)
    return now - time > max(lifetime, state.survived)


def _last_call(state: State) -> tuple[float, float]:
    answered = replies(state.entries)
    sent = answered[-1].sent if answered else None
    return (sent.time, sent.lifetime) if sent else (0.0, float("inf"))
