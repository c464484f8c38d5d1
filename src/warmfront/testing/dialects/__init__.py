"""The API formats that the fake provider speaks: one module for each."""

from warmfront.testing.dialects.anthropic import FakeMessages
from warmfront.testing.dialects.base import FakeApi
from warmfront.testing.dialects.bedrock import FakeConverse, FakeInvokeModel
from warmfront.testing.dialects.chat import FakeChat
from warmfront.testing.dialects.gemini import FakeGenerateContent, FakeInteractions
from warmfront.testing.dialects.responses import FakeResponses

# The first that serves a URL answers it.
DIALECTS: tuple[type[FakeApi], ...] = (
    FakeInvokeModel,
    FakeMessages,
    FakeChat,
    FakeResponses,
    FakeConverse,
    FakeGenerateContent,
    FakeInteractions,
)
