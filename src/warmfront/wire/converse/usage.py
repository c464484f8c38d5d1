"""Usage in Converse's replies. Here `inputTokens` leaves out what was read or written."""

from warmfront.wire.metering import UsageReader, copy_fields, count
from warmfront.wire.outline import Json
from warmfront.wire.usage import Usage

_PRICED_TIERS = ("flex", "priority", "reserved")


class ConverseUsage(UsageReader):
    def read(self, response: Json) -> Usage | None:
        counts = response.get("usage") or {}
        fresh = count(counts, "inputTokens")
        if fresh is None:
            return None
        read = count(counts, "cacheReadInputTokens", "cacheReadInputTokenCount")
        write = count(counts, "cacheWriteInputTokens", "cacheWriteInputTokenCount")
        output = count(counts, "outputTokens") or 0
        by_ttl = _writes_by_ttl(counts)
        tier = (response.get("serviceTier") or {}).get("type")
        # The total includes cached tokens, so it can show that absent counts are zero.
        nothing_cached = counts.get("totalTokens") == fresh + output
        return Usage(
            read=read or 0,
            write=max(write or 0, sum(by_ttl.values())),
            fresh=fresh,
            output=output,
            write_by_ttl=by_ttl,
            cache_reported=read is not None or write is not None or nothing_cached,
            tier=tier if tier in _PRICED_TIERS else "",
        )

    def merge_event(self, response: Json, event: Json) -> bool:
        metadata = event.get("metadata") or {}
        copy_fields(response, metadata, ("usage", "serviceTier"))
        return "usage" in metadata

    def is_output(self, event: Json) -> bool:
        return "contentBlockDelta" in event or "contentBlockStart" in event


def _writes_by_ttl(counts: Json) -> dict[str, int]:
    by_ttl: dict[str, int] = {}
    for detail in counts.get("cacheDetails") or ():
        if tokens := count(detail, "inputTokens"):
            by_ttl[detail["ttl"]] = by_ttl.get(detail["ttl"], 0) + tokens
    return by_ttl
