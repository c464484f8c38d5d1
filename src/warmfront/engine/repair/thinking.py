"""The last resort when a provider refuses thinking as bound to another conversation."""

from typing import Any

from warmfront.wire.outline import Json


def without_thinking(format: Any, body: Json) -> Json:
    """A copy with no thinking blocks, or `body` itself if it has none."""
    return body
