"""The cycle of a conversation: look at the prompt, cut if that is due, plan the request, take the reply."""

import inspect
import logging
from collections.abc import Callable
from contextlib import suppress
from traceback import extract_tb
from typing import Any, NamedTuple

from msgspec.structs import replace

from warmfront.engine import Engine, Plan
from warmfront.prompt import compaction, inputs, turns
from warmfront.prompt.budget import Gauge, is_cold
from warmfront.prompt.compaction import SummaryError
from warmfront.prompt.cutting import Outlook
from warmfront.prompt.history import Notice, Reply, Result, Sent, State
from warmfront.prompt.layers import Prompt, describe_change
from warmfront.prompt.markers import Marking
from warmfront.prompt.rendering import Renderer, messages_of
from warmfront.prompt.serializer import copied
from warmfront.prompt.target import aim
from warmfront.prompt.tokens import size_of_text
from warmfront.rules import Rulebook
from warmfront.wire import Json

Summarize = Callable[[Json], object]
_log = logging.getLogger("warmfront")
_FEWEST_CALLS = 3  # in one budget, below which the history is in effect a sliding window


class _Cut(NamedTuple):
    place: int
    outlook: Outlook
    system: list[str]
    request: Json  # for the summary; empty where there is no summarizer
    forced: bool


class Requester:
    def __init__(
        self,
        state: State,
        prompt: Prompt | None,
        summarize: Summarize | None,
        engine: Engine | None,
        book: Rulebook,
    ) -> None:
        if summarize is not None:
            _check_summarizer(summarize)
        self.state, self.prompt, self.summarize = state, prompt, summarize
        self.engine, self.book = engine, book
        self.target = aim(book, state.model, state.format, state.url, state.provider)
        self._renderer = Renderer(self.target)
        self.gauge = Gauge(self.target, book, self._renderer)
        self._marking = Marking(self.target, book, engine)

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
        state.sent = Sent(now, self._marking.lifetime())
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
                turns.add_message(state, target, item, self.gauge.result_limit(state))
                continue
            usage = target.dialect.format.usage(item)
            if usage and state.entries and not isinstance(state.entries[-1], Reply):
                self.gauge.learn(state, usage)
            counts = item.get(target.dialect.usage_field) if usage else None
            turns.add_reply(
                state, target, Reply(messages, [], state.sent, counts, target.dialect.is_paused(item))
            )
            self._marking.answered(item)
        self.state = state

    def cut(self, now: float, forced: bool = False) -> bool:
        cut = self._prepare(now, forced)
        if cut is None or self.summarize is None:
            return self._finish(cut, None)
        try:
            answer = self.summarize(cut.request)
            if not inspect.isawaitable(answer):
                return self._finish(cut, self._summary(answer, cut))
        except Exception as error:
            return _failed(error, forced)
        if inspect.iscoroutine(answer):
            answer.close()
        raise TypeError("summarize is async: use `await chat.arequest()` or `await chat.acompact()`")

    async def acut(self, now: float, forced: bool = False) -> bool:
        cut = self._prepare(now, forced)
        if cut is None or self.summarize is None:
            return self._finish(cut, None)
        try:
            answer = self.summarize(cut.request)
            return self._finish(
                cut, self._summary(await answer if inspect.isawaitable(answer) else answer, cut)
            )
        except Exception as error:
            return _failed(error, forced)

    def _prepare(self, now: float, forced: bool) -> _Cut | None:
        state, target = self.state, self.target
        turns.check_ready(state, needs_input=not forced)
        cold = is_cold(state, now)
        outlook = self.gauge.outlook(state, now, self.summarize is not None)
        if forced:
            outlook = outlook._replace(budget=min(outlook.budget, outlook.size))
        elif not outlook.is_due(cold):
            return None
        place = compaction.choose_cut(
            state,
            outlook,
            lambda at: self.gauge.tokens(compaction.shortened(state, target, at, None, state.system)),
        )
        if place is None:
            return None
        request = {}
        if self.summarize:
            plan = self._marking.plan(compaction.summary_request(state, target, place, outlook, cold), now)
            request = self.arguments(plan)
        return _Cut(place, outlook, self.current_system(), request, forced)

    def _summary(self, answer: object, cut: _Cut) -> str:
        summary = compaction.summary_in(answer, self.target)
        tokens = self.state.calibration.text(size_of_text(summary))
        if tokens > (self.gauge.budget(self.state) - cut.outlook.head) / 2:
            raise SummaryError(f"a summary of about {tokens:,.0f} tokens would leave too little room")
        return summary

    def _finish(self, cut: _Cut | None, summary: str | None) -> bool:
        if cut is None:
            return False
        before = self.state
        self.state = compaction.shortened(before, self.target, cut.place, summary, cut.system)
        staying = {id(entry) for entry in self.state.entries}
        gone = [entry for entry in before.entries[: cut.place] if id(entry) not in staying]
        if not before.cut:  # the caller has cleared it, and so let go of the results that were cut
            held = [entry.whole for entry in before.entries if isinstance(entry, Result) and entry.whole]
            self.state.full_results = {key: before.full_results[key] for key in held}
        if not cut.forced and cut.outlook.room < _FEWEST_CALLS * cut.outlook.growth:
            _log.warning(
                "a budget of %d tokens holds only a few calls, so cuts keep the cache cold",
                cut.outlook.budget,
            )
        self.state.cut += copied(messages_of(gone, before, self.target))
        self.state.compactions += 1
        self.state.checked = True
        return True


def _check_summarizer(summarize: Summarize) -> None:
    """Now, since the first cut may be hours away."""
    try:
        with suppress(ValueError):  # some built-in functions state no signature
            inspect.signature(summarize).bind({})
    except TypeError:
        raise TypeError(
            "summarize must be a function of one argument, the request for the summary, "
            "such as warmfront.summarizer(client)"
        ) from None


def _failed(error: Exception, forced: bool) -> bool:
    if forced:
        raise error
    # Another's error can quote the prompt, which no log may hold.
    raised = extract_tb(error.__traceback__)[-1]
    place = f"{type(error).__name__} at {raised.filename}:{raised.lineno}; chat.compact() raises it"
    reason = str(error) if isinstance(error, SummaryError) else place
    _log.warning("the history stays whole for now, as its summary failed (%s)", reason)
    return False
