"""The bills as an SVG bar chart, with a panel for each model."""

from collections.abc import Iterator, Mapping
from html import escape

from benchmarks.tables import Table

_PACKAGES = ("LangChain", "pydantic-ai", "LiteLLM", "Frameworks, 1h", "hearth-ai")
_COLOURS = {"Cheapest package": "#a9b1ba", "Hermes": "#69737e", "By hand": "#2f74c0", "warmfront": "#e0620d"}
_TITLE = "Simulated input bill, as a percentage of no caching (lower is better)"
_NOTE = "† The planner was not tuned on this shape. The dashed line is the bill with no caching."
_LEFT, _PANEL, _TOP, _BAR, _GAP, _LABEL_ROOM = 175, 330, 92, 10, 11, 45
_STEP = _BAR * len(_COLOURS) + _GAP


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(text)}</text>'


def _bars(row: Mapping[str, float]) -> dict[str, float]:
    with_cheapest = {**row, "Cheapest package": min(row[name] for name in _PACKAGES)}
    return {name: with_cheapest[name] for name in _COLOURS}


def _legend() -> Iterator[str]:
    x = _LEFT
    for name, colour in _COLOURS.items():
        yield f'<rect x="{x}" y="39" width="11" height="11" fill="{colour}"/>'
        yield _text(x + 16, 49, name)
        x += 44 + 7 * len(name)


def _panel(left: int, title: str, table: Table, scale: float) -> Iterator[str]:
    yield _text(left, _TOP - 13, title, 'font-weight="600"')
    uncached, bottom = left + 100 * scale, _TOP + _STEP * len(table) - _GAP
    yield f'<path d="M{uncached:.0f} {_TOP - 4}V{bottom + 4}" stroke="#bbb" stroke-dasharray="3 3"/>'
    for place, row in enumerate(table.values()):
        for order, (name, value) in enumerate(_bars(row).items()):
            y, width = _TOP + place * _STEP + order * _BAR, value * scale
            size = f'width="{width:.1f}" height="{_BAR - 1}"'
            yield f'<rect x="{left}" y="{y}" {size} fill="{_COLOURS[name]}"/>'
            yield _text(left + width + 4, y + 8, f"{value:.0f}", 'font-size="10"')


def bill_chart(panels: Mapping[str, Table]) -> str:
    """Every panel has the same rows, and the same scale."""
    shapes = list(next(iter(panels.values())))
    rows = [row for table in panels.values() for row in table.values()]
    scale = (_PANEL - _LABEL_ROOM) / max(100, *(value for row in rows for value in _bars(row).values()))
    width, height = _LEFT + _PANEL * len(panels), _TOP + _STEP * len(shapes) + 26
    drawn = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img"'
        ' font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{_TITLE}</title>",
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        _text(16, 26, _TITLE, 'font-size="15" font-weight="600"'),
        _text(16, height - 10, _NOTE, 'font-size="11"'),
        *_legend(),
    ]
    for place, shape in enumerate(shapes):
        drawn.append(_text(_LEFT - 10, _TOP + place * _STEP + 2 * _BAR + 4, shape, 'text-anchor="end"'))
    for place, (title, table) in enumerate(panels.items()):
        drawn += _panel(_LEFT + place * _PANEL, title, table, scale)
    return "\n".join([*drawn, "</svg>\n"])
