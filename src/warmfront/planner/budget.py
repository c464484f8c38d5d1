"""Keeps the planner's bets from costing more than making none.

A long lifetime or a ping is paid for now and may never be read. A forecast can be wrong for a whole
burst of requests before any evidence comes. So each cache has two running budgets, in tokens at the
input price: what has been saved against the usual markers, and what pings have saved. Each also
grows by a small share of the bill, so that a bet which failed is tried again in time.
"""

from math import inf

from warmfront.cache import Outcome
from warmfront.planner.experience import Billed, Experience
from warmfront.planner.overlap import PrefixOverlap
from warmfront.planner.tuning import TUNING
from warmfront.rules.model import Lifetime, Rules
from warmfront.wire.usage import Usage

_USUALLY_MARKED = ("tools", "system", "tail")


def long_lived_tokens(cache: Experience, prompt_tokens: float, extra_price: float) -> float:
    """How many tokens of this prompt the long lifetime may be bought for."""
    # While bets are losing, one unusually large prompt must not raise the stake for itself.
    largest = cache.largest_prompt if cache.lifetime_budget < 0 else max(prompt_tokens, cache.largest_prompt)
    stake = max(TUNING.lifetime_stake, extra_price) * largest
    return (cache.lifetime_budget + stake) / extra_price


def is_overdrawn(cache: Experience) -> bool:
    """Whether more than the stake has been lost, so that the usual markers should take over for a while."""
    return cache.lifetime_budget < -TUNING.lifetime_stake * cache.largest_prompt


def affords_ping(cache: Experience, tokens: float, read_price: float) -> bool:
    return cache.ping_budget + TUNING.ping_stake * tokens >= tokens * read_price


def pinged_tokens(cache: Experience, prompt_tokens: float, lifetime: Lifetime) -> float:
    """How many tokens may be written that pay only if pings keep them warm. The stake is one prompt."""
    premium = lifetime.write - 1
    return prompt_tokens + cache.ping_budget / premium if premium > 0 else inf


def billed(
    outcome: Outcome, overlap: PrefixOverlap, now: float, callers_markers: bool, pinged_size: int
) -> Billed:
    """What a request adds to the budgets. The cost of a caller's own markers is not the planner's."""
    cost = outcome.cost
    lifetimes = cost * TUNING.lifetime_allowance
    if not callers_markers:
        lifetimes += _usual_cost(outcome, overlap, now) - cost
    pings = cost * TUNING.ping_allowance + _saved_by_pings(outcome, overlap, now)
    return Billed(lifetimes, pings - _premium(outcome, pinged_size), outcome.tokens)


def _premium(outcome: Outcome, size: int) -> float:
    """What writing this much of the prompt has cost beyond sending it."""
    if not (size and outcome.write):
        return 0.0
    prefix = outcome.prefix
    price = max(life.write for life in prefix.rules.lifetimes if outcome.writes.get(life.seconds))
    return outcome.tokens * size / prefix.size * (price - 1)


def unearned(credited: Billed, outcome: Outcome, usage: Usage) -> Billed | None:
    """What to take back from the budgets, if a request has missed the entry that it was expected to read."""
    # Token counts are estimates, so the reads are compared by their share of the prompt.
    expected = outcome.read / max(1, outcome.tokens)
    if not usage.cache_reported or usage.read >= usage.input * (expected - TUNING.missed_share):
        return None
    short, long = outcome.prefix.rules.lifetimes[0], outcome.prefix.rules.lifetimes[-1]
    rewritten = max(0, usage.write_by_ttl.get(long.name, 0) - outcome.writes.get(long.seconds, 0))
    premium = rewritten * (long.write - short.write)
    return Billed(lifetimes=-max(0.0, credited.lifetimes) - premium, pings=-max(0.0, credited.pings))


def missed_ping(rules: Rules, usage: Usage) -> Billed | None:
    """A ping is paid for as a read when it is sent. One that finds its entry gone costs a write."""
    if not usage.write:
        return None
    written = usage.write_by_ttl.keys()
    price = max(
        [life.write for life in rules.lifetimes if life.name in written], default=rules.lifetimes[0].write
    )
    return Billed(pings=-usage.write * (price - rules.read))


def _usual_cost(outcome: Outcome, overlap: PrefixOverlap, now: float) -> float:
    """With short-lived markers on the tools, the system prompt and the end of every request."""
    rules = outcome.prefix.rules
    tokens, short = outcome.tokens, rules.lifetimes[0]
    if tokens < rules.minimum:
        return outcome.cost
    warm = [
        position
        for position, earlier in overlap.sightings.items()
        if now - earlier.time <= short.seconds and (earlier.kind in _USUALLY_MARKED or not rules.marker_field)
    ]
    read = _tokens_up_to(max(warm, default=0), outcome)
    if read < rules.minimum:
        read = 0
    return read * rules.read + (tokens - read) * short.write


def _saved_by_pings(outcome: Outcome, overlap: PrefixOverlap, now: float) -> float:
    """Only what would have expired without them: other calls may have kept the head warm."""
    hit, rules = outcome.hit, outcome.prefix.rules
    if hit is None or not rules.marker_field or hit.position not in overlap.sightings:
        return 0.0
    warm_anyway = [
        position
        for position, earlier in overlap.sightings.items()
        if earlier.entry and position <= hit.position and now - earlier.time <= earlier.entry.lifetime
    ]
    rescued = outcome.read - _tokens_up_to(max(warm_anyway, default=0), outcome)
    if hit.lifetime == rules.lifetimes[-1].seconds:
        return rescued * (1 - rules.read)  # without pings, it might not have been written at all
    return rescued * (rules.lifetimes[0].write - rules.read) * TUNING.ping_credit


def _tokens_up_to(position: int, outcome: Outcome) -> float:
    if position == outcome.read_position:
        return outcome.read
    tokens, prefix = outcome.tokens, outcome.prefix
    return tokens * prefix.size_at(position) / max(1, prefix.size)
