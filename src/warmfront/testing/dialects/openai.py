"""What OpenAI's two APIs have in common."""

from warmfront.testing.dialects.base import FakeApi, ReceivedRequest, refuse_fields
from warmfront.testing.replies import Refused
from warmfront.wire.outline import Json

_LONGEST_CACHE_KEY = 64


class FakeOpenAI(FakeApi):
    def check(self, request: ReceivedRequest) -> None:
        refuse_fields(request.body, request.rules.refused_fields, "Unknown parameter: '{path}'.")
        if "cache_control" in request.body and request.rules.provider in ("openai", "azure"):
            raise Refused("Unknown parameter: 'cache_control'.")
        key = request.body.get("prompt_cache_key") or ""
        if len(key) > _LONGEST_CACHE_KEY:
            raise Refused(
                "Invalid 'prompt_cache_key': string too long. Expected a string with maximum length "
                f"{_LONGEST_CACHE_KEY}, but got a string with length {len(key)} instead."
            )

    def error(self, status: int, message: str) -> Json:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def check_minimum(body: Json, field: str, minimum: int) -> None:
    value = body.get(field)
    if value is not None and value < minimum:
        raise Refused(
            f"Invalid '{field}': integer below minimum value. Expected a value >= {minimum}, "
            f"but got {value} instead."
        )


def call_id(request: ReceivedRequest, index: int) -> str:
    return f"call_fake{request.number:08}{index:02}"
