"""What an audit found. `warmfront audit --json` is a `Report`, field for field.

Dollars are for input unless a name says otherwise. None means unknown, never zero.
"""

from typing import Literal

from msgspec import Struct, field

from warmfront.audit.intake import Intake
from warmfront.audit.trimming.results import Composition, HoldoutComparison, TrimmingDone
from warmfront.audit.units import DAY, MONTH

REPORT_VERSION = 1
_SHORTEST_FOR_A_RATE = 3 * DAY

Cause = Literal[
    "timestamp",
    "personalization",
    "tool-order",
    "tools-changed",
    "serialization",
    "documents-in-system",
    "system-changed",
    "history-edited",
    "sliding-window",
    "settings-changed",
    "model-changed",
    "cache-key",
    "expired",
    "below-minimum",
    "lookback",
    "parallel-cold-start",
    "unmarked",
    "misplaced-marker",
    "unread-writes",
    "server-edited",
    "upstream-changed",
    "separate-processes",
    "resumed",
    "client-updated",
    "skill-loaded",
    "unexplained",
]
# confirmed: the provider reported the read that the explanation predicts.
# likely: there was no usage or no prompt to check it against, or the two disagree.
Grade = Literal["confirmed", "likely", "unknown"]
# switch: an option of warmfront does it. application: the prompt or the calling code must change.
Remedy = Literal["switch", "application", "none"]
# resolved: the fault stopped before the log ends.
FindingStatus = Literal["ongoing", "resolved"]
RouteStatus = Literal["healthy", "fine", "losing", "unknown"]


class Tokens(Struct):
    """Input tokens: read from the cache, written to it, and neither."""

    read: int = 0
    write: int = 0
    fresh: int = 0

    @property
    def total(self) -> int:
        return self.read + self.write + self.fresh

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(self.read + other.read, self.write + other.write, self.fresh + other.fresh)


class Latency(Struct):
    """Seconds to the first token."""

    requests: int
    p10: float
    median: float
    p90: float


class MeterReading(Struct, kw_only=True):
    """What the calls of a route, or of the whole log, used and cost."""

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
    total_usd: float | None = None  # input and output
    lost_usd: float | None = None  # the sum of the findings, resolved ones included
    ttft_hit: Latency | None = None  # a hit reads at least half of its prompt
    ttft_miss: Latency | None = None

    @property
    def all_tokens(self) -> Tokens:
        """The reported and the predicted ones together."""
        return self.tokens + self.predicted_tokens


class SettledCalls(Struct, kw_only=True):
    """The calls of a route that a bill's `since_resolved` covers."""

    share: float  # of the route's input tokens
    input_usd: float  # as billed


class Route(MeterReading, kw_only=True):
    """The calls of one use, such as a support chat."""

    route: str
    id: str = ""  # if `route` is made of the prompt's words: the name that warmfront's own log would give it
    models: list[str] = []
    conversations: int = 0
    self_hosted: bool = False
    # healthy: a hit rate of 0.8 or more, and nothing to recover. fine: a lower one, and nothing to
    # recover. losing: it has findings. unknown: the log does not hold enough to tell.
    status: RouteStatus = "unknown"
    verdict: str = ""  # the status, as one line for the user
    # What wrote its latest call to the log: "wrap", "proxy", or a kind of log such as "claude-code".
    written_by: str = ""
    options: list[str] = []  # warmfront's switches that were on for that call
    several_processes: bool = False  # ran warmfront for its calls, side by side or one after another
    lifetime: str = ""  # of its latest write to the cache; empty if that had several
    end: float | None = None  # epoch seconds of its latest call
    stopped: bool = False  # the log goes on without it for longer than a job rests between runs
    # What its real cache saves beyond the replay of the log as it was, as when a gateway adds markers.
    # No step is credited with that.
    unsimulated_saving_usd: float = 0.0
    settled: SettledCalls | None = None  # None: it has no resolved finding, or there was no replay


class SpendGroup(Struct, kw_only=True):
    """The calls that have one value of `--by`, such as one day or one tenant."""

    name: str
    requests: int
    tokens: Tokens
    output_tokens: int
    hit_rate: float | None
    input_usd: float | None
    output_usd: float | None
    total_usd: float | None
    unpriced: int  # requests that are in no dollar figure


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
    how: str = ""  # the argument, flag or setting that does it, for whoever wrote this log
    detail: str = ""  # what kind of case of the cause it is
    was: str = ""  # empty where the log has no text
    now: str = ""
    example: str = ""  # "file:line" of a request that shows it
    previous: str = ""  # "file:line" of the request that it was compared with
    first_seen: float | None = None  # epoch seconds of the first and last request that shows it
    last_seen: float | None = None
    status: FindingStatus = "ongoing"
    ended_with_route: bool = False  # it is resolved because its route has stopped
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


