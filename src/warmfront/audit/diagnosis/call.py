"""A call as the diagnosis remembers it, and what it lost."""

from typing import NamedTuple

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.diagnosis.changes import Change
from warmfront.audit.report import Cause
from warmfront.cache import Entry
from warmfront.rules.model import Rules
from warmfront.wire.outline import Outline


class Call:
    """Counts are in tokens. Only the latest call of a conversation keeps its outline."""

    __slots__ = (
        "__weakref__", "anchors", "changed", "cold_since", "continued", "conversation", "doubts", "dropped",
        "entries", "first_read", "labelled", "last_mark", "lifetime", "managed", "messages", "model",
        "opening", "outline", "prompt", "reach", "read", "reused", "route", "route_idle", "rules", "source",
        "time", "turn", "unread", "write",
    )  # fmt: skip

    def __init__(self, exchange: CallRecord, rules: Rules, time: float) -> None:
        self.source, self.rules, self.time = exchange.source, rules, time
        self.outline: Outline | None = exchange.sent
        self.model, self.route = exchange.model, exchange.route
        self.labelled = bool(exchange.route)
        self.conversation = exchange.conversation
        self.route_idle = 0.0  # seconds since its route's last call
        self.managed = exchange.kind == "warmfront"  # the engine has decided what to mark
        self.turn = 0  # how many calls of its conversation came before it
        self.messages = 0
        self.opening = 0  # the position at which its conversation's first call ended
        self.changed = False  # it did more than append to its conversation
        self.continued = False
        self.anchors: tuple[int, ...] = ()
        self.entries: list[Entry] = []  # those that it read, renewed or wrote
        self.last_mark = 0
        self.lifetime = rules.lifetimes[0].seconds
        self.prompt = self.read = self.write = 0
        self.first_read = 0  # of its conversation, which shows what others keep warm
        self.reach = 0  # what it could have read
        self.reused = 0  # the most of it that a later call could have read
        self.doubts: list[Loss] = []  # its changed long lines
        self.dropped: Dropped | None = None
        self.cold_since = time  # when the first of a burst of calls found its prefix cold
        self.unread: Loss | None = None  # the premium on each written token, if none is ever read


class Site(NamedTuple):
    """Where on a route, and in what way, calls lose money. The text then gives each site its cause."""

    route: str
    cause: Cause
    detail: str = ""
    spot: object = None
    across: bool = False  # seen between conversations, not within one
    trailing: bool = False  # nothing that is shared follows it


def expiry(call: Call, earlier: Call) -> Site:
    """Pauses that a longer lifetime would span call for other advice than those that none does."""
    spanned = call.time - earlier.time <= call.rules.lifetimes[-1].seconds
    return Site(call.route, "expired", spot=spanned, across=call.conversation != earlier.conversation)


class Evidence(NamedTuple):
    """The two calls behind a loss."""

    earlier: Source
    later: Source
    format: str
    rules: Rules
    change: Change | None = None
    place: tuple[int, int, int] | None = None  # of a loss that no change explains: (segment, block, lines)
    head: int = 0  # segments ahead of the later call's conversation; 0 where the log has no prompts
    role: str = ""
    gap: float = 0.0  # seconds
    lifetime: int = 0
    tokens: int = 0  # that the later call could have read
    read: int = 0
    models: tuple[str, str] = ("", "")  # as the two calls spell them
    may_think: bool = False
    again: bool = False  # the earlier call had changed too


class Dropped(NamedTuple):
    """History that a conversation no longer carries. Without the fault, every later call would read it."""

    size: int
    site: Site
    evidence: Evidence


class Loss(NamedTuple):
    """A stretch of a prompt that was paid for in full. Each of its sites alone would have caused that."""

    sites: tuple[Site, ...]
    tokens: float
    units: float  # the cost, in tokens at the ordinary input price
    usd: float | None
    evidence: Evidence  # for the last of the sites
    confirmed: bool = False
    doubt: Site | None = None  # a changed long line: the loss counts as far as that is the old line

    def times(self, tokens: float) -> "Loss":
        usd = None if self.usd is None else self.usd * tokens
        return self._replace(tokens=self.tokens * tokens, units=self.units * tokens, usd=usd)
