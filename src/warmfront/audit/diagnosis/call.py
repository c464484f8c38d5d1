"""A call as the diagnosis remembers it, and the terms in which its losses are recorded."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.diagnosis.changes import Change
from warmfront.audit.report import Cause
from warmfront.cache import Entry
from warmfront.rules.model import Rules
from warmfront.wire.outline import Json, Outline, Segment
from warmfront.wire.usage import Usage

Bodies = Callable[[Iterable[Source]], Mapping[Source, Json]]  # reads requests from the log once more
PAUSE_EDGES = (900, 3_600, 4 * 3_600, 86_400)  # seconds: where one band of pauses ends and the next begins
_LONG_SILENCE = 2 * 3_600  # seconds; through a pause this long, warmfront's pings no longer pay


class LossSite(NamedTuple):
    """Where on a route, and in what way, calls lose money. The text then gives each site its cause."""

    route: str
    cause: Cause
    detail: str = ""
    spot: object = None  # tells apart the sites of one cause, such as two lines of a template
    across: bool = False  # seen between conversations, not within one
    trailing: bool = False  # nothing that is shared follows it


class Evidence(Struct, frozen=True, gc=False):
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
    repaired: bool = False  # warmfront moved lines of a system prompt, so they are not where the log has them
    time: float | None = None  # of the later call, in epoch seconds
    earlier_clues: dict[str, str] = {}
    clues: dict[str, str] = {}


class Loss(Struct, frozen=True, gc=False):
    """A stretch of a prompt that was paid for in full. Each of its sites alone would have caused that."""

    sites: tuple[LossSite, ...]
    tokens: float
    units: float  # the cost, in tokens at the ordinary input price
    usd: float | None
    evidence: Evidence  # for the last of the sites
    confirmed: bool = False
    long_line: LossSite | None = None  # a changed one: the loss counts as far as that is the old line

    def times(self, factor: float) -> "Loss":
        usd = None if self.usd is None else self.usd * factor
        return replace(self, tokens=self.tokens * factor, units=self.units * factor, usd=usd)


class DroppedHistory(NamedTuple):
    """History that a conversation no longer carries. Without the fault, every later call would read it."""

    size: int
    site: LossSite
    evidence: Evidence


class ExaminedCall(Struct, eq=False, gc=False):
    """What later calls need to know of an earlier one. Counts are in tokens."""

    source: Source
    rules: Rules
    model: str  # as the log spells it
    route: str
    conversation: str
    clues: dict[str, str]
    lifetime: int  # of its last entry, in seconds
    time: float  # on a clock that also runs where the log has no times
    logged_time: float | None
    cold_since: float  # when the first of a burst of calls found its prefix cold
    first_sent: float | None = None  # the logged time of the first call with this very prompt
    number: int = 0  # how many calls were examined before it
    turn: int = 0  # how many calls of its conversation came before it
    route_idle: float = 0.0  # seconds since its route's last call

    # Only the latest call of a conversation keeps these three.
    outline: Outline | None = None  # what later calls are compared with
    history: list[Segment] | None = None  # its messages as the caller wrote them
    anchors: tuple[int, ...] = ()  # the keys under which its last messages are found

    fields: dict[str, bytes] = {}  # of the request, with no known bearing on the cache
    instructions: bytes = b""  # their fingerprint, on a model that never caches them
    head: int = 0  # segments ahead of its messages
    messages: int = 0
    opening: int = 0  # the position at which its conversation's first call ended
    changed: bool = False  # it did more than append to its conversation
    repaired: bool = False  # warmfront moved lines of its system prompt
    continued: bool = False
    entries: Sequence[Entry] = ()  # those that it read, renewed or wrote
    last_mark: int = 0

    prompt: int = 0
    read: int = 0
    write: int = 0
    cleared: int = 0  # what the server took out of the prompt
    hides_writes: bool = False  # its conversation has read what the host never reported as written
    first_prompt: int = 0  # of its conversation
    first_read: int = 0  # of its conversation, which shows what others keep warm
    reach: int = 0  # what it could have read
    reused: int = 0  # the most of it that a later call could have read

    long_lines: tuple[Loss, ...] = ()  # what it was charged for changed long lines
    dropped: DroppedHistory | None = None
    unread: Loss | None = None  # the premium on each written token, if none is ever read

    @classmethod
    def of(cls, record: CallRecord, rules: Rules, now: float) -> "ExaminedCall":
        clues = record.clues
        if record.usage and record.usage.miss_reason:
            clues = {"miss_reason": record.usage.miss_reason, **clues}
        names = record.model, record.route, record.conversation
        return cls(record.source, rules, *names, clues, rules.lifetimes[0].seconds, now, record.time, now)

    def count(self, usage: Usage) -> None:
        self.prompt, self.read, self.write, self.cleared = (
            usage.prompt_tokens,
            usage.read,
            usage.write,
            usage.cleared,
        )

    def outlived(self, earlier: "ExaminedCall") -> bool:
        """Whether the entries of an earlier call had expired by the time of this one."""
        return self.time - earlier.time > earlier.lifetime

    @property
    def follows_long_silence(self) -> bool:
        """Whether its route was idle for longer than any lifetime lasts, and than pings would bridge."""
        return self.route_idle >= _LONG_SILENCE and self.route_idle > self.rules.lifetimes[-1].seconds

    def site(self, cause: Cause, earlier: "ExaminedCall", detail: str = "", spot: object = None) -> LossSite:
        if cause == "expired":
            spot = bisect_left(PAUSE_EDGES, self.time - earlier.time)  # long pauses call for other advice
        return LossSite(self.route, cause, detail, spot, across=self.conversation != earlier.conversation)

    def evidence(self, earlier: "ExaminedCall", format: str) -> Evidence:
        return Evidence(
            earlier.source,
            self.source,
            format,
            self.rules,
            gap=self.time - earlier.time,
            lifetime=earlier.lifetime,
            tokens=self.reach,
            read=self.read,
            models=(earlier.model, self.model),
            again=earlier.changed,
            repaired=self.repaired or earlier.repaired,
            time=self.logged_time,
            earlier_clues=earlier.clues,
            clues=self.clues,
        )
