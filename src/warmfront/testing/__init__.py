"""A fake provider that the real SDKs can call, and an assertion that requests keep their prefix."""

from typing import TYPE_CHECKING

from warmfront.lazy import loader

if TYPE_CHECKING:
    from warmfront.testing.answer import Answer
    from warmfront.testing.assertions import assert_keeps_prefix
    from warmfront.testing.ledger import Bill, Call
    from warmfront.testing.provider import FakeProvider
    from warmfront.testing.replies import Failure, Refused, Reply, ToolCall

__all__ = [
    "Answer",
    "Bill",
    "Call",
    "Failure",
    "FakeProvider",
    "Refused",
    "Reply",
    "ToolCall",
    "assert_keeps_prefix",
]

# pytest imports this package in every project that has warmfront installed, so names load on first use.
_HOMES = {
    "Answer": "answer",
    "Bill": "ledger",
    "Call": "ledger",
    "Failure": "replies",
    "FakeProvider": "provider",
    "Refused": "replies",
    "Reply": "replies",
    "ToolCall": "replies",
    "assert_keeps_prefix": "assertions",
}

if not TYPE_CHECKING:
    __getattr__ = loader(__name__, _HOMES)
