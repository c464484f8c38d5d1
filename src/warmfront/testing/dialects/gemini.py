"""Gemini: generateContent with its cache objects, and the Interactions API."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from warmfront.bounded import BoundedMap
from warmfront.rules import canonical
from warmfront.testing.dialects.base import FakeApi, ReceivedRequest, as_text, event, pieces
from warmfront.testing.replies import Refused, Reply
from warmfront.wire import FORMATS, Json, Usage
from warmfront.wire.gemini.spelling import camel

_STATUSES = {400: "INVALID_ARGUMENT", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
_OBJECTS = re.compile(r"/((?:projects/[^/]+/locations/[^/]+/)?cachedContents)(/[^/]+)?$")
_HELD = ("systemInstruction", "tools", "toolConfig")
_FIELDS = (
    *_HELD,
    "contents",
    "model",
    "generationConfig",
    "safetySettings",
    "cachedContent",
    "cacheControl",
    "labels",
    "serviceTier",
    "store",
    "modelArmorConfig",
)
_STORED_INTERACTIONS = 1000


class FakeGoogle(FakeApi):
    def error(self, status: int, message: str) -> Json:
        return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "INTERNAL")}}


class CacheObject(Struct):
    request: ReceivedRequest  # that made it
    tokens: int
    expires: float


class FakeGenerateContent(FakeGoogle):
    format = "gemini"
    paths = r"/v1\w*/(.+/)?(models|tunedModels|endpoints)/[^/]+"

    def __init__(self) -> None:
        self._objects: dict[tuple[str, str], CacheObject] = {}

    def serves(self, url: str) -> bool:
        return super().serves(url) or self.manages(url)

    def streams(self, url: str, body: Json) -> bool:
        return ":streamGenerateContent" in url

    def stream_type(self, url: str) -> str:
        return "text/event-stream" if "alt=sse" in url else "application/json"

    def whole_prompt(self, body: Json, scope: str) -> Json:
        body = {camel(name): value for name, value in body.items() if value is not None}
        stored = self._objects.get((scope, body.get("cachedContent", "")))
        if stored is None:
            return {"contents": [], **body}
        if any(body.get(name) for name in _HELD):
            raise Refused(
                "CachedContent can not be used with GenerateContent request setting system_instruction, "
                "tools or tool_config."
            )
        held, messages = stored.request.body, FORMATS[self.format].messages
        settings = {name: held[name] for name in _HELD if name in held}
        return body | settings | {"contents": messages(held) + messages(body)}

    def check(self, request: ReceivedRequest) -> None:
        body = request.body
        if not body["contents"]:
            raise Refused("* GenerateContentRequest.contents: contents is not specified")
        for name in body.keys() - _FIELDS:
            raise Refused(f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.')
        if "cachedContent" in body:
            stored = self._live(request.scope, body["cachedContent"], request.time)
            if canonical(stored.request.model) != canonical(request.model):
                raise Refused("Model used by GenerateContent request and CachedContent has to be the same.")

    def billed(self, request: ReceivedRequest, usage: Usage) -> Usage:
        stored = self._objects.get((request.scope, request.body.get("cachedContent", "")))
        # The rest of a request that names an object is not cached implicitly.
        return Usage(read=stored.tokens, fresh=max(0, usage.input - stored.tokens)) if stored else usage

    def respond(self, request: ReceivedRequest, reply: Reply, usage: Usage) -> Json:
        parts: list[Json] = [{"text": reply.thinking, "thought": True}] if reply.thinking else []
        parts += [{"text": reply.text}] if reply.text else []
        parts += [{"functionCall": {"name": call.name, "args": call.input}} for call in reply.tool_calls]
        counts = {
            "promptTokenCount": usage.input,
            "cachedContentTokenCount": usage.read,
            "candidatesTokenCount": usage.output,
            "totalTokenCount": usage.input + usage.output,
        }
        return {
            "candidates": [
                {"content": {"role": "model", "parts": parts}, "finishReason": "STOP", "index": 0}
            ],
            "usageMetadata": {name: count for name, count in counts.items() if count},
            "modelVersion": request.model,
            "responseId": f"fake{request.number:08}",
        }

    def stream(self, request: ReceivedRequest, response: Json) -> Iterator[bytes]:
        [candidate] = response["candidates"]
        deltas = [
            delta
            for part in candidate["content"]["parts"]
            for delta in (
                [part | {"text": text} for text in pieces(part["text"])] if "text" in part else [part]
            )
        ]
        # Only the last event has the cached count.
        early = {"usageMetadata": {"promptTokenCount": response["usageMetadata"].get("promptTokenCount", 0)}}
        events = [
            response | early | {"candidates": [{"content": {"role": "model", "parts": [delta]}, "index": 0}]}
            for delta in deltas[:-1]
        ]
        last = candidate | {"content": {"role": "model", "parts": deltas[-1:]}}
        events.append(response | {"candidates": [last]})
        if "alt=sse" in request.url:
            yield from (event(item, named=False) for item in events)
            return
        for index, item in enumerate(events):
            yield (b",\r\n" if index else b"[") + msgspec.json.encode(item)
        yield b"]"

    def manages(self, url: str) -> bool:
        return _OBJECTS.search(urlsplit(url).path) is not None

    def create(self, request: ReceivedRequest, tokens: int) -> tuple[Json, Usage]:
        if not request.rules.cache_objects:
            raise Refused(f"{request.model} is not supported for createCachedContent.", 404)
        if tokens < request.rules.minimum:
            raise Refused(
                f"Cached content is too small. total_token_count={tokens}, "
                f"min_total_token_count={request.rules.minimum}"
            )
        contents = FORMATS[self.format].messages(request.body)
        if contents and contents[-1].get("role") == "model":
            raise Refused("Requests ending with a model turn are not supported.")
        name = f"{_resource(request.url)}/fake{request.number:08}"
        stored = self._objects[request.scope, name] = CacheObject(request, tokens, request.time)
        response, usage = _expire(name, stored, _expiry(request.body, request.time))
        return response, replace(usage, fresh=tokens)

    def change(self, method: str, url: str, body: Json, scope: str, now: float) -> tuple[Json, Usage]:
        name = _resource(url)
        if method == "GET" and name.endswith("cachedContents"):
            live = [
                (key, found)
                for key, found in self._objects.items()
                if key[0] == scope and found.expires > now
            ]
            return {"cachedContents": [_described(key[1], found) for key, found in live]}, Usage()
        stored = self._live(scope, name, now)
        if method == "DELETE":
            del self._objects[scope, name]
            return {}, _expire(name, stored, now)[1]
        return _expire(name, stored, _expiry(body, now) if method == "PATCH" else stored.expires)

    def _live(self, scope: str, name: str, now: float) -> CacheObject:
        stored = self._objects.get((scope, name))
        if stored is None or stored.expires <= now:
            raise Refused("CachedContent not found (or permission denied)", 403)
        return stored


def _resource(url: str) -> str:
    found = _OBJECTS.search(urlsplit(url).path)
    return found[0][1:] if found else ""


def _expiry(body: Json, now: float) -> float:
    try:
        if "expireTime" in body:
            return datetime.fromisoformat(body["expireTime"]).timestamp()
        return now + float(body.get("ttl", "3600s").removesuffix("s"))
    except (ValueError, TypeError, AttributeError):
        raise Refused('Give `ttl` in seconds, such as "300s", or `expireTime` as an RFC 3339 time.') from None


def _expire(name: str, stored: CacheObject, expires: float) -> tuple[Json, Usage]:
    """Storage is billed ahead, so an earlier expiry is a refund."""
    hours, stored.expires = (expires - stored.expires) / 3600, expires
    return _described(name, stored), Usage(stored=stored.tokens * hours, model=stored.request.model)


def _described(name: str, stored: CacheObject) -> Json:
    return {
        "name": name,
        "model": stored.request.model,
        "createTime": datetime.fromtimestamp(stored.request.time, UTC).isoformat(),
        "expireTime": datetime.fromtimestamp(stored.expires, UTC).isoformat(),
        "usageMetadata": {"totalTokenCount": stored.tokens},
    }


class FakeInteractions(FakeGoogle):
    format = "interactions"
    paths = r"/v1\w*/(.+/)?interactions"

    def __init__(self) -> None:
        self._stored: BoundedMap[tuple[str, str], list[Json]] = BoundedMap(_STORED_INTERACTIONS)

    def whole_prompt(self, body: Json, scope: str) -> Json:
        previous = body.get("previous_interaction_id")
        if not previous or "input" not in body:
            return body
        if (scope, previous) not in self._stored:
            raise Refused(f"Interaction {previous} not found.", 404)
        steps = self._stored[scope, previous] + FORMATS[self.format].messages(body)
        return body | {"input": steps, "previous_interaction_id": None}

    def check(self, request: ReceivedRequest) -> None:
        if not request.body["input"]:
            raise Refused("Missing input.")

    def respond(self, request: ReceivedRequest, reply: Reply, usage: Usage) -> Json:
        name = f"v1_fake{request.number:08}"
        steps: list[Json] = [{"type": "model_output", "content": [{"type": "text", "text": reply.text}]}]
        steps = steps * bool(reply.text) + [
            {"type": "function_call", "id": f"{name}_{index}", "name": call.name, "arguments": call.input}
            for index, call in enumerate(reply.tool_calls)
        ]
        if request.body.get("store") is not False:
            self._stored[request.scope, name] = FORMATS[self.format].messages(request.body) + steps
        return {
            "id": name,
            "object": "interaction",
            "model": request.model,
            "status": "requires_action" if reply.tool_calls else "completed",
            "steps": steps,
            "usage": {
                "total_input_tokens": usage.input,
                "total_cached_tokens": usage.read,
                "total_output_tokens": usage.output,
                "total_tokens": usage.input + usage.output,
            },
        }

    def stream(self, request: ReceivedRequest, response: Json) -> Iterator[bytes]:
        def named(kind: str, **fields: object) -> bytes:
            return f"event: {kind}\ndata: {as_text({'event_type': kind, **fields})}\n\n".encode()

        opening = {key: response[key] for key in ("id", "object", "model")}
        yield named("interaction.created", interaction=opening | {"status": "in_progress"})
        for index, step in enumerate(response["steps"]):
            yield named("step.start", index=index, step={"type": step["type"]} if "content" in step else step)
            for text in pieces(step["content"][0]["text"]) if "content" in step else ():
                yield named("step.delta", index=index, delta={"type": "text", "text": text})
            yield named("step.stop", index=index)
        yield named(
            "interaction.completed", interaction=opening | {k: response[k] for k in ("status", "usage")}
        )
        yield b"event: done\ndata: [DONE]\n\n"
