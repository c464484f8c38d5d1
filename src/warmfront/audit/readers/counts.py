"""Token counts, as logs spell them."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from warmfront.audit.readers.rows import BadRow
from warmfront.wire import FORMATS, Format, Json, Usage, guess_format

# A name in a reply's `usage`, and the API that it gives away. The first that is found decides.
_TELLTALES = {
    "prompt_tokens": "chat",
    "input_tokens_details": "responses",
    "input_tokens": "anthropic",
    "inputTokens": "converse",
}
# The APIs whose input count includes cached tokens, and the names which show that a reply follows them.
_INCLUSIVE, _INCLUSIVE_NAMES = ("chat", "responses"), frozenset({"prompt_tokens", "input_tokens_details"})
_COUNT_NAME = re.compile(r"token|usage|prompt_eval_count", re.IGNORECASE)
_LIMIT_NAME = re.compile(r"max|min|budget|limit|threshold|trigger|_ids?$|logprob|truncate", re.IGNORECASE)
# What the model reads or writes may speak of tokens, and so may the settings of a request.
_NOT_COUNTS = frozenset(
    {"content", "parts", "tools", "toolConfig", "tool_calls", "functions", "response_format", "output_config"}
    | {"text", "choices", "output", "candidates", "generationConfig", "context_management", "stream_options"}
)
_SEARCH_DEPTH = 8
# In the path of a number that mentions the cache: what makes it a write, a read, or no count of either.
_WRITE_NAME, _READ_NAME = re.compile(r"writ|creat"), re.compile(r"read|hit|cached")
_OTHER_NAME = re.compile(
    r"miss|(?:un|no|non|not)_?cache|cost|price|usd|discount|rate$|ratio$|percent|seconds|_ms$"
)


def native_format(model: str) -> str:
    """The API that a model is usually called through, for logs that do not say."""
    format = guess_format({"model": model, "messages": []})
    return format.name if format else "chat"


def format_of_reply(reply: Json) -> Format | None:
    """The API that a reply comes from, by how it spells its counts."""
    if "usageMetadata" in reply:
        return FORMATS["gemini"]
    counts = reply.get("usage")
    if not isinstance(counts, dict):
        return None
    return next((FORMATS[format] for name, format in _TELLTALES.items() if name in counts), None)


def inclusive_usage(total: Any, read: Any, write: Any, output: Any, tier: str | None = None) -> Usage | None:
    """From counts in which the input includes what was read and written. None is not reported."""
    details = {"cached_tokens": read, "cache_write_tokens": write}
    counts = {"prompt_tokens": total, "completion_tokens": output, "prompt_tokens_details": details}
    return FORMATS["chat"].usage({"usage": counts, "service_tier": tier})


def with_lifetimes(usage: Usage | None, writes: dict[str, Any]) -> Usage | None:
    """Adds how many of the written tokens had each lifetime, where the log says."""
    known = {lifetime: int(tokens) for lifetime, tokens in writes.items() if tokens and tokens > 0}
    return replace(usage, write_by_ttl=known) if usage and known else usage


def as_sum(usage: Usage, prompt_tokens: int = 1) -> Usage:
    """Counts that add up several calls must not be priced as one long prompt, which may cost more."""
    return replace(usage, context=prompt_tokens)


def refuse_unknown_counts(row: Json) -> None:
    """For a row in which no counts were understood. To predict what the log reports would mislead."""
    if path := next(_count_paths(row, []), None):
        raise _not_understood(path)


def usage_of(format: Format, reply: Json) -> Usage | None:
    """A reply's counts, also where a gateway or a framework has its own names for those of the cache.

    In OpenAI's two layouts the input includes cached tokens, whatever they are called. Beside another name
    for the input, some count them in it and some do not, so the row is refused.
    """
    usage, counts = format.usage(reply), reply.get("usage")
    if not usage or (usage.read and usage.write) or usage.inconsistent or not isinstance(counts, dict):
        return usage
    found = {"read": usage.read if usage.cache_reported else None, "write": usage.write}
    is_complete = True
    for path, kind, tokens in _cache_counts(counts, "usage"):
        # A zero counts too where it is the only read, or a log would be left with its misses alone.
        if found[kind] is None or (tokens and not getattr(usage, kind)):
            if format.name not in _INCLUSIVE or _INCLUSIVE_NAMES.isdisjoint(counts):
                raise _not_understood(path)
            found[kind], is_complete = max(found[kind] or 0, tokens), False  # a total, and not its parts
    if is_complete:
        return usage
    details = {"cached_tokens": found["read"], "cache_write_tokens": found["write"]}
    return format.usage(reply | {"usage": counts | {"prompt_tokens_details": details}})


def _not_understood(path: str) -> BadRow:
    return BadRow(f"it holds token counts that warmfront does not understand, at `{path[:80]}`")


def _cache_counts(counts: Json, path: str) -> Iterator[tuple[str, str, int]]:
    """The path, the kind and the value of each."""
    for name, value in counts.items():
        if type(value) is int:
            if kind := _cache_kind(path, name):
                yield f"{path}.{name}", kind, value
        elif type(value) is dict and path.count(".") < _SEARCH_DEPTH:
            yield from _cache_counts(value, f"{path}.{name}")


@lru_cache(maxsize=256)
def _cache_kind(path: str, name: str) -> str:
    """The field of `Usage` that a count of this name belongs in, if it is one of the cache's."""
    words = f"{path}.{name}".lower()
    if "cache" not in words or _OTHER_NAME.search(words):
        return ""
    return "write" if _WRITE_NAME.search(words) else "read" if _READ_NAME.search(words) else ""


def _count_paths(value: Any, path: list[str]) -> Iterator[str]:
    if len(path) > _SEARCH_DEPTH:
        return
    if isinstance(value, list):
        for item in value:
            if isinstance(item, dict):
                yield from _count_paths(item, path)
    elif isinstance(value, dict):
        for name, inner in value.items():
            if name not in _NOT_COUNTS and not _LIMIT_NAME.search(str(name)):
                yield from _count_paths(inner, [*path, str(name)])
    elif _is_count(value) and any(map(_COUNT_NAME.search, path)):
        yield ".".join(path)


def _is_count(value: Any) -> bool:
    return value.isdigit() if isinstance(value, str) else type(value) in (int, float) and value > 0
