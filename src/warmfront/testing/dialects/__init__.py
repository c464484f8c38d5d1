"""The API formats that the fake provider speaks: one module for each."""

from warmfront.testing.dialects.anthropic import Messages
from warmfront.testing.dialects.base import Dialect
from warmfront.testing.dialects.bedrock import Converse, InvokeModel
from warmfront.testing.dialects.chat import Chat
from warmfront.testing.dialects.gemini import GenerateContent, Interactions
from warmfront.testing.dialects.responses import Responses

# The first that serves a URL answers it.
DIALECTS: tuple[type[Dialect], ...] = (
    InvokeModel,
    Messages,
    Chat,
    Responses,
    Converse,
    GenerateContent,
    Interactions,
)
