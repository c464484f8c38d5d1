"""The repairs that a conversation gets, fixed at its start."""

from msgspec import Struct

from warmfront.rewrite.repair.cuts import Cut
from warmfront.rewrite.repair.system import Layout


class Recipe(Struct, frozen=True, array_like=True):
    """It also holds what was read from the rules, which an upgrade may change in mid-conversation."""

    layout: Layout = ()
    cuts: tuple[Cut, ...] = ()
    lifts_instructions: bool = False  # Responses `instructions` become a developer message
    blocks: bool = False  # moved lines get a block of their own, so that a marker fits ahead of them
    system_messages: bool = False


UNREPAIRED = Recipe()
