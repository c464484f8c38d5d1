"""OpenAI's Chat Completions API."""

from collections.abc import Iterator

from warmfront.testing.dialects.base import ReceivedRequest, as_text, event, pieces
from warmfront.testing.dialects.hosts import ALWAYS_COUNTING, cache_counts
from warmfront.testing.dialects.openai import FakeOpenAI, call_id, check_minimum
from warmfront.testing.replies import Refused, Reply
from warmfront.wire.outline import Json
from warmfront.wire.usage import Usage


class FakeChat(FakeOpenAI):
    format = "chat"
    paths = r"(/v\d\w*(/openai|/.+/endpoints/[^/]+)?|/openai/deployments/[^/]+)/chat/completions"

    def check(self, request: ReceivedRequest) -> None:
        super().check(request)
        body = request.body
        if not body.get("messages"):
            raise Refused("Invalid 'messages': empty array. Expected an array with minimum length 1.")
        check_minimum(body, "max_tokens", 1)
        check_minimum(body, "max_completion_tokens", 1)
        if not isinstance(body.get("stream_options") or {}, dict):
            raise Refused("Invalid type for 'stream_options': expected an object.")
        if body.get("stream_options") and not body.get("stream"):
            raise Refused("The 'stream_options' parameter is only allowed when 'stream' is enabled.")
        options = body.get("prompt_cache_options") or {}
        if "prewarm" in options:
            raise Refused("Unknown parameter: 'prompt_cache_options.prewarm'.")
        if options.get("ttl") == "12h":
            raise Refused("Invalid value: '12h' for 'prompt_cache_options.ttl'. Supported values are: '30m'.")
        _check_tool_results(body["messages"])

    def respond(self, request: ReceivedRequest, reply: Reply, usage: Usage) -> Json:
        message: Json = {"role": "assistant", "content": reply.text or None, "refusal": None}
        if reply.tool_calls:
            message["tool_calls"] = [
                {
                    "id": call_id(request, index),
                    "type": "function",
                    "function": {"name": call.name, "arguments": as_text(call.input)},
                }
                for index, call in enumerate(reply.tool_calls)
            ]
        finish = "tool_calls" if reply.tool_calls else "stop"
        return {
            "id": f"chatcmpl-fake{request.number:08}",
            "object": "chat.completion",
            "created": int(request.time),
            "model": request.model,
            "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": usage.input,
                "completion_tokens": usage.output,
                "total_tokens": usage.input + usage.output,
                **cache_counts(usage, request.rules),
            },
        }

    def stream(self, request: ReceivedRequest, response: Json) -> Iterator[bytes]:
        [choice] = response["choices"]
        message = choice["message"]
        frame = response | {"object": "chat.completion.chunk", "usage": None}

        def chunk(delta: Json, finish: str | None = None) -> bytes:
            choices = [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]
            return event(frame | {"choices": choices}, named=False)

        yield chunk({"role": "assistant", "content": "" if message["content"] else None})
        for piece in pieces(message["content"] or ""):
            yield chunk({"content": piece})
        for index, call in enumerate(message.get("tool_calls", ())):
            yield chunk({"tool_calls": [{"index": index} | call]})
        yield chunk({}, choice["finish_reason"])
        asked = (request.body.get("stream_options") or {}).get("include_usage")
        if asked or request.rules.provider in ALWAYS_COUNTING:
            yield event(frame | {"choices": [], "usage": response["usage"]}, named=False)
        yield b"data: [DONE]\n\n"


def _check_tool_results(messages: list[Json]) -> None:
    waiting: set[str] = set()
    for message in messages:
        if message.get("role") == "tool":
            if message.get("tool_call_id") not in waiting:
                raise Refused(
                    "Invalid parameter: messages with role 'tool' must be a response to a preceding "
                    "message with 'tool_calls'."
                )
            waiting.remove(message["tool_call_id"])
        elif waiting:
            raise Refused(
                "An assistant message with 'tool_calls' must be followed by tool messages responding to "
                f"each 'tool_call_id'. These did not have response messages: {', '.join(sorted(waiting))}"
            )
        else:
            waiting = {call["id"] for call in message.get("tool_calls") or ()}
