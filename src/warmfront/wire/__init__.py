"""All that is known of each API, in a folder of its own: its paths, its requests and its usage.

To add one, subclass `Format` and `UsageReader` in a new folder, and list the format in `FORMATS`.
That is enough to meter, mark and audit it. `Conversation` and trimming also need it in `dialects.py`.
"""

from functools import lru_cache
from urllib.parse import urlsplit

from warmfront.wire.anthropic.request import AnthropicMessages
from warmfront.wire.batches import batch_line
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
    "batch_line",
    "decode_body",
    "detect_format",
    "encode_body",
    "guess_format",
]

# A body without a URL belongs to the first that recognises it, so the most particular come first.
FORMATS: dict[str, Format] = {
    format.name: format
    for format in (
        GenerateContent(),
        Converse(),
        Interactions(),
        Responses(),
        AnthropicMessages(),
        ChatCompletions(),
    )
}


@lru_cache(maxsize=256)
def detect_format(url: str) -> Format | None:
    """The API that a URL's path belongs to, if warmfront knows it."""
    path = urlsplit(url).path.rstrip("/")
    return next((format for format in FORMATS.values() if format.serves(path)), None)


def guess_format(body: Json) -> Format | None:
    """The API that a request belongs to, for a body that comes without its URL."""
    return next((format for format in FORMATS.values() if format.recognises(body)), None)
