"""The project's targets for speed and memory, each against the worst figure that it covers."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from benchmarks.figures import Figure
from benchmarks.parts import Result

Results = Mapping[str, Result]
MET, MISSED = "yes", "**no**"


class Cells(NamedTuple):
    """Figures of one part. The patterns match from the start; a row of a named table is "table: row"."""

    part: str
    row: str
    column: str

    def values(self, results: Results) -> list[float]:
        return [
            figure.value
            for figure in results[self.part].figures
            if re.match(self.row, f"{figure.table}: {figure.row}" if figure.table else figure.row)
            and re.match(self.column, figure.column)
            and not isinstance(figure.value, str)
        ]


class Target(NamedTuple):
    what: str
    limit: float
    cells: Cells
    over: Cells | None = None  # the figures are divided by these, pair by pair
    at_least: bool = False

    def measured(self, results: Results) -> float | None:
        values = self.cells.values(results)
        if self.over:
            values = [value / base for value, base in zip(values, self.over.values(results), strict=True)]
        return (min if self.at_least else max)(values, default=None)


WITH_REPLAYS = Cells("beside_auditors", r".*faulty: warmfront$", "CPU ratio")
TRANSCRIPTS = Cells("beside_auditors", "Transcripts.*: warmfront, no", "CPU ratio")
WRAP = Cells("beside_cachelens", "37 KB", "Ratio")
PROXY = Cells("beside_litellm", "", "Ratio")

_MAIN = [
    Target("Audit with all replays, faulty log, over prefixcash", 0.5, WITH_REPLAYS),
    Target(
        "Audit without replays, over prefixcash",
        0.2,
        Cells("beside_auditors", r"\d.*: warmfront, no", "CPU ratio"),
    ),
    Target(
        "Audit of many single turns without replays, over `json.loads`",
        4,
        Cells("audit_speed", ".*single turns", "no replay, times"),
    ),
    Target(
        "Audit of 10,000 routes, over the same bytes on ten",
        3,
        Cells("audit_speed", ".*10,000 routes", ".*replays?, CPU"),
        over=Cells("audit_speed", ".*ten routes", ".*replays?, CPU"),
    ),
    Target("Claude Code transcripts without replays, over ccusage", 1.5, TRANSCRIPTS),
    Target(
        "Reading warmfront's own log, MB a second",
        21,
        Cells("readers", "warmfront's log", "Reading, large"),
        at_least=True,
    ),
    Target("Proxy, streamed, over LiteLLM's", 0.08, Cells("beside_litellm", ".*streamed", "Ratio")),
    Target("Added by `wrap` at 37 KB with the log on, over cachelens", 2, WRAP),
    Target(
        "Two proxy workers over one, in calls a second",
        2,
        Cells("proxy_load", "Workers: Two over one", "Calls a second"),
        at_least=True,
    ),
]


def _tenfold(what: str, part: str, column: str, small: str, large: str) -> Target:
    title = f"Time for ten times the input: {what}"
    return Target(title, 12, Cells(part, large, column), over=Cells(part, small, column))


_FURTHER = [
    Target(
        "`plan` + `observe` over `json.dumps`, agents of 50 KB to 1 MB",
        1,
        Cells("engine_speed", "agent, (50|200|1) ", "ratio"),
    ),
    Target("`plan` + `observe` over `json.dumps`, any request", 1, Cells("engine_speed", "", "ratio")),
    Target("Proxy, not streamed, over LiteLLM's", 0.1, Cells("beside_litellm", ".*plain", "Ratio")),
    Target("Added by trimming at 400 KB, ms", 2, Cells("trimming_speed", "400 KB", "added to an ordinary")),
    Target("Audit memory, MB", 300, Cells("audit_speed", "", ".*peak MB")),
    Target("`import warmfront` with Python's start, ms", 100, Cells("commands", ".*`import warm", "Wall ms")),
    _tenfold("`Engine`", "engine_speed", r"plan \+ observe", "agent, 1 MB", "agent, 10 MB"),
    _tenfold("`wrap`", "beside_cachelens", "warmfront adds", "37 KB", "370 KB"),
    _tenfold("`Conversation`", "conversation_speed", "One turn", "200 messages$", "2,000 messages"),
    _tenfold("the proxy", "proxy_load", "CPU ms a request", ".*: 20 KB", ".*: 200 KB"),
    _tenfold("the audit", "audit_speed", "with replays, CPU", "1,000 .*healthy", "10,000 .*healthy"),
    _tenfold("`order`", "bulk", "CPU s", "`order`: 100,000", "`order`: 1,000,000"),
    _tenfold("a batch", "bulk", ".*CPU s", "A batch: 300 ", "A batch: 3,000"),
    _tenfold("any option", "options_speed", "", "60 KB", "600 KB"),
]

TARGETS = [*_MAIN, *_FURTHER]


def judged(targets: Iterable[Target], results: Results) -> Iterator[Figure]:
    for target in targets:
        measured = target.measured(results)
        yield Figure(target.what, "Target", f"{'≥' if target.at_least else '≤'} {target.limit:g}")
        yield Figure(target.what, "Measured", "not measured" if measured is None else measured)
        if measured is not None:
            is_met = measured >= target.limit if target.at_least else measured <= target.limit
            yield Figure(target.what, "Met", MET if is_met else MISSED)
