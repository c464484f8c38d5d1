"""A request with its trims applied, measured as the provider would cache it."""

from bisect import bisect_left
from collections.abc import Sequence

from msgspec.structs import replace

from warmfront.cache import Prefix
from warmfront.rewrite.stage import StageInput
from warmfront.wire import Outline
from warmfront.wire.editor import edit_outline
from warmfront.wire.edits import BlockPlace, ReplaceMessage


class TrimmedRequest:
    """Its methods take the numbers that messages had before any was removed, from 0 after the head."""

    def __init__(self, request: StageInput, edits: Sequence[ReplaceMessage]) -> None:
        self.edits = edits
        self.outline = edit_outline(request.format, request.outline, edits)
        self.prefix = Prefix(self.outline, request.rules, request.scope)
        self._head = request.outline.head
        self._removed = sorted(edit.segment for edit in edits if edit.outline is None)

    def before(self, message: int) -> Outline:
        return replace(self.outline, segments=self.outline.segments[: self._segment(message)])

    def size_before(self, message: int) -> int:
        return self.prefix.size_at(self._position(message))

    def last_block_before(self, message: int) -> BlockPlace:
        """The last one that can take a marker."""
        segment, block, _ = self.prefix.locate(self.prefix.markable_before(self._position(message)))
        return BlockPlace(segment, block)

    def _position(self, message: int) -> int:
        return self.prefix.segment_end(self._segment(message) - 1)

    def _segment(self, message: int) -> int:
        return self._head + message - bisect_left(self._removed, self._head + message)
