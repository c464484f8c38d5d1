"""The report on one screen: the next step, the spend, and then the causes."""

import os
from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from warmfront.audit.advising.expiry import pause_length, pause_share
from warmfront.audit.report import Finding, Report, Route
from warmfront.audit.reports import figures, trimming, wording
from warmfront.audit.reports.wording import CauseGroup, printable
from warmfront.audit.trimming.results import Composition
from warmfront.audit.units import latency, listed, loss, percent, plural, tokens, usd

Parts = Iterator[RenderableType]

# What fits on a screen. `--all` lifts these limits.
_ROUTES, _GROUPS, _CAUSES, _DETAILED_CAUSES, _OTHER_STEPS, _SKIPS = 8, 31, 6, 2, 2, 3
_LEAST_WIDTH, _WIDTH = 80, 110
_TONES = {"good": "bold green", "bad": "bold red", "": "bold"}


def print_report(report: Report, console: Console | None = None, everything: bool = False) -> None:
    """`everything` lifts the limits that keep the report to a screen."""
    if console is None:
        console = Console()
        if not console.is_terminal and "COLUMNS" not in os.environ:
            console.width = _WIDTH
    # A narrower table would drop digits from its figures, which is worse than lines that wrap.
    options = console.options.update(width=min(max(console.width, _LEAST_WIDTH), _WIDTH))
    sections = (_next_step, _summary, _groups, _routes, _causes, _trimming, _bills, _notes)
    console.print(_text(wording.subject(report), "dim"), soft_wrap=True)
    for section in sections:
        if parts := list(section(report, everything)):
            console.print()
        for part in parts:
            for segments in console.render_lines(part, options, pad=False):
                line = Text.assemble(*[(segment.text, segment.style or "") for segment in segments])
                line.rstrip()
                console.print(line, soft_wrap=True)


def _text(text: str, style: str = "") -> Text:
    """Text from a log goes through here: `Text` takes no markup, and control characters are spelled out."""
    return Text(printable(text), style)


