import math
from datetime import UTC, datetime

import pytest
from genai_prices.data_snapshot import get_snapshot
from pytest import approx

from warmfront.rules import Rulebook, break_even, break_even_reuses
from warmfront.wire import Usage

NOW = datetime(2027, 1, 4, 12, tzinfo=UTC).timestamp()
M = 1_000_000
book = Rulebook()


def rules_of(provider, model, format="chat"):
    return book.resolve("", format, model, provider)


def claude(model="claude-sonnet-5-5"):
    return rules_of("anthropic", model, "anthropic")


def per_million(rules, tokens=0, time=NOW, tier=""):
    prices = book.prices(rules, tokens, time, tier)
    return [round(M * price, 6) for price in (prices.input, prices.read, *prices.writes.values())]


def test_each_lifetime_has_its_own_price_and_a_missing_split_is_an_estimate():
    split = book.cost(claude(), Usage(M, 3 * M, M, M, {"5m": M, "1h": 2 * M}), NOW)
    assert (split.input_usd, split.uncached_usd, split.output_usd) == approx((0.1 + 2.5 + 8 + 2, 10, 10))
    assert not split.estimated
    unsplit = book.cost(claude(), Usage(write=M), NOW)
    assert unsplit.input_usd == approx(2.5) and unsplit.estimated


def test_gaps_in_genai_prices_are_filled():
    assert per_million(rules_of("openai", "gpt-6.1-terra", "responses")) == [1, 0.05, 1.25, 2.5]
    assert per_million(claude("claude-mythos-5-1")) == [10, 0.25, 12.5, 20]
    assert per_million(rules_of("openrouter", "anthropic/claude-sonnet-4.6")) == [3, 0.3, 3.75, 6]
    assert per_million(rules_of("qwen", "qwen4-max")) == [1.5, 0.075, 1.875, 3]
    assert per_million(rules_of("qwen", "qwen-plus"), 300_000) == [1.2, 0.12, 1.5]


def test_openrouters_storage_fee_is_not_taken_for_a_write_price():
    assert per_million(rules_of("openrouter", "google/gemini-2.5-flash")) == [0.3, 0.03, 0.3]


def test_storage_is_priced_by_model_and_date():
    def hour(model, time=NOW):
        cost = book.cost(rules_of("gemini", model, "gemini"), Usage(stored=M), time)
        return cost and cost.input_usd

    assert (hour("gemini-2.5-pro"), hour("gemini-3.7-flash")) == approx((4.5, 1))
    assert hour("gemini-3.7-flash", NOW - 10 * 86_400) == approx(0.5)
    assert hour("gemini-4-argon") is None


def test_the_size_tier_counts_cached_tokens_and_applies_to_them():
    haiku = claude("claude-haiku-5-5")
    assert book.cost(haiku, Usage(read=99_990, fresh=10), NOW).input_usd == approx((999.9 + 1) / M)
    assert book.cost(haiku, Usage(read=99_990, fresh=11), NOW).input_usd == approx((4999.5 + 5.5) / M)


def test_service_tiers():
    assert per_million(claude(), tier="batch") == [1, 0.05, 1.25, 2]
    assert not book.prices(claude(), 0, NOW, "batch").estimated
    assert book.prices(claude(), 0, NOW, "priority").estimated
    gpt = rules_of("openai", "gpt-5.5")
    assert book.prices(gpt, 0, NOW, "flex").input == approx(book.prices(gpt, 0, NOW).input / 2)


def test_deepseek_costs_more_at_peak_hours():
    flash = rules_of("deepseek", "deepseek-flash")
    assert book.prices(flash, 0, NOW - 5 * 3600).input == approx(2 * book.prices(flash, 0, NOW).input)


def test_bedrocks_regions_cost_more_than_its_global_endpoint():
    def price(model):
        return book.prices(rules_of("bedrock", model, "converse"), 0, NOW).input * M

    assert (price("us.anthropic.claude-sonnet-5-5"), price("global.anthropic.claude-sonnet-5-5")) == approx(
        (2.2, 2)
    )


def test_each_pass_is_priced_by_its_own_model_and_size():
    main = Usage(fresh=60_000, model="claude-haiku-5-5")
    advisor = Usage(fresh=10_000, model="claude-opus-5-5")
    total = Usage(fresh=130_000, model="claude-haiku-5-5", passes=(main, advisor, main), context=60_000)
    assert book.cost(claude("claude-haiku-5-5"), total, NOW).input_usd == approx((12_000 + 40_000) / M)
    unheard_of = Usage(fresh=2, model=main.model, passes=(main, Usage(fresh=1, model="claude-opus-9")))
    assert book.cost(claude("claude-haiku-5-5"), unheard_of, NOW) is None


def test_a_reply_names_the_model_behind_a_deployment():
    deployment = rules_of("azure", "prod-chat")
    assert book.cost(deployment, Usage(fresh=M), NOW) is None
    assert book.cost(deployment, Usage(fresh=M, model="gpt-4o-2024-08-06"), NOW).input_usd == approx(2.5)


def test_unknown_stays_unknown():
    assert book.prices(rules_of("vllm", "gpt-4o")) is None
    cerebras = book.resolve("https://api.cerebras.ai/v1/chat/completions", "chat", "gpt-oss-120b")
    assert book.cost(cerebras, Usage(fresh=10), NOW).input_usd > 0
    assert book.cost(cerebras, Usage(read=10), NOW) is None


@pytest.mark.parametrize(
    ("provider", "source", "format"),
    [
        ("anthropic", "anthropic", "anthropic"), ("openai", "openai", "responses"),
        ("gemini", "google", "gemini"),
        ("deepseek", "deepseek", "chat"), ("kimi", "moonshotai", "chat"), ("minimax", "minimax", "chat"),
        ("xai", "x-ai", "chat"), ("mistral", "mistral", "chat"),
    ],
)  # fmt: skip
def test_the_multiples_that_planning_uses_agree_with_the_price_list(provider, source, format):
    listed = next(entry for entry in get_snapshot().providers if entry.id == source).models
    names = [model.id for model in listed if model.is_match(model.id)]
    known = [rules for name in names if (rules := rules_of(provider, name, format)).known]
    priced = [(rules, book.prices(rules, 0, NOW)) for rules in known if rules.style != "none"]
    assert len(priced) >= 3
    assert [rules.model for rules, prices in priced if prices is None] == []
    assert [r.model for r, prices in priced if prices.read / prices.input != approx(r.read, rel=0.21)] == []


def test_context_windows():
    assert book.context_window(claude()) == M
    assert book.context_window(claude("claude-next")) is None


def test_break_even():
    uses = break_even(write=1.25, read=0.1)
    assert 1.25 + 0.1 * (uses - 1) == approx(uses)
    assert (round(uses, 2), round(break_even_reuses(1.25, 0.1), 2)) == (1.28, 0.28)
    for write, read in [(1.25, 1), (1.25, -0.1), (math.nan, 0.1), (-1, 0.1)]:
        with pytest.raises(ValueError, match="multiple of the input price"):
            break_even(write, read)
