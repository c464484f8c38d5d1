"""What the cache model holds, and what it makes of one request."""

from itertools import count
from math import inf

from msgspec import Struct, field

from warmfront.cache.prefix import Prefix
from warmfront.wire.usage import Usage

_tickets = count(1)


class Entry(Struct, eq=False):
    """A prefix that the provider is believed to have stored."""

    key: int
    position: int
    size: int
    tokens: int
    lifetime: int  # seconds
    ready_at: float  # from then it can be read
    expires: float = 0.0  # until then it can be read
    held: float = 0.0  # until then it supports the entries built on it
    exact: bool = False  # the provider has reported this very count of tokens
    splits: tuple[int, ...] = ()
    # Providers do not say what becomes of a long-lived entry that was built on a short-lived
    # one. The model takes the dearer reading: it lasts only while that base does.
    base: "Entry | None" = None
    writer: int = 0  # the ticket of the request that wrote it
    written: int = 0  # how many of its tokens that request found cold

    def __post_init__(self) -> None:
        self.expires = self.held = self.ready_at + self.lifetime

    def set_exact(self, tokens: int) -> None:
        self.tokens, self.exact = tokens, True

    def live(self, now: float) -> bool:
        return self.expires >= now and (self.base is None or self.base.supports(now))

    def supports(self, now: float) -> bool:
        return self.held >= now and (self.base is None or self.base.supports(now))


def estimate(base: Entry | None, size: int, density: float) -> int:
    """The tokens in a prefix of this size, counted on from an entry within it."""
    if base and base.exact:
        return base.tokens + int((size - base.size) * density)
    return max(int(size * density), base.tokens if base else 0)


class Outcome(Struct, eq=False):
    """What one request reads and writes. Counts are estimates, except where earlier usage has fixed them."""

    prefix: Prefix
    hit: Entry | None = None
    ticket: int = field(default_factory=_tickets.__next__)  # names this request among all others
    read: int = 0
    fresh: int = 0
    read_position: int = 0
    writes: dict[int, int] = {}  # lifetime in seconds -> tokens
    renewed: list[Entry] = []  # at markers within the hit
    entries: list[Entry] = []  # beyond it; one under the minimum is never live
    awaited: int = 0  # the ticket of the request whose write this one reads
    awaited_tokens: int = 0  # how much of the read depends on that request

    def withdraw(self) -> None:
        for entry in self.entries:
            entry.expires = entry.held = -inf

    @property
    def write(self) -> int:
        return sum(self.writes.values())

    @property
    def tokens(self) -> int:
        return self.read + self.write + self.fresh

    @property
    def cost(self) -> float:
        """In tokens at the ordinary input price."""
        rules = self.prefix.rules
        cost = self.read * rules.read + self.fresh
        for life in rules.lifetimes:
            cost += self.writes.get(life.seconds, 0) * life.write
        return cost

    def usage(self) -> Usage:
        lifetimes = self.prefix.rules.lifetimes
        by_ttl = {life.name: self.writes[life.seconds] for life in lifetimes if self.writes.get(life.seconds)}
        return Usage(self.read, self.write, self.fresh, write_by_ttl=by_ttl)