def _table(name: str, *headers: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim", padding=(0, 1))
    table.add_column(_text(name), overflow="fold")
    for header in headers:
        table.add_column(header, justify="right", no_wrap=True)
    return table


def _labelled(rows: list[tuple[str, Text]]) -> Table:
    """Indented lines with a label each. Empty ones are left out."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="dim", no_wrap=True, min_width=9)
    grid.add_column(overflow="fold")
    for label, text in rows:
        if text.plain:
            grid.add_row(f"   {label}", text)
    return grid


def _more(count: int, noun: str) -> Parts:
    if count > 0:
        yield Text(f"and {plural(count, f'more {noun}')} (--all shows them)", "dim")


def _next_step(report: Report, everything: bool) -> Parts:
    if (step := report.next_step) is None:
        yield Text(wording.no_step(report), "bold")
        return
    yield Text.assemble(("Next step: ", "bold green"), _text(step.action, "bold"))
    saving = Text(wording.saving(step), "bold green")
    if context := wording.saving_in_context(step, report):
        saving.append(f" ({context}). {wording.saving_basis(step)}", "not bold default")
    rows = [("saves", saving), ("how", _text(step.how, "cyan")), ("why", _text(step.why))]
    rows.append(("note", _text(f"{step.caveat} {step.scope}".strip(), "dim")))
    others = [
        other
        for other in report.other_steps
        if not other.how or wording.code_of(other.how) not in step.caveat
    ]
    for other in others[: None if everything else _OTHER_STEPS]:
        text = _text(other.action)
        text.append(f" Saves {wording.saving(other)}." if other.saved_usd else "", "green")
        rows.append(("or", text.append(_text(f" {wording.code_of(other.how)}".rstrip(), "cyan"))))
    yield _labelled(rows)


def _summary(report: Report, everything: bool) -> Parts:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(justify="right", no_wrap=True)
    for figure in figures.headline(report):
        grid.add_row(figure.label, Text(figure.value, _TONES[figure.tone]), Text(figure.remark, "dim"))
    yield grid
    if gap := figures.saving_against_loss(report):
        yield Text(gap, "dim")


def _groups(report: Report, everything: bool) -> Parts:
    if report.by in ("", "route"):  # routes have their table anyway
        return
    limit = len(report.groups) if everything else _GROUPS
    table = _table(f"By {report.by}", "Requests", "Hit rate", "Input", "Output", "Total", "Share")
    for group in report.groups[-limit:] if report.by == "day" else report.groups[:limit]:
        share = percent(group.total_usd / report.total_usd) if group.total_usd and report.total_usd else "-"
        dollars = map(usd, (group.input_usd, group.output_usd, group.total_usd))
        table.add_row(_text(group.name), f"{group.requests:,}", percent(group.hit_rate), *dollars, share)
    yield table
    yield from _more(len(report.groups) - limit, "group")


def _routes(report: Report, everything: bool) -> Parts:
    shown = report.routes if everything or report.by == "route" else _routes_that_fit(report.routes)
    priced = [route for route in shown if route.input_usd is not None]
    if priced:
        yield _priced_routes(priced)
    if unpriced := [route for route in shown if route.input_usd is None]:
        yield _unpriced_routes(unpriced)
    yield from _more(len(report.routes) - len(shown), "route")
    by_verdict: dict[str, list[str]] = {}
    for route in shown:
        if route.status != "losing":
            by_verdict.setdefault(route.verdict.rstrip("."), []).append(route.route)
    for verdict, names in by_verdict.items():
        yield _text(f"{verdict} ({listed(names, _ROUTES)}).", "dim")


def _routes_that_fit(routes: list[Route]) -> list[Route]:
    """The dearest half, and then those that lose money before those that do not."""
    half = _ROUTES // 2
    others = sorted(routes[half:], key=lambda route: route.status != "losing")
    chosen = {route.route for route in routes[:half] + others[:half]}
    return [route for route in routes if route.route in chosen]


def _counts(route: Route) -> list[RenderableType]:
    predicted = "~" if route.basis != "reported" and route.hit_rate is not None else ""
    style = {"healthy": "green", "losing": "red"}.get(route.status, "")
    return [_text(route.route), f"{route.requests:,}", Text(predicted + percent(route.hit_rate), style)]


def _priced_routes(routes: list[Route]) -> Table:
    table = _table("Route", "Requests", "Hit rate", "Input", "Output", "Total", "Lost")
    for route in routes:
        lost = Text(usd(route.lost_usd), "red") if route.lost_usd else Text("-", "dim")
        table.add_row(*_counts(route), *map(usd, (route.input_usd, route.output_usd, route.total_usd)), lost)
    return table


def _unpriced_routes(routes: list[Route]) -> Table:
    name = "Self-hosted route" if all(route.self_hosted for route in routes) else "Unpriced route"
    table = _table(name, "Requests", "Hit rate", "Tokens", "Prefill saved", "First token, hit/miss")
    for route in routes:
        times = " / ".join(
            latency(each.median) if each else "-" for each in (route.ttft_hit, route.ttft_miss)
        )
        table.add_row(
            *_counts(route), tokens(route.all_tokens.total), tokens(figures.read_tokens(route)), times
        )
    return table


def _causes(report: Report, everything: bool) -> Parts:
    groups = wording.by_cause(report)
    shown = groups if everything else groups[:_CAUSES]
    for rank, group in enumerate(shown, 1):
        yield _cause_line(rank, group)
        for finding in group.findings[: None if everything else 1]:
            detailed = everything or (rank <= _DETAILED_CAUSES and not group.is_resolved)
            # What follows is about one route, and may not hold for the others.
            route = _text(f"{finding.route}, {loss(finding.lost_usd, finding.lost_tokens)}", "bold")
            rows = [("on", route)] if len(group.findings) > 1 else []
            yield _labelled([*rows, *(_evidence(finding) if detailed else []), *_remedy(finding)])
    yield from _more(len(groups) - len(shown), "cause")


def _cause_line(rank: int, group: CauseGroup) -> Text:
    first, routes = group.findings[0], len(group.findings)
    place = first.route if routes == 1 else plural(routes, "route")
    return Text.assemble(
        (f"{rank}. {first.cause}", "bold"),
        (f"  {group.loss}", "dim" if group.is_resolved else "bold red"),
        (f"  {first.status}", "green" if group.is_resolved else "dim"),
        _text(f", {first.grade}, {plural(group.requests, 'request')} on {place}", "dim"),
    )


def _evidence(finding: Finding) -> list[tuple[str, Text]]:
    where = _text(finding.where)
    if place_and_time := ", ".join(filter(None, (finding.example, wording.seen(finding)))):
        where.append(_text(f"  ({place_and_time})", "dim"))
    rows = [("where", where)]
    if finding.was or finding.now:
        rows += [("was", _excerpt(finding.was, finding.now)), ("now", _excerpt(finding.now, finding.was))]
    else:
        rows.insert(0, ("why", _text(finding.summary)))
    if len(finding.pauses) > 1:
        bands = (f"{pause_length(band)}: {percent(pause_share(band, finding))}" for band in finding.pauses)
        rows.append(("pause", Text(", ".join(bands))))
    return rows + [("clue", _text(suspect)) for suspect in finding.suspects]


def _remedy(finding: Finding) -> list[tuple[str, Text]]:
    if finding.status == "resolved":
        return [("done", Text(wording.since_resolved(finding)))]
    how = wording.code_of(finding.how)
    return [("fix", _text(finding.fix)), ("or" if finding.switch else "how", _text(how, "cyan"))]


def _excerpt(text: str, other: str) -> Text:
    before, changed, after = wording.difference(text, other)
    return Text.assemble(_text(before), _text(changed, "bold yellow"), _text(after))


def _trimming(report: Report, everything: bool) -> Parts:
    if report.composition:
        yield from _composition(report.composition, everything)
    if offer := trimming.what_it_would_save(report):
        yield Text(offer)
    if report.trimming:
        yield Text(trimming.what_was_done(report))
    if report.holdout:
        yield Text(report.holdout.summary)


def _composition(composition: Composition, everything: bool) -> Parts:
    if not everything:
        shares = ", ".join(f"{each.kind} {percent(each.share)}" for each in composition.ingredients)
        yield Text(f"The input of the calls with tools is made of: {shares} (estimated).")
        return
    table = _table("Input of the calls with tools (estimated)", "Input", "Share")
    for each in composition.ingredients:
        name = Text(each.kind).append(_text(f"  {trimming.by_tool(each)}", "dim"))
        table.add_row(name, usd(each.input_usd), percent(each.share))
    yield table


def _bills(report: Report, everything: bool) -> Parts:
    if not everything or not report.bills:
        return
    table = _table("Simulated bill", "Input", "Change", "Hit rate")
    marks: dict[str, str] = {}  # by note
    for bill in report.bills:
        label = _text(bill.label)
        if note := wording.bill_note(bill, report):
            label.append(marks.setdefault(note, f" [{len(marks) + 1}]"), "dim")
        change = wording.change(bill)
        style = {"-": "green", "+": "red"}.get(change[:1], "dim")
        table.add_row(label, usd(bill.input_usd), Text(change, style), percent(bill.hit_rate))
    yield table
    for note, mark in marks.items():
        yield _text(f"{mark.lstrip()} {note}", "dim")
    if gap := figures.replay_against_bill(report):
        yield Text(gap, "dim")


def _notes(report: Report, everything: bool) -> Parts:
    # What may be a fault of the log comes before calls that merely belong to another API.
    skips = sorted(report.intake.skips, key=lambda skip: skip.kind == "unsupported")
    limit = len(skips) if everything else _SKIPS
    for skip in skips[:limit]:
        yield _text(wording.skipped(skip, 3), "" if skip.kind == "unsupported" else "yellow")
    yield from _more(sum(skip.count for skip in skips[limit:]), "skipped row")
    for note in wording.notes(report, everything):
        yield _text(note, "dim")
    if report.bills and not everything:
        yield Text("--all adds every simulated bill, and --html FILE writes a page with charts.", "dim")
