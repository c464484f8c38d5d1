"""OpenAI's Responses API."""

from collections.abc import Iterator

from warmfront.bounded import BoundedMap
from warmfront.testing.dialects.base import ReceivedRequest, as_text, event, pieces
from warmfront.testing.dialects.openai import FakeOpenAI, call_id, check_minimum
from warmfront.testing.dialects.reasoning import ReasoningBindings
from warmfront.testing.replies import Refused, Reply
from warmfront.wire.outline import Json
from warmfront.wire.usage import Usage

_STORED_RESPONSES = 1000


class FakeResponses(FakeOpenAI):
    format = "responses"
    paths = r"(/v\d\w*|/openai(/deployments/[^/]+)?|/backend-api/codex)/responses"

    def __init__(self) -> None:
        self._stored: BoundedMap[tuple[str, str], list[Json]] = BoundedMap(_STORED_RESPONSES)
        self._reasoning = ReasoningBindings()

    def whole_prompt(self, body: Json, scope: str) -> Json:
        previous = str(body.get("previous_response_id") or "")
        if not previous:
            return body
        if (scope, previous) not in self._stored:
            raise Refused(f"Previous response with id '{previous}' not found.")
        whole = body | {"input": self._stored[scope, previous] + _items(body)}
        del whole["previous_response_id"]
        return whole

    def shown(self, request: ReceivedRequest) -> Json:
        items = _items(request.body)
        request.dropped = self._reasoning.unbound(request.body, items) if request.rules.binds_thinking else []
        if not request.dropped:
            return request.body
        return request.body | {"input": [item for item in items if item.get("id") not in request.dropped]}

    def generates(self, request: ReceivedRequest) -> bool:
        return not (request.body.get("prompt_cache_options") or {}).get("prewarm")

    def check(self, request: ReceivedRequest) -> None:
        super().check(request)
        if not request.body.get("input"):
            raise Refused("One of 'input' or 'previous_response_id' must be provided.")
        check_minimum(request.body, "max_output_tokens", 16)
        items = _items(request.body)
        calls = {item["call_id"] for item in items if item.get("type") == "function_call"}
        outputs = {item["call_id"] for item in items if item.get("type") == "function_call_output"}
        if calls - outputs:
            raise Refused(f"No tool output found for function call {min(calls - outputs)}.")
        if outputs - calls:
            raise Refused(f"No tool call found for function call output with call_id {min(outputs - calls)}.")

    def respond(self, request: ReceivedRequest, reply: Reply, usage: Usage) -> Json:
        body, output = request.body, _output(request, reply)
        response_id = f"resp_fake{request.number:08}"
        if body.get("store") is not False:
            self._stored[request.scope, response_id] = _items(body) + output
        if request.rules.binds_thinking and output and output[0]["type"] == "reasoning":
            self._reasoning.bind(output[0]["id"], body, _items(body))
        details: Json = {"cached_tokens": usage.read, "cache_write_tokens": usage.write}
        if request.rules.style == "breakpoints":
            details["cache_write_tokens_details"] = {
                f"ttl_{lifetime.name}_tokens": usage.write_by_ttl.get(lifetime.name, 0)
                for lifetime in request.rules.lifetimes
            }
        return {
            "id": response_id,
            "object": "response",
            "created_at": int(request.time),
            "status": "completed",
            "error": None,
            "model": request.model,
            "output": output,
            "input_transformations": [
                {"type": "reasoning", "id": name, "action": "removed", "reason": "prefix_mismatch"}
                for name in request.dropped
            ],
            "parallel_tool_calls": body.get("parallel_tool_calls", True),
            "tool_choice": body.get("tool_choice", "auto"),
            "tools": body.get("tools", []),
            "usage": {
                "input_tokens": usage.input,
                "input_tokens_details": details,
                "output_tokens": usage.output,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.input + usage.output,
            },
        }

    def stream(self, request: ReceivedRequest, response: Json) -> Iterator[bytes]:
        for number, (name, fields) in enumerate(_events(response)):
            yield event({"type": f"response.{name}", "sequence_number": number} | fields)


def _items(body: Json) -> list[Json]:
    items = body.get("input") or []
    return items if isinstance(items, list) else [{"role": "user", "content": items}]


def _output(request: ReceivedRequest, reply: Reply) -> list[Json]:
    output: list[Json] = []
    suffix = f"fake{request.number:08}"
    effort = (request.body.get("reasoning") or {}).get("effort") or "none"
    if reply.thinking or (request.rules.binds_thinking and effort != "none" and reply != Reply()):
        summary = [{"type": "summary_text", "text": reply.thinking or "Simulated thinking."}]
        output.append({"type": "reasoning", "id": f"rs_{suffix}", "summary": summary})
    if reply.text:
        output.append(
            {
                "type": "message",
                "id": f"msg_{suffix}",
                "role": "assistant",
                "status": "completed",
                "content": [{"type": "output_text", "text": reply.text, "annotations": []}],
            }
        )
    for index, call in enumerate(reply.tool_calls):
        output.append(
            {
                "type": "function_call",
                "id": f"fc_{suffix}{index:02}",
                "call_id": call_id(request, index),
                "name": call.name,
                "arguments": as_text(call.input),
                "status": "completed",
            }
        )
    return output


def _events(response: Json) -> Iterator[tuple[str, Json]]:
    opening: Json = {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    yield "created", opening
    yield "in_progress", opening
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        empties: dict[str, Json] = {"message": {"content": []}, "function_call": {"arguments": ""}}
        yield "output_item.added", {"output_index": index, "item": item | empties.get(item["type"], {})}
        if item["type"] == "message":
            [part] = item["content"]
            place["content_index"] = 0
            yield "content_part.added", place | {"part": part | {"text": ""}}
            for piece in pieces(part["text"]):
                yield "output_text.delta", place | {"delta": piece, "logprobs": []}
            yield "output_text.done", place | {"text": part["text"], "logprobs": []}
            yield "content_part.done", place | {"part": part}
        elif item["type"] == "function_call":
            yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
            yield "function_call_arguments.done", place | {key: item[key] for key in ("name", "arguments")}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": response}
