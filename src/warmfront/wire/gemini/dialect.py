"""How a conversation is written in Gemini's generateContent."""

from base64 import b64encode
from collections.abc import Iterator, Sequence

from warmfront.wire.content import (
    Media,
    Part,
    Piece,
    ToolResult,
    ToolUse,
    joined_text,
    json_text,
)
from warmfront.wire.definitions import FunctionTool
from warmfront.wire.dialect import Dialect, HostRules
from warmfront.wire.outline import Json

# Stands for the id of a call that came without one, and is never sent.
_NO_ID = "unnamed-call-"
# Gemini demands a signature on function calls, and takes this for those that another model made.
_UNSIGNED = b64encode(b"skip_thought_signature_validator").decode()


class GeminiDialect(Dialect):
    name = "gemini"
    path = "/v1beta/models/{model}:generateContent"
    results_hold_media = False
    media_types = (*Dialect.media_types, "image/heic", "image/heif")
    shaping_options = (
        "toolConfig",
        "generationConfig.maxOutputTokens",
        "generationConfig.stopSequences",
        "generationConfig.responseMimeType",
        "generationConfig.responseSchema",
        "generationConfig.responseJsonSchema",
    )
    usage_field = "usageMetadata"
    assistant_role = "model"

    def body(self, rules: HostRules, system: Sequence[str], tools: list[Json], messages: list[Json]) -> Json:
        functions = [tool for tool in tools if "name" in tool]
        declared = [{"functionDeclarations": functions}] if functions else []
        head = {
            "tools": declared + [tool for tool in tools if "name" not in tool],
            "systemInstruction": system and {"parts": self.parts(system)},
        }
        return {**{field: value for field, value in head.items() if value}, "contents": messages}

    def limit(self, rules: HostRules, options: Json, tokens: int | None) -> Json:
        if tokens is None:
            return options
        config = {"maxOutputTokens": tokens, **options.get("generationConfig", {})}
        return {**options, "generationConfig": config}

    def function(self, function: FunctionTool) -> Json:
        return function.spelled("parametersJsonSchema", ["behavior", "response", "responseJsonSchema"])

    def read_options(self, body: Json) -> Json:
        return super().read_options({**body, "system_instruction": None})  # the field's other spelling

    def user(self, parts: Sequence[Part]) -> Json:
        return {"role": "user", "parts": self.parts(parts)}

    def result(self, result: ToolResult) -> Json:
        text = joined_text(result.parts)
        response = {"name": result.name, "response": {"error" if result.error else "output": text}}
        return {
            "functionResponse": response if result.id.startswith(_NO_ID) else {"id": result.id, **response}
        }

    def with_media_in_results(self) -> "GeminiDialect":
        return _GeminiWithMediaInResults()

    def assistant(self, text: str, calls: Sequence[ToolUse]) -> list[Json]:
        uses: list[Json] = [{"functionCall": {"id": c.id, "name": c.name, "args": c.input}} for c in calls]
        if uses:
            uses[0]["thoughtSignature"] = _UNSIGNED
        return [{"role": "model", "parts": self.parts([text] if text else []) + uses}]

    def media(self, media: Media) -> Json | None:
        return None if media.url else {"inlineData": {"mimeType": media.type, "data": media.data}}

    def read_media(self, part: Json) -> Media | None:
        match part.get("inlineData") or part.get("inline_data"):
            case {"mimeType": str(kind), "data": str(data)} | {"mime_type": str(kind), "data": str(data)}:
                # The SDK writes base64 in its URL-safe alphabet, which other APIs refuse.
                return Media(kind, data.replace("-", "+").replace("_", "/"))
        return None

    def is_attachment(self, part: Json) -> bool:
        match part.get("fileData") or part.get("file_data"):
            case {"fileUri": str()} | {"file_uri": str()}:
                return True
        return super().is_attachment(part)

    def read_reply(self, response: Json) -> list[Json] | None:
        if "candidates" in response or "usageMetadata" in response:
            content = (response.get("candidates") or [{}])[0].get("content") or {}
        elif response.get("role") == "model":
            content = response
        else:
            return None
        parts = [{k: v for k, v in part.items() if v is not None} for part in content.get("parts") or ()]
        return [{"role": "model", "parts": parts}] if parts else []

    def role(self, message: Json) -> str:
        return super().role(message) if "role" in message else "user" if "parts" in message else ""

    def pieces(self, message: Json) -> Iterator[Piece]:
        unnamed = (f"{_NO_ID}{number}" for number in range(1, len(message["parts"]) + 1))
        for part in message["parts"]:
            if call := part.get("functionCall"):
                yield ToolUse(call.get("id") or next(unnamed), call["name"], call.get("args") or {})
            elif answer := part.get("functionResponse"):
                data = answer.get("response") or {}
                only = data.get("output", data.get("error")) if len(data) == 1 else None
                text = only if isinstance(only, str) else json_text(data)
                yield ToolResult(answer.get("id") or next(unnamed), "", [text], text == data.get("error"))
            else:
                yield self.read_part(part)

    def is_cut_short(self, response: Json) -> bool:
        return any(found.get("finishReason", "STOP") != "STOP" for found in response.get("candidates") or ())

    def with_model(self, body: Json, model: str) -> Json:
        return body

    def arguments(self, body: Json, model: str, headers: dict[str, str]) -> Json:
        config = {field: value for field, value in body.items() if field != "contents"}
        generation = config.pop("generationConfig", {})
        return {"model": model, "contents": body["contents"], "config": {**config, **generation}}


class _GeminiWithMediaInResults(GeminiDialect):
    results_hold_media = True

    def result(self, result: ToolResult) -> Json:
        part, media = super().result(result), [part for part in result.parts if isinstance(part, dict)]
        return {"functionResponse": {**part["functionResponse"], "parts": media}} if media else part
