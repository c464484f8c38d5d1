"""Decides which repairs a conversation gets, and finds that decision again on each of its turns.

A conversation is known by its first message, its tools and its system prompt. When the application
changes one of them the prefix is broken anyway, and the conversation is decided anew.
"""

from msgspec import Struct
from msgspec.structs import replace

from warmfront.rewrite.records import Records, fingerprint
from warmfront.rewrite.repair.lessons import (
    LEARNING_WINDOW,
    EarlierPrompt,
    learn_layout,
    lesson_key,
    shared_size,
)
from warmfront.rewrite.repair.moves import MoveStyle
from warmfront.rewrite.repair.scaffolds import ScaffoldEnd, learn_scaffolds
from warmfront.rewrite.repair.system import Layout, SystemText, has_per_call_lines
from warmfront.rewrite.repair.tools import FirstOrder, first_order, order_key
from warmfront.rewrite.repair.turns import Turns
from warmfront.rewrite.stage import StageInput
from warmfront.rules import Rules
from warmfront.wire.outline import BYTES_PER_TOKEN, SYSTEM, TOOLS


class Recipe(Struct, frozen=True, array_like=True):
    """The repairs of one conversation."""

    repairs: bool = False  # False: it is sent as it comes
    layout: Layout = ()
    scaffold_ends: tuple[ScaffoldEnd, ...] = ()
    lifts_system: bool = False  # the top-level system prompt is sent as a message, which can be marked
    style: MoveStyle = MoveStyle()
    decided_at: int = 0  # the count of turns by then; thinking from before was made under another prompt
    held_back: bool = False  # it would be repaired, were it not for its thinking


class _Sighting(Struct, frozen=True, array_like=True):
    """A conversation as it was at its last decision."""

    turns: int = 0  # 0: unlike conversations share this record, so it shows nothing
    history: bytes = b""  # the digest of all its turns but the last
    prompt: EarlierPrompt | None = None


