"""Asks the engine where a conversation's markers go."""

from typing import NamedTuple

from warmfront.engine import Engine, Plan
from warmfront.prompt.history import ModelReply
from warmfront.prompt.rendering import Rendered
from warmfront.prompt.target import Target
from warmfront.rules import Rulebook
from warmfront.wire import Json

_ROUTE = "conversation"


class _Rehearsal(NamedTuple):
    time: float
    body: Json
    declared: list[str]
    transient: int
    after: list[float]  # the times of the calls that the engine had seen


class MarkerSource:
    """Without a `shared` engine, each request is planned by one that has seen just the remembered calls.

    Its markers so depend on the saved state alone, and are the same in any process.
    """

    def __init__(self, target: Target, book: Rulebook, shared: Engine | None) -> None:
        rules = target.rules
        # An engine that does not know this provider would add markers that it may refuse.
        known = shared and shared.rules.resolve(target.url, rules.format, rules.price_name, shared.provider)
        self._shared = shared if known and known.provider == rules.provider else None
        self._target, self._book = target, book
        self._last: tuple[Engine, _Rehearsal, Plan] | None = None

    def plan(self, rendered: Rendered, now: float) -> Plan:
        calls = [
            (rendered.head + r.asked, r.reply.sent.time, r.reply) for r in rendered.rounds if r.reply.sent
        ]
        times = [time for _, time, _ in calls]
        engine = self._shared or self._rehearsed(rendered, calls, times)
        request = _Rehearsal(now, rendered.body, rendered.declared, rendered.transient, times)
        self._last = engine, request, self._plan(engine, request)
        return self._last[2]

    def answered(self, response: Json) -> None:
        if self._shared and self._last:
            self._shared.observe(self._last[2], response)
            self._last = None

    def lifetime(self) -> int:
        """For how many seconds the history that was last planned should stay cached."""
        decision = self._last and self._last[2].decision
        if not decision:
            return self._target.rules.lifetimes[0].seconds
        marks = decision.placement.marks
        return marks[-1][1] if marks else decision.prefix.seconds()

    def _rehearsed(
        self, rendered: Rendered, calls: list[tuple[int, float, ModelReply]], times: list[float]
    ) -> Engine:
        field = self._target.dialect.format.messages_field

        def request(number: int) -> _Rehearsal:
            body = {**rendered.body, field: rendered.body[field][: calls[number][0]]}
            return _Rehearsal(times[number], body, rendered.declared, 0, times[:number])

        # Mostly, the last engine is one reply short of what a rehearsal would give.
        if calls and self._last and self._last[1] == request(len(calls) - 1):
            engine, _, plan = self._last
            self._observe(engine, plan, calls[-1][2])
            return engine
        engine = Engine(provider=self._target.rules.provider, rules=self._book)
        for number, (_, _, reply) in enumerate(calls):
            self._observe(engine, self._plan(engine, request(number)), reply)
        return engine

    def _plan(self, engine: Engine, request: _Rehearsal) -> Plan:
        return engine.plan(
            self._target.url,
            request.body,
            request.time,
            route=None if self._shared else _ROUTE,
            stable=request.declared,
            transient=request.transient,
        )

    def _observe(self, engine: Engine, plan: Plan, reply: ModelReply) -> None:
        engine.observe(plan, reply.usage and {self._target.dialect.usage_field: reply.usage})
