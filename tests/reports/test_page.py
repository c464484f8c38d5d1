"""The page, in a real browser."""

from itertools import pairwise

import pytest

from tests.reports.traffic import agent_calls, hostile, self_hosted
from warmfront.audit import audit, units
from warmfront.audit.report import PauseBand
from warmfront.audit.reports.html import as_live, to_html, waiting_page

PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
ADDRESS = "http://127.0.0.1:9/report?token=t"  # the browser's requests are answered in this process


@pytest.fixture(scope="module")
def report(rows):
    return audit(rows)


@pytest.fixture(scope="module")
def crowded(rows):
    """Two hundred routes whose names differ only at the end, over two months."""
    name = "customer-success-assistant/production/eu-central/route-{}"
    calls = [agent_calls(name.format(n), calls=2, start=n * 25_000, route=name.format(n)) for n in range(200)]
    return audit([*rows, *[row for each in calls for row in each]], by="day")


@pytest.fixture
def visit(browser):
    """Opens a page. `page.served` is what the address answers with, and can be changed."""
    pages, complaints = [], []

    def visit(html, **options):
        page = browser.new_page(**options)
        pages.append(page)
        page.served, page.asked = {"body": html, "content_type": "text/html"}, []
        page.route("**/*", lambda route: (page.asked.append(route.request.url), route.fulfill(**page.served)))
        page.on("pageerror", complaints.append)
        if options.get("java_script_enabled", True):
            page.clock.install()
        page.goto(ADDRESS)
        return page

    yield visit
    for page in pages:
        page.context.close()
    assert complaints == []


def first_miss(report):
    strip = report.strips[0]
    return [step for step in strip.steps if step.cause][1]


def shows(panel, step):
    expected = (step.source, step.where, step.was, step.now, units.moment(step.time, "%H:%M:%S"))
    return step.was != step.now and all(text in panel.inner_text() for text in expected)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_draws_everything_offline(visit, report, scheme):
    page = visit(to_html(report), color_scheme=scheme)
    red = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
    assert (int(red) < 50) == (scheme == "dark")
    assert page.asked == [ADDRESS]
    assert page.locator("main > *").first.get_attribute("id") == "next-step"
    assert report.next_step.action in page.inner_text("#next-step")
    assert units.usd(report.total_usd) in page.inner_text("#summary")
    for drawn in (
        "#time .line:not(.points)",
        "#time path.lost",
        ".range i",
        ".strip path.read",
        ".strip path.write",
    ):
        assert page.locator(drawn).first.bounding_box()["width"] > 0
    assert page.locator(".spot.dot").count() == sum(strip.misses for strip in report.strips) > 0


def test_a_miss_is_traced_by_mouse(visit, report):
    page = visit(to_html(report))
    page.locator(".spot.dot").nth(1).click()
    assert shows(page.locator(".strip .panel"), first_miss(report))
    page.get_by_label("Close").click()
    assert page.locator(".panel").count() == 0
    page.locator(".spot.column").last.click()
    assert "hit rate" in page.inner_text("#time .panel")


def test_a_miss_is_traced_by_a_tap_near_it(visit, report):
    page = visit(to_html(report), **PHONE)
    spot = page.locator(".spot.dot").nth(1)
    spot.scroll_into_view_if_needed()
    box = spot.bounding_box()
    page.touchscreen.tap(box["x"] + box["width"] / 2 + 3, box["y"] + 5)
    assert shows(page.locator(".strip .panel"), first_miss(report))


def test_a_miss_is_traced_by_keyboard(visit, report):
    page = visit(to_html(report))
    while not page.evaluate("document.activeElement.matches('.spot.dot')"):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.keyboard.press("ArrowRight")
    assert shows(page.locator(".strip .panel"), first_miss(report))
    page.keyboard.press("Escape")
    assert page.locator(".panel").count() == 0


def test_the_page_reads_without_its_script(visit, report, crowded):
    page = visit(to_html(report), java_script_enabled=False)
    spot = page.locator(".spot.dot").nth(1)
    spot.click()
    assert shows(page.locator(spot.get_attribute("href")), first_miss(report))
    page = visit(to_html(crowded), java_script_enabled=False)
    page.locator("#all-routes").check()
    assert page.locator("#routes .item:visible").count() == len(crowded.routes)


