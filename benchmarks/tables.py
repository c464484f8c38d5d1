"""Figures as Markdown tables, which also read well in a terminal."""

from collections.abc import Iterable, Sequence

from benchmarks.figures import Figure

Table = dict[str, dict[str, float | str]]  # row -> column -> value


def number(value: float | str) -> str:
    """Three significant digits, or all of them before the point."""
    if isinstance(value, str):
        return value
    if isinstance(value, int) or abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if abs(value) >= 0.1 else f"{value:.3f}"


def tables(figures: Iterable[Figure]) -> dict[str, Table]:
    found: dict[str, Table] = {}
    for figure in figures:
        found.setdefault(figure.table, {}).setdefault(figure.row, {})[figure.column] = figure.value
    return found


def markdown(corner: str, table: Table) -> str:
    columns = list(dict.fromkeys(column for row in table.values() for column in row))
    lines = [[corner, *columns]]
    lines += [[name, *(number(row.get(column, "")) for column in columns)] for name, row in table.items()]
    widths = [max(3, *map(len, cells)) for cells in zip(*lines, strict=True)]
    right = [False] + [any(not isinstance(row.get(it, ""), str) for row in table.values()) for it in columns]
    lines.insert(1, ["-" * (width - flush) + ":" * flush for width, flush in zip(widths, right, strict=True)])

    def line(cells: Sequence[str]) -> str:
        layout = zip(cells, widths, right, strict=True)
        return (
            "| "
            + " | ".join(c.rjust(width) if flush else c.ljust(width) for c, width, flush in layout)
            + " |"
        )

    return "\n".join(map(line, lines))


def render(figures: Iterable[Figure]) -> str:
    return "\n\n".join(markdown(name, table) for name, table in tables(figures).items())
