"""docs/benchmarks.md: the wins, ties and losses. Its figures and verdicts come from the results."""

from collections.abc import Iterator, Mapping
from statistics import geometric_mean

from benchmarks import targets
from benchmarks.figures import Figure
from benchmarks.tables import Table, render, tables
from benchmarks.targets import Cells, Results
from benchmarks.verdicts import BOUND_CLAUDE, CLAUDE, GPT, UNSEEN, is_tie

CHART = "benchmarks-bill.svg"
_PAGE = """\
# Benchmarks

Where warmfront wins, ties and loses. Bills are simulated by the providers' documented rules; no hosted model
was called. [The full results](../benchmarks/RESULTS.md) have every table and its method, and `make bench`
rewrites both pages. Measured on {hardware}.

## Bills

The input bill on {shapes} shapes of traffic, {unseen} of which (†) the planner was not tuned on. The best
peer is picked for each shape from LangChain, pydantic-ai, LiteLLM, hearth-ai's planner and Hermes' policy,
which is told the stable prefix. warmfront is told nothing. Within 2% is a tie.

{bills}

{bound_claude} has [bound thinking](how-caching-works.md#bound-thinking), so warmfront splits no text there
unless you give it `stable=` or a policy.

![The simulated bill for each shape of traffic]({chart})

## Trimming

Made-up coding sessions under [`trim=True`](trim.md) and the cheapest of the other rules. A bill of 1 is the
whole history with the usual markers. An agent that needs a trimmed line fetches it again, and pays. Success
at a task is not measured.

{trimming}

## Deployments

The bill over that with the usual markers, as a geometric mean of the shapes: under 1 is a saving. "Per call"
is a new engine for every call, as in serverless. "State" is a [shared state](state.md), "policy" a
[policy file](policy.md), and "pings" one process with `keep_alive=True`.

{deployments}

## Beside other tools

{tools}

On a real cache (llama.cpp), {real_cache}

## Targets

{targets_met} of the project's {targets} [targets for speed and memory](../benchmarks/RESULTS.md#targets) are
met. [Limits](limits.md#overhead) explains the misses.
"""
_NOT_PEERS = ("By hand", "warmfront", "With pings", "Told the prefix", "Against")
_NAMED_LOSSES, _RULES_SHOWN = 4, 3


def _best_peer(row: Mapping[str, float]) -> float:
    return min(value for column, value in row.items() if not column.startswith(_NOT_PEERS))


def _span(values: list[float], form: str = "{:.0%}") -> str:
    return " to ".join(dict.fromkeys(form.format(value) for value in (min(values), max(values))))


def standings(
    title: str, table: Table, ours: str = "warmfront", theirs: str | None = None
) -> Iterator[Figure]:
    """Counts the rows that a column wins, ties and loses against another, or against each row's best peer."""
    ratios = {shape: row[ours] / (row[theirs] if theirs else _best_peer(row)) for shape, row in table.items()}
    decided = {shape: ratio for shape, ratio in ratios.items() if not is_tie(ratio, 1)}
    wins = [1 - ratio for ratio in decided.values() if ratio < 1]
    losses = {shape: ratio - 1 for shape, ratio in decided.items() if ratio > 1}
    if len(losses) > _NAMED_LOSSES:
        lost = f", by {_span(list(losses.values()))}; most on {max(losses, key=losses.get)}"
    else:
        lost = ": " + ", ".join(f"{shape} +{more:.0%}" for shape, more in losses.items())
    yield Figure(title, "Shapes won", f"{len(wins)}, by {_span(wins)}" if wins else "0")
    yield Figure(title, "Tied", str(len(ratios) - len(decided)))
    yield Figure(title, "Lost", f"**{len(losses)}**{lost}" if losses else "0")


def _bills(bills: Mapping[str, Table]) -> Iterator[Figure]:
    for model in (CLAUDE, GPT, BOUND_CLAUDE):
        yield from standings(f"{model}, against the best peer", bills[model])
    yield from standings("The same, told the prefix too", bills[BOUND_CLAUDE], ours="Told the prefix")
    yield from standings(f"{CLAUDE}, against hand-placed markers", bills[CLAUDE], theirs="By hand")


def _outcome(ours: float, theirs: float) -> str:
    """For figures where less is better."""
    if is_tie(ours, theirs):
        return "tie"
    return "win" if ours < theirs else "**loss**"


def _beside_tools(results: Results) -> Iterator[Figure]:
    named = tables(results["causes"].figures)["Tool"]
    ours = named.pop("warmfront")
    what = f"Causes named in {ours['Logs']} logs with faults that we planted"
    theirs = ", ".join(f"{tool} {counts['Named']}" for tool, counts in named.items())
    yield Figure(what, "Result", f"{ours['Named']}; {theirs}")
    yield Figure(what, "Outcome", _outcome(max(counts["Named"] for counts in named.values()), ours["Named"]))
    ratios: dict[str, Cells] = {
        "The proxy's CPU, over LiteLLM's proxy": targets.PROXY,
        "The audit's CPU with replays, over prefixcash": Cells("beside_auditors", r"\d.*front$", "CPU ratio"),
        "The audit's CPU, over ccusage, which only totals": targets.TRANSCRIPTS,
        "`wrap`'s CPU, over cachelens, which only meters": Cells("beside_cachelens", "", "Ratio"),
    }
    for what, cells in ratios.items():
        values = cells.values(results)
        outcomes = dict.fromkeys(_outcome(value, 1) for value in sorted(values))
        yield Figure(what, "Result", f"{_span(values, '{:.2g}')} times" if values else "not measured")
        yield Figure(what, "Outcome", " to ".join(outcomes))


def _real_cache(results: Results) -> str:
    shares = Cells("first_token", "A timestamp", "Read").values(results)
    if not shares:
        return "nothing was measured."
    broken, repaired = shares
    return (
        f"{broken:.0f}% of a prompt with a timestamp at its front is read from the cache, "
        f"and {repaired:.0f}% with `repair=True`."
    )


def _trimming(model: str, table: Table) -> Iterator[Figure]:
    """warmfront's rows that trim, and the cheapest of the other rules."""
    others = sorted((name for name in table if "warmfront" not in name), key=lambda name: table[name]["bill"])
    for name in (*(name for name in table if "warmfront, trim" in name), *others[:_RULES_SHOWN]):
        for column, value in table[name].items():
            yield Figure(name, column.capitalize(), value, model)


def _deployments(results: Results) -> Iterator[Figure]:
    for model, table in tables(results["deployments"].figures).items():
        for layout in next(iter(table.values())):
            bills = [row[layout] for row in table.values()]
            cell = f"{geometric_mean(bills):.2f} (worst {max(bills):.2f})"
            yield Figure(layout, model, cell)


def summary(results: Results, hardware: str) -> str:
    bills = tables(results["bill"].figures)
    judged = tables(targets.judged(targets.TARGETS, results))[""]
    *_, (trimmed_model, trimmed) = tables(results["trimming_agents"].figures).items()
    return _PAGE.format(
        hardware=hardware,
        chart=CHART,
        bound_claude=BOUND_CLAUDE,
        shapes=len(bills[CLAUDE]),
        unseen=sum(UNSEEN in shape for shape in bills[CLAUDE]),
        bills=render(_bills(bills)),
        trimming=render(_trimming(trimmed_model, trimmed)),
        deployments=render(_deployments(results)),
        tools=render(_beside_tools(results)),
        real_cache=_real_cache(results),
        targets=len(judged),
        targets_met=sum(row.get("Met") == targets.MET for row in judged.values()),
    )
