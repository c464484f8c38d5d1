"""What the cache model holds, and what it makes of one request."""

from itertools import count

from warmfront.cache.prefix import Prefix
from warmfront.wire.usage import Usage

_tickets = count(1)


class Entry:
    """A cached prefix."""

    __slots__ = (
        "base",
        "exact",
        "expires",
        "held",
        "key",
        "lifetime",
        "position",
        "ready_at",
        "size",
        "splits",
        "tokens",
        "writer",
        "written",
    )  # fmt: skip

    def __init__(self, key: int, position: int, size: int, tokens: int, lifetime: int, now: float) -> None:
        self.key, self.position, self.size, self.lifetime = key, position, size, lifetime
        self.tokens, self.exact = tokens, False  # exact: the provider has reported this very count
        self.ready_at = now
        self.expires = now + lifetime  # until then it can be read
        self.held = self.expires  # until then it supports the entries built on it
        self.splits: tuple[int, ...] = ()
        # Providers do not say what becomes of a long-lived entry that was built on a short-lived
        # one. The model takes the dearer reading: it lasts only while that base does.
        self.base: Entry | None = None
        self.writer = 0  # the ticket of the request that wrote it
        self.written = 0  # how many of its tokens that request found cold

    def live(self, now: float) -> bool:
        return self.expires >= now and (self.base is None or self.base.supports(now))

    def supports(self, now: float) -> bool:
        return self.held >= now and (self.base is None or self.base.supports(now))


def estimate(base: Entry | None, size: int, density: float) -> int:
    """The tokens in a prefix of this size, counted on from an entry within it."""
    if base and base.exact:
        return base.tokens + int((size - base.size) * density)
    return max(int(size * density), base.tokens if base else 0)


class Outcome:
    """Token counts are estimates, except where earlier usage has fixed them."""

    __slots__ = (
        "awaited", "awaited_tokens", "entries", "fresh", "hit", "prefix",
        "read", "read_position", "renewed", "ticket", "writes",
    )  # fmt: skip

    def __init__(self, prefix: Prefix) -> None:
        self.prefix = prefix
        self.ticket = next(_tickets)
        self.read = self.fresh = self.read_position = 0
        self.writes: dict[int, int] = {}  # lifetime in seconds -> tokens
        self.hit: Entry | None = None
        self.renewed: list[Entry] = []  # at markers within the hit
        self.entries: list[Entry] = []  # at markers beyond it; one under the minimum is never live
        # The request whose write this one reads, and how much of the read depends on it.
        self.awaited = self.awaited_tokens = 0

    @property
    def write(self) -> int:
        return sum(self.writes.values())

    @property
    def cost(self) -> float:
        """In tokens at the ordinary input price."""
        rules = self.prefix.rules
        written = sum(self.writes.get(life.seconds, 0) * life.write for life in rules.lifetimes)
        return self.read * rules.read + written + self.fresh

    def usage(self) -> Usage:
        lifetimes = self.prefix.rules.lifetimes
        by_ttl = {life.name: self.writes[life.seconds] for life in lifetimes if self.writes.get(life.seconds)}
        return Usage(self.read, self.write, self.fresh, write_by_ttl=by_ttl)
