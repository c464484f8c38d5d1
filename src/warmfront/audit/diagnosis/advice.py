"""Picks the advice for a cause from its evidence. `audit.advising` then fits it to the reader."""

from warmfront.audit.diagnosis.advice_table import (
    ADVICE,
    CACHE_OBJECTS,
    DEFAULTS,
    KEEP_ALIVE,
    OVERRIDE,
    REPAIR,
    STABLE,
    Advice,
)
from warmfront.audit.diagnosis.call import Evidence
from warmfront.audit.diagnosis.explanation import Explanation
from warmfront.audit.units import duration
from warmfront.wire.outline import SYSTEM, TOOLS

_PINGED_LIFETIMES = 4  # over a longer pause, pings cost more than writing the entry again
BETWEEN_CONVERSATIONS = "between-conversations"  # the detail of an expiry that cost only the head
PINGS = "Send keep-alive pings during pauses."
COMPACT = "Compact the history before a long pause, or start a new conversation after it."


def advise(explanation: Explanation) -> Advice:
    evidence = explanation.evidence
    if explanation.cause == "expired":
        only_the_head = evidence.place is not None and evidence.place[0] < evidence.head
        return _expired(evidence)._replace(detail=BETWEEN_CONVERSATIONS if only_the_head else "")
    if explanation.cause == "below-minimum":
        return Advice(
            f"The calls share about {evidence.tokens:,} tokens, and this model caches nothing "
            f"under {evidence.rules.minimum:,}.",
            "Move more of the stable text ahead of the marker, or use a model with a lower minimum.",
        )
    advice = ADVICE.get(f"{explanation.cause}: {explanation.detail}") or ADVICE[explanation.cause]
    if explanation.cause == "unexplained" and not explanation.detail:
        return _best_effort(advice, evidence)
    if explanation.cause == "misplaced-marker" and advice.switch == DEFAULTS:
        return _marker_move(advice, evidence)
    return advice if _switch_applies(advice.switch, explanation) else advice._replace(switch="")


def _switch_applies(switch: str, explanation: Explanation) -> bool:
    if switch == REPAIR:
        return _is_repairable(explanation)
    # Holding parallel calls helps on any provider. The other defaults place markers.
    return (
        switch != DEFAULTS
        or explanation.cause == "parallel-cold-start"
        or bool(explanation.evidence.rules.marker_field)
    )


def _is_repairable(explanation: Explanation) -> bool:
    """Repairs put tools, their keys and their results in order, and move changing system lines back."""
    change = explanation.evidence.change
    if change is None:
        return False
    if explanation.detail == "tool-results":
        return True
    if change.new.segment == TOOLS:
        return explanation.cause in ("tool-order", "serialization")
    inside_a_line = change.is_long_line and explanation.alike > 0.5
    movable = change.new.segment < explanation.evidence.head and not inside_a_line
    return movable and explanation.cause != "serialization" and explanation.constant


def _best_effort(advice: Advice, evidence: Evidence) -> Advice:
    if evidence.rules.cache_objects:
        fix = "This cache is best effort. Store the shared text as a cache object, which is always read."
        return Advice(advice.summary, fix, CACHE_OBJECTS)
    if key := evidence.rules.routing_key.removeprefix("header:"):
        fix = f"This cache is best effort. Give calls that start alike the same {key}. {advice.fix}"
        return advice._replace(fix=fix)
    return advice


def _marker_move(advice: Advice, evidence: Evidence) -> Advice:
    segment, _, lines = evidence.place or (0, 0, 0)
    if evidence.rules.style == "breakpoints" and segment <= SYSTEM:
        fix = "`instructions` can take no marker. Send it as a developer message, and mark its shared part."
        return advice._replace(fix=fix, switch=REPAIR)
    if lines and evidence.rules.binds_thinking and evidence.may_think:
        why = "On this model a split must stay for the whole conversation, so warmfront waits to be asked."
        return advice._replace(fix=f"{advice.fix} {why}", switch=STABLE)
    return advice


def _expired(evidence: Evidence) -> Advice:
    rules, pause = evidence.rules, evidence.gap
    summary = "The prompt started the same way, but the provider had already dropped it from its cache."
    if pause > evidence.lifetime:
        summary = (
            f"The cache lasted {duration(evidence.lifetime)}, and was needed again after {duration(pause)}."
        )
    if rules.cache_objects:
        return Advice(summary, "Store the shared text as a cache object.", CACHE_OBJECTS)
    longer = [life.name for life in rules.lifetimes if life.seconds > max(pause, evidence.lifetime)]
    if longer:
        switch = DEFAULTS if rules.lifetime_field else OVERRIDE
        return Advice(
            summary, f"Ask for the {longer[0]} cache lifetime on this route.", switch if evidence.head else ""
        )
    if rules.ping_tokens is not None and pause < _PINGED_LIFETIMES * rules.lifetimes[-1].seconds:
        return Advice(summary, PINGS, KEEP_ALIVE)
    return Advice(summary, COMPACT, has_remedy=False)
