"""Writes the tables of docs/providers.md from the rules. Run it with `make providers-page`."""

import re
from itertools import groupby
from pathlib import Path

from warmfront.rules import Rulebook, Rules
from warmfront.rules.catalogue import catalogue

PAGE = Path(__file__).parents[1] / "docs" / "providers.md"
EVIDENCE = {
    "server": "a real server",
    "recordings": "recordings with cache hits",
    "replies": "recorded replies without a hit",
    "documentation": "documentation alone",
}
# One model for each way in which a provider treats requests, with the formats that it takes.
OPENAI = ("responses", "chat")
EXAMPLES = {
    "anthropic": {"claude-opus-5-5": ("anthropic", "chat")},
    "bedrock": {
        "anthropic.claude-opus-5-5": ("converse", "anthropic"),
        "anthropic.claude-3-7-sonnet": ("converse", "anthropic"),
        "amazon.nova-pro": ("converse",),
        "meta.llama4-maverick": ("converse",),
    },
    "bedrock-mantle": {"anthropic.claude-opus-5-5": ("anthropic",), "openai.gpt-6-sol": OPENAI},
    "vertex": {"claude-opus-5-5": ("anthropic",), "gemini-3.5-flash": ("gemini",)},
    "gemini": {"gemini-4-neon": ("gemini", "interactions", "chat"), "gemini-3.5-flash": ("gemini",)},
    "openai": {"gpt-6-sol": OPENAI, "gpt-5.5": OPENAI},
    "azure": {"gpt-6-sol": OPENAI, "gpt-5.4": OPENAI, "claude-opus-5-5": ("anthropic",)},
    "openrouter": {
        "anthropic/claude-opus-5.5": ("chat", "anthropic"),
        "openai/gpt-6-sol": OPENAI,
        "google/gemini-3.5-flash": OPENAI,
    },
    "deepseek": {"deepseek-flash": (*OPENAI, "anthropic")},
    "qwen": {"qwen4-max": ("chat", "anthropic"), "qwen3-max": ("chat", "anthropic"), "qwen-max": ("chat",)},
    "kimi": {"kimi-k3": ("chat", "anthropic"), "kimi-k2.6": ("chat", "anthropic")},
    "minimax": {"MiniMax-M3": ("chat", "anthropic")},
    "xai": {"grok-4.3": OPENAI},
    "mistral": {"mistral-large-4": ("chat",)},
    "fireworks": {"any": ("chat",)},
    "vllm": {"any": (*OPENAI, "anthropic")},
    "sglang": {"any": OPENAI},
    "llamacpp": {"any": (*OPENAI, "anthropic")},
    "gateway": {"claude-opus-5-5": ("chat",), "llama-4": OPENAI},
}
CLAUDE_MODELS = (
    "fable-5-2 mythos-5-2 fable-5-1 mythos-5-1 opus-5-6 sonnet-5-6 opus-5-5 sonnet-5-5 haiku-5-5 fable-5 "
    "mythos-5 opus-5 sonnet-5 opus-4-8 sonnet-4-6 sonnet-4-5 opus-4-1 opus-4 sonnet-4 opus-4-7 opus-4-6 "
    "opus-4-5 haiku-4-5"
)
resolve = Rulebook().resolve


def table(head: str, rows: list[list[str]]) -> str:
    lines = [head.split("|"), ["---"] * (head.count("|") + 1), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def additions(rules: Rules) -> str:
    added = [f"`{rules.marker_field}`"] if rules.marker_field else []
    if rules.lifetime_field:
        added.append(f"top-level `{rules.lifetime_field}`")
    if rules.routing_key:
        added.append(f"`{rules.routing_key.removeprefix('header:')}`")
    optional = {"pings": rules.ping_tokens is not None, "cache objects": rules.cache_objects}
    return ", ".join([*added, *(name for name, on in optional.items() if on)]) or "nothing"


def lifetimes(rules: Rules) -> str:
    if rules.self_hosted:
        return "until evicted"
    if rules.style == "automatic" and not rules.lifetime_field:
        return f"{rules.lifetimes[0].seconds // 60} min assumed"
    return ", ".join(f"{life.name} at {life.write:g}" for life in rules.lifetimes)


def facts(rules: Rules) -> list[str]:
    if rules.style == "none":
        return ["nothing", "no cache", "", ""]
    read = "free" if rules.self_hosted else f"{rules.read:g}" if rules.known else "unknown"
    return [additions(rules), f"{rules.minimum:,}" + " (estimate)" * rules.unverified, lifetimes(rules), read]


def overview() -> str:
    rows = []
    for name in EXAMPLES:
        entry = catalogue().providers[name]
        flag = entry.rules.get("counts_flag")
        note = entry.note + (f" Replies hold cache counts only with `{flag}`." if flag else "")
        rows.append([entry.title, f"`{name}`", EVIDENCE[entry.evidence], note])
    return table("Provider|`provider=`|Checked against|Note", rows)


def treatment() -> str:
    """Providers that treat a model alike share a row."""
    rows: dict[str, list[str]] = {}
    for name, models in EXAMPLES.items():
        for model, formats in models.items():
            found = [(format, facts(resolve("", format, model, name))) for format in formats]
            for cells, alike in groupby(found, key=lambda item: item[1]):
                treated = [", ".join(format for format, _ in alike), *cells]
                key = "|".join(treated)
                if key in rows:
                    rows[key][0] += f", `{name}`"
                else:
                    rows[key] = [f"`{name}`", f"`{model}`", *treated]
    head = "Provider|Example model|Formats|warmfront adds|Minimum tokens|Lifetimes and writes|Reads"
    return table(head, list(rows.values()))


def claude() -> str:
    def cells(model: str) -> list[str]:
        rules = resolve("", "anthropic", f"claude-{model}")
        return [*facts(rules)[1:4:2], "yes" if rules.binds_thinking else "no"]

    groups = groupby(CLAUDE_MODELS.split(), key=cells)
    rows = [[", ".join(f"`{model}`" for model in models), *values] for values, models in groups]
    rows.append(["any other", *cells("unknown")])
    return table("`claude-`|Minimum tokens|Reads|Binds thinking to its prefix", rows)


def sources() -> str:
    data = catalogue()
    by_date: dict[str, list[str]] = {}
    for name in EXAMPLES:
        entry = data.providers[name]
        own = [source for family in data.families if family.home == name for source in family.sources]
        cited = [f"<{text}>" if " " not in text else text for text in dict.fromkeys(entry.sources + own)]
        if cited:
            by_date.setdefault(str(entry.checked), []).append(f"- `{name}`: {', '.join(cited)}")
    return "\n\n".join(f"Read on {date}:\n\n" + "\n".join(items) for date, items in by_date.items())


def regenerated(page: str) -> str:
    tables = {make.__name__: make for make in (overview, treatment, claude, sources)}
    return re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda found: f"{found[1]}{tables[found[2]]()}\n{found[3]}",
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    PAGE.write_text(regenerated(PAGE.read_text()))
