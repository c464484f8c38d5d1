"""Usage in Chat Completions' streams: a last chunk has it, where the host sends any."""

from warmfront.wire.metering import copy_fields, merge_counts
from warmfront.wire.openai_usage import REPLY_FIELDS, OpenAIUsage
from warmfront.wire.outline import Json

_OUTPUT_FIELDS = ("content", "tool_calls", "reasoning", "reasoning_content", "refusal")


class ChatUsage(OpenAIUsage):
    def merge_event(self, response: Json, event: Json) -> bool:
        copy_fields(response, event, REPLY_FIELDS)
        counted = [merge_counts(response, source) for source in (event, event.get("x_groq") or {})]
        choices = event.get("choices")
        return any(choice.get("finish_reason") for choice in choices) if choices else any(counted)

    def is_output(self, event: Json) -> bool:
        deltas = [choice.get("delta") or {} for choice in event.get("choices") or ()]
        return any(delta.get(field) for delta in deltas for field in _OUTPUT_FIELDS)
