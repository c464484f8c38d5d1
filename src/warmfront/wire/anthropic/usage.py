"""Usage in Anthropic's replies. Here `input_tokens` leaves out what was read or written."""

from collections import Counter
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, convert, field
from msgspec.structs import replace

from warmfront.wire.metering import UsageReader, copy_fields, count, merge_counts
from warmfront.wire.outline import BYTES_PER_TOKEN, Json, Outline
from warmfront.wire.usage import Usage

_PRICED_TIERS = ("batch", "priority", "fast")
_DENSEST = 1.6  # times the tokens that a text's size suggests; more is taken to be a wrong count
_ANYWHERE = (None, "", "global", "not_available")
_MAIN_PASSES = ("message", "fallback_message")
# Refusals before any output: https://platform.claude.com/docs/en/build-with-claude/refusals-and-fallback/pricing
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
_FREE_REFUSALS = ("cyber", "cryptanalysis", "general_harms", None)
_REMARKS = ("diagnostics", "context_management", "input_transformations")
_REPLY_FIELDS = ("id", "model", *_REMARKS)
_INPUT_PARTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


_Count = Annotated[int, Meta(ge=0)] | None


class _WritesByLifetime(Struct, gc=False):
    ephemeral_5m_input_tokens: _Count = None
    ephemeral_1h_input_tokens: _Count = None


class _AnthropicCounts(Struct, gc=False):
    """A reply's `usage`, or one of its passes."""

    input_tokens: _Count = None
    output_tokens: _Count = None
    read: _Count = field(default=None, name="cache_read_input_tokens")
    write: _Count = field(default=None, name="cache_creation_input_tokens")
    bedrock_read: _Count = field(default=None, name="cacheReadInputTokenCount")
    bedrock_write: _Count = field(default=None, name="cacheWriteInputTokenCount")
    cache_creation: _WritesByLifetime | None = None
    speed: Any = None
    service_tier: Any = None


class AnthropicUsage(UsageReader):
    keywords = (b'"usage"', b'"fallback"', b'"message_stop"')

    def read(self, response: Json) -> Usage | None:
        counts = response.get("usage") or {}
        total = _counted(counts, response.get("model") or "")
        if total is None:
            return None
        if (passes := counts.get("iterations")) and _ran_other_passes(passes):
            total = _summed(total, response)
        elif response.get("stop_reason") == "refusal" and not total.output:
            total = replace(total, charge=_charge(response.get("stop_details")))
        return _with_remarks(total, response)

    def corrected(self, usage: Usage, outline: Outline | None) -> Usage | None:
        """Some servers that copy this API count the cached tokens in `input_tokens` as well."""
        cached = usage.read + usage.write
        if not 0 < cached <= usage.fresh or usage.passes or usage.inconsistent:
            return super().corrected(usage, outline)
        if not usage.model or "claude" in usage.model.lower():
            return usage
        if cached == usage.fresh or (outline is not None and _counted_twice(usage, outline)):
            return replace(usage, fresh=usage.fresh - cached, inconsistent=True)
        return usage

    def merge_event(self, response: Json, event: Json) -> bool:
        source, delta = event.get("message") or event, event.get("delta") or {}
        copy_fields(response, source, _REPLY_FIELDS)
        copy_fields(response, delta, ("stop_reason", "stop_details"))
        merge_counts(response, source, parts=_INPUT_PARTS)
        if (block := event.get("content_block") or {}).get("type") == "fallback":
            response.setdefault("content", []).append(block)
        # After an advisor's turn comes a delta without a stop reason, and then the model goes on.
        return event.get("type") == "message_stop" or bool(delta.get("stop_reason"))

    def is_output(self, event: Json) -> bool:
        return event.get("type") in ("content_block_start", "content_block_delta")


def _counted_twice(usage: Usage, outline: Outline) -> bool:
    """Whether the sum is far too large for the prompt, while `input_tokens` alone fits it."""
    if outline.partial or outline.server_tools or not outline.size:
        return False
    if any(block.kind in ("image", "document") for each in outline.segments for block in each.blocks):
        return False  # the size of media is only a guess
    expected = outline.size / BYTES_PER_TOKEN
    return usage.fresh < _DENSEST * expected < usage.input and usage.read + usage.write > usage.fresh * 2 / 3


