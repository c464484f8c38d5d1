"""Leaves out thinking that the provider has refused, because what stood before it has changed."""

from msgspec import Struct

from warmfront.rewrite.records import Records
from warmfront.rewrite.stage import UNCHANGED, Rewrite, StageInput
from warmfront.state.store import StateStore
from warmfront.wire.edits import DropThinking
from warmfront.wire.outline import FIRST_MESSAGE


class _RefusedPart(Struct, frozen=True, array_like=True):
    messages: int = 0  # the thinking of this many first messages stays out
    every_turn: bool = False  # the prompt changes on every call, so no thinking will ever be valid


class RefusedThinking:
    """Remembers a refusal, so that the conversation's later turns need no second attempt.

    The oldest thinking may always be left out, so what the model thinks afterwards is valid again.
    """

    def __init__(self, store: StateStore) -> None:
        self._store = store

    def rewrite(self, request: StageInput) -> Rewrite:
        if not (request.binds_thinking or request.thinking_refused):
            return UNCHANGED
        messages = request.outline.segments[FIRST_MESSAGE:]
        thinking = [number for number, message in enumerate(messages) if message.has_thinking]
        if not thinking:
            return UNCHANGED
        records = Records(self._store, request)
        # A signature makes the first thinking unlike that of any other conversation.
        key = records.key("refused", messages[thinking[0]].atoms)
        refused = records.get(key, _RefusedPart, renew=True) or _RefusedPart()
        if request.thinking_refused:
            accepted_since = sum(number >= refused.messages for number in thinking) > 1
            refused = _RefusedPart(thinking[-1] + 1, every_turn=refused.messages > 0 and not accepted_since)
            records.put(key, refused)
        if not refused.messages:
            return UNCHANGED
        count = len(messages) if refused.every_turn else refused.messages
        return Rewrite(
            edits=(DropThinking(FIRST_MESSAGE, FIRST_MESSAGE + count),),
            names=("thinking-dropped",),
            notes=("left out thinking that the provider has refused, since what stood before it changed",),
        )
