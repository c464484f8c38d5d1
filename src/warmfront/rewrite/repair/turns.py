"""A request's conversation: the messages after its instructions."""

from warmfront.rewrite.records import fingerprint
from warmfront.wire.outline import Outline, Segment


class Turns:
    """Counts and numbers here are of the conversation's messages, from 0."""

    def __init__(self, outline: Outline) -> None:
        self.first_segment = outline.head
        self.messages = outline.segments[self.first_segment :]
        self._asking = [n for n, message in enumerate(self.messages) if message.role != "assistant"]
        # An assistant message at the start is a greeting, and one at the end is a prefill.
        self.opening = self._asking[0] if self._asking else 0
        self.count = self._asking[-1] + 1 if self._asking else 0  # up to the newest that is not a reply
        self.opening_digest = self.digest(self.opening + 1)

    @property
    def is_new(self) -> bool:
        """No reply has come yet."""
        roles = [message.role for message in self.messages[: self.count]]
        return "user" in roles and "assistant" not in roles[roles.index("user") :]

    @property
    def has_thinking(self) -> bool:
        return any(message.has_thinking for message in self.messages)

    def counts_at_thinking(self) -> list[int]:
        """For each thinking, the `count` of the request whose reply holds it."""
        counts, count = [], 0
        for number, message in enumerate(self.messages):
            if message.role != "assistant":
                count = number + 1
            elif message.has_thinking:
                counts.append(count)
        return counts

    def digest(self, count: int) -> bytes:
        """Of the first messages. It leaves out thinking, which a client may stop sending."""
        return fingerprint(b"".join([_without_thinking(message) for message in self.messages[:count]]))


def _without_thinking(message: Segment) -> bytes:
    if not message.has_thinking:
        return message.atoms
    said = [block.lines + block.digest for block in message.blocks if block.kind != "thinking"]
    return message.header + b"".join(said) if said else b""