def _with_remarks(usage: Usage, response: Json) -> Usage:
    """Add what the reply says of where the call ran, and of what was done with its prompt."""
    region = response["usage"].get("inference_geo")
    if region in _ANYWHERE and not any(map(response.get, _REMARKS)):
        return usage
    edits = (response.get("context_management") or {}).get("applied_edits") or ()
    changes = response.get("input_transformations") or ()
    miss = (response.get("diagnostics") or {}).get("cache_miss_reason") or {}
    return replace(
        usage,
        region="" if region in _ANYWHERE else str(region),
        cleared=sum(count(edit, "cleared_input_tokens") or 0 for edit in edits),
        dropped_thinking=tuple(_why(each) for each in changes if each.get("type") == "thinking_dropped"),
        miss_reason=str(miss.get("type") or ""),
    )


def _counted(reported: Json, model: str) -> Usage | None:
    counts = convert(reported, _AnthropicCounts, strict=False)
    if counts.input_tokens is None:
        return None
    read = counts.bedrock_read if counts.read is None else counts.read
    write = counts.bedrock_write if counts.write is None else counts.write
    by_ttl = {}
    if split := counts.cache_creation:
        if split.ephemeral_5m_input_tokens:
            by_ttl["5m"] = split.ephemeral_5m_input_tokens
        if split.ephemeral_1h_input_tokens:
            by_ttl["1h"] = split.ephemeral_1h_input_tokens
    tier = "fast" if counts.speed == "fast" else counts.service_tier
    return Usage(
        read=read or 0,
        write=max(write or 0, sum(by_ttl.values())),
        fresh=counts.input_tokens,
        output=counts.output_tokens or 0,
        write_by_ttl=by_ttl,
        cache_reported=read is not None or write is not None,
        model=str(model),
        tier=tier if tier in _PRICED_TIERS else "",
    )


def _ran_other_passes(passes: list[Json]) -> bool:
    """The top-level counts cover the main passes only: no compaction, advisor or declined attempt."""
    return len(passes) > 1 or any(entry.get("type") not in _MAIN_PASSES for entry in passes)


def _summed(total: Usage, response: Json) -> Usage:
    refusals = _refusals(response)
    passes, context = [], None
    for entry in response["usage"]["iterations"]:
        found = _counted(entry, entry.get("model") or total.model)
        if found is None:
            continue
        found = replace(found, tier=total.tier)
        if entry.get("type") in _MAIN_PASSES:
            context = found.input
            if refusals and not found.output:
                found = replace(found, charge=_charge(refusals.pop(0)))
        passes.append(found)
    return replace(
        total,
        read=sum(each.read for each in passes),
        write=sum(each.write for each in passes),
        fresh=sum(each.fresh for each in passes),
        output=sum(each.output for each in passes),
        write_by_ttl=dict(sum((Counter(each.write_by_ttl) for each in passes), Counter[str]())),
        passes=tuple(passes),
        context=context,
    )


def _refusals(response: Json) -> list[Json | None]:
    """The details of each attempt that declined before any output, in order; None where they are missing."""
    details: list[Json | None] = []
    for block in response.get("content") or ():
        if block.get("type") != "fallback":
            break
        details.append(block.get("trigger"))
    fell_back = any(entry.get("type") == "fallback_message" for entry in response["usage"]["iterations"])
    if fell_back and not details:
        details.append(None)
    if response.get("stop_reason") == "refusal":
        details.append(response.get("stop_details"))
    return details


def _charge(refusal: Json | None) -> Literal["billed", "waived", "unknown"]:
    if refusal is None:
        return "unknown"
    if refusal.get("category") in _BILLED_REFUSALS:
        return "billed"
    return "waived" if refusal.get("category") in _FREE_REFUSALS else "unknown"


def _why(change: Json) -> str:
    """As OpenAI spells it: "prefix_mismatch"."""
    return str(change.get("reason")).replace("_binding", "")