class SimulatedBill(Struct, kw_only=True):
    """The whole log's input, simulated once more under one change."""

    # "uncached", "as-logged", "defaults", "override", "lifetime:1h", "keep-alive", "repair",
    # "stable", "trim", "off:<option>", "fix:<cause>" or "all-fixes"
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
    # For "trim": the share of calls that may fetch something again before nothing is saved.
    break_even: float | None = None


class NextStep(Struct, kw_only=True):
    """Something that the reader can do, and what it would have saved on this log."""

    action: str
    why: str
    how: str = ""  # the argument, flag or setting
    caveat: str = ""  # what to know first
    saved_usd: float | None = None  # net of what the action itself costs
    monthly_usd: float | None = None  # that saving over 30 days, where the log is long enough
    share: float | None = None  # of the spend, or of the input cost where the output is unknown
    # The routes on which the saving counts only the calls after a resolved fault. `monthly_usd` and
    # `share` then take those calls as typical of their route.
    since_resolved: list[str] = []
    # replayed: the calls were simulated with the change. estimated: the most that it can save.
    basis: Literal["replayed", "estimated"] = "replayed"
    scope: str = ""  # why the saving is not the whole saving of its bill, where it is not
    bill: str = ""  # the name of the simulated bill behind it
    cause: Cause | None = None  # the largest ongoing one that it acts on
    switch: str = ""  # as in a finding
    switch_off: str = ""  # the option of `wrap` that it turns off, such as "trim"
    routes: list[str] = []


class Step(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One call in a chart. It has a `cause` if it read less from the cache than it could have."""

    time: float | None
    read: int
    write: int
    fresh: int
    cause: Cause | None
    where: str
    number: int = 0  # in its conversation, from 1
    # The rest is given only for a miss.
    route: str = ""
    lost_usd: float | None = None
    source: str = ""  # "file:line"
    previous: str = ""  # of the call that it was compared with
    pause: float = 0.0  # seconds since that call, if its entry had expired
    was: str = ""  # the dearest misses quote what changed
    now: str = ""


class Period(Struct, kw_only=True):
    """The calls of one stretch of time. A report has at most 240, and leaves out empty ones."""

    start: float  # epoch seconds
    seconds: float
    requests: int
    tokens: Tokens
    hit_rate: float | None
    input_usd: float | None
    uncached_usd: float | None
    output_usd: float | None = None
    lost_usd: float | None = None  # the part of `input_usd` that went to misses
    dearest_miss: Step | None = None


class Strip(Struct, kw_only=True):
    """One conversation. A report has the 40 that cost or lost most, the dearest first."""

    conversation: str
    route: str
    requests: int
    input_usd: float | None
    lost_usd: float | None
    # At most 500, from its start to its end. A step of a longer one is the dearest miss, or else the
    # largest prompt, of the calls around it.
    steps: list[Step]
    title: str = ""
    total_usd: float | None = None
    peak_tokens: int = 0  # its largest prompt
    misses: int = 0


class Report(MeterReading, kw_only=True):
    """The whole audit. Fields have only been added since its first release, so it is still version 1."""

    version: int = REPORT_VERSION
    skipped: int = 0
    intake: Intake = field(default_factory=Intake)
    start: float | None = None  # epoch seconds of the first and last call
    end: float | None = None
    monthly_usd: float | None = None  # `total_usd` over 30 days, where the log spans three or more
    next_step: NextStep | None = None  # None: nothing that was tried would save money
    other_steps: list[NextStep] = []  # the next best; their savings overlap, so they do not add up
    by: str = ""  # what `groups` are grouped by
    groups: list[SpendGroup] = []  # dearest first; days in their order
    routes: list[Route] = []  # dearest first
    findings: list[Finding] = []  # by `lost_usd`, largest first
    minor_usd: float = 0.0  # losses too small and scattered to be findings
    prediction: Prediction = field(default_factory=Prediction)
    bills: list[SimulatedBill] = []  # empty without the replay
    notes: list[str] = []  # what the figures rest on, and how to learn more
    composition: Composition | None = None  # None: the log has no text of calls with tools
    trimming: TrimmingDone | None = None  # None: nothing in the log was trimmed
    holdout: HoldoutComparison | None = None  # None: `holdout` was not on
    periods: list[Period] = []
    strips: list[Strip] = []

    def per_month(self, usd: float | None) -> float | None:
        """What an amount over the whole log comes to in 30 days. None for a log too short to tell."""
        seconds = (self.end or 0) - (self.start or 0)
        return usd * MONTH / seconds if usd is not None and seconds >= _SHORTEST_FOR_A_RATE else None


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
