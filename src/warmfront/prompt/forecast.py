"""What one shared prefix is expected to cost at a given rate of requests, under each way of caching it."""

from math import ceil, exp, expm1

from msgspec import Struct

from warmfront.rules import Lifetime, Prices, Rules

_PING_AT = 0.95  # of a lifetime, which leaves time for the ping to arrive


class CachingOption(Struct):
    """Per request, in the long run."""

    name: str
    hit_rate: float
    pings: float
    share: float  # of the uncached cost


def options(
    rules: Rules, prices: Prices | None, tokens: int, gap: float, regular: bool
) -> list[CachingOption]:
    """`gap` is the mean time between requests, in seconds. They come at random unless they are `regular`."""
    found = [CachingOption("no cache", 0.0, 0.0, 1.0)]
    if rules.style == "none" or tokens < rules.minimum:
        return found
    for lifetime in rules.lifetimes:
        write, read = multiples(rules, prices, lifetime)
        hit = float(gap <= lifetime.seconds) if regular else -expm1(-lifetime.seconds / gap)
        name = "automatic" if rules.best_effort and not rules.lifetime_field else f"{lifetime.name} lifetime"
        found.append(CachingOption(name, hit, 0.0, hit * read + (1 - hit) * write))
    for lifetime in rules.lifetimes if rules.ping_tokens is not None else ():
        _, read = multiples(rules, prices, lifetime)
        interval = lifetime.seconds * _PING_AT
        # At random, a gap outlasts k intervals with probability exp(-k * interval / gap).
        pings = ceil(gap / interval) - 1 if regular else exp(-interval / gap) / -expm1(-interval / gap)
        output = (rules.ping_tokens or 0) * prices.output / prices.input / tokens if prices else 0
        found.append(
            CachingOption(f"{lifetime.name} + keep-alive", 1.0, pings, read + pings * (read + output))
        )
    return found


def multiples(rules: Rules, prices: Prices | None, lifetime: Lifetime) -> tuple[float, float]:
    """The write and the read price, as multiples of the input price."""
    if prices is None:
        return lifetime.write, rules.read
    read = prices.read / prices.input if prices.read_known else rules.read
    return prices.write(lifetime.name) / prices.input, read
