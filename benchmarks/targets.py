"""The project's targets for speed and memory, each against the worst figure that it covers."""

import re
from collections.abc import Iterator, Mapping

from benchmarks.figures import Figure
from benchmarks.parts import Result

# What, the most allowed, and where the figures are: the part, and patterns for their rows and column.
_LIMITS = [
    (
        "`plan` + `observe` / `json.dumps`, agents of 50 KB to 1 MB",
        1,
        "engine_speed",
        "agent, (50|200|1) ",
        "ratio",
    ),
    ("the same, over all the requests measured", 1, "engine_speed", "", "ratio"),
    ("Added by `wrap` / by cachelens, 37 KB, log on", 0.5, "beside_cachelens", "37 KB", "Ratio"),
    ("Proxy CPU / LiteLLM's", 0.1, "beside_litellm", "", "Ratio"),
    (
        "Audit CPU / prefixcash's, without the replays",
        0.25,
        "beside_auditors",
        r"\d.*: warmfront, no",
        "CPU ratio",
    ),
    ("Audit CPU / prefixcash's, with them", 0.5, "beside_auditors", r"\d.*: warmfront$", "CPU ratio"),
    ("Audit memory, MB", 300, "audit_speed", "", ".*peak MB"),
    ("`import warmfront`, ms, with Python's start", 100, "commands", ".*`import warmfront`", "Wall ms"),
]
# The part, the column, and the rows of an input and of one ten times its size.
_TENFOLD = {
    "`Engine`": ("engine_speed", r"plan \+ observe", "agent, 1 MB", "agent, 10 MB"),
    "`wrap`": ("beside_cachelens", "warmfront adds", "37 KB", "370 KB"),
    "`Conversation`": ("conversation_speed", "One turn", "200 messages$", "2,000 messages"),
    "the proxy": ("proxy_load", "CPU ms a request, plain", ".*: 20 KB", ".*: 200 KB"),
    "the audit": ("audit_speed", "with replays, CPU", "2,000 .*healthy", "20,000 .*healthy"),
}
_TENFOLD_LIMIT = 12


def _worst(result: Result, row: str, column: str) -> float | None:
    """A row of a named table is matched as "table: row"."""
    values = [
        figure.value
        for figure in result.figures
        if re.match(row, f"{figure.table}: {figure.row}" if figure.table else figure.row)
        and re.match(column, figure.column)
        and not isinstance(figure.value, str)
    ]
    return max(values, default=None)


def _row(what: str, limit: float, measured: float | None) -> Iterator[Figure]:
    yield Figure(what, "At most", f"{limit:g}", "Target")
    yield Figure(what, "Worst measured", "not measured" if measured is None else measured, "Target")
    yield Figure(what, "Met", "" if measured is None else "yes" if measured <= limit else "**no**", "Target")


def targets(results: Mapping[str, Result]) -> Iterator[Figure]:
    for what, limit, part, row, column in _LIMITS:
        yield from _row(what, limit, _worst(results[part], row, column))
    for what, (part, column, *rows) in _TENFOLD.items():
        small, large = (_worst(results[part], row, column) for row in rows)
        yield from _row(
            f"Time for ten times the input: {what}", _TENFOLD_LIMIT, small and large and large / small
        )
