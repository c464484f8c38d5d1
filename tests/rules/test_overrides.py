import pytest
from pytest import approx

from warmfront.rules import Rulebook, RulesError
from warmfront.wire import Usage

FILE = """
version = 1

[hosts]
"LLM.example.com:8000" = "vllm"
"relay.example.com" = "openrouter"

[aliases]
Prod-Chat = "gpt-6-sol"
"arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc" = "us.anthropic.claude-opus-5"

[models.house-claude]
like = "claude-opus-5-5"
minimum = 2000

[models."bedrock:claude-sonnet-5.5"]
lifetimes = [{ name = "1h", seconds = 3600, write = 2 }, { name = "5m", seconds = 300, write = 1.1 }]

[models."vllm:Qwen/Qwen3-8B"]
step = 16

[prices.house-claude]
input = 3
output = 9
write.1h = 5
above.200000 = { input = 6, output = 18 }
"""


@pytest.fixture(params=["plain", "windows"])
def book(request, tmp_path, monkeypatch):
    path = tmp_path / "rules.toml"
    path.write_bytes((FILE if request.param == "plain" else "\ufeff" + FILE.replace("\n", "\r\n")).encode())
    monkeypatch.setenv("WARMFRONT_RULES", str(path))
    return Rulebook.from_environment()


def test_hosts(book):
    assert book.resolve("http://llm.example.com:8000/v1/chat/completions", "chat", "qwen3-8b").step == 16
    assert book.resolve("http://llm.example.com:9000/v1/chat/completions", "chat", "x").provider == "gateway"
    assert book.resolve("https://relay.example.com:1/", "chat", "x").provider == "openrouter"


def test_aliases(book):
    azure = book.resolve(
        "https://a.openai.azure.com/openai/deployments/prod-chat/chat/completions", "chat", ""
    )
    assert (azure.provider, azure.model, azure.style) == ("azure", "gpt-6-sol", "breakpoints")
    profile = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc"
    rules = book.resolve("", "converse", profile)
    assert (rules.marker_field, book.prices(rules).input) == ("cachePoint", approx(5.5e-6))


def test_a_new_model_starts_from_another_and_has_its_own_prices(book):
    rules = book.resolve("https://api.anthropic.com/v1/messages", "anthropic", "house-claude")
    assert (rules.known, rules.minimum, rules.read, rules.tail_marker) == (True, 2000, 0.05, True)
    usage = Usage(read=100, write=20, write_by_ttl={"5m": 10, "1h": 10}, model="claude-opus-5-5")
    assert book.cost(rules, usage).input_usd == approx((15 + 37.5 + 50) / 1e6)
    assert book.prices(rules, 200_001).write("1h") == approx(12e-6)


def test_an_override_can_hold_for_one_provider(book):
    assert book.resolve("", "converse", "claude-sonnet-5-5").lifetimes[0].write == 1.1
    assert book.resolve("", "anthropic", "claude-sonnet-5-5").lifetimes[0].write == 1.25


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[model.x]", "unknown table 'model'; did you mean 'models'"),
        ("version = 2", "version 2 is not supported"),
        ("hosts = 3", "hosts must be a table"),
        ('hosts.h = "vlm"', "hosts.\"h\": unknown provider 'vlm'; did you mean 'vllm'"),
        ('hosts."http://h/v1" = "vllm"', "not a URL"),
        ("aliases.x = 3", 'aliases."x": Expected `str`, got `int`'),
        ("models.x.minimun = 1", "unknown field 'minimun'; did you mean 'minimum'"),
        ("models.x.step = 0", "step: Expected `int` >= 1"),
        ("models.x.read = 1.5", "read: Expected `float` <"),
        ("models.x.lifetimes = []", "lifetimes: give at least one"),
        ('models.x.style = "magic"', "style: Invalid enum value"),
        ('models.x.style = "markers"', "needs a marker_field"),
        ('models.x.like = "claude-nope"', "no rules for 'claude-nope'"),
        ("[models.gpt-5.6]\nminimum = 1", "a name that holds a dot needs quotes"),
        ("prices.x.input = 1", "missing required field `output`"),
        ("prices.x = { input = nan, output = 1 }", "input"),
        ("[models", "line 1|end of document"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, text, message):
    path = tmp_path / "mine.toml"
    path.write_text(text)
    with pytest.raises(RulesError, match=f"mine.toml: .*({message})"):
        Rulebook.from_file(path)


def test_a_missing_file(tmp_path):
    with pytest.raises(RulesError, match=r"cannot read the rules file .*: No such file"):
        Rulebook.from_file(tmp_path / "absent.toml")


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"prices": {"mine": {"input": 1, "output": 1, "write": {"60m": 3}}}}, "unknown lifetime '60m'"),
        ({"models": {"antropic:mine": {"minimum": 1}}}, "did you mean 'anthropic'"),
        ({"models": {"gpt-6": {"1-sol": {"minimum": 1}}}}, '"gpt-6": a name that holds a dot needs quotes$'),
    ],
)
def test_an_entry_that_could_never_apply_is_refused(tables, cause):
    with pytest.raises(RulesError, match=cause):
        Rulebook(tables)


def test_a_name_with_a_colon_and_a_lifetime_of_ones_own_are_taken():
    lifetimes = [{"name": "2h", "seconds": 7_200, "write": 1}]
    book = Rulebook(
        {
            "models": {"qwen3:8b": {"lifetimes": lifetimes}},
            "prices": {"qwen3:8b": {"input": 1, "output": 1, "write": {"2h": 3}}},
        }
    )
    assert book.prices(book.resolve("", "chat", "qwen3:8b")).write("2h") == 3e-6


def test_gpt_5_5_is_an_estimate_because_its_entries_count_from_a_hidden_prompt():
    assert [Rulebook().resolve("", "chat", model).unverified for model in ("gpt-5.5", "gpt-5.4")] == [
        True,
        False,
    ]
