"""The API formats that the fake provider speaks: one module for each."""

from warmfront.testing.dialects.anthropic import Messages
from warmfront.testing.dialects.base import Dialect
from warmfront.testing.dialects.chat import Chat
from warmfront.testing.dialects.responses import Responses

DIALECTS: tuple[type[Dialect], ...] = (Messages, Chat, Responses)
