import html
import json
import os
import re

import pytest

from tests.reports import browser
from tests.reports.traffic import hostile, self_hosted
from warmfront.audit import audit
from warmfront.audit.reports import wording
from warmfront.audit.reports.html import to_html

PROBE = """<script>
const all = query => [...document.querySelectorAll(query)];
const light = colour => colour.match(/\\d+/g).slice(0, 3).reduce((sum, part) => sum + part / 765, 0);
const area = query => all(query).reduce((sum, node) => {
  const box = node.getBoundingClientRect();
  return sum + box.width * box.height;
}, 0);
addEventListener("load", () => document.body.dataset.probe = JSON.stringify({
  text: document.body.innerText, title: document.title,
  page: light(getComputedStyle(document.body).backgroundColor),
  ink: light(getComputedStyle(document.body).color),
  overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
  fetched: performance.getEntriesByType("resource").length,
  foreign: all("img, iframe, script").length - 1,
  drawn: ["#time .line", "#time path.paid", ".track i", ".strip .read", ".strip .write"].filter(area),
  breaks: all(".strip .break").length,
}));
</script>"""


@pytest.fixture
def look(tmp_path):
    if not browser.find():
        if os.environ.get("CI"):
            pytest.fail("Chromium is missing: run `make browser`")
        pytest.skip("Chromium is not on PATH; `make browser` installs it")

    def look(report, **options):
        # Without the page's own policy, the probe runs, and so would anything that was not escaped.
        page, removed = re.subn(r'<meta http-equiv="Content-Security-Policy"[^>]*>', "", to_html(report))
        assert removed == 1
        (tmp_path / "page.html").write_text(page + PROBE, encoding="utf-8")
        dom = browser.visit(tmp_path / "page.html", "--dump-dom", **options)
        return json.loads(html.unescape(re.search(r'data-probe="([^"]*)"', dom)[1]))

    return look


@pytest.mark.parametrize("dark", [False, True])
def test_the_page_draws_everything_offline(look, rows, dark):
    report = audit(rows)
    seen = look(report, dark=dark)
    assert (seen["page"] < 0.2 and seen["ink"] > 0.8) if dark else (seen["page"] > 0.8 and seen["ink"] < 0.2)
    assert (seen["overflow"], seen["fetched"], len(seen["drawn"])) == (0, 0, 5)
    assert seen["breaks"] == sum(bool(step.cause) for strip in report.strips for step in strip.steps) > 0
    for expected in (wording.usd(report.input_usd), "timestamp", "time is now", "Simulated bills"):
        assert expected in seen["text"]


def test_text_from_a_log_stays_text_on_a_narrow_screen(look, rows):
    seen = look(audit(hostile(rows)), size=(500, 900))
    assert (seen["foreign"], seen["fetched"], seen["overflow"]) == (0, 0, 0)
    assert seen["title"].startswith("Prompt cache audit")
    assert (
        "<img src=x onerror=document.title='run'></title></style>{{7*7}}\\x1b[2J\\x9b\\u202e" in seen["text"]
    )


def test_a_page_without_prices_shows_prefill():
    page = to_html(audit(self_hosted()))
    assert "Prefill tokens over time" in page and "$" not in page


def test_a_page_without_times_has_no_time_charts(rows):
    page = to_html(audit([row["request"] for row in rows], replay=False))
    assert "over time" not in page and "Conversations" in page


@pytest.mark.parametrize(
    ("word", "value", "text"),
    [
        (wording.usd, None, "unknown"), (wording.usd, -0.0123, "-$0.012"), (wording.usd, 1234.5, "$1,234.50"),
        (wording.percent, 0.999, ">99%"), (wording.percent, 0.001, "<1%"), (wording.percent, 1, "100%"),
        (wording.tokens, 999, "999"), (wording.tokens, 999_700, "1M"), (wording.tokens, 2e12, "2,000B"),
    ],
)  # fmt: skip
def test_figures(word, value, text):
    assert word(value) == text
