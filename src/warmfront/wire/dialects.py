"""By the name of an API format: how a `Conversation` is written in it, and how it spells tool calls."""

from warmfront.wire.anthropic.dialect import AnthropicDialect
from warmfront.wire.anthropic.tool_calls import AnthropicToolCalls
from warmfront.wire.chat.dialect import ChatDialect
from warmfront.wire.chat.tool_calls import ChatToolCalls
from warmfront.wire.converse.dialect import ConverseDialect
from warmfront.wire.converse.tool_calls import ConverseToolCalls
from warmfront.wire.dialect import Dialect
from warmfront.wire.gemini.dialect import GeminiDialect
from warmfront.wire.gemini.tool_calls import GeminiToolCalls
from warmfront.wire.interactions.tool_calls import InteractionsToolCalls
from warmfront.wire.responses.dialect import ResponsesDialect
from warmfront.wire.responses.tool_calls import ResponsesToolCalls
from warmfront.wire.tool_calls import ToolCalls

_ALL = (AnthropicDialect(), ChatDialect(), ResponsesDialect(), ConverseDialect(), GeminiDialect())
DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in _ALL}
TOOL_CALLS: dict[str, ToolCalls] = {
    "anthropic": AnthropicToolCalls(),
    "chat": ChatToolCalls(),
    "responses": ResponsesToolCalls(),
    "converse": ConverseToolCalls(),
    "gemini": GeminiToolCalls(),
    "interactions": InteractionsToolCalls(),
}
