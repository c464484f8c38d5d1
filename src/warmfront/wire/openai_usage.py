"""Usage as OpenAI's two APIs and the hosts that copy them report it.

Here the input count includes what was read and written. Each host has its own names for those.
"""

from msgspec.structs import replace

from warmfront.wire.metering import UsageReader, count
from warmfront.wire.outline import Json
from warmfront.wire.usage import Usage

REPLY_FIELDS = (
    "id",
    "model",
    "service_tier",
    "provider",
    "timings",
    "prompt_cache_diagnostics",
    "input_transformations",
)
_READS = ("prompt_cache_hit_tokens", "cache_read_input_tokens", "cached_tokens", "num_cached_tokens")
_WRITES = (
    "cache_write_tokens",
    "cache_creation_input_tokens",
    "cache_creation_tokens",
    "created_cache_tokens",
)
_TTLS = ("5m", "30m", "1h", "12h")
_PRICED_TIERS = ("flex", "priority", "fast", "ultrafast")


class OpenAIUsage(UsageReader):
    """The two APIs differ only in their streams."""

    def read(self, response: Json) -> Usage | None:
        counts = response.get("usage") or {}
        total = count(counts, "prompt_tokens", "input_tokens")
        if total is None:
            return None
        details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details") or {}
        read = _read(response, counts, details)
        write = count(details, *_WRITES) or count(counts, "cache_creation_input_tokens")
        tier = response.get("service_tier")
        changes = response.get("input_transformations") or ()
        reported = Usage(
            read=read or 0,
            write=write or 0,
            fresh=total,
            output=count(counts, "completion_tokens", "output_tokens") or 0,
            write_by_ttl=_writes_by_ttl(details),
            cache_reported=read is not None or write is not None,
            model=str(response.get("model") or ""),
            tier=tier if tier in _PRICED_TIERS else "",
            dropped_thinking=tuple(
                str(each.get("reason")) for each in changes if each.get("type") == "reasoning"
            ),
            miss_reason=str((response.get("prompt_cache_diagnostics") or {}).get("reason") or ""),
            upstream=upstream if isinstance(upstream := response.get("provider"), str) else "",
        )
        return _set_apart(reported, count(counts, "total_tokens") or 0)


def _read(response: Json, counts: Json, details: Json) -> int | None:
    places = (
        count(details, "cached_tokens"),
        count(counts, *_READS),
        count(response.get("timings"), "cache_n"),
    )
    return max((found for found in places if found is not None), default=None)


def _writes_by_ttl(details: Json) -> dict[str, int]:
    split = details.get("cache_write_tokens_details") or details.get("cache_creation")
    by_ttl = {
        ttl: count(split, f"ttl_{ttl}_tokens", f"ephemeral_{ttl}_input_tokens") for ttl in _TTLS if split
    }
    return {ttl: tokens for ttl, tokens in by_ttl.items() if tokens}


def _set_apart(usage: Usage, grand_total: int) -> Usage:
    """Take the cached tokens out of `fresh`, which holds the reported input count."""
    cached, unlisted = usage.read + usage.write, grand_total - usage.fresh - usage.output
    if cached and unlisted == cached:  # the grand total shows that this host's input count leaves them out
        return usage
    if cached <= usage.fresh:
        # Gemini and xAI count thinking in the grand total only.
        return replace(usage, fresh=usage.fresh - cached, output=usage.output + max(0, unlisted))
    if usage.write == usage.read <= usage.fresh:
        # OpenRouter bills a new Gemini cache object as a read, and its storage as a write of the same tokens.
        return replace(usage, fresh=usage.fresh - usage.read, write=0, inconsistent=True)
    return replace(usage, inconsistent=True)  # cache counts above the input count cannot be part of it
