import re
import tomllib

from scripts.providers_page import CLAUDE_MODELS, EXAMPLES, PAGE, regenerated, resolve
from warmfront import Rulebook
from warmfront.rules.catalogue import catalogue


def test_the_page_says_what_the_rules_say():
    page = PAGE.read_text()
    assert page.count("<!-- generated") == 4
    assert page == regenerated(page), "run `make providers-page`"


def test_every_provider_is_on_the_page_and_every_listed_claude_is_known():
    assert EXAMPLES.keys() == catalogue().providers.keys()
    assert all(resolve("", "anthropic", f"claude-{model}").known for model in CLAUDE_MODELS.split())


def test_the_pages_rules_file_works():
    [text] = re.findall(r"```toml\n(.*?)```", PAGE.read_text(), re.DOTALL)
    book = Rulebook(tomllib.loads(text))
    assert book.prices(book.resolve("", "anthropic", "claude-opus-6"), 300_000).input == 8e-6
    assert book.resolve("http://llm.example.com:8000/v1", "chat", "Qwen/Qwen3-8B").step == 16
