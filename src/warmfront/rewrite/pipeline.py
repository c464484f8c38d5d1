"""Runs the rewrite stages in their order. Live calls and the audit's replay both go through here."""

from msgspec import Struct
from msgspec.structs import replace

from warmfront.cache import Prefix
from warmfront.planner.boundaries import Hints
from warmfront.planner.policy import MarkerRule, Policy, wanted_marks
from warmfront.rewrite.declared import DeclaredPrefixes
from warmfront.rewrite.policy import PolicyRules
from warmfront.rewrite.refused_thinking import RefusedThinking
from warmfront.rewrite.repair import Repairs
from warmfront.rewrite.stage import Rewrite, Stage, StageInput
from warmfront.rewrite.trim.options import TrimOptions
from warmfront.rewrite.trim.stage import Trimming
from warmfront.rules import Rulebook
from warmfront.state.store import StateStore
from warmfront.wire import Json, Outline, SegmentMemo
from warmfront.wire.editor import edit_body, edit_outline
from warmfront.wire.edits import BlockPlace
from warmfront.wire.outline import SYSTEM


class RewriteOptions(Struct, frozen=True, kw_only=True):
    """The options of `Engine` that choose stages."""

    repair: bool = False
    trim: TrimOptions | None = None
    policy: Policy | None = None


class Rewritten(Struct, kw_only=True):
    """A request after all the stages, and what they said of it."""

    outline: Outline
    body: Json | None = None
    names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    figures: dict[str, float] = {}
    shared_ends: dict[BlockPlace, bytes] = {}  # with each block's digest, since a later stage may renumber it
    transient_blocks: int = 0
    expects_pauses: bool = False
    miss_share: float | None = None
    markers: tuple[MarkerRule, ...] | None = None

    def hints(self, prefix: Prefix) -> Hints:
        """What the planner should know. `prefix` is made of this outline."""
        places = [_found_again(self.outline, place, digest) for place, digest in self.shared_ends.items()]
        system = self.outline.segments[SYSTEM].blocks
        declared = tuple(prefix.block_end(*place) for place in places if place and _is_cached(prefix, place))
        return Hints(
            declared=declared,
            policy=None if self.markers is None else wanted_marks(self.markers, prefix, declared),
            limit=start_of_last(prefix, self.transient_blocks),
            # Anthropic asks that a system prompt with Claude Code's billing line keep its blocks.
            may_split=not (system and system[0].kind == "attribution"),
            lasting=max((prefix.segment_end(prefix.head - 1), *declared)) if self.expects_pauses else 0,
            miss_share=self.miss_share,
        )


class Pipeline:
    """The stages that the options ask for. Threads may share one."""

    def __init__(
        self,
        options: RewriteOptions,
        state: StateStore,
        memo: SegmentMemo | None = None,
        rules: Rulebook | None = None,
    ) -> None:
        self._memo = memo or SegmentMemo()
        self._refused_thinking = RefusedThinking(state)
        self._before_declared: list[Stage] = [Repairs(state)] if options.repair else []
        self._after_declared: list[Stage] = []
        if options.policy:
            self._after_declared.append(PolicyRules(options.policy))
        if options.trim:
            self._after_declared.append(Trimming(options.trim, state, rules or Rulebook()))

    def stages(self, request: StageInput) -> list[Stage]:
        """None by default. With any, the thinking of a conversation can come to depend on warmfront."""
        declared: list[Stage] = [DeclaredPrefixes()] if request.stable else []
        chosen = [*self._before_declared, *declared, *self._after_declared]
        return [self._refused_thinking, *chosen] if chosen else []

    def run(self, request: StageInput) -> Rewritten:
        result = Rewritten(outline=request.outline, body=request.body)
        for stage in self.stages(request):
            rewrite = stage.rewrite(request)
            if rewrite.edits:
                request = self._edited(request, rewrite)
                result.outline, result.body = request.outline, request.body
            _add(result, rewrite)
        return result

    def _edited(self, request: StageInput, rewrite: Rewrite) -> StageInput:
        format = request.format
        if request.body is None:
            return replace(request, outline=edit_outline(format, request.outline, rewrite.edits))
        # Reading the body again is cheap, as only what has changed is new to the memo. It also leaves no
        # stand-in fingerprints, and brings settings that follow from the content up to date.
        body = edit_body(format, request.body, request.outline, rewrite.edits)
        outline = replace(format.outline(body, self._memo, request.url), model=request.outline.model)
        return replace(request, body=body, outline=outline)


def _add(result: Rewritten, rewrite: Rewrite) -> None:
    result.names += rewrite.names
    result.notes += rewrite.notes
    result.figures |= rewrite.figures
    result.transient_blocks = max(result.transient_blocks, rewrite.transient_blocks)
    result.expects_pauses |= rewrite.expects_pauses
    result.miss_share = result.miss_share if rewrite.miss_share is None else rewrite.miss_share
    result.markers = result.markers if rewrite.markers is None else rewrite.markers
    for place in rewrite.shared_ends:
        result.shared_ends[place] = result.outline.segments[place.segment].blocks[place.block].digest


def _found_again(outline: Outline, place: BlockPlace, digest: bytes) -> BlockPlace | None:
    """The block with this digest that stands nearest before or at its old segment."""
    for index in range(min(place.segment, len(outline.segments) - 1), -1, -1):
        numbers = [n for n, block in enumerate(outline.segments[index].blocks) if block.digest == digest]
        if numbers:
            return BlockPlace(index, place.block if place.block in numbers else numbers[0])
    return None


def _is_cached(prefix: Prefix, place: BlockPlace) -> bool:
    return place.block < len(prefix.segments[place.segment].blocks)


def start_of_last(prefix: Prefix, blocks: int) -> int:
    """The position at which the last so many blocks start; 0 stands for no blocks."""
    if not blocks:
        return 0
    for number, (end, _, _) in enumerate(prefix.blocks_back(prefix.end)):
        if number == blocks:
            return end
    return 1
