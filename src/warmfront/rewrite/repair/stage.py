"""The repair stage: turns a conversation's recipe into edits."""

from warmfront.rewrite.records import Records
from warmfront.rewrite.repair.moves import Moves
from warmfront.rewrite.repair.recipes import (
    Recipe,
    Recipes,
    cacheable_size,
    chained_key,
    repaired_elsewhere_key,
)
from warmfront.rewrite.repair.results import results_in_order
from warmfront.rewrite.repair.system import SystemText
from warmfront.rewrite.repair.tools import restore_order
from warmfront.rewrite.repair.turns import Turns
from warmfront.rewrite.stage import UNCHANGED, Rewrite, StageInput
from warmfront.state.store import StateStore
from warmfront.wire.editor import edit_outline
from warmfront.wire.edits import BlockPlace, Destination, Edit, LiftSystem, Split
from warmfront.wire.outline import FIRST_MESSAGE, SYSTEM, Outline

_HELD_BACK = "not repaired: this conversation's thinking is bound to its prompt as it came"


class Repairs:
    """All that it decides is in the state, so processes that share one act as one."""

    def __init__(self, store: StateStore) -> None:
        self._store = store

    def rewrite(self, request: StageInput) -> Rewrite:
        records, turns = Records(self._store, request), Turns(request.outline)
        if request.outline.partial and not records.get(chained_key(records), bool, renew=True):
            records.put(chained_key(records), True)
        if request.outline.partial or not turns.count or request.rules.style == "none":
            return UNCHANGED
        text = _system_text(request)
        recipe, order = Recipes(records, request, turns, text).find()
        if not recipe.repairs:
            if request.thinking_refused:
                records.put(repaired_elsewhere_key(records), True)
            return Rewrite(notes=(_HELD_BACK,) if recipe.held_back else ())
        repair = _Repair(request, turns, text, recipe)
        if order is not None:
            repair.add(restore_order(request, order))
        repair.lift_system()
        repair.move_lines(records)
        repair.split_scaffold()
        repair.order_results()
        return repair.result()


class _Repair:
    """Collects the edits of one request."""

    def __init__(self, request: StageInput, turns: Turns, text: SystemText, recipe: Recipe) -> None:
        self._request, self._turns, self._text, self._recipe = request, turns, text, recipe
        self._edits: list[Edit] = []
        self._names: list[str] = []
        self._moves: Moves | None = None
        self._transient_blocks = 0

    def add(self, rewrite: Rewrite) -> None:
        self._edits += rewrite.edits
        self._names += rewrite.names

    def _add(self, name: str, *edits: Edit) -> None:
        if edits:
            self.add(Rewrite(edits=edits, names=(name,)))

    def lift_system(self) -> None:
        if self._recipe.lifts_system:
            self._add("instructions", LiftSystem())

    def move_lines(self, records: Records) -> None:
        recipe, turns = self._recipe, self._turns
        lines = self._text.arrange(recipe.layout) if recipe.layout else None
        if lines is None:
            return
        count = self._turns_before_per_call_lines(records) if lines.per_call else turns.count
        after = turns.first_segment + count - 1
        moves = self._moves = Moves(
            self._request, self._text, lines, recipe.style, recipe.lifts_system, after
        )
        if (edit := moves.edit()) is None:
            return
        made = {"per-call-lines": moves.per_call, "per-user-lines": moves.per_user}
        self.add(
            Rewrite(edits=(edit,), names=tuple([name for name, moved in made.items() if moved] or ["cut"]))
        )
        if moves.per_call_destination and count == turns.count:
            self._transient_blocks = _blocks_from(self._request.outline, moves.per_call_destination)

    def _turns_before_per_call_lines(self, records: Records) -> int:
        """All of them, unless thinking was made while these very lines stood after an earlier turn.

        That thinking is valid only while they stay there. The lines are still the request's own.
        """
        turns = self._turns
        if not self._request.binds_thinking:
            return turns.count

        def key(count: int) -> bytes:
            return records.key("lines after", self._text.digest, turns.digest(count))

        thought_at = turns.counts_at_thinking()
        recorded = records.get(key(thought_at[-1]), int, renew=True) if thought_at else None
        # The record may not have reached the state yet. Usually they stood ahead of the earliest thinking.
        usual = next((at for at in thought_at if at >= self._recipe.decided_at), turns.count)
        count = min(recorded or usual, turns.count)
        records.put(key(turns.count), count)
        return count

    def split_scaffold(self) -> None:
        opening = self._turns.first_segment + self._turns.opening
        splits = [Split(opening, end.block, end.offset) for end in self._recipe.scaffold_ends]
        # Ahead of the moves, which may put lines behind this very text.
        self._edits[:0] = splits
        self._names += ["cut"] if splits else []

    def order_results(self) -> None:
        destination = self._moves and self._moves.per_call_destination
        edits = results_in_order(self._request, busy=destination.segment if destination else -1)
        # First in the list, since lines may be added to the result that ends up last.
        self._edits[:0] = edits
        self._names += ["result-order"] if edits else []

    def result(self) -> Rewrite:
        return Rewrite(
            edits=tuple(self._edits),
            names=tuple(dict.fromkeys(self._names)),
            shared_ends=self._shared_ends(),
            transient_blocks=self._transient_blocks,
        )

    def _shared_ends(self) -> tuple[BlockPlace, ...]:
        if not (self._moves or self._recipe.scaffold_ends):
            return ()
        edited = edit_outline(self._request.format, self._request.outline, self._edits)
        ends = []
        if self._moves:
            head = list(_head_blocks(self._request, edited))
            ends.append(head[self._moves.blocks_before_shared_end()])
        opening = edited.head + self._turns.opening
        ends += [BlockPlace(opening, end.block + n) for n, end in enumerate(self._recipe.scaffold_ends)]
        return tuple(ends)


def _system_text(request: StageInput) -> SystemText:
    outline = request.outline
    return SystemText(
        {
            place: outline.segments[place.segment].blocks[place.block]
            for place in _head_blocks(request, outline)
        }
    )


def _head_blocks(request: StageInput, outline: Outline) -> list[BlockPlace]:
    """The blocks of the system prompt that are part of what the provider caches."""
    # Short instructions that the model reads last are where per-call text belongs, and are left alone.
    stay_last = request.rules.instructions_last and outline.segments[SYSTEM].size < cacheable_size(
        request.rules
    )
    return [
        BlockPlace(index, number)
        for index in range(FIRST_MESSAGE if stay_last else SYSTEM, outline.head)
        for number, block in enumerate(outline.segments[index].blocks)
        if not (block.kind == "attribution" and request.rules.ignores_attribution)
    ]


def _blocks_from(outline: Outline, destination: Destination) -> int:
    """How many blocks the request will have from the one that holds the moved lines on."""
    return 1 + sum([len(segment.blocks) for segment in outline.segments[destination.segment + 1 :]])
