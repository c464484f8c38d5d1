"""Decides which openings of Gemini requests are worth a cache object. It does no I/O.

An opening's credit is what an object would lately have saved over implicit caching, less its making
and storage. It gets an object once that is clearly positive, and keeps it for as long as it is.
The planner cannot decide this: it prices fixed lifetimes, and an object is billed for each hour of storage.
"""

from collections.abc import Iterator
from hashlib import blake2b

from msgspec import Struct
from msgspec.json import encode

from warmfront.bounded import BoundedMap
from warmfront.engine import Plan
from warmfront.rules import Prices
from warmfront.wire import Json, Outline, Usage
from warmfront.wire.gemini.spelling import camel
from warmfront.wire.outline import FIRST_MESSAGE

HELD_FIELDS = ("systemInstruction", "tools", "toolConfig")  # a request with an object must not repeat them
_HOUR = 3600
_SHORTEST_LIFE = 120
_LAST_SECONDS = 15  # too close to its expiry for a request to arrive in time
_KEEP = 1 - 1 / 64  # of the credit, at each use
_IMPLICIT_MEMORY = 8  # calls over which the share of implicit hits is averaged
_MARGIN, _MAX_DEBT = 2, 4  # in outlays: a lucky run of misses is no proof that an object pays
_MAX_MESSAGES, _MAX_OPENINGS = 32, 2_000


class GeminiOpening(Struct):
    """The system instruction, the tools and the first `messages` of a request."""

    messages: int
    size: int
    tokens: int = 0
    last_used: float | None = None
    credit: float = 0.0  # dollars
    implicit: float = 0.0  # how often implicit caching has been covering it
    name: str = ""  # of its object
    expires: float = 0.0
    busy_until: float = 0.0  # another request is making or extending its object, or Google refused one

    def live(self, now: float) -> bool:
        return bool(self.name) and self.expires - now > _LAST_SECONDS

    def lifetime(self, prices: Prices) -> int:
        """The seconds of storage that one more use pays for."""
        saved = (1 - self.implicit) * (prices.input - prices.read)
        return int(min(_HOUR, _HOUR * saved / prices.storage)) if prices.storage else _HOUR

    def storage(self, prices: Prices, seconds: float) -> float:
        return self.tokens * (prices.storage or 0) * seconds / _HOUR

    def outlay(self, prices: Prices) -> float:
        """What it costs to make an object and keep it for one lifetime."""
        return self.tokens * prices.input + self.storage(prices, self.lifetime(prices))

    def has_earned_object(self, prices: Prices) -> bool:
        return self.lifetime(prices) >= _SHORTEST_LIFE and self.credit >= _MARGIN * self.outlay(prices)


class Openings:
    """The openings of recent requests. Not thread-safe."""

    def __init__(self) -> None:
        self._openings: BoundedMap[bytes, GeminiOpening] = BoundedMap(_MAX_OPENINGS)

    def of(self, plan: Plan, outline: Outline) -> list[GeminiOpening]:
        """The request's openings, shortest first. The object of one that is forgotten runs out by itself."""
        found = []
        for key, fresh in _openings_in(plan, outline):
            self._openings[key] = opening = self._openings.get(key, fresh)
            found.append(opening)
        return found


def choose(
    openings: list[GeminiOpening], outline: Outline, minimum: int, prices: Prices, now: float
) -> GeminiOpening | None:
    """The longest opening that has an object, or should get one. An object holds `minimum` tokens or more."""
    history = outline.size - outline.segments[-1].size
    for opening in reversed(openings):
        ready = opening.tokens >= minimum and opening.busy_until <= now and opening.has_earned_object(prices)
        # With an object, the rest of a request gets no implicit caching.
        if (opening.live(now) or ready) and opening.size >= opening.implicit * history:
            return opening
    return None


def learn(
    openings: list[GeminiOpening],
    size: int,
    usage: Usage,
    used: GeminiOpening | None,
    prices: Prices,
    now: float,
) -> None:
    for opening in openings:
        if not opening.live(now):
            opening.tokens = usage.prompt_tokens * opening.size // size
        if opening.last_used is not None:
            read_anyway = opening.implicit * opening.tokens if opening is used else usage.read
            saved = (opening.tokens - read_anyway) * (prices.input - prices.read)
            idle = max(0, now - opening.last_used)
            # An object that ran out in between would have been made again.
            spent = (
                opening.outlay(prices) if idle > opening.lifetime(prices) else opening.storage(prices, idle)
            )
            opening.credit = max(opening.credit * _KEEP + saved - spent, -_MAX_DEBT * opening.outlay(prices))
            if used is None:
                opening.implicit += (
                    min(1, usage.read / max(1, opening.tokens)) - opening.implicit
                ) / _IMPLICIT_MEMORY
        opening.last_used = now


def split(body: Json, messages: int) -> tuple[Json, Json]:
    """What an object holds, and what is left for the request."""
    held = {camel(name): value for name, value in body.items() if camel(name) in HELD_FIELDS and value}
    rest = {name: value for name, value in body.items() if camel(name) not in HELD_FIELDS}
    if messages:
        held["contents"], rest["contents"] = body["contents"][:messages], body["contents"][messages:]
    return held, rest


def _openings_in(plan: Plan, outline: Outline) -> Iterator[tuple[bytes, GeminiOpening]]:
    """The model reads an object in place of the text, so the keys are cryptographic and cover all of it."""
    segments = outline.segments
    running = blake2b(
        encode([plan.scope, plan.url.rpartition(":")[0], split(plan.body, 0)[0]]), digest_size=16
    )
    size = sum(segment.size for segment in segments[:FIRST_MESSAGE])
    if size:
        yield running.digest(), GeminiOpening(0, size)
    for index, segment in enumerate(segments[FIRST_MESSAGE:-1][:_MAX_MESSAGES]):
        running.update(encode(plan.body["contents"][index]))
        size += segment.size
        if segment.role == "user":  # an object cannot end on the model's turn
            yield running.digest(), GeminiOpening(index + 1, size)
