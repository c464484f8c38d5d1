"""The cycle of a conversation: look at the prompt, compact, plan the request, take the reply."""

import inspect
import logging
from collections.abc import Callable
from contextlib import suppress
from traceback import extract_tb
from typing import Any, NamedTuple

from msgspec.structs import replace

from warmfront.engine import Engine, Plan
from warmfront.prompt import compaction, inputs, turns
from warmfront.prompt.budget import TokenBudget, is_cold
from warmfront.prompt.compaction import SummaryError
from warmfront.prompt.economics import CompactionCosts
from warmfront.prompt.history import ConversationState, ModelReply, Notice, RequestTiming
from warmfront.prompt.layers import Prompt, describe_change
from warmfront.prompt.markers import MarkerSource
from warmfront.prompt.rendering import Renderer, messages_of
from warmfront.prompt.serializer import copied
from warmfront.prompt.target import find_target
from warmfront.prompt.tokens import size_of_text
from warmfront.prompt.trimming import HistoryTrimmer
from warmfront.rules import Rulebook
from warmfront.wire import Json
from warmfront.wire.content import ToolResult

Summarize = Callable[[Json], object]
_log = logging.getLogger("warmfront")
_FEWEST_CALLS = 3  # in one budget, below which the history is in effect a sliding window
# How far past its budget a history may grow while summaries fail. The default budget is 70% of the window.
_MOST_OVERRUN = 1.2


class _Compaction(NamedTuple):
    """A compaction that is due, and waits only for its summary."""

    place: int  # the first entry that stays
    costs: CompactionCosts
    system: list[str]
    request: Json  # for the summary; empty where there is no summarizer
    forced: bool


