"""The API formats in which a `Conversation` can be held."""

from warmfront.wire.anthropic.dialect import AnthropicDialect
from warmfront.wire.chat.dialect import ChatDialect
from warmfront.wire.converse.dialect import ConverseDialect
from warmfront.wire.dialect import Dialect
from warmfront.wire.gemini.dialect import GeminiDialect
from warmfront.wire.responses.dialect import ResponsesDialect

_ALL = (AnthropicDialect(), ChatDialect(), ResponsesDialect(), ConverseDialect(), GeminiDialect())
DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in _ALL}
