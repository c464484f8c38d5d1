"""The report as one page that needs no network and runs no script."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from warmfront.audit.report import Report
from warmfront.audit.reports import charts, wording


def to_html(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader("warmfront.audit.reports", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    for word in (wording.usd, wording.percent, wording.tokens, wording.seconds, wording.plural):
        environment.filters[word.__name__] = word
    environment.filters["seconds"] = wording.seconds
    return environment.get_template("report.html").render(report=report, wording=wording, charts=charts)


def _visible(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return "\n".join(map(wording.printable, value.split("\n")))
    return round(value, 2) if isinstance(value, float) else value
