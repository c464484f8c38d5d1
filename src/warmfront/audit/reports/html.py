"""The report as one page that needs no network. It reads without its script, which adds exploring."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from xxhash import xxh64_hexdigest

from warmfront.audit import units
from warmfront.audit.advising.expiry import pause_length, pause_share
from warmfront.audit.report import Report
from warmfront.audit.reports import charts, figures, trimming, wording

_PACKAGE = "warmfront.audit.reports"
_LIVE_SLOT = "<!-- live -->"  # text from a log cannot hold this, since its "<" is escaped
_FILTERS = (
    units.duration,
    units.latency,
    units.moment,
    units.percent,
    units.plural,
    units.tokens,
    units.usd,
    pause_length,
    pause_share,
)


def to_html(report: Report) -> str:
    return _render("report.html", report=report, priced=report.input_usd is not None)


def waiting_page(log: str) -> str:
    """What the proxy shows until it has a report."""
    return _render("waiting.html", log=log)


def as_live(page: str, seconds: int, problem: str = "") -> str:
    """Make a page that the proxy serves fetch its own updates. `problem` says why it is out of date."""
    return page.replace(_LIVE_SLOT, _render("live.html", seconds=seconds, problem=problem), 1)


def _render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(_PACKAGE, "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    environment.filters.update({function.__name__: function for function in _FILTERS}, anchor=_anchor)
    # The page's policy lets exactly this script run, so that no text from a log could ever be one.
    script = files(_PACKAGE).joinpath("page/report.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals.update(script=Markup(script), script_hash=f"sha256-{digest}")
    environment.globals.update(
        charts=charts, figures=figures, trimming=trimming, wording=wording, loss=units.loss
    )
    return environment


def _anchor(names: list[object]) -> str:
    """An id that stays the same from one audit to the next, so that the live page can keep its place."""
    return "n" + xxh64_hexdigest(ascii(names).encode())[:10]


def _visible(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return "\n".join(map(wording.printable, value.split("\n")))
    return round(value, 2) if isinstance(value, float) else value
