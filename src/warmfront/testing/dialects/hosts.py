"""Where the hosts that copy OpenAI's Chat Completions put their cache counts."""

from collections.abc import Callable

from warmfront.rules import Rules
from warmfront.wire import Json, Usage

ALWAYS_COUNTING = ("openrouter", "deepseek", "mistral")  # their streams end with usage, asked for or not


def cache_counts(usage: Usage, rules: Rules) -> Json:
    """The fields of a reply's `usage` that tell of the cache."""
    if rules.provider in _SPELLINGS:
        return _SPELLINGS[rules.provider](usage)
    return _details(usage) if rules.style in ("automatic", "none") else _with_writes(usage)


def _details(usage: Usage, **more: object) -> Json:
    return {"prompt_tokens_details": {"cached_tokens": usage.read, **more}}


def _with_writes(usage: Usage) -> Json:
    return _details(usage, cache_write_tokens=usage.write)


def _deepseek(usage: Usage) -> Json:
    return {"prompt_cache_hit_tokens": usage.read, "prompt_cache_miss_tokens": usage.input - usage.read}


def _qwen(usage: Usage) -> Json:
    split = {f"ephemeral_{ttl}_input_tokens": tokens for ttl, tokens in usage.write_by_ttl.items()}
    return _details(usage, cache_creation_input_tokens=usage.write, cache_creation=split)


_SPELLINGS: dict[str, Callable[[Usage], Json]] = {
    "deepseek": _deepseek,
    "qwen": _qwen,
    "kimi": _with_writes,
    "openrouter": _with_writes,
    "vllm": lambda usage: _details(usage, created_cache_tokens=usage.write),
}
