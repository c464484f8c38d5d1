"""The bill as an SVG bar chart."""

from html import escape

from benchmarks.tables import Table

_FRAMEWORKS = ("LangChain", "pydantic-ai", "LiteLLM")
_SERIES = (
    ("Cheapest framework, 5m", "#a9b1ba", lambda row: min(row[name] for name in _FRAMEWORKS)),
    ("Hermes", "#69737e", lambda row: row["Hermes"]),
    ("By hand", "#2f74c0", lambda row: row["By hand"]),
    ("warmfront", "#e0620d", lambda row: row["warmfront"]),
)
_WIDTH, _LEFT, _TOP, _BAR, _GAP = 780, 175, 84, 11, 13


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(text)}</text>'


def bill_chart(model: str, table: Table) -> str:
    title = f"Simulated input bill on {model}, as a percentage of no caching (lower is better)"
    largest = max(100, *(value(row) for row in table.values() for _, _, value in _SERIES))
    scale, step = (_WIDTH - _LEFT - 45) / largest, _BAR * len(_SERIES) + _GAP
    height = _TOP + step * len(table)
    shapes = [_text(16, 26, title, 'font-size="15" font-weight="600"')]
    x = _LEFT
    for name, colour, _ in _SERIES:
        shapes += [f'<rect x="{x}" y="41" width="11" height="11" fill="{colour}"/>', _text(x + 16, 51, name)]
        x += 44 + 7 * len(name)
    uncached = _LEFT + 100 * scale
    shapes.append(f'<path d="M{uncached:.0f} {_TOP - 6}V{height - 8}" stroke="#999" stroke-dasharray="3 3"/>')
    shapes.append(_text(uncached, _TOP - 11, "no caching", 'text-anchor="middle" font-size="11"'))
    for place, (shape, row) in enumerate(table.items()):
        top = _TOP + place * step
        shapes.append(_text(_LEFT - 10, top + (step - _GAP) / 2 + 4, shape, 'text-anchor="end"'))
        for order, (_, colour, value) in enumerate(_SERIES):
            y, width = top + order * _BAR, value(row) * scale
            shapes.append(
                f'<rect x="{_LEFT}" y="{y}" width="{width:.1f}" height="{_BAR - 1}" fill="{colour}"/>'
            )
            shapes.append(_text(_LEFT + width + 4, y + 9, f"{value(row):.0f}", 'font-size="10"'))
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" role="img"'
        ' font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{_WIDTH}" height="{height}" fill="#fff"/>',
        *shapes,
        "</svg>\n",
    ])  # fmt: skip
