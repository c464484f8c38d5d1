"""One reader per kind of log."""

from typing import Any

from warmfront.audit.readers.kinds.batch import BatchReader
from warmfront.audit.readers.kinds.bedrock import BedrockReader
from warmfront.audit.readers.kinds.captures import ClaudeTraceReader, HarReader, VcrReader
from warmfront.audit.readers.kinds.claude_code import ClaudeCodeReader
from warmfront.audit.readers.kinds.claude_stream import ClaudeStreamReader
from warmfront.audit.readers.kinds.cline import ClineReader
from warmfront.audit.readers.kinds.codex import CodexReader
from warmfront.audit.readers.kinds.exchange import BodyReader, ExchangeReader
from warmfront.audit.readers.kinds.exports import ConsoleReader, OpenRouterReader
from warmfront.audit.readers.kinds.gemini_cli import GeminiCliReader
from warmfront.audit.readers.kinds.harnesses import InspectReader, MiniSweAgentReader, OpenHandsReader
from warmfront.audit.readers.kinds.langfuse import LangfuseReader
from warmfront.audit.readers.kinds.litellm import LiteLlmReader
from warmfront.audit.readers.kinds.opencode import OpencodeReader
from warmfront.audit.readers.kinds.otel import OtelReader
from warmfront.audit.readers.kinds.own import OwnReader
from warmfront.audit.readers.kinds.pi import PiReader
from warmfront.audit.readers.reader import Reader
from warmfront.wire import Json

# A row goes to the first that claims it, so those with the loosest claims come last.
READERS: tuple[type[Reader[Any]], ...] = (
    OwnReader,
    HarReader,
    VcrReader,
    ClaudeTraceReader,
    ExchangeReader,
    BatchReader,
    BedrockReader,
    LiteLlmReader,
    ConsoleReader,
    OpenRouterReader,
    CodexReader,
    GeminiCliReader,
    OpencodeReader,
    ClineReader,
    ClaudeStreamReader,
    ClaudeCodeReader,
    PiReader,
    OtelReader,
    LangfuseReader,
    InspectReader,
    MiniSweAgentReader,
    OpenHandsReader,
    BodyReader,
)


def reader_for(row: Json) -> type[Reader[Any]] | None:
    for reader in READERS:
        if reader.claims(row):
            return reader
    return None
