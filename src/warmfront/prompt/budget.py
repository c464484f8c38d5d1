"""How large a conversation is, against what it may be."""

from msgspec.structs import replace

from warmfront.prompt.economics import CompactionCosts
from warmfront.prompt.history import ConversationState, last_reply
from warmfront.prompt.rendering import Rendered, Renderer, Round, shared_length
from warmfront.prompt.target import Target
from warmfront.prompt.tokens import TextSize, size_of_json
from warmfront.rules import Rulebook
from warmfront.wire import SegmentMemo, Usage

# The rest is for the reply, for one large turn and for the summary's request.
_SHARE_OF_WINDOW = 0.7
_BUDGET_OF_UNKNOWN_MODEL = 64_000
_LONGEST_RESULT = 20_000
_MOST_TOKENS = 2**53
_USUAL_OUTPUT_PRICE = 5.0
_MEMO_BYTES = 4_000_000


class TokenBudget:
    """Measures a conversation's request in tokens, and knows how large it may grow."""

    def __init__(self, target: Target, book: Rulebook, renderer: Renderer) -> None:
        self._target, self._book, self._renderer = target, book, renderer
        self._memo = SegmentMemo(_MEMO_BYTES)
        self._rounds: list[Round] = []
        self._totals = [TextSize(0, 0)]  # of the first so many of those rounds

    def limit(self, state: ConversationState) -> int:
        if state.budget is not None:
            return state.budget
        window = self._book.context_window(self._target.rules)
        return int(window * _SHARE_OF_WINDOW) if window else _BUDGET_OF_UNKNOWN_MODEL

    def check(self, state: ConversationState) -> None:
        if state.budget is not None and (head := self.head(state)) >= state.budget:
            raise ValueError(
                f"the system prompt and the tools take about {head:,} tokens, "
                f"which leaves nothing of the budget of {state.budget:,}"
            )

    def result_limit(self, state: ConversationState) -> int:
        return state.result_limit or min(self.limit(state) // 4, _LONGEST_RESULT)

    def _size(self, rendered: Rendered) -> tuple[TextSize, bool]:
        """Also whether the request has server tools. Rounds that were measured before are not read again."""
        format, rounds, head = self._target.dialect.format, rendered.rounds, rendered.head
        same = shared_length(self._rounds, rounds)
        if same < len(rounds):
            totals = self._totals[: same + 1]
            for new in rounds[same:]:
                outline = format.outline({format.messages_field: new.messages}, self._memo)
                totals.append(totals[-1].plus(size_of_json(new.messages, outline.size)))
            self._rounds, self._totals = rounds, totals
        messages = format.messages(rendered.body)
        del messages[head : head + (rounds[-1].length if rounds else 0)]
        rest = {**rendered.body, format.messages_field: messages}
        outline = format.outline(rest, self._memo, self._target.url)
        return self._totals[len(rounds)].plus(size_of_json(rest, outline.size)), outline.server_tools

    def tokens(self, state: ConversationState) -> int:
        return state.calibration.request(self._size(self._renderer.render(state))[0])

    def head(self, state: ConversationState) -> int:
        return self.tokens(replace(state, entries=[]))

    def costs(self, state: ConversationState, now: float, summarized: bool) -> CompactionCosts:
        rules, rendered = self._target.rules, self._renderer.render(state)
        size, head = state.calibration.request(self._size(rendered)[0]), self.head(state)
        held = _last_call(state)[1]
        lifetime = next((found for found in rules.lifetimes if found.seconds == held), rules.lifetimes[0])
        prices = self._book.prices(rules, size, now) if summarized else None
        output = prices.output / prices.input if prices and prices.input else _USUAL_OUTPUT_PRICE
        read, write = (1.0, 1.0) if rules.style == "none" else (rules.read, lifetime.write)
        growth = max(size - head, 1) / (len(rendered.rounds) + 1)
        return CompactionCosts(
            self.limit(state), head, size, growth, read, write, output if summarized else None
        )

    def learn(self, state: ConversationState, usage: Usage) -> None:
        """From the reply to the request that the state now gives."""
        size, server_tools = self._size(self._renderer.render(state))
        # With server tools, the count includes results that the request never held.
        if usage.prompt_tokens and (usage.context is not None or not server_tools):
            state.calibration.learn(size, usage.prompt_tokens)
        if state.sent and 2 * usage.read > usage.input and is_cold(state, state.sent.time):
            state.survived = state.sent.time - _last_call(state)[0]


def token_count(name: str, given: object) -> int | None:
    """Also takes a share of a window, such as `0.6 * 200_000`."""
    if given is None:
        return None
    if isinstance(given, bool) or not isinstance(given, int | float) or not 1 <= given <= _MOST_TOKENS:
        raise ValueError(f"{name} must be a positive number of tokens, not {given!r}")
    return int(given)


def is_cold(state: ConversationState, now: float) -> bool:
    """Keep-alives, or a provider that holds entries longer than it promises, show as pauses survived."""
    time, lifetime = _last_call(state)
    return now - time > max(lifetime, state.survived)


def _last_call(state: ConversationState) -> tuple[float, float]:
    sent = last_reply(state.entries).sent
    return (sent.time, sent.lifetime) if sent else (0.0, float("inf"))
