"""One module per API format: requests to blocks, markers in and out, and usage from replies."""

from functools import lru_cache
from urllib.parse import urlsplit

from warmfront.wire.anthropic.request import AnthropicMessages
from warmfront.wire.chat.request import ChatCompletions
from warmfront.wire.converse.request import Converse
from warmfront.wire.format import Format, UnreadableRequest
from warmfront.wire.gemini.request import GenerateContent
from warmfront.wire.interactions.request import Interactions
from warmfront.wire.memo import SegmentMemo
from warmfront.wire.outline import Block, Json, Marker, Outline, Segment, Setting
from warmfront.wire.responses.request import Responses
from warmfront.wire.streams import StreamMeter
from warmfront.wire.undecoded import decode_body, encode_body
from warmfront.wire.usage import Usage

__all__ = [
    "FORMATS",
    "Block",
    "Format",
    "Json",
    "Marker",
    "Outline",
    "Segment",
    "SegmentMemo",
    "Setting",
    "StreamMeter",
    "UnreadableRequest",
    "Usage",
    "decode_body",
    "detect_format",
    "encode_body",
    "guess_format",
]

FORMATS: dict[str, Format] = {
    format.name: format
    for format in (
        AnthropicMessages(),
        ChatCompletions(),
        Responses(),
        Converse(),
        GenerateContent(),
        Interactions(),
    )
}
_INTERACTIONS_ONLY = ("generation_config", "system_instruction", "previous_interaction_id")


@lru_cache(maxsize=256)
def detect_format(url: str) -> Format | None:
    """The API that a URL's path belongs to, if warmfront knows it."""
    path = urlsplit(url).path.rstrip("/")
    return next((format for format in FORMATS.values() if format.serves(path)), None)


def guess_format(body: Json) -> Format | None:
    """The API that a request belongs to, for a body that comes without its URL."""
    if "contents" in body:
        return FORMATS["gemini"]
    if any(name in body for name in ("modelId", "inferenceConfig", "toolConfig")):
        return FORMATS["converse"]
    if "input" in body and any(name in body for name in _INTERACTIONS_ONLY):
        return FORMATS["interactions"]
    if "input" in body or "instructions" in body:
        return FORMATS["responses"]
    messages = body.get("messages")
    if not isinstance(messages, list):
        return None
    first = messages[0] if messages and isinstance(messages[0], dict) else {}
    content = first.get("content")
    if isinstance(content, list) and content and isinstance(content[0], dict) and "type" not in content[0]:
        return FORMATS["converse"]
    tools = body["tools"] if isinstance(body.get("tools"), list) else []
    chat_only = first.get("role") in ("system", "developer") or any(
        isinstance(item, dict) and ("tool_calls" in item or "function" in item)
        for item in (*messages, *tools)
    )
    claude = "system" in body or "anthropic_version" in body or str(body.get("model")).startswith("claude")
    return FORMATS["anthropic" if claude and not chat_only else "chat"]
