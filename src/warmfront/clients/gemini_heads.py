"""Decides which openings of Gemini requests are worth a cache object. It does no I/O.

An opening's credit is what an object would lately have saved over implicit caching, less its making
and storage. It gets an object once that is clearly positive, and keeps it for as long as it is.
"""

from collections import OrderedDict
from collections.abc import Iterator
from hashlib import blake2b

from msgspec import Struct
from msgspec.json import encode

from warmfront.engine import Plan
from warmfront.rules import Prices
from warmfront.wire import Json, Usage
from warmfront.wire.gemini.spelling import camel
from warmfront.wire.outline import FIRST_MESSAGE

HELD_FIELDS = ("systemInstruction", "tools", "toolConfig")  # a request with an object must not repeat them
_HOUR = 3600
_SHORTEST_LIFE = 120
_LAST_SECONDS = 15  # too close to its expiry for a request to arrive in time
_KEEP = 1 - 1 / 64  # of the credit, at each use
_MARGIN, _MAX_DEBT = 2, 4  # in outlays: a lucky run of misses is no proof that an object pays
_MAX_MESSAGES, _MAX_HEADS = 32, 2_000


class Head(Struct):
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


class Heads:
    """Not thread-safe."""

    def __init__(self) -> None:
        self._heads: OrderedDict[bytes, Head] = OrderedDict()

    def of(self, plan: Plan) -> list[Head]:
        """The request's openings, shortest first."""
        found = []
        for key, messages, size in _openings(plan):
            found.append(self._heads.setdefault(key, Head(messages, size)))
            self._heads.move_to_end(key)
        while len(self._heads) > _MAX_HEADS:
            self._heads.popitem(last=False)  # its object, if it has one, runs out by itself
        return found


def choose(heads: list[Head], plan: Plan, prices: Prices, now: float) -> Head | None:
    """The longest opening that has an object, or should get one."""
    assert plan.outline is not None and plan.rules is not None
    history = plan.outline.size - plan.outline.segments[-1].size
    for head in reversed(heads):
        ready = (
            head.tokens >= plan.rules.minimum and head.busy_until <= now and head.has_earned_object(prices)
        )
        # With an object, the rest of a request gets no implicit caching.
        if (head.live(now) or ready) and head.size >= head.implicit * history:
            return head
    return None


def learn(heads: list[Head], size: int, usage: Usage, used: Head | None, prices: Prices, now: float) -> None:
    for head in heads:
        if not head.live(now):
            head.tokens = usage.prompt_tokens * head.size // size
        if head.last_used is not None:
            read_anyway = head.implicit * head.tokens if head is used else usage.read
            saved = (head.tokens - read_anyway) * (prices.input - prices.read)
            idle = max(0, now - head.last_used)
            # An object that ran out in between would have been made again.
            spent = head.outlay(prices) if idle > head.lifetime(prices) else head.storage(prices, idle)
            head.credit = max(head.credit * _KEEP + saved - spent, -_MAX_DEBT * head.outlay(prices))
            if used is None:
                head.implicit += (min(1, usage.read / max(1, head.tokens)) - head.implicit) / 8
        head.last_used = now


def split(body: Json, messages: int) -> tuple[Json, Json]:
    """What an object holds, and what is left for the request."""
    held = {camel(name): value for name, value in body.items() if camel(name) in HELD_FIELDS and value}
    rest = {name: value for name, value in body.items() if camel(name) not in HELD_FIELDS}
    if messages:
        held["contents"], rest["contents"] = body["contents"][:messages], body["contents"][messages:]
    return held, rest


def _openings(plan: Plan) -> Iterator[tuple[bytes, int, int]]:
    """The model reads an object in place of the text, so the keys are cryptographic and cover all of it."""
    assert plan.outline is not None
    segments = plan.outline.segments
    running = blake2b(
        encode([plan.scope, plan.url.rpartition(":")[0], split(plan.body, 0)[0]]), digest_size=16
    )
    size = sum(segment.size for segment in segments[:FIRST_MESSAGE])
    if size:
        yield running.digest(), 0, size
    for index, segment in enumerate(segments[FIRST_MESSAGE:-1][:_MAX_MESSAGES]):
        running.update(encode(plan.body["contents"][index]))
        size += segment.size
        if segment.role == "user":  # an object cannot end on the model's turn
            yield running.digest(), index + 1, size