class Requester:
    """The working parts behind a `Conversation`, for one model and API format."""

    def __init__(
        self,
        state: ConversationState,
        prompt: Prompt | None,
        summarize: Summarize | None,
        engine: Engine | None,
        book: Rulebook,
    ) -> None:
        if summarize is not None:
            _check_summarizer(summarize)
        self.state, self.prompt, self.summarize = state, prompt, summarize
        self.engine, self.book = engine, book
        self.target = find_target(book, state.model, state.format, state.url, state.provider)
        self._renderer = Renderer(self.target)
        self.budget = TokenBudget(self.target, book, self._renderer)
        self._marking = MarkerSource(self.target, book, engine)
        self._trimmer = HistoryTrimmer(state.trim, self.target, book) if state.trim else None

    def current_system(self) -> list[str]:
        return self.prompt.render() if self.prompt else self.state.told

    def plan(self, now: float, options: Json) -> Plan:
        state = self.state
        turns.check_ready(state)
        if not state.checked:
            system = self.current_system()
            if change := describe_change(state.told, system):
                state.entries.append(Notice(change, "update"))
            state.told, state.checked = system, True
        rendered = self._renderer.render(replace(state, options=state.options | inputs.read_options(options)))
        plan = self._marking.plan(rendered, now)
        state.sent = RequestTiming(now, self._marking.lifetime())
        return plan

    def headers(self, plan: Plan) -> dict[str, str]:
        return {**plan.headers, **self.target.dialect.headers(plan.body)}

    def arguments(self, plan: Plan) -> Json:
        return self.target.dialect.arguments(copied(plan.body), self.state.model, self.headers(plan))

    def add(self, given: Any) -> None:
        """All of it, or nothing."""
        state, target = replace(self.state, entries=list(self.state.entries)), self.target
        state.calibration, state.full_results = replace(state.calibration), dict(state.full_results)
        for item in given if isinstance(given, list) else [given]:
            messages = inputs.read_reply(item, target)
            if messages is None:
                turns.add_message(state, target, item, self.budget.result_limit(state))
                continue
            usage = target.dialect.format.usage(item)
            if usage and state.entries and not isinstance(state.entries[-1], ModelReply):
                self.budget.learn(state, usage)
            counts = item.get(target.dialect.usage_field) if usage else None
            turns.add_reply(
                state, target, ModelReply(messages, [], state.sent, counts, target.dialect.is_paused(item))
            )
            self._marking.answered(item)
        self.state = state

    def compact(self, now: float, forced: bool = False) -> bool:
        due = self._prepare(now, forced)
        if due is None or self.summarize is None:
            return self._finish(due, None)
        try:
            answer = self.summarize(due.request)
            if not inspect.isawaitable(answer):
                return self._finish(due, self._summary(answer, due))
        except Exception as error:
            return self._failed(due, error)
        if inspect.iscoroutine(answer):
            answer.close()
        raise TypeError("summarize is async: use `await chat.arequest()` or `await chat.acompact()`")

    async def acompact(self, now: float, forced: bool = False) -> bool:
        due = self._prepare(now, forced)
        if due is None or self.summarize is None:
            return self._finish(due, None)
        try:
            answer = self.summarize(due.request)
            answer = await answer if inspect.isawaitable(answer) else answer
            return self._finish(due, self._summary(answer, due))
        except Exception as error:
            return self._failed(due, error)

    def _failed(self, due: _Compaction, error: Exception) -> bool:
        if due.forced:
            raise error
        self.state.failed_summaries += 1
        if self.state.failed_summaries > 1 and due.costs.size > due.costs.budget * _MOST_OVERRUN:
            _log.warning("the history was compacted without a summary, as that failed (%s)", _reason(error))
            return self._finish(due, None)
        _log.warning("the history stays whole for now, as its summary failed (%s)", _reason(error))
        return False

    def _waits_to_retry(self, costs: CompactionCosts) -> bool:
        """A failed summary is tried again at once. After that, only when the history can wait no longer."""
        return self.state.failed_summaries > 1 and costs.size <= costs.budget * _MOST_OVERRUN

    def _prepare(self, now: float, forced: bool) -> _Compaction | None:
        turns.check_ready(self.state, needs_input=not forced)
        cold = is_cold(self.state, now)
        if self._trimmer and not forced:  # first, since it loses less and may make compaction needless
            used = max(self.budget.tokens(self.state), 1) / self.budget.limit(self.state)
            self.state = self._trimmer.trimmed(self.state, now, cold, used)
        state, target = self.state, self.target
        costs = self.budget.costs(state, now, self.summarize is not None)
        if forced:
            costs = costs._replace(budget=min(costs.budget, costs.size))
        elif not costs.is_due(cold) or self._waits_to_retry(costs):
            return None
        place = compaction.first_kept(
            state,
            costs,
            lambda at: self.budget.tokens(compaction.shortened(state, target, at, None, state.system)),
        )
        if place is None:
            return None
        request = {}
        if self.summarize:
            plan = self._marking.plan(compaction.summary_request(state, target, place, costs, cold), now)
            request = self.arguments(plan)
        return _Compaction(place, costs, self.current_system(), request, forced)

    def _summary(self, answer: object, due: _Compaction) -> str:
        summary = compaction.summary_in(answer, self.target)
        tokens = self.state.calibration.text(size_of_text(summary))
        if tokens > (self.budget.limit(self.state) - due.costs.head) / 2:
            raise SummaryError(f"a summary of about {tokens:,.0f} tokens would leave too little room")
        return summary

    def _finish(self, due: _Compaction | None, summary: str | None) -> bool:
        if due is None:
            return False
        before = self.state
        self.state = compaction.shortened(before, self.target, due.place, summary, due.system)
        staying = {id(entry) for entry in self.state.entries}
        gone = [entry for entry in before.entries[: due.place] if id(entry) not in staying]
        if not before.cut:  # the caller has cleared it, and so let go of the results that were removed
            held = [entry.whole for entry in before.entries if isinstance(entry, ToolResult) and entry.whole]
            self.state.full_results = {key: before.full_results[key] for key in held}
        if not due.forced and due.costs.room < _FEWEST_CALLS * due.costs.growth:
            _log.warning(
                "a budget of %d tokens holds only a few calls, so compaction keeps the cache cold",
                due.costs.budget,
            )
        self.state.cut += copied(messages_of(gone, before, self.target))
        self.state.compactions += 1
        self.state.checked, self.state.failed_summaries = True, 0
        return True


def _check_summarizer(summarize: Summarize) -> None:
    """Now, since the first compaction may be hours away."""
    try:
        with suppress(ValueError):  # some built-in functions state no signature
            inspect.signature(summarize).bind({})
    except TypeError:
        raise TypeError(
            "summarize must be a function of one argument, the request for the summary, "
            "such as warmfront.summarizer(client)"
        ) from None


def _reason(error: Exception) -> str:
    """Another's error can quote the prompt, which no log may hold."""
    if isinstance(error, SummaryError):
        return str(error)
    raised = extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {raised.filename}:{raised.lineno}; chat.compact() raises it"
