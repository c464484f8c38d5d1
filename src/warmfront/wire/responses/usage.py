"""Usage in Responses' streams: the last event holds the whole reply."""

from warmfront.wire.metering import copy_fields, merge_counts
from warmfront.wire.openai_usage import REPLY_FIELDS, OpenAIUsage
from warmfront.wire.outline import Json

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesUsage(OpenAIUsage):
    def merge_event(self, response: Json, event: Json) -> bool:
        source = event.get("response") or {}
        copy_fields(response, source, REPLY_FIELDS)
        merge_counts(response, source)
        return event.get("type") in _LAST_EVENTS

    def is_output(self, event: Json) -> bool:
        return str(event.get("type")).endswith(".delta")

    def error_in(self, event: Json) -> object:
        if event.get("type") == "response.failed":
            return event["response"].get("error")
        return super().error_in(event)
