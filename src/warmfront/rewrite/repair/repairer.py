"""Decides which repairs a conversation gets, and finds that decision again on each of its turns.

A conversation is known by its first message and its head: the tools and the system prompt, as far
as they last. When the application changes the head, the prefix is broken and it is decided anew.
"""

from msgspec import Struct

from warmfront.rewrite.repair.cuts import learn_cuts
from warmfront.rewrite.repair.lessons import LEARNING_WINDOW, Trace, learn, trace
from warmfront.rewrite.repair.notes import Note, Notes, Receipt
from warmfront.rewrite.repair.recipe import UNREPAIRED, Recipe
from warmfront.rewrite.repair.records import DAY, Records, fingerprint, space_for
from warmfront.rewrite.repair.replies import Said
from warmfront.rewrite.repair.request import Request
from warmfront.rewrite.repair.rewrite import Rewrite
from warmfront.rewrite.repair.system import Layout, moves_to_turn
from warmfront.rewrite.repair.thinking import thinking_messages
from warmfront.rewrite.repair.tools import Order, ToolOrders
from warmfront.rules.model import Rules
from warmfront.state.store import StateStore
from warmfront.wire.format import Format
from warmfront.wire.outline import BYTES_PER_TOKEN, FIRST_MESSAGE, SYSTEM, TOOLS, Json, Outline

# A decision matters while the provider's cache lasts, or while thinking that is bound to it may return.
KEPT, KEPT_WHERE_BOUND = DAY, 8 * DAY
_MAX_LAYOUTS = 8  # for conversations that open alike


class Repaired(Struct, frozen=True):
    body: Json  # the caller's own object when nothing was repaired
    repairs: tuple[str, ...] = ()  # for the log; no prompt text
    boundaries: tuple[tuple[int, int], ...] = ()  # (segment, block) ends in `body` that others share
    receipt: Receipt | None = None  # with one, `observe` needs what the reply said


class Decision(Struct, frozen=True):
    recipe: Recipe
    head: bytes  # names the conversation
    order: Order | None = None


class Repairer:
    """Thread-safe. All that it decides is in the store, so processes that share one act as one."""

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._tools = ToolOrders()
        self._notes = Notes()

    def repair(
        self, format: Format, body: Json, outline: Outline, rules: Rules, scope: str, route: str, now: float,
        refused: bool = False,
    ) -> Repaired:  # fmt: skip
        """`refused` says that the provider has refused this request's thinking, which then stays out."""
        seconds = KEPT_WHERE_BOUND if rules.binds_thinking else KEPT
        records = Records(self._store, space_for(scope, format.name, outline.model), seconds, now)
        request = Request(format, body, outline, rules)
        if outline.partial and records.get(key := records.key("chained"), bool, renew=True) is None:
            records.put(key, True)
        if outline.partial or not request.newest or (rules.style == "none" and not refused):
            return Repaired(body)

        unthink, bound = _thinking(records, request, refused)
        decision = self._recall(records, request)
        if decision is None or refused:
            decision = self._decide(records, request, route, bound, refused)
        recipe, order = decision.recipe, decision.order

        notes: list[Note] = []
        receipt = None
        if moves_to_turn(recipe.layout) and (arranged := request.system.arrange(recipe.layout)):
            if request.binds and request.is_new:
                # Another layout may come to fit too, and must not take over a prompt that stays as it is.
                records.claim(records.key("recipe", _head(request, order, ())), recipe)
            recalled = self._notes.recall(records, request, decision.head, arranged.note, bound)
            if recalled is None and bound and not request.is_new:
                recipe, order = UNREPAIRED, None  # its thinking did not come about under this recipe
            else:
                notes, receipt = self._notes.add(records, request, decision.head, recalled, arranged.note)

        repairs: list[str] = []
        if order is not None and order.atoms != outline.segments[TOOLS].atoms:
            body, repairs = self._tools.restore(request, order)
        if recipe == UNREPAIRED and not unthink:
            return Repaired(body, tuple(repairs))
        done = Rewrite(request, body, recipe, notes, unthink)
        return Repaired(done.body, (*repairs, *done.repairs), tuple(done.boundaries), receipt)

    def observe(self, repaired: Repaired, response: Json, now: float) -> None:
        """Files the turn under its reply, by which the conversation's next request is known."""
        if receipt := repaired.receipt:
            records = Records(self._store, receipt.space, receipt.seconds, now)
            self._notes.answered(records, receipt, Said(response).signs())

    def _recall(self, records: Records, request: Request) -> Decision | None:
        """A healthy conversation is found by the first read."""
        if found := _find(records, request, None, ()):
            return found
        order = self._tools.first_seen(records, request)
        if order is not None and order.atoms == request.outline.segments[TOOLS].atoms:
            order = None
        if order is not None and (found := _find(records, request, order, ())):
            return found
        for layout in records.get(_layouts_key(records, request), list[Layout], renew=True) or ():
            if found := _find(records, request, order, layout):
                return found
        return None

    def _decide(self, records: Records, request: Request, route: str, bound: bool, refused: bool) -> Decision:
        order = self._tools.first_seen(records, request)
        layout, alike = _learn(records, request, route)
        repaired_key = records.key("repaired", request.system_digest)
        # A conversation that is under way, and new to us, may be reading the provider's cache as it is.
        may_start = not bound and (
            request.is_new
            or alike is not None
            or moves_to_turn(layout)
            or (order is not None and order.restless)
            or (layout and records.get(repaired_key, bool))
        )
        if not may_start:
            order, layout = None, ()
        layout = layout if _is_worthwhile(request, layout) else ()
        head = _head(request, order, layout)
        recipe = _recipe(records, request, order, layout) if may_start else UNREPAIRED
        # The first decision stands, since conversations that share it cannot be told apart.
        recipe = records.claim(records.key("recipe", head), recipe)

        if moves_to_turn(layout):
            key = _layouts_key(records, request)
            layouts = records.get(key, list[Layout]) or []
            if layout not in layouts:
                records.put(key, [*layouts, layout][-_MAX_LAYOUTS:])
        elif layout:
            records.put(repaired_key, True, LEARNING_WINDOW)
        if refused and head != (as_it_came := _head(request, None, ())):
            records.forget(records.key("recipe", as_it_came))  # where the refused attempt was filed
        return Decision(recipe, head, order)


