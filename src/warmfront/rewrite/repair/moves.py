"""Says where the variable lines of a system prompt go."""

from msgspec import Struct

from warmfront.rewrite.repair.system import Arrangement, SystemText
from warmfront.rewrite.stage import StageInput
from warmfront.wire.edits import BlockPlace, Destination, MoveLines
from warmfront.wire.outline import FIRST_MESSAGE


class MoveStyle(Struct, frozen=True, array_like=True):
    """What was read from a model's rules, kept since an upgrade may change those in mid-conversation."""

    blocks: bool = False  # moved lines get a block of their own, so that a marker fits ahead of them
    system_messages: bool = False  # the model takes a system message in mid-conversation


class Moves:
    """The moves of one request. `after` is the segment that the per-call lines follow."""

    def __init__(
        self,
        request: StageInput,
        text: SystemText,
        lines: Arrangement,
        style: MoveStyle,
        lifted: bool,
        after: int,
    ) -> None:
        self._request, self._text, self._lines, self._style = request, text, lines, style
        self._last_shared = text.block_of(next(filter(text.is_worded, reversed(lines.shared))))
        self._in_blocks = style.blocks and (lifted or text.blocks[self._last_shared].markable)
        self.per_call = self._without_blank_ends(lines.per_call)
        self.per_user = self._without_blank_ends(lines.per_user)
        self._tail = self._moved_tail()
        self.per_call_destination = self._behind_turn(after) if self.per_call else None

    def edit(self) -> MoveLines | None:
        moves: dict[Destination, list[int]] = {}
        if self.per_user or self._tail:
            into = Destination("block" if self._in_blocks else "text", *self._last_shared, gap=1)
            moves[into] = self.per_user + self._tail
        if self.per_call_destination:
            moves[self.per_call_destination] = self.per_call
        lines, place = self._lines, self._text.place
        staying_tail = self._without_blank_ends(lines.tail, keep_first=True)
        dropped = set(lines.variable).difference(staying_tail, *moves.values())
        if not (moves or dropped or lines.spaced):
            return None
        return MoveLines(
            {into: list(map(place, moved)) for into, moved in moves.items()},
            dropped_blanks=frozenset(map(place, dropped)),
            blanks_after=frozenset(map(place, lines.spaced)),
        )

    def blocks_before_shared_end(self) -> int:
        """How many of the system prompt's blocks will stand ahead of the one that ends the shared text."""
        text, shared = self._text, set(self._lines.shared)
        earlier = [text.lines_in(place) for place in text.blocks if place < self._last_shared]
        return sum(lines is None or any(map(text.is_worded, shared.intersection(lines))) for lines in earlier)

    def _moved_tail(self) -> list[int]:
        """Per-user lines in the same block as the last shared ones must leave it, if it is to be marked."""
        if not (self._in_blocks or self.per_user):
            return []
        same_block = self._text.lines_in(self._last_shared) or ()
        return self._without_blank_ends(
            [line for line in self._lines.tail if line in same_block], keep_first=True
        )

    def _without_blank_ends(self, lines: list[int], keep_first: bool = False) -> list[int]:
        worded = self._text.without_blanks(lines)
        return [line for line in lines if worded and (keep_first or worded[0] <= line) and line <= worded[-1]]

    def _behind_turn(self, index: int) -> Destination:
        request, as_string = self._request, not self._style.blocks
        segments = request.outline.segments
        # Anthropic takes a system message only straight after a user's turn or a tool's result.
        if self._style.system_messages and segments[index].role in ("user", "tool"):
            return Destination("message", index, 0, role=self._instruction_role(), as_string=as_string)
        while index > request.outline.head and segments[index].role not in ("user", "tool"):
            index -= 1
        turn = segments[index]
        # Where thinking is bound the lines stay after an old turn, and would be trimmed away with its result.
        results_take_text = request.format.results_take_text and not request.binds_thinking
        if not turn.blocks or (turn.role != "user" and not results_take_text):
            return Destination("message", index, 0, role="user", as_string=as_string)
        return self._within_turn(BlockPlace(index, len(turn.blocks) - 1))

    def _within_turn(self, last: BlockPlace) -> Destination:
        segments = self._request.outline.segments
        turn, block = segments[last.segment], segments[last.segment].blocks[last.block]
        # Any other text beside a tool's result would make some models discard their thinking.
        keeps_thinking = self._request.rules.drops_old_thinking and segments[last.segment - 1].has_thinking
        if block.kind == "tool_result" and (keeps_thinking or turn.role == "tool"):
            return Destination("result", *last, gap=2)
        return Destination("text" if block.text and not self._style.blocks else "block", *last, gap=2)

    def _instruction_role(self) -> str:
        """As the caller's own last instruction has it, if that is a message."""
        outline = self._request.outline
        if outline.head > FIRST_MESSAGE:
            return outline.segments[outline.head - 1].role
        return self._request.format.instruction_role
