import json
from random import Random

import pytest
from typer.testing import CliRunner

from tests.prompt.support import BINDING, START, text
from warmfront import break_even
from warmfront.cli import build_app
from warmfront.cli.cost import estimate
from warmfront.rules import break_even_reuses
from warmfront.testing import FakeProvider


def cost(*arguments):
    return CliRunner().invoke(build_app(("cost",)), ["cost", *arguments], env={"COLUMNS": "200"})


def figures(model, prefix, rate, *more):
    found = json.loads(cost(model, "--prefix", prefix, "--rate", rate, "--json", *more).stdout)
    return found | {"options": {option["name"]: option for option in found["options"]}}


def test_break_even_counts_uses_and_its_twin_counts_reuses():
    assert (round(break_even(1.25, 0.1), 2), round(break_even_reuses(1.25, 0.1), 2)) == (1.28, 0.28)


@pytest.mark.parametrize(
    ("option", "ttl", "pinged"),
    [("5m lifetime", "5m", False), ("1h lifetime", "1h", False), ("5m + keep-alive", "5m", True)],
)
def test_the_estimate_agrees_with_a_simulation(option, ttl, pinged):
    system = [{"type": "text", "text": text(1_000), "cache_control": {"type": "ephemeral", "ttl": ttl}}]
    body = {
        "model": BINDING,
        "max_tokens": 1,
        "system": system,
        "messages": [{"role": "user", "content": "x"}],
    }
    provider, rng, now, requests = FakeProvider(history=1), Random(3), START, 1_500
    for _ in range(requests):
        provider.send("/v1/messages", body, now=now)
        gap = rng.expovariate(1 / 1_200)
        for ping in range(285, int(gap) if pinged else 0, 285):
            provider.send("/v1/messages", body, now=now + ping)
        now += gap
    bill = provider.bill()
    simulated = bill.share * bill.requests / requests
    assert figures(BINDING, "1k", "3/h")["options"][option]["share_of_uncached"] == pytest.approx(
        simulated, rel=0.1
    )


@pytest.mark.parametrize(
    ("rate", "more", "cheapest"),
    [
        ("1/s", [], "5m lifetime"),
        ("1/30min", ["--regular"], "1h lifetime"),
        ("1/3h", [], "1h + keep-alive"),
        ("1/week", [], "no cache"),
    ],
)
def test_the_cheapest_option_depends_on_the_rate(rate, more, cheapest):
    assert figures(BINDING, "20k", rate, *more)["cheapest"] == cheapest


def test_spellings_of_a_size_and_a_rate_agree():
    spellings = [
        ("20000", "6/h"),
        ("20,000", "144/day"),
        ("20K", "1/10min"),
        ("0.02m", "6 per hour"),
        ("20k", "1/600s"),
    ]
    bills = {
        round(figures(BINDING, *given)["options"]["no cache"]["usd_per_month"], 6) for given in spellings
    }
    assert bills == {172.8}


def test_the_table_says_what_is_unknown_or_too_short():
    shown = cost("house-model", "--prefix", "20k", "--rate", "6/h").stdout
    assert "unknown" in shown and "$" not in shown
    assert "Nothing under 512 tokens" in cost(BINDING, "--prefix", "300", "--rate", "6/h").stdout
    assert (
        "1.28 uses, which is 0.28 reuses"
        in cost("claude-sonnet-4-6", "--prefix", "9k", "--rate", "6/h").stdout
    )


@pytest.mark.parametrize(
    ("prefix", "rate", "named"),
    [
        ("0", "6/h", "--prefix"),
        ("1.5", "6/h", "--prefix"),
        ("9" * 400, "6/h", "--prefix"),
        ("20k", "6", "--rate"),
        ("20k", "0/h", "--rate"),
        ("20k", "6/moon", "--rate"),
    ],
)
def test_bad_arguments_are_named(prefix, rate, named):
    result = cost(BINDING, "--prefix", prefix, "--rate", rate)
    assert result.exit_code == 2 and f"{named} must be" in result.output


@pytest.mark.parametrize(("gap", "warned"), [(300, True), (240, False)])
def test_a_schedule_as_long_as_the_lifetime_is_warned_of(gap, warned):
    notes = estimate("claude-sonnet-5-5", 20_000, gap, True, None, None)["notes"]
    assert any("no slack" in note for note in notes) is warned


def test_an_automatic_cache_states_the_lifetime_that_is_assumed():
    figures = estimate("gemini-3.5-flash", 20_000, 600, False, None, None)
    assert (figures["model"], figures["cheapest"]) == ("gemini-3.5-flash", "automatic")
    assert any("taken to last 5 minutes" in note for note in figures["notes"])
