"""How the figures on trimming are shown."""

import io

import pytest
from rich.console import Console

from tests.reports.traffic import agent_calls
from warmfront.audit import audit
from warmfront.audit.advising import add_advice
from warmfront.audit.report import SimulatedBill
from warmfront.audit.reports.html import to_html
from warmfront.audit.reports.terminal import print_report
from warmfront.audit.trimming import results


def in_terminal(report, everything=True):
    console = Console(file=io.StringIO(), width=110)
    print_report(report, console, everything=everything)
    return " ".join(console.file.getvalue().split())


@pytest.fixture
def report():
    report = audit(agent_calls("session", 60, size=60_000))
    (route,), saved = report.routes, report.input_usd / 4
    trim = SimulatedBill(
        name="trim",
        label="With trimming",
        remedy="switch",
        input_usd=route.input_usd - saved,
        saved_usd=saved,
        hit_rate=0.9,
        routes={route.route: route.input_usd - saved},
        break_even=0.17,
    )
    report.bills = [bill for bill in report.bills if bill.name != "trim"] + [trim]
    read = results.Ingredient(kind="tool results", share=0.61, input_usd=6.1, tools={"<b>Read\x1b": 4.25})
    report.composition = results.Composition(requests=60, ingredients=[read])
    report.trimming = results.TrimmingDone(trims=3, trimmed_tokens=90_000, repeated_calls=1, saved_usd=-0.25)
    cost = results.PerTurn(trimmed=0.7, held_out=1.0, change=-0.3, low=-0.45, high=-0.1)
    report.holdout = results.HoldoutComparison(trimmed=9, held_out=2, usd_per_turn=cost, summary="Too few.")
    return report


@pytest.mark.parametrize("show", [in_terminal, to_html])
def test_the_parts_of_the_input_and_the_break_even_rate_are_shown(report, show):
    shown = show(report)
    for text in (
        "61%",
        "Read\\x1b $4.25",
        "gone if 17% of the calls",
        "3 trims",
        "lost about $0.25",
        "Too few.",
    ):
        assert text in shown


def test_the_page_has_the_interval_and_no_markup_from_a_tools_name(report):
    report.holdout.verdict = "cheaper"
    page = to_html(report)
    assert "-45% to -10%" in page and "<b>Read" not in page


def test_a_claude_code_user_is_told_how_to_start_it_with_trimming(report):
    add_advice(report)
    assert (report.next_step.bill, report.next_step.how) == ("trim", "warmfront run --trim -- claude")
    assert "17% of its calls" in report.next_step.caveat
