"""The report on one screen."""

import os
from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from warmfront.audit.report import Finding, Report, Route
from warmfront.audit.reports import wording
from warmfront.audit.reports.wording import CauseGroup, percent, plural, printable, tokens, usd

_ROUTES, _DETAILED_CAUSES, _SKIPS = 8, 3, 4
_LEAST_WIDTH, _WIDTH = 80, 110
_BAR = 16
_TONES = {"good": "bold green", "bad": "bold red", "": "bold"}


def print_report(report: Report, console: Console | None = None, everything: bool = False) -> None:
    """`everything` lifts the limits that keep the report to a screen."""
    if console is None:
        console = Console()
        if not console.is_terminal and "COLUMNS" not in os.environ:
            console.width = _WIDTH
    sections = (
        _summary(report),
        _routes(report, None if everything else _ROUTES),
        _causes(report, everything),
        _bills(report, everything, not console.options.ascii_only and console.width >= 96),
        _notes(report, None if everything else _SKIPS),
    )
    # A narrower table would cut digits off its figures, which is worse than lines that wrap.
    options = console.options.update(width=min(max(console.width, _LEAST_WIDTH), _WIDTH))
    for number, section in enumerate(filter(None, map(list, sections))):
        if number:
            console.print()
        for part in section:
            for segments in console.render_lines(part, options, pad=False):
                line = Text.assemble(*[(segment.text, segment.style or "") for segment in segments])
                line.rstrip()
                console.print(line, soft_wrap=True)


def _text(text: str, style: str = "") -> Text:
    """Text from a log goes through here: `Text` takes no markup, and control characters are spelled out."""
    return Text(printable(text), style)


def _table(*headers: str, left: tuple[int, ...] = (0,)) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim", padding=(0, 1))
    for index, header in enumerate(headers):
        is_left = index in left
        table.add_column(header, justify="left" if is_left else "right", no_wrap=index > 0, overflow="fold")
    return table


def _summary(report: Report) -> Iterator[RenderableType]:
    yield _text(wording.subject(report), "dim")
    grid = Table.grid(padding=(0, 2))
    for justify in ("left", "right", "left"):
        grid.add_column(justify=justify)
    for figure in wording.headline(report):
        grid.add_row(figure.label, Text(figure.value, _TONES[figure.tone]), Text(figure.remark, "dim"))
    yield grid


def _routes(report: Report, limit: int | None) -> Iterator[RenderableType]:
    # A route that loses money is shown before a dearer one that does not.
    first = sorted(report.routes, key=lambda route: route.status != "losing")[:limit]
    shown = [route for route in report.routes if any(route is kept for kept in first)]
    if priced := [route for route in shown if route.input_usd is not None]:
        yield _priced(priced)
    if unpriced := [route for route in shown if route.input_usd is None]:
        yield from [Text()] * bool(priced)
        yield _unpriced(unpriced)
    if hidden := len(report.routes) - len(shown):
        yield Text(f"and {plural(hidden, 'more route')} (--all shows them)", "dim")
    verdicts: dict[str, list[Route]] = {}
    for route in shown:
        if route.status != "losing" and route.verdict:
            verdicts.setdefault(route.verdict, []).append(route)
    for verdict, routes in verdicts.items():
        style = "green" if routes[0].status == "healthy" else "dim"
        yield _text(f"{verdict.rstrip('.')} ({', '.join(route.route for route in routes)}).", style)


def _counts(route: Route) -> list[RenderableType]:
    predicted = "~" if route.basis != "reported" and route.hit_rate is not None else ""
    style = {"healthy": "green", "losing": "red"}.get(route.status, "")
    return [
        _text(route.route),
        f"{route.requests:,}",
        tokens(route.tokens.total + route.predicted_tokens.total),
        Text(predicted + percent(route.hit_rate), style),
    ]


def _priced(routes: list[Route]) -> Table:
    table = _table("Route", "Requests", "Tokens", "Hit rate", "Input", "Saved", "Recoverable")
    for route in routes:
        saved = usd(None if route.hit_rate is None else route.saved_usd)
        lost = Text(usd(route.lost_usd), "red") if route.lost_usd else Text("-", "dim")
        table.add_row(*_counts(route), usd(route.input_usd), saved, lost)
    return table


def _unpriced(routes: list[Route]) -> Table:
    title = "Self-hosted route" if all(route.self_hosted for route in routes) else "Unpriced route"
    timed = any(route.ttft_hit or route.ttft_miss for route in routes)
    table = _table(
        title, "Requests", "Tokens", "Hit rate", "Prefill saved", *["First token, hit/miss"] * timed
    )
    for route in routes:
        read = wording.read_tokens(route)
        times = " / ".join(
            wording.median(time) if time else "-" for time in (route.ttft_hit, route.ttft_miss)
        )
        table.add_row(*_counts(route), wording.UNKNOWN if read is None else tokens(read), *[times] * timed)
    return table


