"""One request, with the views of it that repairs need. Each view is worked out on first use."""

from functools import cached_property
from itertools import takewhile

from warmfront.rewrite.repair.records import fingerprint
from warmfront.rewrite.repair.replies import Said, Sign
from warmfront.rewrite.repair.system import SystemText
from warmfront.rules.model import Rules
from warmfront.wire.format import Format
from warmfront.wire.outline import FIRST_MESSAGE, SYSTEM, Json, Outline, Segment


class Request:
    def __init__(self, format: Format, body: Json, outline: Outline, rules: Rules) -> None:
        self.format, self.body, self.outline, self.rules = format, body, outline, rules
        self.head = outline.head
        self.turns = outline.segments[self.head :]  # the conversation, without the instructions ahead of it
        self.binds = rules.binds_thinking and outline.may_think
        self._instructions = [
            (index, number, block)
            for index in range(SYSTEM, self.head)
            for number, block in enumerate(outline.segments[index].blocks)
            if not (block.kind == "attribution" and rules.ignores_attribution)
        ]
        self._signs: dict[int, list[Sign]] = {}
        self.system_digest = fingerprint([(index, block.digest) for index, _, block in self._instructions])

    @cached_property
    def system(self) -> SystemText:
        places, texts, others = [], [], []
        for index, number, block in self._instructions:
            if block.kind in ("text", "attribution"):
                places.append((index, number))
                texts.append(self.format.parts(self.body, index)[number]["text"].encode())
            else:
                others.append(block.digest)
        return SystemText(places, texts, b"".join(others))

    @cached_property
    def is_new(self) -> bool:
        """No reply has come yet. An assistant message at either end is a greeting or a prefill."""
        roles = [turn.role for turn in self.turns[: self.newest]]
        return "user" in roles and "assistant" not in roles[roles.index("user") :]

    @cached_property
    def newest(self) -> int:
        """How many turns end with the newest one that is not the assistant's."""
        count = len(self.turns)
        while count and self.turns[count - 1].role == "assistant":
            count -= 1
        return count

    @cached_property
    def opening(self) -> int:
        """The index among the turns of the first one that a conversation does not get from a greeting."""
        return next((index for index, turn in enumerate(self.turns) if turn.role != "assistant"), 0)

    @cached_property
    def opening_digest(self) -> bytes:
        return self.history(self.opening + 1)

    def earlier_ends(self, limit: int) -> list[int]:
        """The values that `newest` had in this conversation's last few requests, the latest first."""
        ends, turns = [], self.turns
        for count in range(self.newest - 1, 0, -1):
            if turns[count].role == "assistant" and turns[count - 1].role != "assistant":
                ends.append(count)
                if len(ends) == limit:
                    break
        return ends

    def signs(self, count: int) -> list[Sign]:
        """Those of the reply that follows the first turns."""
        if count not in self._signs:
            start = self.head - FIRST_MESSAGE + count
            length = len(list(takewhile(lambda turn: turn.role == "assistant", self.turns[count:])))
            self._signs[count] = Said(self.format.messages(self.body)[start : start + length]).signs()
        return self._signs[count]

    def history(self, count: int) -> bytes:
        """A digest of the first turns. It leaves out thinking, which a client may stop sending."""
        return fingerprint([_spoken(t) if t.has_thinking else t.atoms for t in self.turns[:count]])


def _spoken(turn: Segment) -> bytes:
    return turn.header + b"".join([b.lines + b.digest for b in turn.blocks if b.kind != "thinking"])
