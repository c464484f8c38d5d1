"""How a conversation is written in each API format."""

from warmfront.prompt.dialects.anthropic import Messages
from warmfront.prompt.dialects.base import Dialect
from warmfront.prompt.dialects.converse import Converse
from warmfront.prompt.dialects.gemini import Gemini
from warmfront.prompt.dialects.openai import Chat, Responses

__all__ = ["DIALECTS", "Dialect"]

DIALECTS: dict[str, Dialect] = {
    dialect.name: dialect for dialect in (Messages(), Chat(), Responses(), Converse(), Gemini())
}
