"""Usage in the Interactions API: Gemini's counts under other names."""

from warmfront.wire.gemini.usage import google_usage
from warmfront.wire.metering import UsageReader, copy_fields, count
from warmfront.wire.outline import Json
from warmfront.wire.usage import Usage


class InteractionsUsage(UsageReader):
    def read(self, response: Json) -> Usage | None:
        counts = response.get("usage")
        return google_usage(
            prompt=count(counts, "total_input_tokens"),
            cached=count(counts, "total_cached_tokens"),
            tool_results=count(counts, "total_tool_use_tokens"),
            output=(count(counts, "total_output_tokens") or 0) + (count(counts, "total_thought_tokens") or 0),
            model=response.get("model"),
            tier=response.get("service_tier"),
        )

    def merge_event(self, response: Json, event: Json) -> bool:
        copy_fields(response, event.get("interaction") or {}, ("id", "model", "service_tier", "usage"))
        return event.get("event_type") == "interaction.completed"

    def is_output(self, event: Json) -> bool:
        return "delta" in event
