"""Charges for writes that nothing read, which is known only once a call is no longer remembered."""

from collections.abc import Callable

from msgspec.structs import replace

from warmfront.audit.diagnosis.call import ExaminedCall, Loss


class UnreadWrites:
    """Passes on what a retired call paid for entries that no later call had a use for."""

    def __init__(self, on_unread: Callable[[list[Loss]], None]) -> None:
        self.in_doubt = False  # some calls continue a prompt that the server holds, which may be any call's
        self._on_unread = on_unread

    def retire(self, call: ExaminedCall) -> None:
        tokens, premium = call.read + call.write - max(call.reach, call.reused), call.unread
        if premium is None or call.continued or self.in_doubt or tokens <= 0 or premium.units <= 0:
            return
        # What a long line has in common with an earlier one has been charged in full already.
        refunds = [
            replace(premium.times(-min(loss.tokens, tokens)), long_line=loss.long_line)
            for loss in call.long_lines
        ]
        self._on_unread([premium.times(tokens), *refunds])