def _causes(report: Report, everything: bool) -> Iterator[RenderableType]:
    groups = wording.by_cause(report)
    for rank, group in enumerate(groups, 1):
        detailed = everything or rank <= _DETAILED_CAUSES
        if rank > 1 and (detailed or rank == _DETAILED_CAUSES + 1):
            yield Text()
        yield _cause_line(rank, group)
        for finding in group.findings[: None if everything else 1]:
            yield _details(finding, detailed, name_route=len(group.findings) > 1)


def _cause_line(rank: int, group: CauseGroup) -> Text:
    top, routes = group.findings[0], len(group.findings)
    place = top.route if routes == 1 else plural(routes, "route")
    return Text.assemble(
        (f"{rank}. {top.cause}", "bold"),
        (f"  {group.loss}", "bold red"),
        _text(f"  {plural(group.requests, 'request')} on {place}, {top.grade}", "dim"),
    )


def _details(finding: Finding, detailed: bool, name_route: bool) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="dim", no_wrap=True, min_width=8)
    grid.add_column(overflow="fold")
    if detailed:
        where = _text(f"{finding.route}: " * name_route + finding.where)
        where.append(_text(f"  ({finding.example})" * bool(finding.example), "dim"))
        if finding.summary and not (finding.was or finding.now):
            grid.add_row("   why", _text(finding.summary))
        grid.add_row("   where", where)
        if finding.was or finding.now:
            grid.add_row("   was", _excerpt(finding.was, finding.now))
            grid.add_row("   now", _excerpt(finding.now, finding.was))
    fix = _text(finding.fix)
    if kind := wording.remedy(finding):
        fix.append(f" ({kind})", "dim")
    grid.add_row("   fix", fix)
    return grid


def _excerpt(text: str, other: str) -> Text:
    before, changed, after = wording.difference(text, other)
    return Text.assemble(_text(before), _text(changed, "bold yellow"), _text(after))


def _bills(report: Report, everything: bool, bars: bool) -> Iterator[RenderableType]:
    if not report.bills:
        return
    if not wording.is_priced(report):
        table = _table("Simulated replay", "Hit rate", "Takes", left=(0, 2))
        for bill in report.bills:
            if bill.name != "uncached":
                table.add_row(_text(bill.label), percent(bill.hit_rate), Text(wording.remedy(bill), "dim"))
        yield table
        return
    if not (everything or report.findings or any(map(wording.is_telling, report.bills))):
        yield Text("No simulated change lowers the bill (--all shows them).", "dim")
        return
    table = _table("Simulated bill", "Input", "Change", "Hit rate", "Takes", *[""] * bars, left=(0, 4, 5))
    notes = dict.fromkeys(bill.note for bill in report.bills if bill.note)
    marks = {note: f"[{number}]" for number, note in enumerate(notes, 1)}
    dearest = max(bill.input_usd or 0 for bill in report.bills) or 1
    for bill in report.bills:
        change = wording.change(bill)
        style = {"-": "green", "+": "red"}.get(change[:1], "dim")
        bar = Text("▬" * max(1, round(_BAR * (bill.input_usd or 0) / dearest)), style)
        figures = (usd(bill.input_usd), Text(change, style), percent(bill.hit_rate))
        label = _text(bill.label).append(f" {marks[bill.note]}" if bill.note else "", "dim")
        table.add_row(label, *figures, Text(wording.remedy(bill), "dim"), *[bar] * bars)
    yield table
    for note, mark in marks.items():
        yield _text(f"{mark} {note}", "dim")


def _notes(report: Report, limit: int | None) -> Iterator[RenderableType]:
    skips = report.intake.skips
    others = [skip for skip in skips if skip.kind == "unsupported"]
    if limit and len(others) > 1:
        skips = [skip for skip in skips if skip.kind != "unsupported"]
        named = ", ".join(f"{skip.reason} ({skip.count:,})" for skip in others[:2])
        more = ", and more (--all shows them)" * (len(others) > 2)
        yield _text(
            f"Skipped {plural(sum(skip.count for skip in others), 'unsupported call')}: {named}{more}"
        )
    for skip in skips[:limit]:
        yield _text(wording.skipped(skip, 3 if limit else 5), "" if skip.kind == "unsupported" else "yellow")
    if limit and (rest := sum(skip.count for skip in skips[limit:])):
        yield Text(f"Skipped {rest:,} more (--all shows them)", "yellow")
    for note in wording.notes(report):
        yield _text(note, "dim")
