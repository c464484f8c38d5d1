"""Asks the engine where a conversation's markers go."""

from warmfront.engine import Engine, Plan
from warmfront.prompt.rendering import Rendered
from warmfront.prompt.target import Target
from warmfront.rules import Rulebook

REMEMBERED_CALLS = 10
_ROUTE = "conversation"


def rehearsed(rendered: Rendered, target: Target, book: Rulebook) -> Engine:
    """A new engine that has seen the conversation's last calls, at the times when they were made.

    Its choices so depend on the saved state alone, and are the same in any process.
    """
    engine = Engine(provider=target.rules.provider, rules=book)
    field = target.dialect.format.messages_field
    for count, reply in rendered.answered[-REMEMBERED_CALLS:]:
        if reply.sent:
            earlier = rendered._replace(
                body={**rendered.body, field: rendered.body[field][:count]}, transient=0
            )
            response = {target.dialect.usage_field: reply.usage} if reply.usage else {}
            engine.observe(
                mark(engine, earlier, target, reply.sent.time, _ROUTE), response, now=reply.sent.time
            )
    return engine


def mark(engine: Engine, rendered: Rendered, target: Target, now: float, route: str | None = _ROUTE) -> Plan:
    return engine.plan(
        target.url,
        rendered.body,
        now=now,
        route=route,
        stable=rendered.declared,
        transient=rendered.transient,
    )


def lifetime_of(engine: Engine, plan: Plan, target: Target) -> int:
    """For how many seconds the history that a plan sends should stay cached."""
    rules = target.rules
    if plan.outline is None:
        return rules.lifetimes[0].seconds
    outline = engine.sent_outline(plan)
    markers = [block.marker for segment in outline.segments for block in segment.blocks if block.marker]
    ttl = markers[-1].ttl if markers else ""
    return (rules.lifetime(ttl or outline.default_ttl) or rules.lifetimes[0]).seconds