class Recipes:
    """Looks up or makes the recipe for one request."""

    def __init__(self, records: Records, request: StageInput, turns: Turns, text: SystemText) -> None:
        self._records, self._request, self._turns, self._text = records, request, turns, text
        self._tools = request.outline.segments[TOOLS]
        self._cacheable_size = cacheable_size(request.rules)
        self._has_top_level_system = any(place.segment == SYSTEM for place in text.blocks)
        self._is_read_last = request.rules.instructions_last and self._has_top_level_system
        self._opening_key = records.key("opening", turns.opening_digest)
        self._later_key = records.key("later", turns.digest(turns.opening + 2))
        self._repaired_key = records.key("repaired", text.digest)

    def find(self) -> tuple[Recipe, FirstOrder | None]:
        """The recipe, and the order to put the tools in. A healthy conversation takes one read."""
        records = self._records
        if recipe := records.get(self._recipe_key(None), Recipe, renew=True):
            return self._checked(recipe, None), None
        request = self._request
        wanted = [order_key(records, request), lesson_key(records, request.route), self._repaired_key]
        records.fetch([*wanted, self._opening_key, self._later_key])
        order = first_order(records, request)
        reordered = order is not None and order.atoms != self._tools.atoms
        if reordered and (recipe := records.get(self._recipe_key(order), Recipe, renew=True)):
            return self._checked(recipe, order), order
        recipe = self._decide(order)
        order = order if recipe.repairs else None
        # The first decision stands, since conversations that share it cannot be told apart.
        return records.claim(self._recipe_key(order), recipe, Recipe), order

    def _checked(self, recipe: Recipe, order: FirstOrder | None) -> Recipe:
        """Conversations that open alike share a recipe, which may date from before any chain was seen."""
        moves_into_history = recipe.lifts_system or has_per_call_lines(recipe.layout)
        if moves_into_history and self._turns.is_new and self._must_keep_instructions():
            recipe = replace(recipe, layout=(), lifts_system=False)
            self._records.put(self._recipe_key(order), recipe)
        return recipe

    def _must_keep_instructions(self) -> bool:
        """Whether the provider will store this request's messages, and the application continue them.

        What is moved from the top-level instructions into a message would then come back on every later
        turn, even after the application has withdrawn it.
        """
        request = self._request
        may_be_stored = request.body is None or request.format.stores_request(request.body)
        if not (self._has_top_level_system and may_be_stored):
            return False
        return bool(self._records.get(chained_key(self._records), bool))

    def _recipe_key(self, order: FirstOrder | None) -> bytes:
        tools = order.atoms if order else self._tools.atoms
        return self._records.key("recipe", tools, self._text.digest, self._turns.opening_digest)

    def _decide(self, order: FirstOrder | None) -> Recipe:
        request = self._request
        at_opening = self._records.get(self._opening_key, _Sighting)
        earlier = self._changed_from(at_opening)
        layout = learn_layout(self._records, request.route, self._text, earlier)
        self._note_sighting(at_opening, layout)
        is_broken = has_per_call_lines(layout) or (order is not None and order.is_restless)
        # Thinking that was made under another system prompt is invalid already, unless that is read last.
        is_unbound = earlier is not None and not self._is_read_last
        is_bound = request.binds_thinking and not is_unbound and self._turns.has_thinking
        if is_bound and not self._records.get(repaired_elsewhere_key(self._records), bool, renew=True):
            return Recipe(held_back=bool(layout) or is_broken)
        if not (is_bound or self._turns.is_new or is_broken or self._was_repaired_so_far(at_opening)):
            return Recipe()
        recipe = self._recipe(
            order, layout if self._is_worthwhile(layout) else (), changes=earlier is not None
        )
        return replace(recipe, decided_at=0) if is_bound else recipe

    def _was_repaired_so_far(self, at_opening: _Sighting | None) -> bool:
        """A conversation that is under way, and new to us, may be reading the provider's cache as it is.

        But where other workers serve the same traffic, they will have learned what this one has.
        """
        if at_opening is not None or self._records.get(self._repaired_key, bool):
            return True
        return self._request.warm_part(self._request.outline).has_peers

    def _recipe(self, order: FirstOrder | None, layout: Layout, changes: bool) -> Recipe:
        rules = self._request.rules
        style = MoveStyle(
            blocks=rules.style in ("markers", "breakpoints"), system_messages=rules.system_messages
        )
        lifts = self._lifts_system(layout, changes)
        if self._is_read_last and not lifts:
            layout = ()  # the model reads them last, where a change breaks nothing
        if has_per_call_lines(layout) and self._must_keep_instructions():
            layout = ()
        if layout and not has_per_call_lines(layout):
            self._records.put(self._repaired_key, True, LEARNING_WINDOW)
        splits_itself = self._request.binds_thinking and style.blocks and not self._is_read_last
        scaffold_ends = self._scaffold_ends(order, layout) if splits_itself else ()
        return Recipe(True, layout, scaffold_ends, lifts, style, decided_at=self._turns.count)

    def _changed_from(self, at_opening: _Sighting | None) -> EarlierPrompt | None:
        """The system prompt that this conversation had before, if it had another."""
        if self._turns.is_new:
            return None
        seen = self._records.get(self._later_key, _Sighting) or at_opening
        if seen is None or seen.prompt is None or seen.history != self._turns.digest(seen.turns - 1):
            return None
        return seen.prompt if seen.prompt.digest != self._text.digest else None

    def _note_sighting(self, at_opening: _Sighting | None, layout: Layout) -> None:
        turns, text = self._turns, self._text
        arranged = text.arrange(layout) if layout else None
        variable = [text.prints[line] for line in arranged.variable] if arranged else []
        sighting = _Sighting(
            turns.count, turns.digest(turns.count - 1), EarlierPrompt(text.digest, layout, variable)
        )
        if not turns.is_new:
            self._records.put(self._later_key, sighting, LEARNING_WINDOW)
        if at_opening is None:
            self._records.put(self._opening_key, sighting if turns.is_new else _Sighting(), LEARNING_WINDOW)
        elif turns.is_new and at_opening.turns:
            self._records.put(self._opening_key, _Sighting(), LEARNING_WINDOW)

    def _is_worthwhile(self, layout: Layout) -> bool:
        if not layout or has_per_call_lines(layout):
            return bool(layout)
        if layout[0].after is None and not self._request.binds_thinking:
            return False  # only a split is needed, and here the planner is free to make it
        return self._tools.size + shared_size(self._text, layout) >= self._cacheable_size

    def _lifts_system(self, layout: Layout, changes: bool) -> bool:
        request = self._request
        system = request.outline.segments[SYSTEM]
        if (
            request.rules.style != "breakpoints"
            or not self._has_top_level_system
            or system.blocks[0].markable
        ):
            return False
        if self._is_read_last and changes and not layout:
            return False  # at the front, their changes would cost the whole history
        return not self._must_keep_instructions()

    def _scaffold_ends(self, order: FirstOrder | None, layout: Layout) -> tuple[ScaffoldEnd, ...]:
        records, text, turns = self._records, self._text, self._turns
        arranged = text.arrange(layout) if has_per_call_lines(layout) else None
        lasting = (
            text.digest_of(arranged.shared + arranged.per_user + arranged.tail) if arranged else text.digest
        )
        head = fingerprint(order.atoms if order else self._tools.atoms, lasting)
        # With per-call lines each turn is decided anew, and must come to the same splits.
        key, kind = records.key("scaffold ends", head, turns.opening_digest), tuple[ScaffoldEnd, ...]
        if arranged and (known := records.get(key, kind, renew=True)) is not None:
            return known
        ahead = self._request.outline.segments[: turns.first_segment + turns.opening]
        least = self._cacheable_size - sum([segment.size for segment in ahead])
        ends = learn_scaffolds(records, head, turns.messages[turns.opening], least)
        return records.claim(key, ends, kind) if arranged else ends


def cacheable_size(rules: Rules) -> int:
    """Half the usual size of the shortest entry: dense text has fewer bytes to a token."""
    return rules.minimum * BYTES_PER_TOKEN // 2


def repaired_elsewhere_key(records: Records) -> bytes:
    """Set once the provider has refused the thinking of a conversation that was sent as it came.

    That thinking was made under a repair that this state does not know: another worker's, or a lost one.
    The next conversations that arrive with thinking in them will have been repaired from their start too.
    """
    return records.key("repaired elsewhere")


def chained_key(records: Records) -> bytes:
    """Set once the application is seen to leave its history with the provider."""
    return records.key("chained")