def _thinking(records: Records, request: Request, refused: bool) -> tuple[int, bool]:
    """How many messages are sent without their thinking, and whether bound thinking remains."""
    if not request.binds and not refused:
        return 0, False
    holders = thinking_messages(request.format, request.body, request.outline)
    if not holders:
        return 0, False
    # The oldest thinking may be left out, so what the model thinks from here on is valid again.
    key = records.key("refused", request.outline.segments[FIRST_MESSAGE + holders[0]].atoms)
    if refused:
        records.put(key, holders[-1] + 1)
        return holders[-1] + 1, False
    count = records.get(key, int, renew=True) or 0
    return count, holders[-1] >= count


def _prefix(request: Request, order: Order | None, layout: Layout) -> bytes:
    tools = order.atoms if order else request.outline.segments[TOOLS].atoms
    system = request.system.lasting_digest(layout) if moves_to_turn(layout) else request.system_digest
    return fingerprint(tools, system, layout if moves_to_turn(layout) else ())


def _head(request: Request, order: Order | None, layout: Layout) -> bytes:
    return _prefix(request, order, layout) + request.opening_digest


def _find(records: Records, request: Request, order: Order | None, layout: Layout) -> Decision | None:
    head = _head(request, order, layout)
    recipe = records.get(records.key("recipe", head), Recipe, renew=True)
    if recipe is None:
        return None
    return Decision(recipe, head if recipe.layout == layout else _head(request, order, recipe.layout), order)


def _layouts_key(records: Records, request: Request) -> bytes:
    return records.key("layouts", request.opening_digest)


def _learn(records: Records, request: Request, route: str) -> tuple[Layout, Trace | None]:
    """The route's layout for this prompt, and the trace of an earlier request with this first message."""
    opening_key = records.key("opening", request.opening_digest)
    at_opening = records.get(opening_key, Trace)
    if request.is_new:
        layout = learn(records, route, request, None)
        if at_opening is None:
            records.put(opening_key, trace(request, layout), LEARNING_WINDOW)
        elif at_opening.turns:
            records.put(opening_key, Trace(layout=at_opening.layout), LEARNING_WINDOW)
        return layout, at_opening

    later_key = records.key("later", request.history(request.opening + 2))
    earlier = records.get(later_key, Trace) or at_opening
    if earlier and not (earlier.turns and earlier.history == request.history(earlier.turns - 1)):
        earlier = None
    layout = learn(records, route, request, earlier)
    records.put(later_key, trace(request, layout), LEARNING_WINDOW)
    if at_opening is None:
        records.put(opening_key, Trace(), LEARNING_WINDOW)
    return layout, at_opening


def _is_worthwhile(request: Request, layout: Layout) -> bool:
    if not layout or moves_to_turn(layout):
        return bool(layout)
    if layout[0].after is None and not request.binds:
        return False  # only a cut is needed, and here the planner is free to make it
    arranged = request.system.arrange(layout)
    size = request.outline.segments[TOOLS].size + (arranged.shared_size if arranged else 0)
    return size >= request.rules.minimum * BYTES_PER_TOKEN // 2  # dense text has fewer bytes to a token


def _recipe(records: Records, request: Request, order: Order | None, layout: Layout) -> Recipe:
    rules = request.rules
    blocks = rules.style in ("markers", "breakpoints")
    cuts = learn_cuts(records, request, _prefix(request, order, layout)) if request.binds and blocks else ()
    # A stored developer message would come back through `previous_response_id`, as `instructions` never do.
    lifts = (
        request.format.name == "responses"
        and rules.style == "breakpoints"
        and bool(request.outline.segments[SYSTEM].blocks)
        and (request.body.get("store") is False or records.get(records.key("chained"), bool) is None)
    )
    return (
        Recipe(layout, cuts, lifts, blocks, rules.system_messages) if layout or cuts or lifts else UNREPAIRED
    )
