"""One reader per kind of log. A row goes to the first reader that claims it."""

from typing import Any

from warmfront.audit.readers.kinds.batch import BatchReader
from warmfront.audit.readers.kinds.bedrock import BedrockReader
from warmfront.audit.readers.kinds.claude_code import ClaudeCodeReader
from warmfront.audit.readers.kinds.codex import CodexReader
from warmfront.audit.readers.kinds.har import HarReader
from warmfront.audit.readers.kinds.http import BodyReader, ExchangeReader
from warmfront.audit.readers.kinds.langfuse import LangfuseReader
from warmfront.audit.readers.kinds.litellm import LiteLlmReader
from warmfront.audit.readers.kinds.otel import OtelReader
from warmfront.audit.readers.kinds.own import OwnReader
from warmfront.audit.readers.kinds.pi import PiReader
from warmfront.audit.readers.reader import Reader

READERS: tuple[type[Reader[Any]], ...] = (
    OwnReader,
    HarReader,
    ExchangeReader,
    BatchReader,
    BedrockReader,
    LiteLlmReader,
    CodexReader,
    ClaudeCodeReader,
    PiReader,
    OtelReader,
    LangfuseReader,
    BodyReader,
)
