"""Layered prompts, and conversations that stay stable by construction."""

from warmfront.prompt.compaction import SummaryError
from warmfront.prompt.conversation import Conversation
from warmfront.prompt.layers import Prompt
from warmfront.prompt.serializer import serialize

__all__ = ["Conversation", "Prompt", "SummaryError", "serialize"]