def test_a_phone_shows_every_figure_and_whole_names(visit, crowded):
    page = visit(to_html(crowded), **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    boxes = "nodes => nodes.map(node => node.getBoundingClientRect().toJSON())"
    cells = page.locator("td[data-label]:visible").evaluate_all(boxes)
    assert len(cells) > 50 and all(0 < box["left"] < box["right"] < 360 for box in cells)
    dates = page.locator("#time .x-axis span:visible").evaluate_all(boxes)
    assert len(dates) > 1 and all(a["right"] < b["left"] for a, b in pairwise(dates))
    clipped = "nodes => nodes.filter(node => node.scrollWidth > node.clientWidth + 1).length"
    assert page.locator("h3:visible, td:visible, th:visible").evaluate_all(clipped) == 0


def test_many_routes_stay_out_of_the_way_and_can_be_found(visit, crowded):
    page = visit(to_html(crowded))
    assert page.evaluate("document.documentElement.scrollHeight") < 6_000
    names = page.locator("#routes .item:visible .status")
    page.fill("#find-routes", "ROUTE-137")
    assert [name[-9:] for name in names.all_inner_texts()] == ["route-137"]
    page.fill("#find-routes", "")
    page.locator("#routes").get_by_role("button", name="Requests").click()
    assert names.first.inner_text() == max(crowded.routes, key=lambda route: route.requests).route
    assert names.count() == 8


def test_text_from_a_log_stays_text(visit, rows):
    # Without the page's own policy, anything that was not escaped would run.
    html = as_live(to_html(audit(hostile(rows), by="conversation")), 30, "<img src=x>")
    page = visit(html, bypass_csp=True, **PHONE)
    page.locator(".strip .plot").first.click()
    assert page.locator(".panel").is_visible()
    assert (page.locator("img, iframe, script").count(), page.asked) == (1, [ADDRESS])
    assert page.title().startswith("Prompt cache audit")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    quoted = "<img src=x onerror=document.title='run'></title></style>{{7*7}}\\x1b[2J\\x9b\\u202e"
    assert quoted in page.inner_text("#routes")


def test_the_live_page_keeps_the_readers_place(visit, report, crowded):
    page = visit(as_live(waiting_page("calls.jsonl"), 30))
    assert "ANTHROPIC_BASE_URL=http://127.0.0.1:9" in page.inner_text("main")

    def serve(until, **answer):
        page.served |= answer
        page.clock.run_for(30_000)
        page.wait_for_selector(until)

    serve("#next-step", body=as_live(to_html(report), 30))
    page.click("#other-steps summary")
    page.locator(".spot.dot").nth(1).click()
    panel = page.locator(".strip .panel")
    text, top = panel.inner_text(), panel.bounding_box()["y"]

    serve("#groups", body=as_live(to_html(crowded), 30))  # much has come in above the panel
    assert (panel.inner_text(), panel.bounding_box()["y"]) == (text, pytest.approx(top, abs=2))
    assert page.evaluate("document.activeElement.ariaCurrent") == "true"

    serve("#live.stale", status=500, body='{"error": "gone"}')
    assert (panel.inner_text(), panel.bounding_box()["y"]) == (text, pytest.approx(top, abs=2))
    serve("#live:not(.stale)", status=200, body=as_live(to_html(crowded), 30))
    assert set(page.asked) == {ADDRESS}


def test_the_spread_of_pauses_is_shown(rows):
    report = audit(rows, replay=False)
    report.findings[0].pauses = [
        PauseBand(shortest=0, longest=900, requests=9, lost_usd=0.5),
        PauseBand(shortest=14_400, longest=None, requests=2, lost_usd=4.5),
    ]
    assert all(text in to_html(report) for text in ("up to 15 min", "over 4 h", "$4.50", "width:11.11%"))


def test_a_page_without_prices_shows_tokens():
    page = to_html(audit(self_hosted())).partition("<script>")[0]
    assert "Tokens over time" in page and "$" not in page


def test_a_page_without_times_has_no_time_chart(rows):
    page = to_html(audit([row["request"] for row in rows], replay=False))
    assert "over time" not in page and "Conversations" in page


@pytest.mark.parametrize(
    ("word", "value", "text"),
    [
        (units.usd, None, "unknown"),
        (units.usd, -0.0123, "-$0.012"),
        (units.usd, 1234.5, "$1,234.50"),
        (units.usd, 0.00001, "<$0.0001"),
        (units.percent, 0.999, ">99%"),
        (units.percent, 0.001, "<1%"),
        (units.percent, 1, "100%"),
        (units.tokens, 999, "999"),
        (units.tokens, 999_700, "1M"),
        (units.tokens, 2e12, "2,000B"),
    ],
)
def test_figures(word, value, text):
    assert word(value) == text
