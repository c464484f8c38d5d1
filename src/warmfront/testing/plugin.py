"""The pytest plugin. It loads nothing of warmfront until a test asks for the fixture."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from warmfront.testing.provider import FakeProvider


@pytest.fixture
def fake_provider() -> "FakeProvider":
    """A fake LLM provider with an empty prompt cache. Its clients call it in process."""
    from warmfront.testing.provider import FakeProvider

    return FakeProvider()
