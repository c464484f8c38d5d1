"""Usage in Gemini's replies. The prompt's count includes what was read, and a count of zero is left out."""

from typing import Any

from warmfront.wire.gemini.spelling import camel, field
from warmfront.wire.metering import UsageReader, copy_fields, count, merge_counts
from warmfront.wire.outline import Json
from warmfront.wire.usage import Usage

_TIERS = {"flex": "flex", "priority": "priority", "ON_DEMAND_FLEX": "flex", "ON_DEMAND_PRIORITY": "priority"}


class GeminiUsage(UsageReader):
    def read(self, response: Json) -> Usage | None:
        counts = {camel(name): value for name, value in (field(response, "usageMetadata") or {}).items()}
        prompt, total = count(counts, "promptTokenCount"), count(counts, "totalTokenCount") or 0
        tool_results = count(counts, "toolUsePromptTokenCount") or 0
        output = (count(counts, "candidatesTokenCount") or 0) + (count(counts, "thoughtsTokenCount") or 0)
        if prompt is None and total > output + tool_results:  # as with some documents given by URL
            prompt = total - output - tool_results
        return google_usage(
            prompt=prompt,
            cached=count(counts, "cachedContentTokenCount"),
            tool_results=tool_results,
            output=output,
            model=field(response, "modelVersion"),
            tier=counts.get("serviceTier") or counts.get("trafficType"),
        )

    def merge_event(self, response: Json, event: Json) -> bool:
        copy_fields(response, event, ("modelVersion", "responseId"))
        merge_counts(response, event, "usageMetadata")
        blocked = "blockReason" in (event.get("promptFeedback") or ())
        return blocked or any(choice.get("finishReason") for choice in event.get("candidates") or ())

    def is_output(self, event: Json) -> bool:
        return any((choice.get("content") or {}).get("parts") for choice in event.get("candidates") or ())


def google_usage(
    prompt: int | None, cached: int | None, tool_results: int | None, output: int, model: Any, tier: Any
) -> Usage | None:
    """What Google's own tools return is billed as input, but stands outside the prompt."""
    if prompt is None:
        return None
    read = cached or 0
    return Usage(
        read=read,
        fresh=(prompt if read > prompt else prompt - read) + (tool_results or 0),
        output=output,
        inconsistent=read > prompt,
        model=str(model or ""),
        tier=_TIERS.get(tier, ""),
        context=prompt if tool_results else None,
    )
