"""What an audit found. `warmfront audit --json` is a `Report`, field for field.

Dollars are for input unless a name says otherwise. None means unknown, never zero.
"""

from typing import Literal

from msgspec import Struct, field

from warmfront.audit.intake import Intake

REPORT_VERSION = 1

Cause = Literal[
    "timestamp", "personalization", "tool-order", "tools-changed", "serialization",
    "documents-in-system", "system-changed", "history-edited", "sliding-window",
    "settings-changed", "model-changed", "cache-key",
    "expired", "below-minimum", "lookback", "parallel-cold-start",
    "unmarked", "misplaced-marker", "unread-writes", "unexplained",
]  # fmt: skip
# confirmed: the provider reported the read that the explanation predicts.
# likely: there was no usage or no prompt to check it against, or the two disagree.
Grade = Literal["confirmed", "likely", "unknown"]
# switch: an option of warmfront does it. application: the prompt or the calling code must change.
Remedy = Literal["switch", "application", "none"]
# resolved: the fault stopped before the log ends, while its route went on being called.
FindingStatus = Literal["ongoing", "resolved"]


class Tokens(Struct):
    read: int = 0
    write: int = 0
    fresh: int = 0

    @property
    def total(self) -> int:
        return self.read + self.write + self.fresh


class Latency(Struct):
    """Seconds to the first token."""

    requests: int
    p10: float
    median: float
    p90: float


class Totals(Struct, kw_only=True):
    """The meter's reading, for a route or for the whole log."""

    requests: int = 0  # failed ones and pings included
    failed: int = 0
    pings: int = 0
    tokens: Tokens = field(default_factory=Tokens)  # as the provider reported them
    output_tokens: int = 0
    no_cache_counts: int = 0  # requests whose input stands in `tokens.fresh` for want of cache counts
    no_usage: int = 0  # answered requests that are not in `tokens`
    predicted: int = 0  # those of them that the cache model could stand in for
    predicted_tokens: Tokens = field(default_factory=Tokens)
    unpriced: int = 0  # requests to models whose price is unknown; they are in no dollar figure
    # reported: the provider's counts. predicted: the cache model's, since the log has none.
    # mixed: some of each. It covers the hit rate and the dollars.
    basis: Literal["reported", "predicted", "mixed"] = "reported"
    hit_rate: float | None = None  # over the requests that have cache counts
    input_usd: float | None = None
    uncached_usd: float | None = None  # the same input with no caching, and so with no pings
    saved_usd: float | None = None  # net of write premiums and pings; negative where caching costs more
    output_usd: float | None = None
    lost_usd: float | None = None  # the sum of the findings
    ttft_hit: Latency | None = None  # a hit reads at least half of its prompt
    ttft_miss: Latency | None = None


class Route(Totals, kw_only=True):
    route: str
    models: list[str] = []
    conversations: int = 0
    self_hosted: bool = False
    # healthy: a hit rate of 0.8 or more, and nothing to recover. fine: a lower one, and nothing to
    # recover. losing: it has findings. unknown: the log does not hold enough to tell.
    status: Literal["healthy", "fine", "losing", "unknown"] = "unknown"
    verdict: str = ""  # the status, as one line for the user


class PauseBand(Struct, kw_only=True):
    """The entries that expired during pauses of about one length."""

    shortest: float  # seconds; a pause in this band is longer than this
    longest: float | None  # None: there is no upper bound
    requests: int = 0
    lost_usd: float | None = None
    lost_tokens: int = 0


class Finding(Struct, kw_only=True):
    """One cause on one route. `where`, `was` and `now` quote the log, invisible characters spelled out."""

    cause: Cause
    route: str
    requests: int
    lost_usd: float | None  # what the bill would fall by; no dollar is in two findings
    lost_tokens: int  # paid for in full when they could have been read, or written and never read
    where: str  # 'system, line 1'
    fix: str
    summary: str = ""  # one sentence on what happens
    grade: Grade = "likely"
    remedy: Remedy = "application"
    switch: str = ""  # the option of `wrap` that does it, such as 'repair=True'; 'defaults' for none
    was: str = ""  # empty where the log has no text
    now: str = ""
    example: str = ""  # "file:line" of a request that shows it
    previous: str = ""  # "file:line" of the request that it was compared with
    first_seen: float | None = None  # epoch seconds of the first and last request that shows it
    last_seen: float | None = None
    status: FindingStatus = "ongoing"
    saved_usd: float | None = None  # if resolved: what the requests since then would have lost
    pauses: list[PauseBand] = []  # if expired: the loss by the length of the pause, shortest first
    suspects: list[str] = []  # likely causes that the log hints at, each one sentence


class Prediction(Struct):
    """How well the cache model matched the provider."""

    compared: int = 0  # requests with usage and no server tools, for which the model expected a read
    exact: int = 0  # those where the provider reported that very read
    close: int = 0  # those where it came within 5%, the exact ones included
    unexpected: int = 0  # requests that read from the cache although the model expected no read
    left_out: dict[str, int] = {}  # requests that could not be compared, by the reason
    providers: "dict[str, Prediction]" = {}  # the same counts for each provider


class Bill(Struct, kw_only=True):
    """The whole log's input, simulated once more under one change."""

    # "uncached", "as-logged", "defaults", "override", "lifetime:1h", "keep-alive", "repair",
    # "stable", "fix:<cause>" or "all-fixes"
    name: str
    label: str
    remedy: Remedy
    input_usd: float | None
    saved_usd: float | None  # against the simulated "as-logged"
    hit_rate: float | None
    pings: int = 0
    note: str = ""
    routes: dict[str, float] = {}  # `input_usd` by route
    # For each route with a resolved finding: `input_usd` of the calls after the last such fault ended.
    since_resolved: dict[str, float] = {}


class Period(Struct):
    """The calls of one stretch of time. A report has at most 240, and leaves out empty ones."""

    start: float  # epoch seconds
    seconds: float
    requests: int
    tokens: Tokens
    hit_rate: float | None
    input_usd: float | None
    uncached_usd: float | None


class Step(Struct, gc=False):
    """One call in a strip."""

    time: float | None
    read: int
    write: int
    fresh: int
    cause: Cause | None = None  # why it read less than it could have
    where: str = ""


class Strip(Struct, kw_only=True):
    """One conversation. A report has the 40 that lost or cost most, each with its first 200 calls."""

    conversation: str
    route: str
    requests: int
    input_usd: float | None
    lost_usd: float | None
    steps: list[Step]


class Report(Totals, kw_only=True):
    version: int = REPORT_VERSION
    skipped: int = 0
    intake: Intake = field(default_factory=Intake)
    start: float | None = None  # epoch seconds of the first and last call
    end: float | None = None
    routes: list[Route] = []  # dearest first
    findings: list[Finding] = []  # by `lost_usd`, largest first
    minor_usd: float = 0.0  # losses too small and scattered to be findings
    prediction: Prediction = field(default_factory=Prediction)
    bills: list[Bill] = []  # empty without the replay
    notes: list[str] = []  # what the figures rest on, and how to learn more
    periods: list[Period] = []
    strips: list[Strip] = []


class CallRow(Struct, kw_only=True, gc=False):
    """One call, flat, for export."""

    time: float | None
    source: str
    route: str
    conversation: str
    model: str
    status: int
    is_ping: bool
    predicted: bool  # the counts are the cache model's
    read: int | None
    write: int | None
    fresh: int | None
    output: int | None
    input_usd: float | None
    uncached_usd: float | None
    output_usd: float | None
    ttft: float | None
    cause: Cause | None  # of its largest loss
    lost_usd: float | None
