"""How a conversation is written in Amazon Bedrock's Converse."""

from base64 import b64decode
from collections.abc import Iterator, Sequence
from typing import Any

from xxhash import xxh32_hexdigest

from warmfront.wire.content import (
    PDF,
    Media,
    Part,
    Piece,
    ToolResult,
    ToolUse,
    json_text,
)
from warmfront.wire.definitions import FunctionTool
from warmfront.wire.dialect import Dialect, HostRules
from warmfront.wire.outline import Json

_BLOBS = ("bytes", "redactedContent")
_DATA = ("input", "json")  # the model's and the tools' own, where those names mean nothing


class ConverseDialect(Dialect):
    name = "converse"
    path = "/model/{model}/converse"
    takes_prefill = True
    model_field = "modelId"
    shaping_options = (
        "outputConfig",
        "toolConfig.toolChoice",
        "inferenceConfig.maxTokens",
        "inferenceConfig.stopSequences",
    )

    def body(self, rules: HostRules, system: Sequence[str], tools: list[Json], messages: list[Json]) -> Json:
        head = {"toolConfig": tools and {"tools": tools}, "system": self.parts(system)}
        return {**{field: value for field, value in head.items() if value}, "messages": messages}

    def limit(self, rules: HostRules, options: Json, tokens: int | None) -> Json:
        if tokens is None:
            return options
        return {**options, "inferenceConfig": {"maxTokens": tokens, **options.get("inferenceConfig", {})}}

    def function(self, function: FunctionTool) -> Json:
        wrapped = function._replace(schema={"json": function.schema})
        return {"toolSpec": wrapped.spelled("inputSchema", ["strict"])}

    def read_options(self, body: Json) -> Json:
        config = {name: value for name, value in (body.get("toolConfig") or {}).items() if name != "tools"}
        return super().read_options({**body, "toolConfig": config})

    def owns(self, tool: Json) -> bool:
        return "toolSpec" in tool

    def content(self, parts: Sequence[Part]) -> Any:
        return self.parts(parts)

    def result(self, result: ToolResult) -> Json:
        block = {"toolUseId": result.id, "content": self.parts(result.parts)}
        return {"toolResult": {**block, "status": "error"} if result.error else block}

    def assistant(self, text: str, calls: Sequence[ToolUse]) -> list[Json]:
        uses = [{"toolUse": {"toolUseId": c.id, "name": c.name, "input": c.input}} for c in calls]
        return [{"role": "assistant", "content": self.parts([text] if text else []) + uses}]

    def media(self, media: Media) -> Json | None:
        if media.url:
            return None
        block = {"format": media.type.partition("/")[2], "source": {"bytes": media.data}}
        name = f"document {xxh32_hexdigest(media.data.encode())}"  # names must differ within a request
        return {"image": block} if media.is_image else {"document": {**block, "name": name}}

    def read_media(self, part: Json) -> Media | None:
        match part:
            case {"image": {"format": str(kind), "source": {"bytes": str(data)}}}:
                return Media(f"image/{kind}", data)
            case {"document": {"format": "pdf", "source": {"bytes": str(data)}}}:
                return Media(PDF, data)
        return None

    def is_attachment(self, part: Json) -> bool:
        match part.get("image") or part.get("document") or part.get("video"):
            case {"format": str(), "source": dict()}:
                return True
        return False

    def read_reply(self, response: Json) -> list[Json] | None:
        output = response.get("output")
        message = output.get("message") if isinstance(output, dict) else response
        if not message or message.get("role") != "assistant" or message.get("type") == "message":
            return None
        parts = self.format.message_parts(message)
        content = [part for part in parts if part.get("text", "not text").strip()]
        return [{"role": "assistant", "content": content}] if content else []

    def pieces(self, message: Json) -> Iterator[Piece]:
        for part in self.format.message_parts(message):
            if (use := part.get("toolUse")) and use.get("type") != "server_tool_use":
                yield ToolUse(use["toolUseId"], use["name"], use["input"])
            elif (result := part.get("toolResult")) and message["role"] == "user":
                inner = [
                    json_text(p["json"]) if "json" in p else self.read_part(p) for p in result["content"]
                ]
                yield ToolResult(result["toolUseId"], "", inner, result.get("status") == "error")
            else:
                yield self.read_part(part)

    def is_cut_short(self, response: Json) -> bool:
        return response.get("stopReason", "end_turn") not in ("end_turn", "tool_use", "stop_sequence")

    def with_model(self, body: Json, model: str) -> Json:
        return body

    def arguments(self, body: Json, model: str, headers: dict[str, str]) -> Json:
        return {"modelId": model, **body, "messages": _with_bytes(body["messages"])}


def _with_bytes(node: Any) -> Any:
    """boto3 encodes blobs itself, so it must be given them raw."""
    if isinstance(node, list):
        return [_with_bytes(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: value if key in _DATA else b64decode(value) if key in _BLOBS else _with_bytes(value)
        for key, value in node.items()
    }
